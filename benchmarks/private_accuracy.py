"""Models from private releases of real tables, beside raw labels and randomized response, with default settings.

Every split is published and fitted in memory by the product's kernels, mechanisms and solvers. No Spark is needed.
"""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import mean_squared_error, roc_auc_score

import aggspark as ag
from aggspark.features.matrix import Floats, Matrix
from aggspark.fitting.objective.families import BINOMIAL
from aggspark.privacy.mechanisms import BagLabels
from benchmarks import datasets
from benchmarks.in_memory import Rows
from benchmarks.tables import write_table

SPLITS = 5
EPSILONS = (1.0, 0.3)
BAG_SIZE = 50


def encoded(data: datasets.Dataset, seed: int) -> tuple[Rows, Floats, Rows, Floats]:
    train, test = data.split(seed)
    rows = Rows.of_frame(train, data.numeric, data.categorical)
    return rows, train[data.label].to_numpy(float), rows.encode(test), test[data.label].to_numpy(float)


def randomized_response(matrix: Matrix, labels: Floats, epsilon: float, rng: np.random.Generator) -> Floats:
    """The peer: flip labels, debias them, and pick the ridge by the debiased loss on a fifth of the training rows."""
    flip = 1 / (1 + np.exp(epsilon))
    debiased = (np.where(rng.random(len(labels)) < flip, 1 - labels, labels) - flip) / (1 - 2 * flip)

    def loss(theta: Floats, rows: Matrix, y: Floats, l2: float) -> tuple[float, Floats]:
        eta = theta[0] + rows.dot(theta[1:])
        residual = special.expit(eta) - y
        slope = np.append(residual.sum(), rows.weighted_sums(residual) + l2 * theta[1:])
        return np.logaddexp(0, eta).sum() - y @ eta + l2 / 2 * theta[1:] @ theta[1:], slope

    def solve(part: slice, l2: float) -> Floats:
        arguments = (matrix.take(part), debiased[part], l2)
        return optimize.minimize(loss, np.zeros(matrix.width + 1), arguments, "L-BFGS-B", True, tol=1e-7).x

    fitting, checking = slice(len(labels) // 5, None), slice(len(labels) // 5)
    checked = (matrix.take(checking), debiased[checking], 0.0)
    return solve(slice(None), min((3, 10, 30, 100, 300, 1000), key=lambda l2: loss(solve(fitting, l2), *checked)[0]))


def classification(data: datasets.Dataset) -> pd.Series:
    scores = defaultdict(list)
    for seed in range(SPLITS):
        rows, labels, test, truth = encoded(data, seed)
        oracle = LogisticRegression(solver="newton-cholesky").fit(rows.matrix.dense(), labels)
        thetas = {"raw labels": np.append(oracle.intercept_, oracle.coef_)}
        baggings = {"k-means": rows.bagged(ag.KMeansBags(BAG_SIZE)), "random": rows.bagged(ag.RandomBags(BAG_SIZE))}
        for epsilon in EPSILONS:
            privacy, at = ag.Privacy(epsilon), f"ε = {epsilon:g}"
            mechanism = BagLabels.calibrate(privacy, data.bounds, "mean", BAG_SIZE)
            for name, bagged in baggings.items():
                thetas[f"{at}, {name} bags of {BAG_SIZE}"] = bagged.fit(
                    bagged.release(labels, mechanism), family=BINOMIAL
                )
            for name, terms in (("Laplace", privacy), ("Gaussian, δ = 10⁻⁵", ag.Privacy(epsilon, 1e-5, "gaussian"))):
                thetas[f"{at}, mean operator, {name}"] = rows.fit_operator(labels, BINOMIAL, terms, data.bounds)
            peer = randomized_response(rows.matrix, labels, epsilon, np.random.default_rng(seed))
            thetas[f"{at}, debiased randomized response"] = peer
        for name, theta in thetas.items():
            scores[name].append(roc_auc_score(truth, test.predictor(theta)))
    return pd.Series({name: np.mean(values) for name, values in scores.items()}, name=data.name)


def wine() -> list[tuple[str, str]]:
    data, ratios = datasets.wine(), defaultdict(list)
    for seed in range(4 * SPLITS):
        rows, labels, test, truth = encoded(data, seed)
        oracle = mean_squared_error(
            truth, LinearRegression().fit(rows.matrix.dense(), labels).predict(test.matrix.dense())
        )
        bagged = rows.bagged(ag.KMeansBags(10))
        for name, privacy in (("no privacy", None), ("ε = 1", ag.Privacy(1.0))):
            theta = bagged.fit(bagged.release(labels, BagLabels.calibrate(privacy, data.bounds, "mean", 10)))
            ratios[name].append(mean_squared_error(truth, test.predictor(theta)) / oracle - 1)
    return [(f"k-means bags of 10, {name}", f"{np.mean(values):+.1%}") for name, values in ratios.items()]


def main() -> None:
    write_table("accuracy.md", "wine", ["White wine", "Test MSE against least squares on raw labels"], wine())
    tables = (datasets.adult, datasets.bank, datasets.shoppers, datasets.census)
    found = pd.concat([classification(load()) for load in tables], axis=1)
    write_table("accuracy.md", "private", ["Test AUC", *found.columns], found.map("{:.4f}".format).itertuples())


if __name__ == "__main__":
    main()
