"""Bags of rows with similar labels."""

import numpy as np
import pyarrow as pa

from aggspark.bagging.strategy import LineBagging, Space, mix_pairs
from aggspark.core.arrow import vector
from aggspark.features.encoding import Encoding
from aggspark.features.matrix import Floats, Ints


class LabelBags(LineBagging):
    """Sorts on the label, or with privacy on a noised label. Without privacy, membership reveals labels.

    With `super_bags`, runs of twice the size are each split in two at random.
    """

    strategy = "label"

    super_bags: bool = False

    def leak(self, private: bool, members: bool) -> str | None:
        message = 'Without privacy, membership in LabelBags reveals each row\'s label. Add privacy, or members="none".'
        return message if members and not private else None

    def space(self, sample: pa.Table, encoding: Encoding) -> Space:
        return lambda rows: vector(rows, "label")[:, None]

    def cut(self, points: Floats, rng: np.random.Generator) -> Ints:
        bags = super().cut(points, rng)
        return mix_pairs(bags, rng) if self.super_bags else bags
