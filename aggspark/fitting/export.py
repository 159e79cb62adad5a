"""A model as a scikit-learn pipeline, which scores pandas rows with no Spark session."""

from datetime import date
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd
from dateutil.tz import tzlocal
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from xxhash import xxh64_intdigest

from aggspark.core.errors import AggsparkError
from aggspark.features.encoding import JOINER, MISSING, CategoricalTerm, Encoding, NumericTerm
from aggspark.features.matrix import Floats, Matrix
from aggspark.fitting.objective.families import FAMILIES

_SPARK_HASH_SEED = 42


def as_pipeline(encoding: Encoding, family: str, intercept: float, coefficients: Floats) -> Pipeline:
    return Pipeline([("encode", Encoder(encoding)), ("predict", Predictor(family, intercept, coefficients))])


class _Fitted(BaseEstimator):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Already fitted, from releases."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True


class Encoder(TransformerMixin, _Fitted):
    """`Encoding.encode` for a pandas DataFrame, or for an array with the input's columns in order."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding

    def transform(self, X: Any) -> sparse.csr_array:
        encoding = self.encoding
        if not isinstance(X, pd.DataFrame) and not encoding.categorical:
            numeric, slots = np.asarray(X, float), []
            if numeric.shape[1:] != (encoding.numbers,):
                raise AggsparkError(
                    f"The model takes rows of {encoding.numbers} values, not the shape {numeric.shape}."
                )
        else:
            frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=encoding.columns)
            frame = frame.rename(columns=lambda name: str(name).lower())
            for name in (name for name in encoding.columns if name.lower() not in frame):
                raise AggsparkError(f'Feature column "{name}" is not in the input. Add it.')
            numeric = np.column_stack(
                [np.empty((len(frame), 0)), *(_numbers(frame, term) for term in encoding.numeric)]
            )
            slots = self._slots(frame)
        filled = np.where(np.isfinite(numeric), numeric, encoding.centre)
        matrix = Matrix(filled, np.array(slots, np.int32).reshape(len(slots), len(filled)).T, encoding.levels)
        return sparse.hstack([sparse.csr_array(matrix.numeric), matrix.indicators], format="csr")

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(self.encoding.feature_names(), object)

    def _slots(self, frame: pd.DataFrame) -> list[list[int]]:
        slots, first, size = [], 0, self.encoding.hash_size
        for term in self.encoding.categorical:
            texts = _texts(frame, term)
            if size:
                seed = xxh64_intdigest(term.salt.encode(), _SPARK_HASH_SEED)
                signed = np.array([xxh64_intdigest(text.encode(), seed) for text in texts], np.uint64).view(np.int64)
                slots.append((signed % size).tolist())
            else:
                known = {value: first + index for value, index in term.places().items()}
                slots.append([known.get(text, -1) for text in texts])
            first += len(term.values)
        return slots


class Predictor(RegressorMixin, _Fitted):
    """`predict` gives the expected label, which for a binomial model is a probability."""

    def __init__(self, family: str, intercept: float, coefficients: Floats) -> None:
        self.family, self.intercept, self.coefficients = family, intercept, coefficients

    def predict(self, X: Any) -> Floats:
        return FAMILIES[self.family].mean(X @ self.coefficients + self.intercept)

    @available_if(lambda self: self.family == "binomial")
    def predict_proba(self, X: Any) -> Floats:
        positive = self.predict(X)
        return np.column_stack([1 - positive, positive])


def _numbers(frame: pd.DataFrame, term: NumericTerm) -> Floats:
    values = frame[term.column.lower()]
    if term.length is not None:
        absent = np.full(term.length, np.nan)
        arrays = (value.toArray() if hasattr(value, "toArray") else value for value in values)
        return np.array([array if np.ndim(array) else absent for array in arrays], float).reshape(-1, term.length)
    if term.unit:
        times = pd.to_datetime(values)
        if times.dt.tz is None:  # As from toPandas(), a timestamp with no zone is in local time.
            zone = tzlocal() if term.dtype == "timestamp" else "UTC"
            times = times.dt.tz_localize(zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")
        values = (times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(1, "D" if term.dtype == "date" else "s")
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    if any(isinstance(value, str) and value.strip().lower() not in ("", "nan") for value in values[np.isnan(numbers)]):
        raise AggsparkError(f'Feature column "{term.column}" holds text that is no number. Make it null.')
    return numbers


def _texts(frame: pd.DataFrame, term: CategoricalTerm) -> list[str]:
    columns = (
        [_text(value, dtype) for value in frame[name.lower()]]
        for name, dtype in zip(term.columns, term.dtypes, strict=True)
    )
    return [JOINER.join(parts) for parts in zip(*columns, strict=True)]


def _text(value: Any, dtype: str) -> str:
    """What `frames.as_text` gives in Spark."""
    if pd.isna(value):
        return MISSING
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, date) and dtype == "date":
        return value.strftime("%Y-%m-%d")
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
