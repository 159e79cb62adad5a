"""`aggspark init`: a commented job file from an input's schema."""

import json
from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from aggspark.app.sections import MainInput
from aggspark.core.errors import AggsparkError
from aggspark.core.frames import NUMBERS, column, find, looks_like_value
from aggspark.features.matrix import MAX_DENSE_WIDTH

_GLANCE_ROWS = 200_000

_TEMPLATE = """\
# Check the label and the features, then start it with: aggspark run {file}

[input]
{input}

[label]
column = {label}{guess}
{label_kind}

[features]                    # These are public. Leave out whatever gives the label away.
numeric = {numeric}
categorical = {categorical}
{hashing}

{bagging}
[privacy]
epsilon = 1.0                 # smaller is more private

[release]
store = "out/store"
name = "v1"                   # a name is published once{aggregate}

[model]
family = {family}           # gaussian, binomial, poisson or gamma
path = "out/model"{learner}
"""

_BAGS = {
    "hashing": "# hash_size = 262144          # for categories with very many values",
    "bagging": """\
[bagging]
strategy = "kmeans"           # `aggspark plan` ranks the choices; "guided" suits trees and rare labels
min_size = 25                 # no bag has fewer rows
""",
    "aggregate": "",
    "learner": '\n# learner = "trees"           # finds curves and interactions too',
}
_TOTALS = {
    "hashing": "hash_size = 262144\nbins = 32",
    "bagging": "[plan]\nmin_size = 25                 # for `aggspark plan`, which compares bags too\n",
    "aggregate": '\naggregate = "mean_operator"   # a noisy total for each value: bags would blur so many categories',
    "learner": "",
}


def starter_job(df: DataFrame, spec: MainInput, label: str | None, file: str) -> str:
    """Of the label, only the type is read: bounds that came from the data would leak labels."""
    if not label and any(map(looks_like_value, df.columns)):
        raise AggsparkError(
            "The input's column names look like values, and one could be a label. "
            "Add a header row or, if it has one, name the label with --label."
        )
    target = find(df, label, "Label") if label else df.schema.fields[-1]
    id = find(df, spec.id, "Id").name if spec.id else None
    features = [field for field in df.schema.fields if field.name not in (target.name, id)]
    kinds = {
        T.BooleanType: "positive = true",
        T.StringType: '# positive = "yes"            # the value that counts as 1: set it, and remove the #',
    }
    bounds = "# bounds = [0, 1]             # the lowest and highest label that can occur: set them, and remove the #"
    numeric = [f.name for f in features if isinstance(f.dataType, (*NUMBERS, T.ArrayType, T.UserDefinedType))]
    categorical = [field.name for field in features if isinstance(field.dataType, T.StringType)]
    return _TEMPLATE.format(
        **_TOTALS if _is_wide(df, categorical) else _BAGS,
        file=Path(file).name,
        input="\n".join(f"{key} = {_toml(value)}" for key, value in spec.model_dump(exclude_defaults=True).items()),
        label=_toml(target.name),
        guess="" if label else "    # a guess: the last column",
        label_kind=kinds.get(type(target.dataType), bounds),
        numeric=_toml(numeric),
        categorical=_toml(categorical),
        family=_toml("binomial" if type(target.dataType) in kinds else "gaussian"),
    )


def _is_wide(df: DataFrame, categorical: list[str]) -> bool:
    """Whether the first rows have more categories than bags could tell apart. A column of ids does not count."""
    counts = (F.approx_count_distinct(column(name)) for name in categorical)
    rows, *distinct = df.limit(_GLANCE_ROWS).agg(F.count("*"), *counts).collect()[0]
    return sum(count for count in distinct if count < rows / 2) > MAX_DENSE_WIDTH


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
