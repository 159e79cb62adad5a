"""The releases that `model.last` stands for."""

import re
import warnings
from collections.abc import Sequence

from aggspark.core.errors import AggsparkError, AggsparkWarning
from aggspark.fitting.data.combining import disagreement
from aggspark.releases.release import Release, contents_of
from aggspark.releases.store import Store, tables_of


def in_time_order(names: Sequence[str]) -> list[str]:
    """By the ISO date in each name if all have one, so that days can be filled in late. Otherwise as they are."""
    dates = {name: found[0] for name in names if (found := re.search(r"\d{4}-\d\d-\d\d", name))}
    return sorted(names, key=dates.__getitem__) if len(dates) == len(names) else list(names)


class Window:
    """The `last` releases up to the one called `name`, or up to the newest."""

    def __init__(self, store: Store, name: str | None, last: int) -> None:
        names = in_time_order(store.releases())
        if not names:
            raise AggsparkError(f"{tables_of(store).address} holds no release. Publish one first.")
        newest = store.open(name or names[-1])
        end = names.index(newest.name)
        self.later = set(names[end + 1 :])
        """The names of the releases after it."""
        self.releases: list[Release] = []
        for release in map(store.open, names[max(0, end + 1 - last) : end]):
            if difference := disagreement(contents_of(release).manifest, contents_of(newest).manifest):
                warnings.warn(f'{difference} The fit leaves out "{release.name}".', AggsparkWarning, stacklevel=1)
            else:
                self.releases.append(release)
        self.releases.append(newest)
