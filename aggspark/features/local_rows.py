"""An encoding applied to pandas or Arrow rows. It gives what `expressions` gives in Spark, and needs no Spark."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil.tz import tzlocal
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from aggspark.core.errors import AggsparkError, suggestion
from aggspark.features.accents import precomposed
from aggspark.features.encoding import JOINER, MISSING, CategoricalTerm, Encoding, NumericTerm
from aggspark.features.matrix import Floats, Ints, Matrix

LocalRows: TypeAlias = pd.DataFrame | pa.Table | pa.RecordBatch

_SPARK_HASH_SEED = 42


def encode_rows(rows: LocalRows, encoding: Encoding) -> Matrix:
    """In the input's units. A number that is not finite is missing."""
    require_local(rows)
    numeric = np.column_stack([np.empty((len(rows), 0)), *(numbers(rows, term) for term in encoding.numeric)])
    exposure = numbers(rows, encoding.exposure_term) if encoding.exposure_term else None
    return Matrix(numeric, slots(rows, encoding), encoding.levels, exposure)


def require_local(rows: object) -> None:
    if not isinstance(rows, LocalRows):
        raise AggsparkError(
            f"The rows must be a pandas DataFrame or an Arrow table, not {type(rows).__module__}."
            f"{type(rows).__name__}. Convert them, or for a Spark DataFrame use transform."
        )


def slots(rows: LocalRows, encoding: Encoding) -> NDArray[np.int32]:
    found = np.empty((len(rows), len(encoding.categorical)), np.int32)
    for index, (term, levels) in enumerate(zip(encoding.categorical, encoding.level_ranges(), strict=True)):
        which, texts = _term_texts(rows, term)
        if encoding.hash_size:
            texts = list(map(precomposed, texts)) if term.canonical else texts
            seed = xxh64_intdigest(term.salt.encode(), _SPARK_HASH_SEED)
            signed = np.array([xxh64_intdigest(text.encode(), seed) for text in texts], np.uint64).view(np.int64)
            found[:, index] = (signed % encoding.hash_size)[which]
        else:
            places = term.places
            found[:, index] = np.array([levels[places[text]] if text in places else -1 for text in texts])[which]
    return found


def numbers(rows: LocalRows, term: NumericTerm) -> Floats:
    """One value a row, or for an array column one row of values."""
    values = _column(rows, term.column)
    if term.length is not None:
        return _arrays(values, term.column, term.length)
    if term.unit:
        return _times(values, term)
    kind = pd.api.types.infer_dtype(values, skipna=True)
    if kind.startswith(("date", "time")) and term.dtype != "void":
        raise _other_type(term, kind)
    found = pd.to_numeric(values.astype(object) if kind == "categorical" else values, errors="coerce")
    found = found.to_numpy(float, na_value=np.nan)
    lost = values[np.isnan(found)].dropna()
    if any(not isinstance(value, str) or value.strip().lower() not in ("", "nan") for value in lost):
        raise _not_a_number(term)
    return found


def column_texts(rows: LocalRows, name: str, dtype: str, canonical: bool = False) -> tuple[Ints, list[str]]:
    """Each row's place in a list of texts, and that list. Only distinct values are converted."""
    try:
        which, values = pd.factorize(_column(rows, name), use_na_sentinel=False)
    except TypeError:
        raise AggsparkError(f'Feature column "{name}" holds lists or structs. Make it a number or text.') from None
    if dtype == "bigint" and values.dtype.kind == "f" and (abs(values.dropna()) >= 2**53).any():
        raise AggsparkError(
            f'Feature column "{name}" holds long ids as floats, which have lost their last digits. '
            "Pass Arrow rows, or read the column as Int64 or as text."
        )
    if canonical and dtype == "timestamp":
        seconds = _times(pd.Series(values), NumericTerm(column=name, dtype=dtype))
        values = pd.to_datetime(np.round(seconds * 1e6), unit="us")
    return which, [_text(value, dtype) for value in values]


