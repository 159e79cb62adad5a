"""The linear predictor."""

from functools import cached_property

import numpy as np

from aggspark.features.encoding import Encoding
from aggspark.features.matrix import Floats, Matrix
from aggspark.models.predictor import Coefficients, Predictor


class Linear(Predictor):
    """A missing number counts as its training mean, and a category that was never seen adds nothing."""

    learner, format_version, affine = "linear", 1, True

    intercept: float
    coefficients: tuple[float, ...]
    standard_errors: tuple[float, ...] | None = None
    intercept_standard_error: float | None = None
    l2: float = 0.0
    iterations: int = 1
    spreads: tuple[float, ...] | None = None
    """The standard deviation of each categorical term's part in the score. Early models lack it."""

    @cached_property
    def weights(self) -> Floats:
        return np.array(self.coefficients)

    def scores(self, encoding: Encoding, rows: Matrix) -> Floats:
        return self.intercept + encoding.filled(rows).dot(self.weights)

    def importance(self, encoding: Encoding) -> Floats:
        spreads = self.spreads_under(encoding, np.ones(encoding.levels)) if self.spreads is None else self.spreads
        return np.concatenate([self.weights[: encoding.numbers] * encoding.scale, spreads]) ** 2

    def spreads_under(self, encoding: Encoding, counts: Floats) -> Floats:
        """`spreads`, if the levels occur in these proportions."""
        weights, spreads = self.weights[encoding.numbers :], []
        for levels in encoding.level_ranges():
            part = slice(levels.start, levels.stop)
            shares = counts[part] / counts[part].sum()
            spreads.append(np.sqrt(shares @ (weights[part] - shares @ weights[part]) ** 2))
        return np.array(spreads)

    def suits(self, encoding: Encoding) -> bool:
        return len(self.coefficients) == encoding.width

    def settings(self) -> dict[str, float]:
        return {"l2": self.l2}

    def describe(self, converged: bool) -> str:
        steps = f"{self.iterations} iteration{'s' if self.iterations != 1 else ''}"
        return f"{'converged' if converged else 'did NOT converge'} in {steps}, with l2 = {self.l2:.3g}"

    def fingerprint(self) -> bytes:
        return np.array([self.intercept, *self.coefficients]).tobytes()

    def coefficient_table(self, encoding: Encoding) -> Coefficients:
        errors = None if self.standard_errors is None else np.array(self.standard_errors)
        scale = np.concatenate([encoding.scale, np.ones(encoding.levels)])
        return Coefficients(self.intercept, self.weights, self.intercept_standard_error, errors, scale)
