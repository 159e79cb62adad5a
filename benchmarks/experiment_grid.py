"""The experiments of Agarwal et al., "Aggregating Data for Optimal Learning", one record a fit."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

import aggspark as ag
from aggspark.bagging.strategy import Bagging
from aggspark.features.matrix import Floats
from benchmarks import datasets
from benchmarks.in_memory import Rows, SameCuts, slopes
from benchmarks.peers import least_squares, linear_on_raw_labels

ROWS, COLUMNS, RUNS, FOLDS = 50_000, 32, 15, 10
DISTRIBUTIONS = ("isotropic", "independent", "correlated")
SIZES, SIGMAS, EPSILONS, WINE_SIZES = (10, 50), (0.5, 2.0), (0.5, 1.0, 2.0), (5, 10, 20, 40)
DELTA = 1e-5
BOUNDS = (-17.0, 17.0)
"""Three standard deviations of an isotropic label, on average over θ*. The paper does not state its bound."""

RAW, LLP = "raw labels", "k-means, Bag-LLP"
STRATEGIES = {
    "k-means": lambda k, seed: SameCuts(k, whiten=False, seed=seed),
    "whitened k-means": lambda k, seed: SameCuts(k, seed=seed),
    "random": lambda k, seed: ag.RandomBags(k, seed=seed),
    "label": lambda k, seed: ag.LabelBags(k, seed=seed),
    "label super-bags": lambda k, seed: ag.LabelBags(k, super_bags=True, seed=seed),
}
LOSSES = {"Bag-LLP": ("mean", "bag"), "Aggregate-MIR": ("sample", "aggregate"), "Instance-MIR": ("sample", "instance")}
"""The `aggregate` and the `method` of each of the paper's settings."""


class Setting(NamedTuple):
    data: str
    loss: str
    k: int
    strategy: str
    sigma: float = 0.0
    epsilon: float = 0.0
    """0 stands for no privacy."""


Record = tuple[Setting, int, float]
"""A setting, the number of a run or fold, and its error."""


def synthetic(distribution: str, run: int) -> tuple[Floats, Floats, Floats]:
    """The features, θ*, and standard normal errors for the labels."""
    rng = np.random.default_rng([DISTRIBUTIONS.index(distribution), run])
    x = rng.standard_normal((ROWS, COLUMNS))
    if distribution == "independent":
        x *= np.sqrt(rng.uniform(0.1, 10, COLUMNS))
    elif distribution == "correlated":
        x = x @ rng.standard_normal((COLUMNS, COLUMNS))
    return x, rng.standard_normal(COLUMNS), rng.standard_normal(ROWS)


def wine_fold(data: datasets.Dataset, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    shuffled = data.frame.iloc[np.random.default_rng(0).permutation(len(data.frame))].reset_index(drop=True)
    held_out = shuffled.index % FOLDS == fold
    return shuffled[~held_out], shuffled[held_out]


def gaussian_privacy(epsilon: float) -> ag.Privacy:
    return ag.Privacy(epsilon, DELTA, "gaussian")


def synthetic_records(distribution: str, run: int) -> Iterator[Record]:
    x, truth, noise = synthetic(distribution, run)
    rows = Rows.of_numbers(x)
    for sigma in SIGMAS:
        y = x @ truth + sigma * noise
        for k, (strategy, make) in product(SIZES, STRATEGIES.items()):
            for loss, model in _each_loss(rows, y, make(k, run)):
                yield Setting(distribution, loss, k, strategy, sigma), run, _distance(slopes(model), truth)
        raw = _distance(least_squares(x, y)[1:], truth)
        yield from ((Setting(distribution, loss, k, RAW, sigma), run, raw) for loss, k in product(LOSSES, SIZES))


def private_records(run: int) -> Iterator[Record]:
    """Instance-MIR with Gaussian noise, as in the paper, and beside it bag means with Laplace noise."""
    x, truth, noise = synthetic("isotropic", run)
    rows, y = Rows.of_numbers(x), x @ truth + SIGMAS[0] * noise
    for epsilon, k in product(EPSILONS, SIZES):
        models = {
            name: ag.fit(
                rows.publish(y, STRATEGIES[name](k, run), gaussian_privacy(epsilon), BOUNDS, "sample"),
                method="instance",
                l2=0,
            )
            for name in ("k-means", "random", "label")
        }
        means = rows.publish(y, STRATEGIES["k-means"](k, run), ag.Privacy(epsilon), BOUNDS)
        for name, model in {**models, LLP: ag.fit(means, method="bag", l2=0)}.items():
            yield (
                Setting("isotropic", "Instance-MIR", k, name, SIGMAS[0], epsilon),
                run,
                _distance(slopes(model), truth),
            )


def wine_records(data: datasets.Dataset, fold: int) -> Iterator[Record]:
    train, test = wine_fold(data, fold)
    rows, y = Rows.of(train[data.features]), train[data.label].to_numpy(float)

    def error(predictions: Floats) -> float:
        return float(np.mean((predictions - test[data.label]) ** 2))

    for k, (strategy, make) in product(WINE_SIZES, STRATEGIES.items()):
        for loss, model in _each_loss(rows, y, make(k, fold)):
            yield Setting(data.name, loss, k, strategy), fold, error(model.predict(test))
    raw = error(linear_on_raw_labels(data, train, test))
    yield from ((Setting(data.name, loss, k, RAW), fold, raw) for loss, k in product(LOSSES, WINE_SIZES))


def errors_by_size(sizes: tuple[int, ...], runs: int = 3, draws: int = 20) -> pd.DataFrame:
    """Bag-LLP's error on isotropic rows as a multiple of that of the raw labels, one column a strategy."""
    totals, raw = pd.DataFrame(0.0, sizes, ["k-means", "random"]), 0.0
    for run in range(runs):
        x, truth, _ = synthetic("isotropic", run)
        rows, rng = Rows.of_numbers(x), np.random.default_rng(run)
        labels = x @ truth + rng.normal(0, SIGMAS[0], (draws, ROWS))
        raw += sum(_distance(least_squares(x, y)[1:], truth) for y in labels)
        for k, strategy in product(sizes, totals):
            models = (ag.fit(rows.publish(y, STRATEGIES[strategy](k, run)), l2=0) for y in labels)
            totals.loc[k, strategy] += sum(_distance(slopes(model), truth) for model in models)
    return totals / raw


def _each_loss(rows: Rows, labels: Floats, bagging: Bagging) -> Iterator[tuple[str, ag.Model]]:
    released = {aggregate: rows.publish(labels, bagging, aggregate=aggregate) for aggregate in ("mean", "sample")}
    return ((loss, ag.fit(released[aggregate], method=method, l2=0)) for loss, (aggregate, method) in LOSSES.items())


def _distance(found: Floats, truth: Floats) -> float:
    return float(np.sum((found - truth) ** 2))
