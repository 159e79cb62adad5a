"""Rows as small integers. The cuts come from a label-free sample, so any number of workers bins alike."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggspark.core.jit import jit
from aggspark.features.matrix import Floats, Matrix
from aggspark.models.forest import Levels, level_codes

MAX_BINS = 255
MAX_LEVELS = 4095
"""The commonest categories of a term that trees tell apart."""
SAMPLE_ROWS = 65_536


@dataclass(frozen=True)
class Binning:
    edges: tuple[Floats, ...]
    """For each number. Its bin is the count of the edges that it is not under."""
    levels: Levels
    has_missing: tuple[bool, ...]

    @classmethod
    def fit(cls, sample: Matrix) -> "Binning":
        finite = np.isfinite(sample.numeric)
        edges = tuple(_edges(column[kept]) for column, kept in zip(sample.numeric.T, finite.T, strict=True))
        return cls(edges, tuple(map(_commonest, sample.slots.T)), tuple(not kept.all() for kept in finite.T))

    @property
    def counts(self) -> list[int]:
        """How many codes each of a row's values can have."""
        return [len(edges) + 1 for edges in self.edges] + [len(levels) + 1 for levels in self.levels]

    @property
    def dtype(self) -> type[np.unsignedinteger[Any]]:
        return np.uint8 if max(self.counts) <= MAX_BINS else np.uint16

    @property
    def missing(self) -> int:
        return int(np.iinfo(self.dtype).max)

    def __call__(self, rows: Matrix) -> NDArray[Any]:
        codes = np.empty((len(rows), len(self.counts)), self.dtype)
        _bin(np.require(rows.numeric, float, ["C", "W"]), self._padded_edges, self.missing, codes)
        codes[:, len(self.edges) :] = level_codes(rows.slots, self.levels)
        return codes

    def every_code(self) -> NDArray[Any]:
        """Rows that between them have every code of every value."""
        return (np.arange(max(self.counts))[:, None] % self.counts).astype(self.dtype)

    @cached_property
    def _padded_edges(self) -> Floats:
        padded = np.full((len(self.edges), MAX_BINS), np.inf)
        for row, edges in zip(padded, self.edges, strict=True):
            row[: len(edges)] = edges
        return padded


def _edges(values: Floats) -> Floats:
    """Halfway between neighbouring values, so that rounding a value does not move it across."""
    distinct, counts = np.unique(values, return_counts=True)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > MAX_BINS:
        # A value that most rows have must not use up the cuts that the other rows need.
        reached = np.cumsum(np.minimum(counts, max(1, len(values) // MAX_BINS)))
        below = np.unique(np.searchsorted(reached[:-2], np.arange(1, MAX_BINS) * reached[-1] / MAX_BINS))
    return np.maximum(distinct[below] / 2 + distinct[below + 1] / 2, np.nextafter(distinct[below], np.inf))


def _commonest(slots: NDArray[np.int32]) -> tuple[int, ...]:
    distinct, counts = np.unique(slots[slots >= 0], return_counts=True)
    kept = np.argsort(-counts, kind="stable")[: min(MAX_LEVELS, int((counts > 1).sum()))]
    return tuple(np.sort(distinct[kept]).tolist())


@jit()
def _bin(numeric: Floats, edges: Floats, missing: int, codes: NDArray[Any]) -> None:
    """A binary search of eight steps without branches, which is several times faster than NumPy's."""
    for row in range(len(numeric)):
        for column in range(len(edges)):
            value, at = numeric[row, column], 0
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                at += step * (edges[column, at + step - 1] <= value)
            codes[row, column] = at if np.isfinite(value) else missing
