"""A model's prediction as a native Spark expression."""

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from aggspark.core.frames import column, find, is_finite, total
from aggspark.features.encoding import Encoding, numeric_values
from aggspark.features.matrix import Floats

MAX_LOG_MEAN = 700.0  # exp() of more overflows a double.


def score(
    df: DataFrame, encoding: Encoding, family: str, intercept: float, weights: Floats
) -> tuple[DataFrame, Column]:
    """The expected label, as an expression over `df` joined to any long category lists."""
    centre, first = np.array(encoding.centre), 0
    terms = [F.lit(intercept + float(centre @ weights[: len(centre)]))]
    for term in encoding.numeric:
        values, part = numeric_values(df, term), slice(first, first + (term.length or 1))
        if term.length is None:
            if isinstance((field := find(df, term.column, "Feature")).dataType, T.StringType):
                wrong = F.raise_error(f'Feature column "{term.column}" holds text that is no number. Make it null.')
                values = F.when(values.isNull() & (F.trim(column(field.name)) != ""), wrong).otherwise(values)
            terms.append(_deviation(values, F.lit(centre[first].item())) * weights[first].item())
        else:
            products = F.zip_with(F.zip_with(values, _array(centre[part]), _deviation), _array(weights[part]), _times)
            wrong = F.raise_error(f'Feature column "{term.column}" must have {term.length} values in each row.')
            terms.append(F.when(F.size(values) == term.length, _array_sum(products)).otherwise(wrong))
        first = part.stop
    joined, slots = encoding.with_slots(df)
    if slots:
        # One mention of the array, however many terms there are, keeps a large plan quick.
        table = _array(weights[first:])
        terms.append(
            _array_sum(F.transform(F.array(*slots), lambda s: F.coalesce(F.get(table, s.cast("int")), F.lit(0.0))))
        )
    eta = total(terms)
    if family == "gaussian":
        return joined, eta
    if family == "binomial":
        return joined, 1 / (1 + F.exp(-eta))
    return joined, F.exp(F.least(eta, F.lit(MAX_LOG_MEAN)))


def _array(values: Floats) -> Column:
    """A constant array. One text literal reaches the JVM far faster than a literal for each value."""
    return F.split(F.lit(",".join(map(repr, values.tolist()))), ",").cast("array<double>")


def _deviation(value: Column, centre: Column) -> Column:
    return F.when(is_finite(value), value - centre).otherwise(0.0)


def _times(left: Column, right: Column) -> Column:
    return left * right


def _array_sum(values: Column) -> Column:
    return F.aggregate(values, F.lit(0.0), lambda left, right: left + right)
