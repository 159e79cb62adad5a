"""Blocks from Spark: collected when they are few, and otherwise summed where they are, one job a pass."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame

from aggspark.core.arrow import blobs, one_blob
from aggspark.core.frames import cached
from aggspark.core.sums import FAN_IN, Sums, add_up, sum_over
from aggspark.core.workers import map_batches
from aggspark.fitting.data.blocks import Block, Blocks, LocalBlocks

LOCAL_VALUES = 8_000_000
"""Up to this many stored values are solved on the driver, where a pass costs no Spark job."""
PARTITION_VALUES = 12_000_000
PACKED_SCHEMA = "block binary"

_MAX_PARTITIONS = 2000
_DRIVER_BYTES = 256 << 20

Reader = Callable[[Iterator[pa.RecordBatch]], Iterable[Block]]


@dataclass(frozen=True)
class BlockFrame:
    """A frame, and how any of its partitions, or all of it at once, becomes blocks."""

    frame: DataFrame
    read: Reader
    values: int
    """About how many numbers it holds."""
    shuffle: Callable[[], DataFrame] | None = None
    """Makes the packed blocks, where a block's rows may lie in different partitions."""

    def packed(self) -> DataFrame:
        if self.shuffle:
            return self.shuffle()
        read = self.read
        return map_batches(self.frame, lambda batches: pack_blocks(read(batches)), PACKED_SCHEMA)


@dataclass(frozen=True)
class SparkBlocks:
    frames: list[BlockFrame]
    result_bytes: int
    """About the size of one partition's sums."""

    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        return add_up(self._sum(frame, function) for frame in self.frames)

    def _sum(self, frame: BlockFrame, function: Callable[[Block], Sums]) -> Sums:
        read, fan_in = frame.read, max(1, min(FAN_IN, _DRIVER_BYTES // self.result_bytes))
        partitions = partition_count(frame.values)
        many = partitions > 1000 or partitions * self.result_bytes > _DRIVER_BYTES or fan_in < FAN_IN
        return sum_over(frame.frame, lambda batches: map(function, read(batches)), many, fan_in)


@contextmanager
def open_blocks(frames: list[BlockFrame], result_bytes: int, once: bool = False) -> Iterator[Blocks]:
    """The frames as one source. For more than `once` pass, the blocks are built once and cached if that is allowed."""
    values = sum(frame.values for frame in frames)
    if values <= LOCAL_VALUES:
        yield LocalBlocks([block for frame in frames for block in frame.read(iter(frame.frame.toArrow().to_batches()))])
    elif once and not any(frame.shuffle for frame in frames):
        yield SparkBlocks(frames, result_bytes)
    else:
        # Every task of every pass receives θ and returns sums as wide as the model, so there should be few.
        packed = reduce(lambda one, other: one.union(other), [frame.packed() for frame in frames]).coalesce(
            partition_count(values)
        )
        with cached(packed):
            yield SparkBlocks([BlockFrame(packed, _unpack_blocks, values)], result_bytes)


def partition_count(values: int) -> int:
    return min(_MAX_PARTITIONS, 4 * -(-values // (4 * PARTITION_VALUES)))


def pack_blocks(blocks: Iterable[Block]) -> Iterator[pa.RecordBatch]:
    """Each block as one binary value. These live only in the fit's own frames, and are never stored."""
    return (pa.record_batch({"block": one_blob(pickle.dumps(block, 5))}) for block in blocks)


def _unpack_blocks(batches: Iterator[pa.RecordBatch]) -> Iterator[Block]:
    return map(pickle.loads, blobs(batches, "block"))
