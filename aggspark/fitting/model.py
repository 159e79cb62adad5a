"""A fitted model: scoring in native Spark expressions, a summary, and storage as JSON."""

import hashlib
import os
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import ValidationError
from pyspark import ml
from pyspark.ml.param.shared import HasPredictionCol
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame

from aggspark.core.display import facts_text, html_table
from aggspark.core.errors import AggsparkError
from aggspark.core.frames import column, require_frame
from aggspark.features.columns import Label
from aggspark.features.encoding import Encoding, Stored
from aggspark.fitting.scoring import score
from aggspark.fitting.storage import StageWriter, damaged, read_stage, restored

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

_SHOWN_COEFFICIENTS = 20


class Fitted(Stored):
    """All that a model is. Coefficients are in the input's units, in the order of the encoding's feature names."""

    encoding: Encoding
    label: Label
    family: Literal["gaussian", "binomial", "poisson", "gamma"]
    intercept: float
    coefficients: tuple[float, ...]
    standard_errors: tuple[float, ...] | None = None
    intercept_standard_error: float | None = None
    method: str
    reason: str = ""
    """Why `method="auto"` chose the method."""
    l2: float = 0.0
    converged: bool = True
    iterations: int = 1
    releases: tuple[str, ...] = ()
    rows: int = 0
    bags: int = 0
    private: bool | None = None
    """Whether every release had aggspark's privacy. None if that was not recorded."""
    sound: bool = True
    """False if the fit did not converge, noise swamped it, or its bags could not identify it."""
    notes: tuple[str, ...] = ()
    """Among them, why there are no standard errors when there are none."""


class Model(ml.Model, HasPredictionCol, MLWritable, MLReadable["Model"]):
    """A generalised linear model of single rows. `transform` adds `prediction`, the expected label.

    A missing number counts as its training mean, and a category that was never seen adds nothing.
    """

    def __init__(self, fitted: Fitted) -> None:
        super().__init__()
        self._fitted = fitted

    @cached_property
    def coefficients(self) -> dict[str, float]:
        return dict(zip(self._encoding.feature_names(), self._fitted.coefficients, strict=True))

    @property
    def intercept(self) -> float:
        return self._fitted.intercept

    @cached_property
    def standard_errors(self) -> dict[str, float] | None:
        """Privacy noise included. None where they would not be valid; `summary` then says why."""
        errors = self._fitted.standard_errors
        return None if errors is None else dict(zip(self.coefficients, errors, strict=True))

    @property
    def converged(self) -> bool:
        return self._fitted.converged

    def setPredictionCol(self, value: str) -> "Model":
        return self._set(predictionCol=value)

    def summary(self) -> str:
        """How it was fitted, and its strongest coefficients."""
        rows = self._coefficient_rows()
        width = min(48, max(len(row[0]) for row in rows))
        lines = [f"  {name:<{width}.{width}} {value:>12} {error:>12}".rstrip() for name, value, error in rows]
        return "\n".join([facts_text("Model", self._describe()), "", *lines])

    def to_sklearn(self) -> "Pipeline":
        """A scikit-learn pipeline that predicts the same values from a pandas DataFrame, without Spark."""
        from aggspark.fitting.export import as_pipeline  # scikit-learn is slow to import

        return as_pipeline(self._encoding, self._fitted.family, self.intercept, np.array(self._fitted.coefficients))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the model in a folder or at a URI, replacing a model that is there."""
        self.write().overwrite().save(os.fspath(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        return cls.read().load(os.fspath(path))

    def write(self) -> MLWriter:
        return StageWriter(self, fitted=self._fitted.model_dump(mode="json"))

    @classmethod
    def read(cls) -> "_Reader":
        return _Reader()

    @property
    def _encoding(self) -> Encoding:
        return self._fitted.encoding

    @property
    def _from_exact_labels(self) -> bool:
        return self._fitted.private is False

    def _digest(self) -> str:
        return hashlib.sha256(np.array([self.intercept, *self._fitted.coefficients]).tobytes()).hexdigest()

    def _transform(self, dataset: DataFrame) -> DataFrame:
        require_frame(dataset, "The input")
        output = self.getPredictionCol()
        if output.lower() in (name.lower() for name in dataset.columns):
            raise AggsparkError(
                f'The input already has a column "{output}". Rename it, or choose another with setPredictionCol.'
            )
        joined, prediction = self._score(dataset)
        return joined.select(*(column(name) for name in dataset.columns), prediction.alias(output))

    def _score(self, df: DataFrame) -> tuple[DataFrame, Column]:
        """The prediction, as an expression over `df` joined to any long category lists."""
        fitted = self._fitted
        return score(df, fitted.encoding, fitted.family, fitted.intercept, np.array(fitted.coefficients))

    def _describe(self) -> list[tuple[str, str]]:
        fitted = self._fitted
        ending = "converged" if fitted.converged else "did NOT converge"
        steps = f"{fitted.iterations} iteration{'s' if fitted.iterations != 1 else ''}"
        return [
            ("predicts", f"{fitted.label.column} ({fitted.family})"),
            ("method", fitted.method + (f": {fitted.reason}" if fitted.reason else "")),
            ("fit", f"{ending} in {steps}, with l2 = {fitted.l2:.3g}"),
            (
                "from",
                f"{', '.join(fitted.releases)}: {fitted.rows:,} rows"
                + (f" in {fitted.bags:,} bags" if fitted.bags else ""),
            ),
            *(("note", note) for note in fitted.notes),
        ]

    def _strongest(self, most: int) -> list[str]:
        """The names of the coefficients that move the prediction most, in the features' order."""
        scale = np.concatenate([self._encoding.scale, np.ones(self._encoding.levels)])
        names = list(self.coefficients)
        return [names[i] for i in sorted(np.argsort(-np.abs(scale * self._fitted.coefficients), kind="stable")[:most])]

    def _coefficient_rows(self) -> list[tuple[str, str, str]]:
        def row(name: str, value: float, error: float | None) -> tuple[str, str, str]:
            return name, f"{value:.5g}", "" if error is None else f"{error:.3g}"

        errors, hidden = self.standard_errors or {}, len(self.coefficients) - _SHOWN_COEFFICIENTS
        return [
            ("feature", "coefficient", "std. error" if errors else ""),
            row("(intercept)", self.intercept, self._fitted.intercept_standard_error),
            *(row(name, self.coefficients[name], errors.get(name)) for name in self._strongest(_SHOWN_COEFFICIENTS)),
            *([(f"… {hidden:,} weaker ones", "", "")] if hidden > 0 else []),
        ]

    def __repr__(self) -> str:
        return f"Model({self._fitted.family}, method={self._fitted.method}, {self._encoding.width:,} features)"

    def _repr_html_(self) -> str:
        header, *rows = self._coefficient_rows()
        return html_table("Model", self._describe()) + html_table("Coefficients", rows, header)


class _Reader(MLReader[Model]):
    def load(self, path: str) -> Model:
        stored = read_stage(path, "model")
        try:
            fitted = Fitted.model_validate(stored.get("fitted"))
        except ValidationError:
            raise damaged("model", path) from None
        if len(fitted.coefficients) != fitted.encoding.width:
            raise damaged("model", path)
        return restored(Model(fitted), stored)
