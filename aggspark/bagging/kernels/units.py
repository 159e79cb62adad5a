"""Holding bags to a floor on their distinct users."""

import numpy as np

from aggspark.core.errors import AggsparkError
from aggspark.features.matrix import Ints


def with_units(bags: Ints, units: Ints, least: int) -> Ints:
    """Bags with enough units stay. The rows of the others are cut again in order, into bags that are no smaller.

    Every strategy gives near numbers to bags that lie close, so a short bag borrows from a neighbour.
    """
    order = np.lexsort((units, bags))
    is_new = np.append(True, (np.diff(bags[order]) != 0) | (np.diff(units[order]) != 0))
    sizes, short = np.bincount(bags), np.bincount(bags[order], is_new) < least
    rows = np.flatnonzero(short[bags])
    rows, result = rows[np.argsort(bags[rows], kind="stable")], bags.copy()
    start, number, seen = 0, len(sizes), set()
    for end, unit in enumerate(units[rows].tolist(), 1):
        seen.add(unit)
        if len(seen) >= least and end - start >= sizes[bags[rows[start]]]:
            result[rows[start:end]] = number
            start, number, seen = end, number + 1, set()
    if len(left := rows[start:]):
        whole = np.flatnonzero(~short)
        if start:
            result[left] = number - 1
        elif len(whole):
            result[left] = whole[np.abs(whole - bags[left[0]]).argmin()]
        else:
            raise AggsparkError(
                f"A few users have so many of the rows that a part of the table has under min_units={least:,}. "
                "Keep fewer rows of each user, or lower min_units."
            )
    return np.unique(result, return_inverse=True)[1]
