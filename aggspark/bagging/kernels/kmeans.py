"""k-means with bags of equal size, at a nearly constant cost for each row.

Halving gives the first bags. Each sweep then sorts the bags into neighbourhoods by their centroids, and trades rows
inside each one. The neighbourhoods are drawn afresh for every sweep, so a row can cross any earlier boundary.
"""

from itertools import cycle, islice
from typing import Literal, NamedTuple

import numpy as np

from aggspark.bagging.kernels.cuts import even_sizes
from aggspark.bagging.kernels.exchange import MAX_BAGS, exchange
from aggspark.bagging.kernels.halving import halve
from aggspark.core.jit import Points
from aggspark.features.matrix import Ints, grouping


class _Schedule(NamedTuple):
    sweeps: int
    neighbours: int
    """The most bags in a neighbourhood. The cost of offering a row is proportional to it."""
    percent_offered: int
    bids: int


_LARGE = _Schedule(sweeps=5, neighbours=512, percent_offered=30, bids=4)
_SMALL = _Schedule(sweeps=8, neighbours=512, percent_offered=50, bids=6)
_HIGH = _Schedule(sweeps=24, neighbours=MAX_BAGS, percent_offered=50, bids=12)

_DISCOUNTS = (0.6, 0.45, 0.7, 0.3, 0.5, 0.0)
"""No one value suits all data, and a change between sweeps brings different rows to the auction."""


def kmeans_bags(points: Points, k: int, effort: Literal["default", "high"], seed: int) -> Ints:
    """Each row's bag, from 0 to n // k − 1. The bags' sizes are those of `even_sizes`."""
    n, q = points.shape
    if n < k:
        raise ValueError(f"{n} rows cannot fill a bag of {k}.")
    sizes = even_sizes(n, k)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    if k == 1 or q == 0 or len(sizes) < 2:
        return labels

    rng = np.random.default_rng(seed % 2**64)
    points = _in_range(points)
    order = halve(points, _bounds(sizes), 4, rng)
    # Rows that are near in space are now near in memory too.
    points = points.take(order, axis=0)
    filled = np.arange(sizes[0]) < sizes[:, None]
    members = np.zeros(filled.shape, np.int64)
    members[filled] = np.arange(n)

    schedule = _HIGH if effort == "high" else _SMALL if n <= 20_000 or len(sizes) <= 128 else _LARGE
    _refine(points, members, sizes, schedule, rng)
    bags = np.empty(n, np.int64)
    bags[order[members[filled]]] = labels
    return bags


def _refine(points: Points, members: Ints, sizes: Ints, schedule: _Schedule, rng: np.random.Generator) -> None:
    centroids = grouping(sizes, np.repeat(1 / sizes, sizes).astype(np.float32)) @ points
    count = -(-len(sizes) // schedule.neighbours)
    bounds = np.arange(count + 1) * len(sizes) // count
    rounds = -(-int(sizes[-1]) * schedule.percent_offered // 100)
    for discount in islice(cycle(_DISCOUNTS), schedule.sweeps):
        for bags in np.split(halve(centroids, bounds, 8, rng), bounds[1:-1]):
            rows, centres = members[bags], centroids[bags]
            exchange(points, rows, sizes[bags], centres, rounds, discount, schedule.bids)
            members[bags], centroids[bags] = rows, centres


def _in_range(points: Points) -> Points:
    """A finite copy, scaled by a power of two so that float32 holds the squares of both outliers and other rows."""
    largest = max(points.max(), -points.min())
    if not np.isfinite(largest):
        return _in_range(np.nan_to_num(points))
    scale = np.float32(2.0 ** min(40 - int(np.frexp(largest)[1]), 127))
    return np.multiply(points, scale, dtype=np.float32, order="C")


def _bounds(sizes: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes)])
