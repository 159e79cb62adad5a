"""Cells of bounded size: which one a row goes to, and how one is cut into bags."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aggspark.bagging.kernels.tree import SplitTree
from aggspark.bagging.source import Source
from aggspark.bagging.strategy import Bagging, Space
from aggspark.core.arrow import Arrow, vector
from aggspark.core.errors import AggsparkError
from aggspark.features.matrix import Ints

CELL_ROWS = 100_000
CELL_VALUES = 1 << 22
BAGS_PER_CELL = 10**7  # A bag's id is its cell times this, plus its number in the cell.

_SAMPLE_PER_LEAF = 64


def cell_rows(source: Source) -> int:
    return min(CELL_ROWS, CELL_VALUES // max(source.encoding.values_per_row, 1))


def count_cells(source: Source, min_size: int) -> int:
    """A cell is meant to hold four bags or more. With 64 sample rows a leaf, the odds that it gets under a
    quarter of its share are below 1e-18, and `Cutter` refuses such a cell all the same."""
    return max(1, min(-(-source.count // cell_rows(source)), source.count // (4 * min_size)))


@dataclass(frozen=True)
class Router:
    """Sends a row to a leaf of a tree fitted on the sample, and by its key to one of that leaf's cells."""

    space: Space
    tree: SplitTree | None
    cells_per_leaf: int
    cells: int

    @classmethod
    def fit(cls, source: Source, space: Space, min_size: int) -> "Router":
        cells = count_cells(source, min_size)
        per_leaf = -(-cells // max(1, source.sample.num_rows // _SAMPLE_PER_LEAF))
        leaves = cells // per_leaf
        tree = SplitTree.fit(space(source.sample), vector(source.sample, "key"), leaves) if leaves > 1 else None
        return cls(space, tree, per_leaf, leaves * per_leaf)

    def __call__(self, rows: Arrow) -> Ints:
        keys = vector(rows, "key")
        leaves = self.tree.route(self.space(rows), keys) if self.tree else 0
        return leaves * self.cells_per_leaf + keys % self.cells_per_leaf


@dataclass(frozen=True)
class Cutter:
    """Cuts a cell into bags, and holds every strategy to the floor."""

    bagging: Bagging
    space: Space

    def __call__(self, cell: int, rows: pa.Table) -> Ints:
        """Each row's `bag_id`."""
        k = self.bagging.min_size
        if rows.num_rows >= k:
            bags = self.bagging.cut(self.space(rows), np.random.default_rng([self.bagging.seed, cell]))
            if np.bincount(bags).min() >= k:
                return cell * BAGS_PER_CELL + bags
        raise AggsparkError("A bag came out under min_size, so the input must have changed. Pin its version.")
