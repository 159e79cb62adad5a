"""Bringing a release's members together with their bags."""

import numpy as np
import pyarrow as pa

from aggspark.core.arrow import vector
from aggspark.core.errors import AggsparkError
from aggspark.features.matrix import Ints


def bags_of_members(bag_ids: Ints, bags: pa.Table) -> tuple[Ints, Ints, pa.Table]:
    """The order that sorts members by their `bag_ids`, the length of each run, and each run's row of `bags`."""
    ids, rows = np.unique(bag_ids, return_counts=True)
    bags = bags.sort_by("bag_id")
    known = vector(bags, "bag_id")
    if not np.isin(ids, known).all():
        raise AggsparkError("A release is damaged: some of its members have no bag. Restore the store.")
    return np.argsort(bag_ids, kind="stable"), rows, bags.take(np.searchsorted(known, ids))


def spread_bags(bag_ids: Ints, places: int) -> Ints:
    """One of `places` for each bag. Ids may be consecutive or share their low bits, so they are mixed first."""
    mixed = (bag_ids.astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(32)
    return mixed.astype(np.int64) % places
