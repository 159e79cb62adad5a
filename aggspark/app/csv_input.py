"""CSV files, read so that a fault is named instead of becoming a null or a category.

Spark's own checks quote the offending row, and with it a label. So the file is read as text, and one pass both
counts the faults and finds the type of each column.
"""

import re
from collections import Counter
from collections.abc import Collection

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from aggspark.app.sections import Input, ReportInput
from aggspark.core.errors import AggsparkError, suggestion
from aggspark.core.frames import column
from aggspark.features.encoding import JOINER

_DEFAULTS = {
    "escape": '"',
    "ignoreleadingwhitespace": "true",
    "ignoretrailingwhitespace": "true",
    "columnnameofcorruptrecord": "__malformed",
}
_OPTIONS = [
    "sep",
    "delimiter",
    "header",
    "quote",
    "escape",
    "comment",
    "encoding",
    "nullValue",
    "multiLine",
    "lineSep",
    "decimal",
    "inferSchema",
    "ignoreLeadingWhiteSpace",
    "ignoreTrailingWhiteSpace",
    "pathGlobFilter",
    "recursiveFileLookup",
]
# A leading zero marks a code, and more than 18 digits an id: as numbers they would change.
_PATTERNS = {
    "long": r"[+-]?(0|[1-9]\d{0,17})",
    "double": r"(?i)(?![+-]?(0\d|\d{19,}$))[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)",
    "boolean": r"(?i)true|false",
    "date": r"\d{4}-\d\d-\d\d",
    "timestamp": r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?",
}
_THOUSANDS = r"(?<=\d)[.\h](?=\d{3}(\D|$))"
_TOTAL = r"(?i)^(grand )?(total|sum)s?:?$"
_UNDECODED = "[\ufffd\x00]"
_ENCODING_REMEDY = 'is not UTF-8 text. Save it as UTF-8, or set its option, as in encoding = "iso-8859-1".'


def read_csv(spark: SparkSession, path: str, spec: Input, text: Collection[str]) -> DataFrame:
    """The columns named in `text` stay text: as categories, 1.1 and 1.10 differ."""
    given = {
        key.lower(): str(value).lower() if isinstance(value, bool) else value for key, value in spec.options.items()
    }
    for key in (key for key in spec.options if key.lower() not in map(str.lower, _OPTIONS)):
        raise AggsparkError(f'There is no CSV option "{key}". {suggestion(key, _OPTIONS)}')
    options = {
        **_DEFAULTS,
        **({"sep": "\t"} if path.lower().endswith(".tsv") and "delimiter" not in given else {}),
        **given,
    }
    comma = options.pop("decimal", ".") == ","
    header = options.pop("header", str(not spec.columns)).lower() == "true"
    options.pop("inferschema", None)

    first = spark.read.options(**options).csv(path)
    width = sum(name.startswith("_c") for name in first.columns)
    written, *below = [[value or "" for value in row[:width]] for row in first.head(3)] or [[]]
    partitions = first.columns[width:]
    names = _names(spec, written, below, header)
    columns = [f"__{index}" for index in range(len(names))]
    schema = T.StructType([T.StructField(name, T.StringType()) for name in (*columns, "__malformed")])
    cells = F.concat_ws(JOINER, *(F.coalesce(name, F.lit("")) for name in columns))
    lines = spark.read.options(**options).schema(schema).csv(path)
    lines = lines.withColumns(
        {
            "__file": F.col("_metadata.file_path"),
            "__header": F.lit(header) & (F.lower(cells) == F.lower(F.lit(JOINER.join(written)))),
        }
    ).where(F.coalesce(*columns).isNotNull())

    values = [
        F.translate(F.regexp_replace(name, _THOUSANDS, ""), ",.", ".,") if comma else F.col(name) for name in columns
    ]
    kinds = _survey(lines, columns, values, spec, header)
    kept = {name.lower() for name in text}
    kinds = ["string" if name.lower() in kept else kind for name, kind in zip(names, kinds, strict=True)]
    typed = [
        (value if kind in ("long", "double") else F.col(raw)).try_cast(kind or "double").alias(name)
        for name, raw, value, kind in zip(names, columns, values, kinds, strict=True)
        if kind or not name.startswith("_c")  # A separator at the end of each line makes an empty, unnamed column.
    ]
    return lines.where(~F.col("__header")).select(*typed, *map(column, partitions))


