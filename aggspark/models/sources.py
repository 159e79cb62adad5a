"""The releases that a model has learned from, and what they cost in privacy."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from aggspark.core.stored import Stored


class Source(Stored):
    """A release that a model was fitted on, or that the guide of such a release was."""

    name: str
    store: str = ""
    """A token that stands for its store. It is empty where a model did not record its sources."""
    claim: str = ""
    """The token of its claim in that store's ledger. A release of version 1 does not know it."""
    scope: str | None = None
    unit: str | None = None
    epsilon: float | None = None
    """None if nothing bounds what it shows of its labels."""
    delta: float = 0.0


def worst_case(sources: Iterable[Source]) -> tuple[float, float]:
    """The most ε and δ that a label can have lost to them. It is in one scope of a store, but maybe in every store."""
    spent: dict[str, dict[str | None, np.ndarray]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
    for each in dict.fromkeys(sources):
        spent[each.store][each.scope] += (each.epsilon or 0, each.delta)
    epsilon, delta = sum((np.max(list(scopes.values()), axis=0) for scopes in spent.values()), np.zeros(2))
    return rounded(epsilon), rounded(delta)


def rounded(amount: float) -> float:
    """Without the error that adding decimals leaves."""
    return float(f"{amount:.13g}")
