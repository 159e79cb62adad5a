"""One encoding for several releases, and the translation of each release's own encoding into it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from aggspark.core.arrow import Arrow, from_lists
from aggspark.core.errors import AggsparkError
from aggspark.features.encoding import Encoding, NumericTerm
from aggspark.features.matrix import Floats, Ints, Matrix
from aggspark.releases.manifest import Manifest


def common_encoding(manifests: list[Manifest]) -> Encoding:
    """The last release's terms, with every release's categories, scaled over all their rows."""
    last, encodings = manifests[-1].encoding, [manifest.encoding for manifest in manifests]
    for pair in combinations(manifests, 2):
        if difference := disagreement(*pair):
            raise AggsparkError(f"{difference} Fit only releases that agree in this.")
    if len(manifests) == 1:
        return last
    values: dict[str, set[str]] = {}
    for term in (term for encoding in encodings for term in encoding.categorical):
        values.setdefault(term.salt, set()).update(term.values)
    terms = [term.model_copy(update={"values": tuple(sorted(values[term.salt]))}) for term in last.categorical]
    typed = {term.column.lower(): term.dtype for encoding in encodings for term in _filled_terms(encoding)}
    numeric = [term.model_copy(update={"dtype": typed.get(term.column.lower(), term.dtype)}) for term in last.numeric]

    centres, scales, rows = np.zeros((3, len(manifests), last.numbers))
    for index, (manifest, encoding) in enumerate(zip(manifests, encodings, strict=True)):
        at = _positions(_numbers(encoding), _numbers(last))
        centres[index, at], scales[index, at] = encoding.centre, encoding.scale
        rows[index, np.delete(at, encoding.absent)] = manifest.rows
    shares, anchor = rows / np.maximum(rows.sum(axis=0), 1), centres[rows.argmax(axis=0), np.arange(last.numbers)]
    centre = anchor + (shares * (centres - anchor)).sum(axis=0)
    # A scale of exactly 1 stands for a constant, but may also be that of a column that came standardised.
    spreads = np.where((scales == 1) & (scales != 1).any(axis=0), 0, scales)
    scale = np.sqrt((shares * (spreads**2 + (centres - centre) ** 2)).sum(axis=0))
    return Encoding(
        numeric=tuple(numeric),
        categorical=tuple(terms),
        hash_size=last.hash_size,
        centre=tuple(centre.tolist()),
        scale=tuple(np.where(scale > 0, scale, 1).tolist()),
        absent=tuple(np.flatnonzero(~rows.any(axis=0)).tolist()),
    )


@dataclass(frozen=True)
class Translation:
    """From a release's encoding to the standardised columns of a common one. Absent numbers become its centre."""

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
        return self._standardise(matrix)

    def centroids(self, bags: Arrow) -> Matrix:
        matrix = Matrix.of_numbers(from_lists(bags, "centroid", self.source.width))
        if self.source is not self.target:
            moved = np.zeros((len(matrix), self.target.width))
            moved[:, np.append(self._number_positions, self.target.numbers + self._level_positions)] = matrix.numeric
            matrix = replace(matrix, numeric=moved)
        return self._standardise(matrix)

    def _standardise(self, matrix: Matrix) -> Matrix:
        matrix = self.target.standardise(matrix)
        if self.source.absent:
            matrix.numeric[:, self._number_positions[list(self.source.absent)]] = 0
        return matrix

    def linear_map(self) -> sparse.csr_array:
        """T such that T z is the target's [1, standardised row], where z is the source's. It carries stored sums."""
        source, target, at = self.source, self.target, self._number_positions
        centre, scale = np.array(target.centre)[at], np.array(target.scale)[at]
        scale[list(source.absent)] = np.inf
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
    if encoding.hash_size:
        return [("", slot) for slot in range(encoding.hash_size)]
    return [(term.salt, value) for term in encoding.categorical for value in term.values]


def _positions(keys: list[tuple[str, object]], among: list[tuple[str, object]]) -> Ints:
    position = {key: index for index, key in enumerate(among)}
    return np.array([position[key] for key in keys], np.int64)


def _filled_terms(encoding: Encoding) -> list[NumericTerm]:
    """The numeric terms that have values. The type of an empty column is an accident."""
    numbers = _numbers(encoding)
    empty = {numbers[index][0] for index in encoding.absent}
    return [term for term in encoding.numeric if term.column.lower() not in empty]


def _unit_clash(first: Encoding, second: Encoding) -> str | None:
    ours, theirs = ({t.column.lower(): t.unit or "numbers" for t in _filled_terms(each)} for each in (first, second))
    clashes = (name for name in ours if ours[name] != theirs.get(name, ours[name]))
    return next((f'"{name}" in {ours[name]} against "{name}" in {theirs[name]}' for name in clashes), None)


def _terms(encoding: Encoding) -> dict[str, list[str]]:
    return {
        "numeric": sorted(t.column.lower() + (f"[{t.length}]" if t.length else "") for t in encoding.numeric),
        "categorical": sorted(" × ".join(term.columns).lower() for term in encoding.categorical),
    }


def disagreement(first: Manifest, second: Manifest) -> str | None:
    """A sentence on why two releases cannot be fitted together, if they cannot."""

    def facts(manifest: Manifest) -> dict[str, object]:
        return {
            "labels": manifest.label.meaning(),
            "kinds": "bags" if manifest.bags else manifest.aggregate,
            **{f"{kind} features": names for kind, names in _terms(manifest.encoding).items()},
            "hash sizes": manifest.encoding.hash_size,
        }

    differ = f'Releases "{first.name}" and "{second.name}" differ in their'
    for (what, one), other in zip(facts(first).items(), facts(second).values(), strict=True):
        if one != other:
            if isinstance(one, list) and isinstance(other, list):
                one, other = [name for name in one if name not in other], [name for name in other if name not in one]
            return f"{differ} {what}: {one!s:.200} against {other!s:.200}."
    clash = _unit_clash(first.encoding, second.encoding)
    return clash and f"{differ} units: {clash}."


def shortcoming(release: Encoding, model: Encoding) -> str | None:
    """What keeps a model from predicting a release's bags, as the end of a sentence about the release."""
    found, wanted = _terms(release), _terms(model)
    for kind, names in wanted.items():
        if lacking := set(names) - set(found[kind]):
            return f'lacks the {kind} feature "{min(lacking)}"'
    if release.hash_size != model.hash_size or (model.hash_size and found["categorical"] != wanted["categorical"]):
        return "hashes other features"
    clash = _unit_clash(release, model)
    return clash and f"has other units than the model: {clash}"


def carried_over(model: Encoding, intercept: float, weights: Floats, release: Encoding) -> tuple[float, Floats]:
    """A model as an intercept and weights for a release's features. Those that the model never saw get 0."""
    known = dict(zip(_numbers(model) + _levels(model), weights.tolist(), strict=True))
    centres, numbers = dict(zip(_numbers(model), model.centre, strict=True)), _numbers(release)
    intercept += sum(known.pop(numbers[i], 0.0) * centres.get(numbers[i], 0.0) for i in release.absent)
    return intercept, np.array([known.get(key, 0.0) for key in numbers + _levels(release)])
