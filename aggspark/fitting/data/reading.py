"""The three ways to read a release as blocks: its centroids, its members bag by bag, and its rows one by one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from aggspark.bagging.shuffle import over_shards
from aggspark.core.arrow import Arrow, regrouped, vector
from aggspark.core.errors import AggsparkError
from aggspark.features.matrix import Ints
from aggspark.fitting.data.blocks import BLOCK_VALUES, Bags, Block
from aggspark.fitting.data.combining import Translation
from aggspark.fitting.data.spark_blocks import PACKED_SCHEMA, BlockFrame, pack_blocks
from aggspark.privacy.operator import row_weights
from aggspark.releases.manifest import OperatorFacts
from aggspark.releases.release import Release

SPLIT_ROWS = 50_000
"""A bag with more rows than this is spread over several blocks."""

_SHARD_VALUES = 4 * BLOCK_VALUES
_LABEL_COLUMNS = ("bag_id", "size", "label", "noise_variance")


@dataclass(frozen=True)
class BlockReader:
    """How one release enters a fit. It travels to the executors, so it holds no DataFrame."""

    place: int
    translation: Translation
    weight: float
    sampled: bool
    """Whether a bag's label counts as one row's, whatever the bag's size."""

    def bags(self, table: Arrow) -> Bags:
        count = 1.0 if self.sampled else vector(table, "size")
        label, noise = vector(table, "label"), vector(table, "noise_variance")
        return Bags.of(vector(table, "bag_id"), label, count, noise, self.weight)

    def centroid_blocks(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Block]:
        for table in regrouped(batches, _SHARD_VALUES // (self.translation.target.width + 4)):
            yield Block.of_centroids(self.translation.centroids(table), self.bags(table))

    def member_block(self, members: pa.Table, bags: pa.Table) -> Block:
        """The members in bag order, under the labels of `bags`, which may hold other bags too."""
        order = np.argsort(vector(members, "bag_id"), kind="stable")
        ids, rows = np.unique(vector(members, "bag_id"), return_counts=True)
        bags = bags.sort_by("bag_id")
        known = vector(bags, "bag_id")
        if not np.isin(ids, known).all():
            raise AggsparkError("A release is damaged: some of its members have no bag. Restore the store.")
        matrix = self.translation.rows(self.translation.source.matrix(members).take(order))
        return Block(matrix, rows, self.bags(bags).take(np.searchsorted(known, ids)))

    def whole_bags(self, table: pa.Table) -> Iterator[Block]:
        """From a table that holds some bags, as the rows with a size, and all their members."""
        is_bag = table["size"].is_valid().to_numpy()
        if not is_bag.all():
            members = table.select(["bag_id", "numeric", "slots"]).filter(~is_bag)
            yield from self.member_block(members, table.select(_LABEL_COLUMNS).filter(is_bag)).cut()

    def pieces(self, batches: Iterator[pa.RecordBatch], bags: pa.Table) -> Iterator[Block]:
        """From any members of the given bags."""
        for table in regrouped(batches, self.shard_rows):
            block = self.member_block(table, bags)
            for index, bag_id in enumerate(np.unique(vector(table, "bag_id"))):
                yield from block.slice(index, index + 1).pieces(f"{self.place}:{bag_id}", SPLIT_ROWS)

    def row_blocks(self, batches: Iterator[pa.RecordBatch], operator: OperatorFacts | None) -> Iterator[Block]:
        source = self.translation.source
        for table in regrouped(batches, self.shard_rows):
            matrix = source.matrix(table)
            weights = row_weights(source.standardise(matrix), operator.radius, operator.norm) if operator else 1.0
            bags = Bags.of(np.arange(len(matrix)), 0.0, weight=self.weight * weights)
            yield from Block.of_centroids(self.translation.rows(matrix), bags).cut()

    @property
    def row_values(self) -> int:
        """A row's cost in memory, counting what is kept beside its features."""
        return self.translation.source.values_per_row + 2

    @property
    def shard_rows(self) -> int:
        return _SHARD_VALUES // max(8, self.row_values)

    @property
    def split_rows(self) -> int:
        return min(SPLIT_ROWS, self.shard_rows)


def centroid_frame(release: Release, bags: DataFrame, reader: BlockReader) -> BlockFrame:
    return BlockFrame(bags, reader.centroid_blocks, release._facts.bags * (reader.translation.target.width + 4))


def row_frame(release: Release, members: DataFrame, reader: BlockReader) -> BlockFrame:
    """Each row as a bag of its own, with the weight that the release's mean operator gave it."""
    operator, values = release._facts.operator, release._facts.rows * reader.row_values
    return BlockFrame(members.drop("bag_id"), lambda batches: reader.row_blocks(batches, operator), values)


def member_frames(release: Release, bags: DataFrame, members: DataFrame, reader: BlockReader) -> list[BlockFrame]:
    """Small bags are brought together with their labels by one shuffle. Large ones are read where they lie."""
    bags, rows, frames = bags.select(*_LABEL_COLUMNS), release._facts.rows, []
    if release._facts.largest_bag > reader.split_rows:
        is_large = F.col("size") > reader.split_rows
        large, ids = bags.where(is_large).toArrow(), F.broadcast(bags.where(is_large).select("bag_id"))
        large_rows = int(vector(large, "size").sum())
        frame = members.join(ids, "bag_id", "left_semi")
        frames.append(BlockFrame(frame, lambda batches: reader.pieces(batches, large), large_rows * reader.row_values))
        if len(large) == release._facts.bags:
            return frames
        bags, members, rows = bags.where(~is_large), members.join(ids, "bag_id", "left_anti"), rows - large_rows

    both, shards = members.unionByName(bags, allowMissingColumns=True), max(4, -(-rows // reader.shard_rows))

    def route(table: pa.Table) -> Ints:
        # Bag ids may be consecutive or share their low bits, so they are mixed first.
        mixed = (vector(table, "bag_id").astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(32)
        return mixed.astype(np.int64) % shards

    def shuffle() -> DataFrame:
        keyed = both.withColumns({"key": F.col("bag_id"), "tie": F.lit(0)})
        return over_shards(keyed, route, shards, lambda _, table: pack_blocks(reader.whole_bags(table)), PACKED_SCHEMA)

    def read(batches: Iterator[pa.RecordBatch]) -> Iterator[Block]:
        return reader.whole_bags(pa.Table.from_batches(batches))

    return [*frames, BlockFrame(both, read, max(rows, 1) * reader.row_values, shuffle)]
