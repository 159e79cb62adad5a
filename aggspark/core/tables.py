"""A Delta table at a path or in a catalog, and appends to it that happen exactly once."""

import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from aggspark.core.errors import AggsparkError
from aggspark.core.locations import local_path

_ABSENT = {
    "PATH_NOT_FOUND",
    "DELTA_PATH_DOES_NOT_EXIST",
    "DELTA_MISSING_DELTA_TABLE",
    "DELTA_TABLE_NOT_FOUND",
    "DELTA_SCHEMA_NOT_SET",
    "TABLE_OR_VIEW_NOT_FOUND",
    "SCHEMA_NOT_FOUND",
}
# Classic Spark reports these as bare Py4J errors and Connect as its own, so only the text is common to both.
_LOST_RACE = re.compile(r"Concurrent\w+Exception|(Protocol|Metadata)ChangedException|DELTA_CONCURRENT|ALREADY_EXISTS")
_ATTEMPTS = 5


@dataclass(frozen=True)
class Table:
    spark: SparkSession
    address: str
    in_catalog: bool = False
    marks: tuple[str, ...] = ()
    """Columns that tell a store's table, of any format version, from somebody else's of the same name."""

    def read(self) -> DataFrame | None:
        """The table as it is now, or None if it has never been written."""
        try:
            reader = self.spark.read
            df = reader.table(self.address) if self.in_catalog else reader.format("delta").load(self.address)
            columns = df.columns
        except AnalysisException as error:
            if error.getCondition() in _ABSENT:
                return None
            raise
        if columns and not set(self.marks) <= set(columns):
            raise AggsparkError(
                f'The table "{self.address}" is not aggspark\'s, and a store needs that name. '
                "Give the store a folder or schema of its own."
            )
        return df if columns else None

    def append_once(self, df: DataFrame, writer_id: str, version: int = 1, partition: str | None = None) -> None:
        """Append `df`, unless `writer_id` has already committed this version, in which case nothing happens."""
        writer = df.write.format("delta").mode("append").options(txnAppId=f"aggspark-{writer_id}", txnVersion=version)
        writer = writer.partitionBy(partition) if partition else writer
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                with self._lock():
                    return writer.saveAsTable(self.address) if self.in_catalog else writer.save(self.address)
            except Exception as error:
                if attempt == _ATTEMPTS or not _LOST_RACE.search(str(error)):
                    raise
        return None

    def _lock(self) -> AbstractContextManager[object]:
        """Delta's commit is not atomic on a local disk, so writers there take turns."""
        path = None if self.in_catalog else local_path(self.address)
        # Databricks mounts object storage at /Volumes and /dbfs: commits are atomic there, and locks unsupported.
        if path is None or (path.parts[1] in ("Volumes", "dbfs") and Path("/databricks").exists()):
            return nullcontext()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise AggsparkError(f'Cannot write to "{path.parent}": {error.strerror}. Choose another folder.') from None
        return FileLock(path.parent / ".lock")
