"""Whether releases can be fitted together, and the one encoding that they then share."""

from itertools import combinations

from aggspark.core.errors import AggsparkError
from aggspark.features.encoding import Encoding
from aggspark.features.translation import pooled, term_names, unit_clash
from aggspark.releases.manifest import Manifest


def common_encoding(manifests: list[Manifest]) -> Encoding:
    """The last release's terms, with every release's categories, scaled over all their rows."""
    for pair in combinations(manifests, 2):
        if difference := disagreement(*pair):
            raise AggsparkError(f"{difference} Fit only releases that agree in this.")
    return pooled([manifest.encoding for manifest in manifests], [manifest.rows for manifest in manifests])


def disagreement(first: Manifest, second: Manifest) -> str | None:
    """A sentence on why two releases cannot be fitted together, if they cannot."""

    def facts(manifest: Manifest) -> dict[str, object]:
        return {
            "labels": manifest.label.meaning(),
            "kinds": "bags" if manifest.bags else manifest.aggregate,
            **{f"{kind} features": names for kind, names in term_names(manifest.encoding).items()},
            "hash sizes": manifest.encoding.hash_size,
        }

    differ = f'Releases "{first.name}" and "{second.name}" differ in their'
    for (what, one), other in zip(facts(first).items(), facts(second).values(), strict=True):
        if one != other:
            if isinstance(one, list) and isinstance(other, list):
                one, other = [name for name in one if name not in other], [name for name in other if name not in one]
            return f"{differ} {what}: {one!s:.200} against {other!s:.200}."
    clash = unit_clash(first.encoding, second.encoding)
    return clash and f"{differ} units: {clash}."