def _term_texts(rows: LocalRows, term: CategoricalTerm) -> tuple[Ints, list[str]]:
    which, texts = column_texts(rows, term.columns[0], term.dtypes[0], term.canonical)
    for name, dtype in zip(term.columns[1:], term.dtypes[1:], strict=True):
        other, parts = column_texts(rows, name, dtype, term.canonical)
        which, pairs = pd.factorize(which * len(parts) + other)
        texts = [texts[pair // len(parts)] + JOINER + parts[pair % len(parts)] for pair in pairs]
    return which, texts


def _column(rows: LocalRows, name: str) -> pd.Series:
    """In any letter case, as Spark would match it."""
    names = list(map(str, rows.columns if isinstance(rows, pd.DataFrame) else rows.column_names))
    places = [place for place, other in enumerate(names) if other.lower() == name.lower()]
    if not places:
        raise AggsparkError(f'Feature column "{name}" is not in the input. {suggestion(name, names, "Add it.")}')
    if len(places) > 1:
        raise AggsparkError(f'Feature column "{name}" appears {len(places)} times in the input. Rename the others.')
    if isinstance(rows, pd.DataFrame):
        return rows.iloc[:, places[0]]
    # As floats, long ids beside a null would lose their last digits.
    return rows.column(places[0]).to_pandas(integer_object_nulls=True)


def _arrays(values: pd.Series, name: str, length: int) -> Floats:
    arrays = [value.toArray() if hasattr(value, "toArray") else value for value in values]
    absent = np.full(length, np.nan)
    arrays = [absent if not np.ndim(array) and pd.isna(array) else array for array in arrays]
    if any(np.shape(array) != (length,) for array in arrays):
        raise AggsparkError(f'Feature column "{name}" must have {length} values in each row.')
    return np.array(arrays, float).reshape(-1, length)


def _times(values: pd.Series, term: NumericTerm) -> Floats:
    if pd.api.types.is_numeric_dtype(values) and values.notna().any():
        raise _other_type(term, str(values.dtype))
    try:
        times = pd.to_datetime(values.astype(object) if values.dtype == "category" else values, format="ISO8601")
    except ValueError:
        raise _not_a_number(term) from None
    if term.dtype != "timestamp":
        times = times.dt.tz_localize(None)
        times = (times.dt.normalize() if term.dtype == "date" else times).dt.tz_localize("UTC")
    elif times.dt.tz is None:  # As from toPandas(), a timestamp with no zone is in local time.
        times = times.dt.tz_localize(tzlocal(), ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")
    micros = times.dt.tz_convert(None).to_numpy("datetime64[us]").astype(np.int64)
    return np.where(times.isna(), np.nan, micros / (864e8 if term.dtype == "date" else 1e6))


def _other_type(term: NumericTerm, found: str) -> AggsparkError:
    return AggsparkError(
        f'Feature column "{term.column}" is {found} here, but was {term.dtype} when it was published. Convert it first.'
    )


def _not_a_number(term: NumericTerm) -> AggsparkError:
    return AggsparkError(f'Feature column "{term.column}" holds text that is no number. Make it null.')


def _text(value: Any, dtype: str) -> str:
    """What `frames.as_text` gives in Spark."""
    if pd.isna(value):
        return MISSING
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, date) and dtype == "date":
        return value.strftime("%Y-%m-%d")
    if isinstance(value, datetime):
        local = value.astimezone(tzlocal()) if value.tzinfo else value
        return local.strftime("%Y-%m-%d %H:%M:%S.%f").rstrip("0").rstrip(".")
    if isinstance(value, float | np.floating | Decimal) and abs(float(value)) < 2**63 and value == int(value):
        return str(int(value))
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    if isinstance(value, float | np.floating):
        number = np.float32(value) if dtype == "float" else np.float64(value)
        if 1e-3 <= abs(float(number)) < 1e7:
            return np.format_float_positional(number)
        text = np.format_float_scientific(number, trim="0", exp_digits=1)
        return text.replace("e+", "E").replace("e", "E").replace("inf", "Infinity")
    return str(value)
