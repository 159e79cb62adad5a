"""What aggspark is measured against. None of it uses aggspark."""

import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.datasets import Dataset


def least_squares(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The intercept, then the slopes."""
    model = LinearRegression().fit(x, labels)
    return np.append(model.intercept_, model.coef_)


def one_hot(data: Dataset):
    steps = (StandardScaler(), data.numeric), (OneHotEncoder(handle_unknown="ignore"), data.categorical)
    return make_column_transformer(*steps, sparse_threshold=1)


def linear_on_raw_labels(data: Dataset, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    if data.family == "gaussian":
        return make_pipeline(one_hot(data), LinearRegression()).fit(train, train[data.label]).predict(test)
    pipeline = make_pipeline(one_hot(data), LogisticRegression(solver="newton-cholesky"))
    return pipeline.fit(train, train[data.label]).predict_proba(test)[:, 1]


def flipped(labels: np.ndarray, epsilon: float, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Randomized response, and its chance of a flip."""
    chance = 1 / (1 + np.exp(epsilon))
    return np.where(rng.random(len(labels)) < chance, 1 - labels, labels), chance


def linear_on_responses(data: Dataset, train: pd.DataFrame, test: pd.DataFrame, epsilon: float) -> np.ndarray:
    """Flip labels, debias them, and pick the ridge by the debiased loss on a fifth of the training rows."""
    encoder = one_hot(data).fit(train)
    x, (responses, chance) = encoder.transform(train), flipped(train[data.label], epsilon, np.random.default_rng())
    debiased = (responses - chance) / (1 - 2 * chance)

    def loss(theta: np.ndarray, rows: np.ndarray, y: np.ndarray, l2: float) -> tuple[float, np.ndarray]:
        eta = theta[0] + rows @ theta[1:]
        residual = special.expit(eta) - y
        slope = np.append(residual.sum(), residual @ rows + l2 * theta[1:])
        return np.logaddexp(0, eta).sum() - y @ eta + l2 / 2 * theta[1:] @ theta[1:], slope

    def solve(part: slice, l2: float) -> np.ndarray:
        arguments = (x[part], debiased[part], l2)
        return optimize.minimize(loss, np.zeros(x.shape[1] + 1), arguments, "L-BFGS-B", True, tol=1e-7).x

    fitting, checking = slice(len(train) // 5, None), slice(len(train) // 5)
    checked = (x[checking], debiased[checking], 0.0)
    theta = solve(slice(None), min((3, 10, 30, 100, 300, 1000), key=lambda l2: loss(solve(fitting, l2), *checked)[0]))
    return special.expit(theta[0] + encoder.transform(test) @ theta[1:])
