"""One encoding for several releases, and the translation of each release's own encoding into it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from aggspark.core.arrow import Arrow, from_lists
from aggspark.core.errors import AggsparkError
from aggspark.features.encoding import Encoding, NumericTerm
from aggspark.features.matrix import Ints, Matrix
from aggspark.releases.manifest import Manifest


def common_encoding(manifests: list[Manifest]) -> Encoding:
    """The last release's terms, with every release's categories, scaled over all their rows."""
    last = manifests[-1]
    for other in manifests[:-1]:
        _check_compatible(other, last)
    if len(manifests) == 1:
        return last.encoding
    encodings = [manifest.encoding for manifest in manifests]
    values: dict[str, set[str]] = {}
    for term in (term for encoding in encodings for term in encoding.categorical):
        values.setdefault(term.salt, set()).update(term.values)
    terms = [term.model_copy(update={"values": tuple(sorted(values[term.salt]))}) for term in last.encoding.categorical]

    orders = [np.argsort(_positions(_numbers(encoding), _numbers(last.encoding))) for encoding in encodings]
    centres = np.array([np.array(encoding.centre)[order] for encoding, order in zip(encodings, orders, strict=True)])
    scales = np.array([np.array(encoding.scale)[order] for encoding, order in zip(encodings, orders, strict=True)])
    shares = np.array([manifest.rows for manifest in manifests]) / sum(manifest.rows for manifest in manifests)
    centre = centres[-1] + shares @ (centres - centres[-1])
    # A scale of exactly 1 stands for a constant, but may also be that of a column that came standardised.
    spreads = np.where((scales == 1) & (scales != 1).any(axis=0), 0, scales)
    scale = np.sqrt(shares @ (spreads**2 + (centres - centre) ** 2))
    return Encoding(
        numeric=last.encoding.numeric,
        categorical=tuple(terms),
        hash_size=last.encoding.hash_size,
        centre=tuple(centre.tolist()),
        scale=tuple(np.where(scale > 0, scale, 1).tolist()),
    )


@dataclass(frozen=True)
class Translation:
    """From a release's encoding to the standardised columns of a common one."""

    source: Encoding
    target: Encoding

    @cached_property
    def _number_positions(self) -> Ints:
        return _positions(_numbers(self.source), _numbers(self.target))

    @cached_property
    def _level_positions(self) -> Ints:
        if self.source.hash_size:
            return np.arange(self.source.hash_size)
        return _positions(_levels(self.source), _levels(self.target))

    def rows(self, matrix: Matrix) -> Matrix:
        """Rows in the input's units, as the source encodes them."""
        if self.source is not self.target:
            slots = np.append(self._level_positions, -1).astype(np.int32)[matrix.slots]
            matrix = Matrix(matrix.numeric[:, np.argsort(self._number_positions)], slots, self.target.levels)
        return self.target.standardise(matrix)

    def centroids(self, bags: Arrow) -> Matrix:
        matrix = Matrix.of_numbers(from_lists(bags, "centroid", self.source.width))
        if self.source is not self.target:
            moved = np.zeros((len(matrix), self.target.width))
            moved[:, np.append(self._number_positions, self.target.numbers + self._level_positions)] = matrix.numeric
            matrix = replace(matrix, numeric=moved)
        return self.target.standardise(matrix)

    def linear_map(self) -> sparse.csr_array:
        """T such that T z is the target's [1, standardised row], where z is the source's. It carries stored sums."""
        source, target, at = self.source, self.target, self._number_positions
        centre, scale = np.array(target.centre)[at], np.array(target.scale)[at]
        values = [
            np.ones(1),
            np.array(source.scale) / scale,
            np.ones(source.levels),
            (np.array(source.centre) - centre) / scale,
        ]
        rows = [np.zeros(1, np.int64), 1 + at, 1 + target.numbers + self._level_positions, 1 + at]
        columns = [np.arange(source.width + 1), np.zeros(len(at), np.int64)]
        entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))
        return sparse.csr_array(entries, shape=(target.width + 1, source.width + 1))


def _numbers(encoding: Encoding) -> list[tuple[str, object]]:
    return [(term.column.lower(), index) for term in encoding.numeric for index in range(term.length or 1)]


def _levels(encoding: Encoding) -> list[tuple[str, object]]:
    return [(term.salt, value) for term in encoding.categorical for value in term.values]


def _positions(keys: list[tuple[str, object]], among: list[tuple[str, object]]) -> Ints:
    position = {key: index for index, key in enumerate(among)}
    return np.array([position[key] for key in keys], np.int64)


def _shape(term: NumericTerm) -> str:
    unit = " in days" if term.dtype == "date" else " in seconds" if term.dtype.startswith("timestamp") else ""
    return term.column.lower() + (f"[{term.length}]" if term.length else unit)


def _check_compatible(first: Manifest, second: Manifest) -> None:
    def facts(manifest: Manifest) -> dict[str, object]:
        encoding = manifest.encoding
        return {
            "labels": manifest.label._meaning(),
            "kinds": "bags" if manifest.bags else manifest.aggregate,
            "numeric features": sorted(map(_shape, encoding.numeric)),
            "categorical features": sorted(" × ".join(term.columns).lower() for term in encoding.categorical),
            "hash sizes": encoding.hash_size,
        }

    for (what, one), other in zip(facts(first).items(), facts(second).values(), strict=True):
        if one != other:
            if isinstance(one, list) and isinstance(other, list):
                one, other = [name for name in one if name not in other], [name for name in other if name not in one]
            raise AggsparkError(
                f'Releases "{first.name}" and "{second.name}" differ in their {what}: {one!s:.200} against '
                f"{other!s:.200}. Fit only releases that agree in this."
            )
