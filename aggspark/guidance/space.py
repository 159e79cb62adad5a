"""The space in which guided bags are clustered: rows lie close if they differ little in what matters to the label.

A point holds the guide's score, each column's own effect on it, and each column's rank or category, weighted by the
root of its importance. The last part lets the next model find what the guide missed. All of it is a sum of one vector
for each of a row's bins and categories, so a row costs the same whatever the guide is.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aggspark.bagging.kernels.metric import Metric
from aggspark.bagging.kernels.spectrum import frequent_levels, leading_axes
from aggspark.core.arrow import Arrow
from aggspark.core.jit import Points
from aggspark.features.bins import fit_bins
from aggspark.features.encoding import Encoding
from aggspark.features.matrix import Floats, Ints, Matrix
from aggspark.guidance.guides import Guide

_BINS = 64
_DIMENSIONS = 24
_LEVELS = 65_536
_OWN_AXES = 256
"""The commonest categories are told apart even where the guide sees no difference."""
_DOUBT = 0.1
"""This much importance is spread evenly over the columns, in case the guide has overlooked one."""
_SWEEPS = 8
_AXIS_ROWS = 8192


@dataclass(frozen=True, eq=False)
class GuidedSpace:
    """A point's first coordinate is the guide's score, less `mean` and over `spread`."""

    encoding: Encoding
    metric: Metric
    mean: float
    spread: float

    @classmethod
    def fit(cls, guide: Guide, encoding: Encoding, sample: Arrow, seed: int) -> "GuidedSpace":
        raw = encoding.raw_matrix(sample)
        binned = encoding.with_bins(fit_bins(raw.numeric, _BINS))
        levels, rows = frequent_levels(binned.expanded(raw), _LEVELS)
        mean, spread = float(guide.scores.mean()), float(guide.scores.std()) or 1.0
        effects = _backfit(rows, (guide.scores - mean) / spread)
        parts = _parts(rows, binned.numbers, effects, guide.importances)
        points = (rows.take(slice(_AXIS_ROWS)).indicators @ parts).toarray()
        _, axes = leading_axes(Matrix.of_numbers(points - points.mean(axis=0)), _DIMENSIONS - 1, seed)
        vectors = np.ascontiguousarray(np.column_stack([effects, parts @ axes]), np.float32)
        none, count = np.empty(0), vectors.shape[1]
        metric = Metric(none, none, np.empty((count, 0), np.float32), levels, vectors, np.zeros(count, np.float32))
        return cls(binned, metric, mean, spread)

    def __call__(self, rows: Arrow) -> Points:
        return self.metric.project(self.encoding.expanded(self.encoding.raw_matrix(rows)))

    def scores(self, points: Points) -> Floats:
        return self.mean + self.spread * points[:, 0].astype(float)


def _backfit(rows: Matrix, scores: Floats) -> Floats:
    """An effect for each level, such that a row's effects add up to about its score."""
    effects, residuals = np.zeros(rows.levels + 1), scores.copy()
    columns = [np.where(slots < 0, rows.levels, slots) for slots in rows.slots.T]
    for _ in range(_SWEEPS):
        for slots in columns:
            sums, counts = (np.bincount(slots, values, len(effects)) for values in (residuals, None))
            step = np.append(sums[:-1] / (counts[:-1] + 1), 0)
            effects += step
            residuals -= step[slots]
    return effects[:-1]


def _parts(rows: Matrix, numbers: int, effects: Floats, importances: Floats | None) -> sparse.csr_array:
    """For each level, what it adds to its column's effect, and to its column's rank or to an axis of its own."""
    values, every = rows.slots.shape[1], np.arange(rows.levels)
    owner = np.zeros(rows.levels + 1, np.int64)
    owner[rows.slots] = np.arange(values)
    owner, shares = owner[:-1], rows.weighted_sums(np.ones(len(rows))) / len(rows)

    def means(of: Floats) -> Floats:
        return np.bincount(owner, shares * of, values).astype(float)

    importance = _normalised(np.maximum(means(effects**2) - means(effects) ** 2, 0))
    if importances is not None:
        importance = _normalised(importance + _normalised(importances))
    weights = np.sqrt(_normalised(importance + _DOUBT / values))[owner]

    # A number's bins come in order, so the running share of the rows is its rank.
    is_bin = owner < numbers
    ranks = np.sqrt(12) * (np.cumsum(shares * is_bin) - shares / 2 - owner - 0.5)
    common = np.argsort(-shares * ~is_bin, kind="stable")[: min(_OWN_AXES, (~is_bin).sum())]
    entries: list[tuple[Floats, Ints, Ints]] = [
        (effects, every, owner),
        ((weights * ranks)[is_bin], every[is_bin], values + owner[is_bin]),
        (weights[common], common, values + numbers + np.arange(len(common))),
    ]
    amounts, levels, axes = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((amounts, (levels, axes)), shape=(rows.levels, values + numbers + len(common)))


def _normalised(values: Floats) -> Floats:
    return values / (values.sum() or 1.0)
