"""`evaluate`: how well a model predicts labelled rows, or the bags of a held-out release."""

import warnings
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from aggspark.core.arrow import vector
from aggspark.core.errors import AggsparkError, AggsparkWarning
from aggspark.core.frames import require_frame
from aggspark.core.workers import map_batches
from aggspark.features.columns import Label
from aggspark.features.translation import Translation, shortcoming
from aggspark.models.fitted import Fitted
from aggspark.models.model import Model, fitted_of
from aggspark.models.spark.scoring import prediction
from aggspark.releases.contents import Contents
from aggspark.releases.release import Release, contents_of

EXACT_AUC_ROWS = 500_000
"""Past this many rows, predictions within 0.0001 of each other in log-odds count as tied."""

_CLIP = 1e-15
_CALIBRATION_BINS = 10


def evaluate(
    model: Model, data: DataFrame | Release, label: Label | str | None = None, rows: DataFrame | None = None
) -> dict[str, float]:
    """Metrics of `model` on labelled rows, or on a release that it was not fitted from.

    Rows give `mse`, `deviance` (a row's mean) and `calibration` (mean prediction over mean label), and for a
    binomial model `auc`, `log_loss` and `calibration_error`. `label` defaults to the one that the model predicts.

    A release gives `bag_mse`, the same less the known noise, and `calibration`. If it holds only ids, `rows` has
    their features.
    """
    if not isinstance(model, Model):
        raise AggsparkError(f"evaluate takes a Model first, not {type(model).__name__}. Get one from fit.")
    fitted = fitted_of(model)
    if isinstance(data, Release):
        metrics = _on_release(fitted, contents_of(data), rows)
        _warn_of_release(fitted, contents_of(data), label is None, rows)
        return metrics
    require_frame(data, "The data to evaluate on")
    trained = fitted.label
    label = trained if label is None else Label.of(label)
    if label == Label.of(trained.column):
        label = trained
    joined, expected = prediction(data, fitted)
    scored = joined.select(label.values(data).alias("y"), expected.alias("mu"))
    y, mu, family = F.col("y"), F.col("mu"), fitted.family
    allowed = {"binomial": y.between(0, 1), "poisson": y >= 0, "gamma": y > 0}.get(family, F.lit(True))
    totals = scored.agg(
        F.count("*").alias("rows"),
        F.count("y").alias("labelled"),
        F.count_if(~allowed).alias("outside"),
        F.avg((y - mu) ** 2).alias("mse"),
        F.avg(F.when(allowed, _deviance(family, y, mu))).alias("deviance"),
        F.try_divide(F.sum(mu), F.sum(y)).alias("calibration"),
    ).collect()[0]
    if not totals.rows:
        raise AggsparkError("There are no rows to evaluate on. Check the path and the filter.")
    if totals.labelled < totals.rows:
        label.check(data)
    if totals.outside:
        raise AggsparkError(
            f'Label column "{label.column}" has {totals.outside:,} values that a {family} model cannot predict. '
            "Evaluate on the label that it was fitted for."
        )
    metrics = {name: _number(totals[name]) for name in ("mse", "deviance", "calibration")}
    if family == "binomial":
        metrics = {**_ranking(scored, totals.rows), "log_loss": metrics["deviance"] / 2, **metrics}
    return {"rows": totals.rows, **metrics}


def _number(value: float | None) -> float:
    return float("nan") if value is None else value


def _deviance(family: str, y: Column, mu: Column) -> Column:
    if family == "gaussian":
        return (y - mu) ** 2
    if family == "binomial":
        return -2 * (y * F.log(F.greatest(mu, F.lit(_CLIP))) + (1 - y) * F.log(F.greatest(1 - mu, F.lit(_CLIP))))
    ratio = y / F.greatest(mu, F.lit(1e-300))
    if family == "poisson":
        return 2 * (F.when(y > 0, y * F.log(ratio)).otherwise(0.0) - y + mu)
    return 2 * (ratio - 1 - F.log(ratio))


