"""Bags of rows with similar features."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from aggspark.bagging.kernels.kmeans import kmeans_bags
from aggspark.bagging.kernels.metric import Metric
from aggspark.bagging.strategy import Bagging, Space
from aggspark.features.encoding import Encoding
from aggspark.features.matrix import Ints


class KMeansBags(Bagging):
    """k-means on the features with a floor on the size: the best choice for most tables.

    `whiten` gives every direction of the numeric features equal weight, and rare categories less. `effort="high"`
    finds tighter bags, more slowly.
    """

    strategy = "kmeans"
    reads_features = True

    whiten: bool = True
    effort: Literal["default", "high"] = "default"

    def space(self, sample: pa.Table, encoding: Encoding) -> Space:
        metric = Metric.fit(encoding.matrix(sample), self.whiten, self.seed)
        return lambda rows: metric.project(encoding.matrix(rows))

    def cut(self, points: NDArray[Any], rng: np.random.Generator) -> Ints:
        return kmeans_bags(points, self.min_size, self.effort, int(rng.integers(2**31)))
