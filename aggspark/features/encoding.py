"""The fitted encoding, which travels with releases and models.

In Spark, an encoded row is two arrays: `numeric`, in the input's units with null or NaN for a missing value, and
`slots`, the indicator column of each categorical term (see `Matrix`).
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from aggspark.core.arrow import Arrow, from_lists, to_lists
from aggspark.core.errors import AggsparkError
from aggspark.core.frames import SCALARS, TIMES, as_number, as_text, column, find, find_scalar
from aggspark.features.matrix import MAX_DENSE_WIDTH, Floats, Ints, Matrix

MISSING = "\x00"
"""The category of a null."""
JOINER = "\x1f"
"""Stands between the values of a cross."""

_SEARCHED_LEVELS = 64  # Spark searches a literal array from its start, so longer lists are joined instead.


class Stored(BaseModel):
    """A frozen record that is kept as JSON."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class NumericTerm(Stored):
    column: str
    dtype: str
    length: int | None = None
    """The number of values in an array or vector column; None for a scalar."""

    @property
    def unit(self) -> str | None:
        return "days" if self.dtype == "date" else "seconds" if self.dtype.startswith("timestamp") else None

    def names(self) -> list[str]:
        return [self.column] if self.length is None else [f"{self.column}[{i}]" for i in range(self.length)]


class CategoricalTerm(Stored):
    """One categorical column, or a cross of several."""

    columns: tuple[str, ...]
    dtypes: tuple[str, ...]
    values: tuple[str, ...] = ()
    """Sorted. Empty when the term is hashed."""

    @property
    def salt(self) -> str:
        """Hashed before the value, so that equal values of different terms fall apart."""
        return JOINER.join(self.columns).lower()

    def places(self) -> dict[str, int]:
        """Each value's place in `values`, under both ways of writing its accents (see `composed`)."""
        exact = {value: place for place, value in enumerate(self.values)}
        accented = [value for value in self.values if not value.isascii()]
        return {unicodedata.normalize(form, v): exact[v] for v in accented for form in ("NFC", "NFD")} | exact

    def names(self) -> Iterator[str]:
        for value in self.values:
            parts = value.replace(MISSING, "(missing)").split(JOINER, len(self.columns) - 1)
            yield " × ".join(f"{name}={part}" for name, part in zip(self.columns, parts, strict=True))

    def text(self, df: DataFrame) -> Column:
        parts = [F.coalesce(as_text(find_scalar(df, name, "Feature")), F.lit(MISSING)) for name in self.columns]
        return parts[0] if len(parts) == 1 else F.concat_ws(JOINER, *parts)


class Encoding(Stored):
    numeric: tuple[NumericTerm, ...] = ()
    categorical: tuple[CategoricalTerm, ...] = ()
    hash_size: int | None = None
    centre: tuple[float, ...] = ()
    """The mean of each numeric value in a sample of the rows. It also stands in for missing values."""
    scale: tuple[float, ...] = ()
    """Likewise the standard deviation, or 1 for a constant."""
    absent: tuple[int, ...] = ()
    """The numeric values that the sample never had. Their centre is 0, which stands for nothing."""

    @property
    def numbers(self) -> int:
        """The length of a row's `numeric` array."""
        return sum(term.length or 1 for term in self.numeric)

    @property
    def levels(self) -> int:
        return self.hash_size or sum(len(term.values) for term in self.categorical)

    @property
    def width(self) -> int:
        return self.numbers + self.levels

    @property
    def values_per_row(self) -> int:
        return self.numbers + len(self.categorical)

    @property
    def has_centroids(self) -> bool:
        return self.width <= MAX_DENSE_WIDTH

    @property
    def columns(self) -> list[str]:
        """The input columns that it reads."""
        names = [term.column for term in self.numeric] + [name for term in self.categorical for name in term.columns]
        return list(dict.fromkeys(names))

    def feature_names(self) -> list[str]:
        names = [name for term in (*self.numeric, *self.categorical) for name in term.names()]  # type: ignore[attr-defined]
        names += [f"hash[{slot}]" for slot in range(self.hash_size or 0)]
        seen: Counter[str] = Counter()
        for index, name in enumerate(names):
            seen[name] += 1
            names[index] = name if seen[name] == 1 else f"{name} #{seen[name]}"
        return names

    @cached_property
    def _centre(self) -> Floats:
        return np.array(self.centre, float)

    def matrix(self, table: Arrow) -> Matrix:
        """Encoded rows as a matrix in the input's units, with missing numbers filled."""
        numeric = from_lists(table, "numeric", self.numbers)
        if not (finite := np.isfinite(numeric)).all():
            numeric = np.where(finite, numeric, self._centre)
        return Matrix(numeric, from_lists(table, "slots", len(self.categorical)), self.levels)

    def standardise(self, matrix: Matrix) -> Matrix:
        """`matrix` with its numbers centred and scaled. It may also hold dense centroids, indicators included."""
        rest = matrix.numeric.shape[1] - self.numbers
        return matrix.standardised(np.pad(self._centre, (0, rest)), np.concatenate([self.scale, np.ones(rest)]))

    def encode(self, df: DataFrame, **extra: Column) -> DataFrame:
        """The columns `numeric` and `slots`, and the `extra` expressions over `df` under their names."""
        numeric = self._numeric_array(df)
        joined, slots = self.with_slots(df)
        named = [value.alias(name) for name, value in extra.items()]
        return joined.select(numeric.alias("numeric"), F.array(*slots).cast("array<int>").alias("slots"), *named)

    def _numeric_array(self, df: DataFrame) -> Column:
        values = [numeric_values(df, term) for term in self.numeric]
        if all(term.length is None for term in self.numeric):
            return F.array(*values).cast("array<double>")
        return F.concat(*(v if term.length else F.array(v) for term, v in zip(self.numeric, values, strict=True)))

    def with_slots(self, df: DataFrame) -> tuple[DataFrame, list[Column]]:
        """Each term's indicator column, -1 for an unseen value, over `df` joined to any long category lists."""
        if self.hash_size:
            return df, [F.pmod(F.xxhash64(F.lit(t.salt), t.text(df)), F.lit(self.hash_size)) for t in self.categorical]
        joined, slots, first = df, [], 0
        for term in self.categorical:
            places = term.places()
            texts, numbers = list(places), [first + place for place in places.values()]
            if len(texts) <= _SEARCHED_LEVELS:
                position = F.array_position(constant_array(texts), term.text(df))
                slots.append(constant_array([-1, *numbers], "int")[position.cast("int")])
            else:
                # Numbered by place, since `df` may already be joined to the lists of another encoding.
                text, slot = (f"__aggspark_{part}_{len(joined.columns)}" for part in ("text", "slot"))
                lookup = pa.table({text: texts, slot: numbers})
                joined = joined.join(
                    F.broadcast(df.sparkSession.createDataFrame(lookup)), term.text(df) == F.col(text), "left"
                )
                slots.append(F.coalesce(F.col(slot), F.lit(-1)))
            first += len(term.values)
        return joined, slots


