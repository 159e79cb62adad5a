"""What `aggspark init` takes each column for, from its name, its type and a glance at its values."""

import re
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from aggspark.core.frames import NUMBERS, column
from aggspark.features.categories import NO_VALUE, TIME_TEXT
from aggspark.features.matrix import MAX_DENSE_WIDTH

_GLANCE_ROWS, _SHOWN_ROWS = 200_000, 200
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|code|zip|zipcode|postcode|key|sku|uuid))$|[a-z](Id|ID|Code|Key)$")
_NUMBER_TEXT = re.compile(r"(?![+-]?0\d)[+-]?[\d.,]*\d(e[+-]?\d+)?", re.IGNORECASE)


@dataclass
class Roles:
    numeric: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """With the reason."""
    ids: list[str] = field(default_factory=list)
    markers: set[str] = field(default_factory=set)
    """What stands for a missing value in columns of numbers that were read as text."""
    levels: int = 0

    @property
    def is_wide(self) -> bool:
        """Whether there are more categories than bags could tell apart."""
        return self.levels > MAX_DENSE_WIDTH


def roles_of(df: DataFrame, names: list[str]) -> Roles:
    glance, roles = df.limit(_GLANCE_ROWS), Roles()
    countable = [name for name in names if isinstance(df.schema[name].dataType, T.StringType | T.IntegralType)]
    rows, *figures = glance.agg(F.count("*"), *(_figures(df.schema[name]) for name in countable)).collect()[0]
    found = dict(zip(countable, figures, strict=True))
    texts = [name for name in countable if isinstance(df.schema[name].dataType, T.StringType)]
    shown = glance.select(*map(column, texts)).head(_SHOWN_ROWS)
    for name in names:
        dtype, own = df.schema[name].dataType, found.get(name)
        if own is None:
            if isinstance(dtype, (*NUMBERS, T.ArrayType, T.UserDefinedType)):
                roles.numeric.append(name)
            else:
                roles.left_out[name] = f"its type is {dtype.typeName()}"
            continue
        values = [row[texts.index(name)] for row in shown] if name in texts else []
        values = [value.strip() for value in values if value and value.strip().lower() not in NO_VALUE]
        is_code, is_unique = bool(_CODE_NAME.search(name)), own.distinct > 0.9 * rows and rows >= 20
        if values and all(map(TIME_TEXT.fullmatch, values)) and (own.distinct > 100 or ":" not in values[0][:3]):
            roles.left_out[name] = 'it holds times as text; an option such as dateFormat = "dd/MM/yyyy" would read them'
        elif values and own.markers and not is_code and all(map(_NUMBER_TEXT.fullmatch, values)):
            roles.left_out[name] = "it holds numbers, and text for missing ones"
            roles.markers |= set(own.markers)
        elif is_unique and (is_code or name in texts or own.span < 1.1 * rows):
            roles.left_out[name] = "nearly every row has a value of its own"
            roles.ids += [name] * (is_code and own.filled == rows)
        elif is_code or name in texts:
            roles.categorical.append(name)
            roles.levels += own.distinct
        else:
            roles.numeric.append(name)
    return roles


def _figures(of: T.StructField) -> Column:
    value, is_text = column(of.name), isinstance(of.dataType, T.StringType)
    marker = F.when(F.lower(F.trim(value.cast("string"))).isin(*NO_VALUE - {""}), value.cast("string"))
    span = F.lit(0.0) if is_text else F.max(value).cast("double") - F.min(value)
    figures = {"distinct": F.approx_count_distinct(value, 0.02), "filled": F.count(value), "span": span}
    return F.struct(*(each.alias(name) for name, each in (figures | {"markers": F.collect_set(marker)}).items()))
