"""The one shuffle: rows go to cells of bounded size, and a function runs on each cell."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from aggspark.bagging.kernels.tree import SplitTree
from aggspark.bagging.source import Source
from aggspark.bagging.strategy import Bagging, Space
from aggspark.core.arrow import Arrow, blob_rows, one_blob, pack_in_pieces, regrouped, unpack, vector
from aggspark.core.errors import AggsparkError
from aggspark.core.workers import map_batches
from aggspark.features.encoding import take_rows
from aggspark.features.matrix import Ints

CELL_ROWS = 100_000
CELL_VALUES = 1 << 22
MAX_TASKS = 20_000
BAGS_PER_CELL = 10**7  # A bag's id is its cell times this, plus its number in the cell.
PARTS_SCHEMA = "cell long, part binary"

_SAMPLE_PER_LEAF = 64
_PART_BYTES = 256 << 10
_BUFFER_BYTES = (4 << 20, 64 << 20)

Route = Callable[[pa.Table], Ints]
CellWork = Callable[[int, pa.Table], Iterable[pa.RecordBatch]]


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


def over_cells(rows: DataFrame, route: Route, cells: int, work: CellWork, schema: StructType | str) -> DataFrame:
    """Run `work(cell, its rows)` on each cell. The rows come in the order of their keys, whatever the partitioning."""

    # Larger buffers give each cell fewer, larger blobs. Smaller ones stay in the processor's cache.
    buffer_bytes = int(np.clip(cells * _PART_BYTES, *_BUFFER_BYTES))

    def scatter(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in regrouped(batches, buffer_bytes, attrgetter("nbytes")):
            table = table.combine_chunks()
            routes = route(table)
            # NumPy sorts small integers by radix.
            order = np.argsort(routes.astype(np.min_scalar_type(cells)), kind="stable")
            table, sizes = take_rows(table, order), np.bincount(routes)
            ends, most = np.cumsum(sizes), blob_rows(table)
            for cell in np.flatnonzero(sizes):
                for blob in pack_in_pieces(table.slice(ends[cell] - sizes[cell], sizes[cell]), most):
                    yield part_row(int(cell), blob)

    def gather(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for cell, tables in by_cell(batches):
            table = pa.concat_tables(tables)
            yield from work(cell, take_rows(table, _key_order(table)))

    parts = map_batches(rows, scatter, PARTS_SCHEMA)
    return map_batches(shuffled(parts, cells), gather, schema)


def part_row(cell: int, blob: pa.Buffer) -> pa.RecordBatch:
    return pa.record_batch({"cell": np.array([cell], np.int64), "part": one_blob(blob)})


def _key_order(rows: pa.Table) -> Ints:
    keys = vector(rows, "key")
    order = np.argsort(keys)
    return order if np.diff(keys[order]).all() else np.lexsort((vector(rows, "tie"), keys))


def shuffled(parts: DataFrame, cells: int) -> DataFrame:
    # An explicit count keeps adaptive execution from merging CPU-heavy cells into one task.
    return parts.repartition(min(cells, MAX_TASKS), "cell").sortWithinPartitions("cell")


def by_cell(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """Each cell of a `shuffled` partition, with its unpacked parts."""
    parts = (pair for batch in batches for pair in zip(batch["cell"].to_pylist(), batch["part"], strict=True))
    for cell, group in groupby(parts, itemgetter(0)):
        yield cell, (unpack(part.as_buffer()) for _, part in group)