def take_rows(table: pa.Table, order: Ints) -> pa.Table:
    """`table.take`, in one chunk. NumPy moves an encoded row's array at once, where Arrow moves it value by value."""
    columns = {}
    for name in table.column_names:
        if name in ("numeric", "slots") and len(table) and not table[name].null_count:
            columns[name] = to_lists(np.take(from_lists(table, name, len(table[name][0])), order, axis=0))
        else:
            columns[name] = table[name].take(order).combine_chunks()
    return pa.table(columns)


def composed(text: str) -> str:
    """Text with "é" as one character (NFC), if it was saved as "e" and an accent (NFD), as macOS may.

    Spark cannot normalise, so rows are matched to these two spellings. Text that mixes them is left as it is.
    """
    return unicodedata.normalize("NFC", text) if unicodedata.is_normalized("NFD", text) else text


def constant_array(values: Sequence[str | int], dtype: str = "string") -> Column:
    """One JSON literal reaches the JVM far faster than a literal for each value."""
    return F.from_json(F.lit(json.dumps(list(values))), f"array<{dtype}>")


def as_array(field: T.StructField) -> Column:
    """An array or ML vector column as an array of doubles."""
    value = column(field.name)
    if field.dataType.simpleString() == "vector":
        from pyspark.ml.functions import vector_to_array  # pyspark.ml is slow to import

        return F.when(value.isNotNull(), vector_to_array(value))
    if isinstance(field.dataType, T.ArrayType) and isinstance(
        field.dataType.elementType, T.NumericType | T.BooleanType
    ):
        return value.cast("array<double>")
    raise AggsparkError(
        f'Feature column "{field.name}" has the type {field.dataType.simpleString():.60}. '
        "Make it a number, text, an array of numbers or an ML vector, or leave it out."
    )


def numeric_values(df: DataFrame, term: NumericTerm) -> Column:
    """The term's value or array of values."""
    field = find(df, term.column, "Feature")
    was_time, is_time = bool(term.unit), isinstance(field.dataType, TIMES)
    if was_time and (is_time or isinstance(field.dataType, T.StringType | T.NullType)):
        return as_number(field, term.dtype)
    if isinstance(field.dataType, SCALARS) != (term.length is None) or was_time or (is_time and term.dtype != "void"):
        raise AggsparkError(
            f'Feature column "{term.column}" is {field.dataType.simpleString():.60} here, '
            f"but was {term.dtype} when it was published. Convert it first."
        )
    if term.length is None:
        return as_number(field)
    return F.coalesce(as_array(field), F.array_repeat(F.lit(float("nan")), term.length))
