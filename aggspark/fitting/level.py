"""Holding a model to the released total: its predictions for the members must add up to that, within its noise."""

import numpy as np
from scipy import optimize

from aggspark.fitting.data.doubts import MORE_SIGNAL
from aggspark.fitting.data.training import TrainingData
from aggspark.fitting.learner import Task
from aggspark.models.predictor import Predictor

_ROWS = 200_000
_STRAY, _STRAY_RATIO = 4.0, 1.5
"""A model that misses the total by this many deviations, and by this factor too, has followed the noise."""
_FURTHEST = 30.0


def hold_to_total(predictor: Predictor, data: TrainingData, task: Task) -> tuple[Predictor, str | None]:
    """The predictor, shifted to within one deviation of the total, and a warning if it was far from it.

    Only noisy bags under a link can lead it astray, or censored ones, which have a total if they have a remainder.
    Any other fit matches the total as it goes.
    """
    family, released = task.family, data.mean_label
    hidden = [match for facts in data.manifests for match in facts.matches if match.suppressed_below]
    applies = all(match.remainder_rows for match in hidden) if hidden else data.noisy
    if not (applies and data.aggregates == {"mean"} and data.has_members and family.lowest < released < family.highest):
        return predictor, None
    if family.link_name == "identity":
        return predictor, None
    parts = [rows.with_offsets(predictor.scores(data.encoding, rows)) for rows in data.samples(_ROWS)]
    shares = [reader.weight * release.manifest.rows for release, reader in data]
    weights = np.concatenate(
        [np.full(len(part), share / max(len(part), 1)) for part, share in zip(parts, shares, strict=True)]
    )
    scores, weights = np.concatenate(parts), weights / weights.sum()

    def mean(shift: float) -> float:
        return float(weights @ family.mean(scores + shift))

    predicted, unseen = mean(0), max(0.0, 1 - len(scores) / data.row_count)
    deviation = np.sqrt(data.mean_noise + unseen * weights**2 @ (family.mean(scores) - predicted) ** 2)
    target = float(np.clip(predicted, released - deviation, released + deviation))
    if task.intercept and target != predicted and mean(-_FURTHEST) < target < mean(_FURTHEST):
        predictor = predictor.shifted(optimize.brentq(lambda shift: mean(shift) - target, -_FURTHEST, _FURTHEST))
    if abs(predicted - released) < _STRAY * deviation or 1 / _STRAY_RATIO < predicted / released < _STRAY_RATIO:
        return predictor, None
    return predictor, (
        f"As fitted, the model predicted {predicted / released:.2g} times the released total, which noise cannot "
        f"explain, so it is unreliable. Leave out any l2, method or rounds that you gave. {MORE_SIGNAL}"
    )
