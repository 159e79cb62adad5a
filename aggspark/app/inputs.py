"""Opening a job's inputs: Delta at a pinned version, Parquet, CSV and JSON Lines."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from aggspark.app.files.csv_input import read_csv
from aggspark.app.files.parquet_input import read_parquet
from aggspark.app.files.uses import Uses
from aggspark.app.sections import Input
from aggspark.core.errors import AggsparkError, BadSettings, NoData
from aggspark.core.frames import column, find
from aggspark.core.locations import catalog_name, literal_path, local_path
from aggspark.core.tables import Table


@dataclass(frozen=True)
class Opened:
    df: DataFrame
    description: str
    version: int | None = None


def open_input(spark: SparkSession, spec: Input, uses: Uses | None = None) -> Opened:
    uses = replace(uses or Uses(), where=spec.where or "")
    try:
        opened = _table(spark, spec, catalog_name(spec.table, "table")) if spec.table else _files(spark, spec, uses)
        if not spec.where:
            return opened
        return Opened(opened.df.where(spec.where), f"{opened.description} where {spec.where}", opened.version)
    except AnalysisException as error:
        raise AggsparkError(f"Cannot read {spec.table or spec.path}: {first_line(error)}") from error


def read_ids(spark: SparkSession, path: str, id: str | None) -> DataFrame:
    """A table's id column, or its only one. In a CSV file the first line is a header, so it must be the id's name."""
    opened = open_input(spark, Input(path=path), Uses(keys=[id] if id else [], named=()))
    if id is None and len(opened.df.columns) == 1 and not opened.description.endswith("(CSV)"):
        return opened.df
    if id is None:
        raise BadSettings(f'Which column of "{path}" holds the ids? Name it with --set input.id=NAME.')
    return opened.df.select(column(find(opened.df, id, "Id").name))


def first_line(error: Exception) -> str:
    """Spark's message, without its list of columns: those of a CSV file with no header are a row's values."""
    return re.sub(r"^\[[\w.]+\] | ?(SQLSTATE|Did you mean one of).*", "", str(error).strip().partition("\n")[0])[:400]


def _table(spark: SparkSession, spec: Input, name: str) -> Opened:
    def at(version: int) -> Opened:
        df = spark.read.options(**spec.options, versionAsOf=version).table(name)
        return Opened(df, f"{name} (Delta version {version})", version)

    if spec.version is not None:
        return at(spec.version)
    # A view or another format has no versions, and a row filter or a column mask forbids reading at one.
    with suppress(AnalysisException):
        if (opened := at(_newest_version(Table(spark, name, in_catalog=True)))).df.columns:
            return opened
    return Opened(spark.read.options(**spec.options).table(name), name)


def _files(spark: SparkSession, spec: Input, uses: Uses) -> Opened:
    if not spec.path:
        raise BadSettings(f"{spec.heading} needs a path or a table. Add one, or pass --set input.path=….")
    local = local_path(spec.path)
    path = str(local or spec.path)
    if local and not local.exists() and not re.search(r"[*?\[{]", spec.path):
        raise NoData(f'There is nothing at "{spec.path}". Check the path, which is relative to the current folder.')
    pattern = literal_path(path) if local and local.exists() else path
    kind = spec.format or _format(spark, path, pattern)
    if kind == "delta":
        version = _newest_version(Table(spark, path)) if spec.version is None else spec.version
        df = spark.read.format("delta").options(**spec.options, versionAsOf=version).load(path)
        return Opened(df, f"{spec.path} (Delta version {version})", version)
    if spec.version is not None:
        raise AggsparkError(f'Only Delta tables have versions, and "{spec.path}" is {kind}. Leave the version out.')
    if kind == "parquet":
        return Opened(read_parquet(spark, pattern, spec, uses), f"{spec.path} (Parquet)")
    if kind in ("json", "jsonl"):
        return Opened(_json_lines(spark, pattern, spec), f"{spec.path} (JSON Lines)")
    return Opened(read_csv(spark, pattern, spec, uses), f"{spec.path} (CSV)")


def _json_lines(spark: SparkSession, path: str, spec: Input) -> DataFrame:
    """Spark's own refusal would quote the line, and with it a label."""
    df = spark.read.options(**{"columnNameOfCorruptRecord": "__malformed"} | spec.options).json(path)
    if "__malformed" in df.columns:
        raise AggsparkError(
            f'Some lines of "{spec.path}" are not a whole JSON object. Mend them or, if the file is one JSON array, '
            "set the option multiLine = true."
        )
    if not df.columns:
        raise NoData(f'"{spec.path}" is empty. Check the path.')
    return df


def _format(spark: SparkSession, path: str, pattern: str) -> str:
    local = local_path(path)
    if not (local and local.is_file()):
        with suppress(AnalysisException):
            if Table(spark, path).read() is not None:
                return "delta"
    first = spark.read.format("binaryFile").option("recursiveFileLookup", True).load(pattern).select("path").head(1)
    if not first:
        raise NoData(f'"{path}" is empty. Check the path.')
    if found := re.search(r"\.(xlsx?|zip|orc|avro)$", first[0].path, re.IGNORECASE):
        raise AggsparkError(f'"{path}" is a {found[1]} file. Save it as CSV, JSON Lines, Parquet or Delta.')
    if re.search(r"\.(nd)?jsonl?(\.gz|\.bz2)?$", first[0].path, re.IGNORECASE):
        return "jsonl"
    return "parquet" if re.search(r"\.(parquet|pq)$", first[0].path, re.IGNORECASE) else "csv"


def _newest_version(table: Table) -> int:
    return table.sql("DESCRIBE HISTORY {} LIMIT 1")[0].version
