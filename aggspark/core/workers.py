"""Running a function over Arrow batches in Spark's Python workers."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

_frozen_modules = 0


def map_batches(
    df: DataFrame, function: Callable[[Iterator[pa.RecordBatch]], Iterable[pa.RecordBatch]], schema: StructType | str
) -> DataFrame:
    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        _freeze_imports()
        yield from function(batches)

    return df.mapInArrow(task, schema)


def _freeze_imports() -> None:
    """A worker collects garbage after every task, and would spend a quarter of a second on imported modules."""
    global _frozen_modules
    if _frozen_modules != len(sys.modules):
        _frozen_modules = len(sys.modules)
        gc.freeze()
