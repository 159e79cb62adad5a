"""Bags of rows that are close in a column, or in an earlier model's prediction."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame

from aggspark.bagging.strategy import LineBagging, Space
from aggspark.core.arrow import vector
from aggspark.core.errors import AggsparkError
from aggspark.core.frames import NUMBERS, as_number, find
from aggspark.features.encoding import Encoding


@runtime_checkable
class Scorer(Protocol):
    """The part of `Model` that sorting needs."""

    @property
    def _encoding(self) -> Encoding: ...

    @property
    def _from_exact_labels(self) -> bool: ...

    def _score(self, df: DataFrame) -> tuple[DataFrame, Column]: ...

    def _digest(self) -> str: ...


class SortedBags(LineBagging):
    """Sorts on a number or date column, or on a model's prediction. Missing values sort after nearly all others.

    A model that was fitted from private releases costs no further privacy here.
    """

    strategy = "sorted"

    by: str | Scorer

    def columns(self) -> list[str]:
        return [self.by] if isinstance(self.by, str) else self.by._encoding.columns

    def leak(self, private: bool, members: bool) -> str | None:
        if private and not isinstance(self.by, str) and self.by._from_exact_labels:
            return (
                "The model to sort by was fitted without aggspark's privacy, and the bags show something of its "
                "labels. If those are also this release's labels, epsilon does not hold: sort by a private model."
            )
        return None

    def guide(self, df: DataFrame) -> tuple[DataFrame, Column]:
        if not isinstance(self.by, str):
            return self.by._score(df)
        field = find(df, self.by, "Sort")
        if not isinstance(field.dataType, NUMBERS):
            raise AggsparkError(
                f'Sort column "{self.by}" is {field.dataType.simpleString():.60}, not a number or a date. '
                "Convert it, or use GroupBags to keep equal values together."
            )
        return df, as_number(field)

    def space(self, sample: pa.Table, encoding: Encoding) -> Space:
        seen = np.ma.masked_invalid(vector(sample, "guide")).compressed()
        low, high = (seen.min(), seen.max()) if len(seen) else (0.0, 0.0)
        first, last = low - (high - low) - 1, high + (high - low) + 1
        return lambda rows: np.nan_to_num(vector(rows, "guide"), nan=last, posinf=last, neginf=first)[:, None]

    def settings(self) -> dict[str, Any]:
        by = self.by if isinstance(self.by, str) else {"model": self.by._digest()}
        return {"strategy": self.strategy, **self.model_dump(mode="json", exclude={"by"}), "by": by}
