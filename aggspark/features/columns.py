"""Which of the user's columns are the label and the features."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import Field, StrictBool, model_validator

from aggspark.core.errors import AggsparkError
from aggspark.core.spec import Columns, Spec
from aggspark.core.stored import Extended
from aggspark.features.bins import MAX_BINS

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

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

    def values(self, df: "DataFrame") -> "Column":
        """The label as a double, or null where it is unusable."""
        from aggspark.features.selection import label_values  # A model holds a label, and loads without Spark.

        return label_values(df, self)

    def check(self, df: "DataFrame") -> None:
        """Raise if any label is unusable. The message gives a count and never a value."""
        from aggspark.features.selection import check_label

        check_label(df, self)

    def meaning(self) -> str:
        """Equal for two labels that measure the same thing."""
        return self.column.lower() + ("" if self.positive is None else f" = {self.positive}")


class Features(Spec, Extended):
    """The public columns that a model predicts from.

    `numeric` takes numbers, booleans, dates, arrays and ML vectors. Each `categorical` column, and each cross of
    several columns, gets one indicator for each value, or shares `hash_size` hashed indicators with the others.
    `bins` cuts each number at up to that many quantiles, so that a linear model can follow curves.
    """

    positional = ("numeric", "categorical", "crosses", "hash_size")
    added = ("bins",)

    numeric: Columns = ()
    categorical: Columns = ()
    crosses: tuple[tuple[str, ...], ...] = ()
    hash_size: int | None = Field(default=None, ge=2, le=MAX_LEVELS)
    bins: int | None = Field(default=None, ge=2, le=MAX_BINS)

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
