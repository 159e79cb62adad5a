"""Opening a job's inputs: Delta at a pinned version, Parquet and CSV."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from aggspark.app.csv_input import read_csv
from aggspark.app.sections import Input
from aggspark.core.errors import AggsparkError, BadSettings, NoData
from aggspark.core.frames import column, find, quoted
from aggspark.core.locations import catalog_name, literal_path, local_path
from aggspark.core.tables import Table


@dataclass(frozen=True)
class Opened:
    df: DataFrame
    description: str
    version: int | None = None


def open_input(spark: SparkSession, spec: Input, text: Collection[str] = ()) -> Opened:
    """`text` names columns that a CSV file must not turn into numbers."""
    try:
        opened = _table(spark, spec, catalog_name(spec.table, "table")) if spec.table else _files(spark, spec, text)
        if not spec.where:
            return opened
        return Opened(opened.df.where(spec.where), f"{opened.description} where {spec.where}", opened.version)
    except AnalysisException as error:
        raise AggsparkError(f"Cannot read {spec.table or spec.path}: {first_line(error)}") from error


def read_ids(spark: SparkSession, path: str, id: str | None) -> DataFrame:
    """A table's id column, or its only one. In a CSV file the first line is a header, so it must be the id's name."""
    opened = open_input(spark, Input(path=path), [id] if id else [])
    if id is None and len(opened.df.columns) == 1 and not opened.description.endswith("(CSV)"):
        return opened.df
    if id is None:
        raise BadSettings(f'Which column of "{path}" holds the ids? Name it with --set input.id=NAME.')
    return opened.df.select(column(find(opened.df, id, "Id").name))


def first_line(error: Exception) -> str:
    """Spark's message, without its list of columns: those of a CSV file with no header are a row's values."""
    return re.sub(r"^\[[\w.]+\] | ?(SQLSTATE|Did you mean one of).*", "", str(error).strip().partition("\n")[0])[:400]


def _table(spark: SparkSession, spec: Input, name: str) -> Opened:
    version = spec.version
    if version is None:
        with suppress(AnalysisException):  # A view or a table of another format has no versions.
            version = _newest_version(spark, name)
    reader = spark.read.options(**spec.options)
    if version is None:
        return Opened(reader.table(name), name)
    return Opened(reader.option("versionAsOf", version).table(name), f"{name} (Delta version {version})", version)


def _files(spark: SparkSession, spec: Input, text: Collection[str]) -> Opened:
    if not spec.path:
        raise BadSettings(f"{spec.heading} needs a path or a table. Add one, or pass --set input.path=….")
    local = local_path(spec.path)
    path = str(local or spec.path)
    if local and not local.exists() and not re.search(r"[*?\[{]", spec.path):
        raise NoData(f'There is nothing at "{spec.path}". Check the path, which is relative to the current folder.')
    pattern = literal_path(path) if local and local.exists() else path
    kind = spec.format or _format(spark, path, pattern)
    if kind == "delta":
        version = _newest_version(spark, f"delta.{quoted(path)}") if spec.version is None else spec.version
        df = spark.read.format("delta").options(**spec.options, versionAsOf=version).load(path)
        return Opened(df, f"{spec.path} (Delta version {version})", version)
    if spec.version is not None:
        raise AggsparkError(f'Only Delta tables have versions, and "{spec.path}" is {kind}. Leave the version out.')
    if kind == "parquet":
        return Opened(spark.read.options(**spec.options).parquet(pattern), f"{spec.path} (Parquet)")
    return Opened(read_csv(spark, pattern, spec, text), f"{spec.path} (CSV)")


def _format(spark: SparkSession, path: str, pattern: str) -> str:
    local = local_path(path)
    if not (local and local.is_file()):
        with suppress(AnalysisException):
            if Table(spark, path).read() is not None:
                return "delta"
    first = spark.read.format("binaryFile").option("recursiveFileLookup", True).load(pattern).select("path").head(1)
    if not first:
        raise NoData(f'"{path}" is empty. Check the path.')
    if found := re.search(r"\.(xlsx?|jsonl?|zip|orc|avro)$", first[0].path, re.IGNORECASE):
        raise AggsparkError(f'"{path}" is a {found[1]} file. Save it as CSV, Parquet or Delta.')
    return "parquet" if re.search(r"\.(parquet|pq)$", first[0].path, re.IGNORECASE) else "csv"


def _newest_version(spark: SparkSession, identifier: str) -> int:
    return spark.sql(f"DESCRIBE HISTORY {identifier} LIMIT 1").collect()[0].version