def _groups_above_names(first: list[str], below: list[list[str]]) -> bool:
    """Whether the first line has gaps, the second has a word in every column, and numbers start on the third."""
    if len(below) < 2 or all(first) or sum(map(bool, first)) < 2:
        return False
    second, third = ([bool(re.fullmatch(_PATTERNS["double"], value)) for value in line] for line in below)
    return all(below[0]) and not any(second) and any(third)


def _names(spec: Input, written: list[str], below: list[list[str]], header: bool) -> list[str]:
    file = f'"{spec.path}"'
    if header and not spec.columns and _groups_above_names(written, below):
        raise AggsparkError(f"The column names of {file} seem to be on its second line. Delete the first.")
    if not written:
        raise AggsparkError(f"{file} is empty. Check the path.")
    if re.search(_UNDECODED, "".join(written)):
        raise AggsparkError(f"{file} {_ENCODING_REMEDY}")
    if written[0].lower().startswith("sep="):
        raise AggsparkError(f'{file} starts with a "sep=" line, which only Excel reads. Delete that line.')
    if len(written) == 1:
        [(separator, times)] = Counter({mark: written[0].count(mark) for mark in ";\t|,"}).most_common(1)
        if times:
            shown = separator.replace("\t", "\\t")
            raise AggsparkError(
                f'{file} seems to be separated by "{shown}". Set options = {{ sep = "{shown}" }} in {spec.heading}.'
            )
    if spec.columns and len(spec.columns) != len(written):
        raise AggsparkError(
            f"{spec.heading} names {len(spec.columns)} columns, but the first line of {file} has {len(written)}. "
            "Name them all, and skip any title line with the option comment."
        )
    if header and not spec.columns and len(written) != 2 and sum(map(bool, written)) <= 1:
        raise AggsparkError(
            f"The first line of {file} has one name, so it looks like a title. Delete the lines above the header."
        )
    names = list(spec.columns) or [name if header and name else f"_c{i}" for i, name in enumerate(written)]
    if len({name.lower() for name in names}) < len(names):
        raise AggsparkError(
            f"The first line of {file} has the same name twice. Rename a column, or if it is no header, "
            f"list the columns in {spec.heading}."
        )
    return names


def _survey(lines: DataFrame, columns: list[str], values: list[Column], spec: Input, header: bool) -> list[str | None]:
    """Each column's type, or None if it is empty."""

    def kinds_of(value: Column) -> Column:
        """A bit for each type that the value fits."""
        bits = [
            F.when(value.rlike(f"^(?:{pattern})$"), 1 << i).otherwise(0) for i, pattern in enumerate(_PATTERNS.values())
        ]
        whole, number = bits[0], bits[1]
        return (
            F.when(value.isNull() | F.col("__header"), None)
            .when(whole > 0, 3)
            .when(number > 0, 2)
            .otherwise(sum(bits[3:], bits[2]))
        )

    by_file = lines.groupBy("__file").agg(
        F.bool_or("__header").alias("headed"),
        F.count("__malformed").alias("malformed"),
        (F.count_if(F.coalesce(*columns).rlike(_TOTAL) & ~F.col("__header")) == 1).alias("totalled"),
        F.count_if(F.concat_ws("", *columns).rlike(_UNDECODED)).alias("undecoded"),
        *(F.bit_and(kinds_of(value)).alias(name) for name, value in zip(columns, values, strict=True)),
    )
    totals = (
        F.bool_and("headed"),
        F.bool_or("totalled"),
        F.sum("malformed"),
        F.sum("undecoded"),
        *map(F.bit_and, columns),
    )
    headed, totalled, malformed, undecoded, *fits = by_file.agg(*totals).collect()[0]
    if header and not headed:
        raise AggsparkError(
            f'The files in "{spec.path}" do not all have the same columns in the same order. '
            "Save them with one header, or convert them to Parquet or Delta."
        )
    if totalled and not isinstance(spec, ReportInput):  # Importing a report checks its total against the cells.
        raise AggsparkError(f'"{spec.path}" has a row of totals, which would be taken for data. Delete that row.')
    if undecoded:
        raise AggsparkError(f'"{spec.path}" {_ENCODING_REMEDY}')
    if malformed:
        raise AggsparkError(
            f'{malformed:,} lines of "{spec.path}" do not have the {len(columns)} fields of its first line. '
            "Delete any title or footer lines, and quote values that hold the separator. If values hold line breaks, "
            "set the option multiLine = true."
        )
    return [
        None if fit is None else next((kind for i, kind in enumerate(_PATTERNS) if fit >> i & 1), "string")
        for fit in fits
    ]