def _ranking(scored: DataFrame, rows: int) -> dict[str, float]:
    """From a bounded histogram of the predictions, since sorting a whole table needs a global window."""
    clipped = F.least(F.greatest("mu", F.lit(_CLIP)), F.lit(1 - _CLIP))
    score = F.col("mu") if rows <= EXACT_AUC_ROWS else F.floor(F.log(clipped / (1 - clipped)) * 1e4)
    bins = scored.groupBy(score.alias("score")).agg(
        F.count("*").alias("n"), F.sum("y").alias("y"), F.sum("mu").alias("mu")
    )
    table = bins.toArrow().sort_by("score")
    count, positive, expected = (vector(table, name) for name in ("n", "y", "mu"))
    negative = count - positive
    pairs = positive.sum() * negative.sum()
    auc = positive @ (negative.cumsum() - negative / 2) / pairs if pairs else np.nan
    decile = (count.cumsum() - count) * _CALIBRATION_BINS // rows
    return {
        "auc": float(auc),
        "calibration_error": float(np.abs(np.bincount(decile, expected - positive)).sum() / rows),
    }


def _warn_of_release(fitted: Fitted, release: Contents, same_label: bool, rows: DataFrame | None) -> None:
    facts, doubts = release.manifest, []
    if facts.name in fitted.releases:
        doubts.append(
            f'The model was fitted from release "{facts.name}", so these metrics flatter it. Use another one.'
        )
    ours, theirs = fitted.label.meaning(), facts.label.meaning()
    if same_label and ours != theirs:
        doubts.append(f'The model predicts "{ours}", but the release holds "{theirs}". If that is meant, pass label=.')
    if facts.members == "ids" and rows is None and fitted.family != "gaussian" and facts.largest_bag > 1:
        doubts.append("Without its members' features, a bag is predicted at its centroid, which is biased. Pass rows=.")
    for doubt in doubts:
        warnings.warn(doubt, AggsparkWarning, stacklevel=3)


def _on_release(fitted: Fitted, release: Contents, rows: DataFrame | None) -> dict[str, float]:
    size, label, expected = F.col("size"), F.col("label"), F.col("prediction")
    squares, noise, calibration = (
        bag_predictions(fitted, release, rows)
        .agg(
            F.sum(size * (label - expected) ** 2),
            F.sum(size * F.col("noise_variance")),
            F.try_divide(F.sum(size * expected), F.sum(size * label)),
        )
        .collect()[0]
    )
    facts = release.manifest
    return {
        "rows": facts.rows,
        "bags": facts.bags,
        "bag_mse": squares / facts.rows,
        "bag_mse_less_noise": (squares - noise) / facts.rows,
        "calibration": _number(calibration),
    }


def obstacle(fitted: Fitted, release: Contents, rows: DataFrame | None) -> str | None:
    """What keeps a model from predicting a release's bags, as the end of a sentence about it and a remedy."""
    facts = release.manifest
    if fault := shortcoming(facts.encoding, fitted.encoding):
        return f"{fault}. Publish it with the features of the model."
    if release.has_rows(rows) or _suits_centroids(fitted, release):
        return None
    remedy = "Pass their features as rows=." if facts.members == "ids" else "Publish it with members."
    return f"holds no features of its members, and the model cannot predict it from centroids. {remedy}"


def _suits_centroids(fitted: Fitted, release: Contents) -> bool:
    return release.manifest.encoding.has_centroids and fitted.predictor.affine and not fitted.encoding.bins


def bag_predictions(fitted: Fitted, release: Contents, rows: DataFrame | None = None) -> DataFrame:
    """The release's bags with the mean `prediction` for their members, or failing those for their centroid."""
    facts = release.manifest
    if not facts.bags:
        raise AggsparkError(f'Release "{facts.name}" has no bags to compare with. Use one that has, or labelled rows.')
    if fault := obstacle(fitted, release, rows):
        raise AggsparkError(f'Release "{facts.name}" {fault}')
    exact = _suits_centroids(fitted, release) and fitted.family == "gaussian" and not facts.encoding.bins
    from_centroids, translation = exact or not release.has_rows(rows), Translation(facts.encoding, fitted.encoding)

    def predict(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            matrix = translation.centroids(batch) if from_centroids else translation.rows(batch)
            yield pa.record_batch({"bag_id": batch["bag_id"], "prediction": fitted.predict(matrix)})

    source = release.bags.select("bag_id", "centroid") if from_centroids else release.members(rows)
    predictions = map_batches(source, predict, "bag_id long, prediction double")
    means = predictions.groupBy("bag_id").agg(F.avg("prediction").alias("prediction"))
    return release.bags.drop("centroid").join(means, "bag_id", "inner")
