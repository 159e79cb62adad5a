"""Which of the user's columns are the label and the features."""

from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import Field, StrictBool, model_validator
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from aggspark.core.errors import AggsparkError
from aggspark.core.frames import as_number, as_text, column, find, find_scalar, is_finite
from aggspark.core.spec import Columns, Spec

MAX_LEVELS = 1 << 22


class Label(Spec):
    """The secret column.

    `bounds` is the range that privacy clips labels to. `positive` turns the column into a 0/1 label that is 1
    for that value. `missing` fills null, NaN and infinite labels, which are otherwise an error.
    """

    positional = ("column", "bounds", "positive", "missing")

    column: str
    bounds: tuple[float, float] | None = None
    positive: StrictBool | int | float | str | None = None
    missing: float | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.positive is not None:
            if self.bounds not in (None, (0, 1)) or self.missing not in (None, 0, 1):
                raise AggsparkError("A label with positive= is 0 or 1. Leave out bounds, and make missing 0 or 1.")
            object.__setattr__(self, "bounds", (0.0, 1.0))
        if self.bounds and not 0 < self.bounds[1] - self.bounds[0] < float("inf"):
            raise AggsparkError(f"Label bounds {self.bounds} are reversed or equal. Give them as (lowest, highest).")
        return self

    @classmethod
    def of(cls, label: "Label | str") -> "Label":
        return label if isinstance(label, Label) else cls(column=label)

    def values(self, df: DataFrame) -> Column:
        """The label as a double, or null where it is unusable."""
        field = find_scalar(df, self.column, "Label")
        if self.positive is None:
            number = as_number(field)
            usable = is_finite(number)
            not_a_number = column(field.name).isNotNull() & number.isNull()
            return F.when(usable, number).when(~not_a_number, F.lit(self.missing).cast("double"))
        present = is_finite(as_number(field)) if isinstance(field.dataType, T.NumericType) else F.lit(True)
        return F.coalesce(F.when(present, self._is_positive(field).cast("double")), F.lit(self.missing).cast("double"))

    def meaning(self) -> str:
        """Equal for two labels that measure the same thing."""
        return self.column.lower() + ("" if self.positive is None else f" = {self.positive}")

    def _is_positive(self, field: T.StructField) -> Column:
        wanted = str(self.positive)
        if isinstance(field.dataType, T.BooleanType):
            if wanted.lower() in ("true", "yes", "1", "1.0", "false", "no", "0", "0.0"):
                return column(field.name) == (wanted.lower() in ("true", "yes", "1", "1.0"))
        elif isinstance(field.dataType, T.NumericType):
            if not isinstance(self.positive, str) or wanted.lstrip("-").replace(".", "", 1).isdigit():
                return as_number(field) == F.lit(float(self.positive or 0))
        elif isinstance(self.positive, bool):
            return F.lower(as_text(field)) == wanted.lower()
        else:
            return as_text(field) == wanted
        raise AggsparkError(
            f'Label column "{self.column}" is {field.dataType.simpleString()}, so it never equals '
            f"positive={self.positive!r}. Give a value of the column's type."
        )

    def check(self, df: DataFrame) -> None:
        """Raise if any label is unusable. The message gives a count and never a value."""
        absent = column(find(df, self.column, "Label").name).isNull()
        counts = {row[0]: row[1] for row in df.where(self.values(df).isNull()).groupBy(absent).count().collect()}
        name = f'Label column "{self.column}"'
        if counts.get(False) and isinstance(find(df, self.column, "Label").dataType, T.StringType):
            raise AggsparkError(
                f"{name} has {counts[False]:,} values that are not numbers. "
                'Name the value that counts as 1 with Label(positive="…"), or convert the column first.'
            )
        if counts:
            kind = "null, NaN or infinite" if counts.get(False) else "null"
            raise AggsparkError(
                f"{name} has {sum(counts.values()):,} {kind} values. "
                "Fill them with Label(missing=0), or filter them out first."
            )


class Features(Spec):
    """The public columns that a model predicts from.

    `numeric` takes numbers, booleans, dates, arrays and ML vectors. Each `categorical` column, and each cross of
    several columns, gets one indicator for each value, or shares `hash_size` hashed indicators with the others.
    """

    positional = ("numeric", "categorical", "crosses", "hash_size")

    numeric: Columns = ()
    categorical: Columns = ()
    crosses: tuple[tuple[str, ...], ...] = ()
    hash_size: int | None = Field(default=None, ge=2, le=MAX_LEVELS)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for names in (self.numeric, self.categorical, *self.crosses):
            lower = [name.lower() for name in names]
            if repeated := [name for name in names if lower.count(name.lower()) > 1]:
                raise AggsparkError(f'Feature "{repeated[0]}" is listed twice. List it once.')
        if any(len(cross) < 2 for cross in self.crosses):
            raise AggsparkError('A cross needs two columns or more, as in crosses=[("campaign", "device")].')
        return self

    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.numeric, *self.categorical, *(name for c in self.crosses for name in c)]))


FeatureList = Features | Sequence[str] | str | None


def choose_features(df: DataFrame, features: FeatureList, others: Iterable[str | None]) -> tuple[Features, list[str]]:
    """`features` as a spec, and the text columns that were taken for categories without the user saying so.

    A bare list is typed by the schema. With no columns named, every column but `others` is a feature.
    """
    given = features if isinstance(features, Features) else Features()
    if given.columns():
        return given, []
    if features is None or isinstance(features, Features):
        taken = {name.lower() for name in others if name}
        names = [name for name in df.columns if name.lower() not in taken]
    else:
        names = [features] if isinstance(features, str) else list(features)
    if not names:
        raise AggsparkError("There are no feature columns. Name at least one column besides the label and the id.")
    text = [name for name in names if isinstance(find(df, name, "Feature").dataType, T.StringType)]
    return Features(numeric=[n for n in names if n not in text], categorical=text, hash_size=given.hash_size), text


def refuse_label_among(label: Label, names: Iterable[str | None], role: str) -> None:
    if any(name and name.lower() == label.column.lower() for name in names):
        raise AggsparkError(
            f'The label "{label.column}" is also {role}, which would make it public. Remove it from there.'
        )
