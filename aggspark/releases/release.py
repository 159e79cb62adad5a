"""A release: the one object that passes from the label's owner to the model's."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from aggspark.bagging.keys import id_text
from aggspark.core.display import facts_text, html_table
from aggspark.core.errors import AggsparkError
from aggspark.core.frames import require_frame
from aggspark.core.sums import Sums
from aggspark.features.decoding import decoded_columns, from_text
from aggspark.releases.diagnostics import diagnose
from aggspark.releases.manifest import Manifest

BAGS_SCHEMA = "bag_id long, size long, label double, noise_variance double, centroid array<double>"
MEMBERS_SCHEMA = "bag_id long, id string, numeric array<double>, slots array<int>"


class Release:
    """Bags with aggregate labels, and no row's label. Get one from `publish`, `import_aggregates` or a `Store`.

    Names with an underscore are for the rest of this package. `_facts` is the manifest as an object. `_sums`
    holds arrays over z = [1, standardised features] (see `Encoding.standardise`):

    - `sums`, Σ z, and `squares`, Σ ‖z‖², over the rows; `between_squares`, Σ size ‖z‖² over the centroids.
    - `gram`, Σ z zᵀ, up to `MAX_GRAM_WIDTH` features. A mean operator weights it and `sums` by its row weights.
    - For bags: `label_total`, Σ size × released label, and the `min_` and `max_` of `size`, `label` and `noise`.
    - `operator`: the noisy Σ w y z. `rados`: one row Σ y z for each random half of the rows, with y = ±1.
    """

    def __init__(
        self, spark: SparkSession, facts: Manifest, sums: Sums, table: Callable[[str], DataFrame], reused: bool = False
    ) -> None:
        self._spark, self._facts, self._sums, self._table = spark, facts, sums, table
        self.reused = reused
        """True when `publish` found this release already stored, and so drew nothing."""

    @property
    def name(self) -> str:
        return self._facts.name

    @property
    def manifest(self) -> dict[str, Any]:
        """The settings, the counts, the encoding and the privacy statement."""
        return self._facts.model_dump(mode="json")

    @property
    def feature_names(self) -> list[str]:
        return self._facts.encoding.feature_names()

    @cached_property
    def bags(self) -> DataFrame:
        """`bag_id, size, label, noise_variance, centroid`. Empty for a mean operator or rados."""
        return self._table("bags") if self._facts.bags else self._spark.createDataFrame([], BAGS_SCHEMA)

    @cached_property
    def members(self) -> DataFrame | None:
        """Unlabelled rows with their `bag_id`: ids, and features if they were published. None if neither was."""
        facts = self._facts
        if facts.members == "none":
            return None
        columns = {facts.id: from_text(F.col("id"), facts.id_dtype or "string")} if facts.id else {}
        if facts.members == "features":
            columns = {**columns, **decoded_columns(facts.encoding), **columns}
        named = (value.alias(f"{n} (input)" if n.lower() == "bag_id" else n) for n, value in columns.items())
        return self._table("members").select(*named, "bag_id")

    def diagnostics(self) -> dict[str, Any]:
        """How much the bags can tell a linear model, from what is public. See the guide to choosing bags."""
        return diagnose(self._facts, self._sums, self.bags)

    def _has_rows(self, rows: DataFrame | None = None) -> bool:
        """Whether `_encoded_members` can succeed."""
        return self._facts.members == "features" or (self._facts.members == "ids" and rows is not None)

    def _encoded_members(self, rows: DataFrame | None = None) -> DataFrame:
        """`bag_id, numeric, slots` of every member. A release of ids takes the features from `rows`."""
        facts = self._facts
        if facts.members == "features":
            return self._table("members").drop("id")
        if facts.members == "none" or facts.id is None:
            raise AggsparkError(
                f'This needs the rows of each bag, and release "{self.name}" has members="none". '
                + (
                    "Publish it"
                    if not facts.encoding.has_centroids
                    else 'Use method="aggregate", which needs none, or publish'
                )
                + " with members."
            )
        if rows is None:
            raise AggsparkError(
                f'Release "{self.name}" holds only the ids of its members. Pass their features as rows=.'
            )
        require_frame(rows, "rows")
        encoded = facts.encoding.encode(rows, id=id_text(rows, facts.id))
        members = self._table("members").select("id", "bag_id").join(encoded, "id", "inner")
        found, distinct = members.agg(F.count("id"), F.count_distinct("id", "bag_id")).collect()[0]
        if not found == distinct == facts.rows:
            raise AggsparkError(
                f'Release "{self.name}" has {facts.rows:,} members, but rows= lacks {facts.rows - distinct:,} of their '
                f"ids and repeats {found - distinct:,}. Pass the rows that it was published from."
            )
        return members.drop("id")

    def _describe(self) -> list[tuple[str, str]]:
        facts = self._facts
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

    def __repr__(self) -> str:
        return facts_text(f'Release "{self.name}"', self._describe())

    def _repr_html_(self) -> str:
        return html_table(f'Release "{self.name}"', self._describe())
