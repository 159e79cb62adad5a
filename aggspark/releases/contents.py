"""What a release holds, as the rest of this package reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from aggspark.bagging.keys import id_text
from aggspark.core.errors import AggsparkError
from aggspark.core.frames import require_frame
from aggspark.core.sums import Sums
from aggspark.features.expressions import encode
from aggspark.releases.manifest import Manifest

BAGS_SCHEMA = "bag_id long, size long, label double, noise_variance double, centroid array<double>"
MEMBERS_SCHEMA = "bag_id long, id string, numeric array<double>, slots array<int>"
LABEL_COLUMNS = ("bag_id", "size", "label", "noise_variance")


@dataclass(frozen=True, eq=False)
class Contents:
    """`statistics` holds arrays over z = [1, standardised features] (see `Encoding.standardise`):

    - `sums`, Σ z, and `squares`, Σ ‖z‖², over the rows; `between_squares`, Σ size ‖z‖² over the centroids.
    - `gram`, Σ z zᵀ, up to `MAX_GRAM_WIDTH` features. A mean operator weights it and `sums` by its row weights.
    - For bags: `label_total`, Σ size × released label, and the `min_` and `max_` of `size`, `label` and `noise`.
    - `operator`: the noisy Σ w y z. `rados`: one row Σ y z for each random half of the rows, with y = ±1.
    """

    manifest: Manifest
    statistics: Sums
    table: Callable[[str], DataFrame]
    """The release's part of the table `bags` or `members`."""

    @cached_property
    def bags(self) -> DataFrame:
        return self.table("bags")

    def collect_bags(self, centroids: bool = False) -> pa.Table:
        return (self.bags if centroids else self.bags.select(*LABEL_COLUMNS)).toArrow()

    def collect_members(self, rows: DataFrame | None = None) -> pa.Table:
        return self.members(rows).toArrow()

    def sample_members(self, count: int, rows: DataFrame | None = None) -> pa.Table:
        """About `count` members, chosen by their contents and so the same every time."""
        if count >= self.manifest.rows:
            return self.collect_members(rows)
        place = F.pmod(F.xxhash64("bag_id", "numeric", "slots"), F.lit(self.manifest.rows))
        return self.members(rows).where(place < count).limit(4 * count).toArrow()

    def label_total(self) -> tuple[float, float]:
        """The released sum of the labels, and the rows that it is over."""
        sums, rows = self.statistics, self.manifest.rows
        if "operator" in sums:
            return float(sums["operator"][0]), float(sums["sums"][0])
        if "rados" in sums:
            # A rado's first entry sums labels of ±1 over about half the rows.
            return rows / 2 + float(sums["rados"][:, 0].mean()), rows
        return float(sums["label_total"]), rows

    def has_rows(self, rows: DataFrame | None = None) -> bool:
        """Whether `members` can succeed."""
        return self.manifest.members == "features" or (self.manifest.members == "ids" and rows is not None)

    def members(self, rows: DataFrame | None = None) -> DataFrame:
        """`bag_id, numeric, slots` of every member. A release of ids takes the features from `rows`."""
        facts = self.manifest
        if facts.members == "features":
            return self.table("members").drop("id")
        if facts.members == "none" or facts.id is None:
            raise AggsparkError(
                f'This needs the rows of each bag, and release "{facts.name}" has members="none". '
                + (
                    'Use method="aggregate", which needs none, or publish'
                    if facts.encoding.has_centroids
                    else "Publish it"
                )
                + " with members."
            )
        if rows is None:
            raise AggsparkError(
                f'Release "{facts.name}" holds only the ids of its members. Pass their features as rows=.'
            )
        require_frame(rows, "rows")
        encoded = encode(rows, facts.encoding, id=id_text(rows, facts.id))
        members = self.table("members").select("id", "bag_id").join(encoded, "id", "inner")
        found, distinct = members.agg(F.count("id"), F.count_distinct("id", "bag_id")).collect()[0]
        if not found == distinct == facts.rows:
            raise AggsparkError(
                f'Release "{facts.name}" has {facts.rows:,} members, but rows= lacks {facts.rows - distinct:,} of '
                f"their ids and repeats {found - distinct:,}. Pass the rows that it was published from."
            )
        return members.drop("id")

    def describe(self) -> list[tuple[str, str]]:
        facts = self.manifest
        if facts.bags:
            sizes = " to ".join(f"{size:,}" for size in dict.fromkeys([facts.smallest_bag, facts.largest_bag]))
            kind = facts.strategy or "imported"
            bags = f"{facts.bags:,} {kind} bags of {sizes} rows, each with a {facts.aggregate} label"
        else:
            bags = f"none: the release holds {'rados' if facts.aggregate == 'rados' else 'a mean operator'}"
        return [
            ("rows", f"{facts.rows:,}, with {facts.encoding.width:,} features"),
            ("bags", bags),
            ("members", facts.members),
            ("privacy", facts.privacy_statement),
            *(("note", note) for note in facts.notes),
        ]
