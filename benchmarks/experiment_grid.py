"""The experiments of Agarwal et al., "Aggregating Data for Optimal Learning", one record a fit."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

import aggspark as ag
from aggspark.features.matrix import Floats
from aggspark.privacy.mechanisms import SORTING_SHARE, BagLabels, RowLabels
from benchmarks import datasets
from benchmarks.in_memory import Bagged, Rows

ROWS, COLUMNS, RUNS, FOLDS = 50_000, 32, 15, 10
DISTRIBUTIONS = ("isotropic", "independent", "correlated")
SIZES, SIGMAS, EPSILONS, WINE_SIZES = (10, 50), (0.5, 2.0), (0.5, 1.0, 2.0), (5, 10, 20, 40)
DELTA = 1e-5
BOUNDS = (-17.0, 17.0)
"""Three standard deviations of an isotropic label, on average over θ*. The paper does not state its bound."""

RAW, LLP = "raw labels", "k-means, Bag-LLP"
STRATEGIES = {
    "k-means": lambda k, seed: ag.KMeansBags(k, whiten=False, seed=seed),
    "whitened k-means": lambda k, seed: ag.KMeansBags(k, seed=seed),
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
"""A cell, the number of a run or fold, and its error."""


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
    labels = {sigma: x @ truth + sigma * noise for sigma in SIGMAS}
    raw = {sigma: _distance(rows, rows.fit_raw(y, l2=0), truth) for sigma, y in labels.items()}
    for k, (strategy, make) in product(SIZES, STRATEGIES.items()):
        bagging, bagged = make(k, run), None
        for sigma, y in labels.items():
            if bagged is None or isinstance(bagging, ag.LabelBags):
                bagged = rows.bagged(bagging, y)
            for loss, theta in _each_loss(bagged, y, k):
                yield Setting(distribution, loss, k, strategy, sigma), run, _distance(rows, theta, truth)
    for loss, k, sigma in product(LOSSES, SIZES, SIGMAS):
        yield Setting(distribution, loss, k, RAW, sigma), run, raw[sigma]


def private_records(run: int) -> Iterator[Record]:
    """Instance-MIR with Gaussian noise, as in the paper, and beside it bag means with Laplace noise."""
    x, truth, noise = synthetic("isotropic", run)
    rows, y = Rows.of_numbers(x), x @ truth + SIGMAS[0] * noise
    blind = {(name, k): rows.bagged(STRATEGIES[name](k, run)) for name in ("k-means", "random") for k in SIZES}
    for epsilon in EPSILONS:
        privacy = gaussian_privacy(epsilon)
        noised = RowLabels.calibrate(privacy, BOUNDS, SORTING_SHARE).release(y)
        for k in SIZES:
            sampled = BagLabels.calibrate(privacy, BOUNDS, "sample", k)
            after_sorting = BagLabels.calibrate(privacy, BOUNDS, "sample", k, 1 - SORTING_SHARE)
            for name, bagged, mechanism, method in (
                ("k-means", blind["k-means", k], sampled, "instance"),
                ("random", blind["random", k], sampled, "instance"),
                ("label", rows.bagged(ag.LabelBags(k), noised), after_sorting, "instance"),
                (LLP, blind["k-means", k], BagLabels.calibrate(ag.Privacy(epsilon), BOUNDS, "mean", k), "bag"),
            ):
                theta = bagged.fit(bagged.release(y, mechanism), method, l2=0)
                yield (
                    Setting("isotropic", "Instance-MIR", k, name, SIGMAS[0], epsilon),
                    run,
                    _distance(rows, theta, truth),
                )


def wine_records(data: datasets.Dataset, fold: int) -> Iterator[Record]:
    train, test = wine_fold(data, fold)
    rows, y = Rows.of_frame(train, data.numeric, []), train[data.label].to_numpy(float)
    held_out = rows.encode(test)

    def error(theta: Floats) -> float:
        return float(np.mean((held_out.predictor(theta) - test[data.label]) ** 2))

    for k, (strategy, make) in product(WINE_SIZES, STRATEGIES.items()):
        for loss, theta in _each_loss(rows.bagged(make(k, fold), y), y, k):
            yield Setting(data.name, loss, k, strategy), fold, error(theta)
    raw = error(rows.fit_raw(y, l2=0))
    yield from ((Setting(data.name, loss, k, RAW), fold, raw) for loss, k in product(LOSSES, WINE_SIZES))


def errors_by_size(sizes: tuple[int, ...], runs: int = 3, draws: int = 20) -> pd.DataFrame:
    """Bag-LLP's error on isotropic rows as a multiple of that of the raw labels, one column a strategy."""
    totals, raw = pd.DataFrame(0.0, sizes, ["k-means", "random"]), 0.0
    for run in range(runs):
        x, truth, _ = synthetic("isotropic", run)
        rows, rng = Rows.of_numbers(x), np.random.default_rng(run)
        labels = x @ truth + rng.normal(0, SIGMAS[0], (draws, ROWS))
        raw += sum(_distance(rows, rows.fit_raw(y, l2=0), truth) for y in labels)
        for k, strategy in product(sizes, totals):
            bagged = rows.bagged(STRATEGIES[strategy](k, run))
            fits = (bagged.fit(bagged.release(y, BagLabels("mean", k)), l2=0) for y in labels)
            totals.loc[k, strategy] += sum(_distance(rows, theta, truth) for theta in fits)
    return totals / raw


def _each_loss(bagged: Bagged, labels: Floats, k: int) -> Iterator[tuple[str, Floats]]:
    released = {aggregate: bagged.release(labels, BagLabels(aggregate, k)) for aggregate in ("mean", "sample")}
    return ((loss, bagged.fit(released[aggregate], method, l2=0)) for loss, (aggregate, method) in LOSSES.items())


def _distance(rows: Rows, theta: Floats, truth: Floats) -> float:
    """‖θ̂ − θ*‖² in the features' own units."""
    return float(np.sum((theta[1:] / rows.encoding.scale - truth) ** 2))
