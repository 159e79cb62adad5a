"""Rare conversions: is every model either sound or warned of?

python -m benchmarks.rare

It needs hundreds of releases, so they are made in memory by the product's own recipe.
"""

import warnings
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy import optimize, special

import aggspark as ag
from benchmarks import datasets
from benchmarks.in_memory import Rows, SameCuts
from benchmarks.tables import write_table

DRAWS, ROWS = 20, 100_000
RATES = (0.001, 0.002, 0.02)
ROUTES = {"guided, trees": (ag.GuidedBags(5), "trees"), "k-means of 25, linear": (SameCuts(25), "linear")}
UNITS = {"row": ag.Privacy(1.0), "user": ag.Privacy(1.0, unit="user", max_rows_per_unit=2)}
"""Every row is kept, as if no user had more than two."""


def clicks(rate: float, rows: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Features, and each row's true chance: a curve, a threshold, an interaction, 40 campaigns and two idle columns."""
    rng = np.random.default_rng(seed)
    bid, age, idle = rng.normal(size=(3, rows))
    campaign, device = (40 * rng.random(rows) ** 2).astype(int), rng.integers(3, size=rows)
    odds = np.tanh(bid) + (age > 1) + 0.5 * bid * (device == 0) + rng.normal(0, 0.6, 40)[campaign]
    level = optimize.brentq(lambda level: special.expit(level + odds).mean() - rate, -20, 0)
    columns = {"bid": bid, "age": age, "idle": idle, "campaign": campaign.astype(str), "device": device.astype(str)}
    return pd.DataFrame({**columns, "region": rng.integers(10, size=rows).astype(str)}), special.expit(level + odds)


def cases() -> Iterator[tuple[str, pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]]:
    for rate in RATES:
        frame, chance = clicks(rate, 2 * ROWS)
        yield f"clicks, {rate:.1%}", frame[:ROWS], chance[:ROWS], frame[ROWS:], chance[ROWS:]
    data = datasets.flights("late120")
    train, test = data.split()
    train, labels = train[data.features][:ROWS], train[data.label].to_numpy()[:ROWS]
    yield f"flights, {labels.mean():.1%}", train, labels, test[data.features], test[data.label].to_numpy()


def log_loss(truth: np.ndarray, predicted: np.ndarray | float) -> float:
    return -np.mean(special.xlogy(truth, predicted) + special.xlog1py(1 - truth, -predicted))


def judged(release: ag.Release, learner: str, test: pd.DataFrame, truth: np.ndarray) -> tuple[bool, float, float]:
    """Whether `fit` warned, its total over the true one, and the share of the constant's log loss that it saves."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ag.AggsparkWarning)
        predicted = ag.fit(release, "binomial", learner=learner).predict(test)
    warned = any(each.category is ag.AggsparkWarning for each in caught)
    return warned, predicted.mean() / truth.mean(), 1 - log_loss(truth, predicted) / log_loss(truth, truth.mean())


def main() -> None:
    table, rng = [], np.random.default_rng(1)
    for name, train, chance, test, truth in cases():
        rows = Rows.of(train)
        for (unit, privacy), (route, (bagging, learner)) in product(UNITS.items(), ROUTES.items()):
            releases = (rows.publish(rng.random(ROWS) < chance, bagging, privacy, (0, 1)) for _ in range(DRAWS))
            warned, ratio, saved = map(np.array, zip(*(judged(r, learner, test, truth) for r in releases), strict=True))
            bad = (np.abs(np.log2(ratio)) > 1) | (saved < -0.03)
            medians = (f"{np.median(saved[part]):.1%}" if part.any() else "" for part in (~warned, warned))
            table.append((name, unit, route, warned.sum(), (bad & ~warned).sum(), *medians))
            print(*table[-1], flush=True)
    header = ["Table", "Unit", "Route", "Warned", "Bad, in silence", "Saved, if silent", "Saved, if warned"]
    write_table("accuracy.md", "rare", header, table)


if __name__ == "__main__":
    main()
