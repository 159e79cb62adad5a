"""The k-means kernel alone, beside two other ways to get clusters of equal size."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from k_means_constrained import KMeansConstrained
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans

from aggspark.bagging.kernels.kmeans import kmeans_bags
from aggspark.core.jit import Points
from aggspark.features.matrix import Ints

ROWS, COLUMNS, BAG_SIZE = 5_000, 32, 10


def measure() -> list[dict[str, Any]]:
    """Seconds and retained variance for each method, on the same standard normal rows. Compilation is not timed."""
    points = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32)
    methods: dict[str, Callable[[Points], Ints]] = {
        "aggspark": lambda rows: kmeans_bags(rows, BAG_SIZE, "default", seed=0),
        "KMeans + Hungarian assignment": _hungarian,
        "k-means-constrained": _constrained,
    }
    results = []
    for name, method in methods.items():
        method(points[: 10 * BAG_SIZE])
        start = time.perf_counter()
        bags = method(points)
        results.append({"name": name, "seconds": time.perf_counter() - start, "retained": _retained(points, bags)})
    return results


def _hungarian(points: Points) -> Ints:
    """Ordinary k-means, then the cheapest matching of rows to `BAG_SIZE` seats at each centre."""
    distances = KMeans(len(points) // BAG_SIZE, n_init=1, random_state=0).fit_transform(points)
    return linear_sum_assignment(np.repeat(distances**2, BAG_SIZE, axis=1))[1] // BAG_SIZE


def _constrained(points: Points) -> Ints:
    model = KMeansConstrained(len(points) // BAG_SIZE, size_min=BAG_SIZE, size_max=BAG_SIZE, n_init=1, random_state=0)
    return model.fit_predict(points.astype(float))


def _retained(points: Points, bags: Ints) -> float:
    centred = points - points.mean(axis=0, dtype=float)
    sums = np.zeros((bags.max() + 1, points.shape[1]))
    np.add.at(sums, bags, centred)
    return float((sums**2 / np.bincount(bags)[:, None]).sum() / (centred**2).sum())


if __name__ == "__main__":
    for result in measure():
        print("{name:32}{seconds:8.3f} s   retains {retained:.3f}".format(**result))
