"""`fit`: releases become a model. It reads only what was published, so it spends no privacy."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pyspark.sql import DataFrame

from aggspark.core.errors import AggsparkError, AggsparkWarning
from aggspark.core.frames import require_frame
from aggspark.features.encoding import Encoding
from aggspark.features.matrix import Floats, Ints
from aggspark.fitting.checks import check_labels, check_numbers, look_up, release_list, unidentified
from aggspark.fitting.data.doubts import few_bag_doubts
from aggspark.fitting.data.training import TrainingData
from aggspark.fitting.glm.choice import choose_method
from aggspark.fitting.glm.methods import METHODS
from aggspark.fitting.glm.problem import Problem, Solution
from aggspark.fitting.glm.proportions.options import Options
from aggspark.fitting.model import Fitted, Model
from aggspark.fitting.objective.families import FAMILIES, Family
from aggspark.releases.release import Release

log = logging.getLogger(__name__)


def fit(
    releases: Release | Sequence[Release],
    family: str = "gaussian",
    method: str | Options = "auto",
    l2: float | Literal["auto"] = "auto",
    intercept: bool = True,
    rows: DataFrame | None = None,
    decay: float = 1.0,
) -> Model:
    """Fit a generalised linear model of single rows to one release, or to a list of them from oldest to newest.

    `family` is `"gaussian"`, `"binomial"`, `"poisson"` or `"gamma"`. `method="auto"` picks the loss that suits the
    bags, and the model's summary says why. `l2` penalises the standardised coefficients; `"auto"` chooses it from
    the releases. `rows` gives the features for releases that hold only their members' ids. Each step of age in the
    list multiplies a release's weight by `decay`. `method` also takes options: `LMM`, `AMM`, `InvCal` or `RadoBoost`.
    """
    method, options = (method.name, method) if isinstance(method, Options) else (method, None)
    check_options(family, method, l2, intercept, decay)
    chosen_family, releases = FAMILIES[family], release_list(releases)
    if rows is not None:
        require_frame(rows, "rows")
    data = TrainingData(releases, rows, decay)
    for release in releases:
        check_labels(release, chosen_family)

    problem = _problem(data, chosen_family, None if l2 == "auto" else float(l2), intercept)
    swamped = data.noisy and not chosen_family.lowest < data.mean_label < chosen_family.highest
    if swamped:
        problem = problem.without_errors("noise swamps the labels")
    reason = ""
    if method == "auto":
        method, reason, corrected = choose_method(data, problem)
        data.bag_frames = corrected or data.bag_frames
    for aggregate in sorted(data.aggregates):
        check_method(method, family, aggregate)
    log.info("Fitting a %s model by the %s method", family, method)
    solution = METHODS[method].run(data, problem, options)

    blind = unidentified(data)
    doubts = [*(blind or few_bag_doubts(data, chosen_family))]
    if reason and method == "aggregate" and data.largest_bag > 1 and data.lacks_rows:
        doubts.append(
            "Without its members' features, the fit had to use centroids, which is less accurate. Pass rows=."
        )
    if swamped:
        doubts.append(
            f"Noise has put the mean label at {data.mean_label:.3g}, where no {family} model can follow, so this "
            "one means little. Fit more rows or more releases together, or publish with a larger epsilon."
        )
    elif not solution.converged:
        doubts.append(f"The fit did not converge in {solution.passes} passes. A larger l2 makes the problem easier.")
    for doubt in doubts:
        warnings.warn(doubt, AggsparkWarning, stacklevel=2)
    return Model(
        Fitted(
            encoding=data.encoding,
            label=data.manifests[-1].label,
            family=family,
            **_in_input_units(solution, data.encoding, intercept),
            method=method,
            reason=reason,
            l2=solution.l2,
            converged=solution.converged,
            iterations=solution.passes,
            releases=tuple(manifest.name for manifest in data.manifests),
            rows=sum(manifest.rows for manifest in data.manifests),
            bags=sum(manifest.bags for manifest in data.manifests),
            private=all(manifest.privacy for manifest in data.manifests),
            sound=solution.converged and not swamped and not blind,
            notes=(*doubts, *_notes(problem, solution, data.encoding)),
        )
    )


def check_options(family: object, method: object, l2: object, intercept: object, decay: object) -> None:
    look_up("family", family, FAMILIES)
    if method != "auto":
        look_up("method", method, METHODS, ["auto"])
    check_numbers(l2, intercept, decay)


def check_method(method: str, family: str, aggregate: str) -> None:
    """Refuse a method or a family that cannot fit this kind of release."""
    if method != "auto" and aggregate not in (fits := METHODS[method].aggregates):
        raise AggsparkError(
            f'method="{method}" cannot fit a release with aggregate="{aggregate}". Use method="auto", '
            f'or publish with aggregate="{fits[0]}".'
        )
    if "mean_operator" in (method, aggregate) and not FAMILIES[family].canonical:
        raise AggsparkError(
            f"A mean operator cannot fit the {family} family, whose link is not canonical. "
            'Use family="poisson", which has the same link, or publish bags.'
        )


def _problem(data: TrainingData, family: Family, l2: float | None, intercept: bool) -> Problem:
    encoding = data.encoding
    origin = None if intercept else np.pad(-np.divide(encoding.centre, encoding.scale), (0, encoding.levels))
    problem = Problem(family, encoding.width, data.mean_label, l2, origin, independent=not data.overlapping)
    if data.overlapping:
        return problem.without_errors("the bags share rows, so their labels are not independent")
    if any(manifest.strategy == "label" and manifest.largest_bag > 1 for manifest in data.manifests):
        return problem.without_errors("the bags were formed from the labels, which selects their errors")
    return problem


def _in_input_units(solution: Solution, encoding: Encoding, intercept: bool) -> dict[str, Any]:
    if not np.isfinite(solution.theta).all():
        raise AggsparkError("The fit overflowed. Rescale features or labels of extreme size, or give a larger l2.")
    scale = np.concatenate([encoding.scale, np.ones(encoding.levels)])
    at_zero = np.concatenate([[1.0], -np.pad(encoding.centre, (0, encoding.levels)) / scale])
    fields: dict[str, Any] = {
        "intercept": float(at_zero @ solution.theta) if intercept else 0.0,
        "coefficients": (solution.theta[1:] / scale).tolist(),
    }
    if (covariance := solution.covariance) is not None:
        errors = np.sqrt(np.maximum(covariance.diagonal()[1:], 0)) / scale
        errors[_unidentified_columns(solution.undetermined, encoding)] = np.inf
        fields["standard_errors"] = errors.tolist()
        if intercept:
            fields["intercept_standard_error"] = float(np.sqrt(max(at_zero @ covariance @ at_zero, 0)))
    return fields


def _unidentified_columns(directions: Floats, encoding: Encoding) -> Ints:
    """The features that the undetermined directions move. A term's levels can always move together: that is no fault.

    Hashed slots are left out, since most may be empty and none belongs to one term.
    """
    parts, first = [directions[:, 1 : 1 + encoding.numbers]], 1 + encoding.numbers
    for term in encoding.categorical if len(directions) and not encoding.hash_size else ():
        levels = directions[:, first : first + len(term.values)]
        parts.append(levels - np.median(levels, axis=1, keepdims=True))
        first += len(term.values)
    return np.flatnonzero((np.abs(np.hstack(parts)) > 1e-4).any(axis=0))


def _notes(problem: Problem, solution: Solution, encoding: Encoding) -> list[str]:
    notes = list(solution.notes)
    if problem.l2 is None:
        notes.append(f"l2 is {solution.l2_reason}.")
    # Each categorical term adds up to the intercept, which a penalty settles without comment.
    if (unknown := len(solution.undetermined)) > (len(encoding.categorical) if solution.l2 else 0):
        notes.append(
            f"The bags leave {unknown:,} combination{'s' * (unknown > 1)} of coefficients "
            "undetermined: columns are constant or collinear, or outnumber the bags. This is the minimum-norm answer."
        )
    if solution.covariance is None:
        notes.append(f"There are no standard errors: {solution.no_errors_reason or 'this method has none'}.")
    return notes
