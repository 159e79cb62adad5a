"""A release: the one object that passes from the label's owner to the model's."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from aggspark.core.display import facts_text, html_table
from aggspark.core.errors import AggsparkError
from aggspark.features.decoding import decoded_columns, from_text
from aggspark.releases.batches import BAG_COLUMNS, whole_bag_batches
from aggspark.releases.contents import Contents
from aggspark.releases.diagnostics import diagnose


class Release:
    """Bags with aggregate labels, and no row's label. Get one from `publish`, `import_aggregates` or a `Store`."""

    def __init__(self, contents: Contents, reused: bool = False, resumed: bool = False) -> None:
        self._contents, self._resumed = contents, resumed
        self.reused = reused
        """True when `publish` found this release already stored, and so drew nothing."""

    @property
    def name(self) -> str:
        return self._contents.manifest.name

    @property
    def manifest(self) -> dict[str, Any]:
        """The settings, the counts, the encoding and the privacy statement."""
        return self._contents.manifest.model_dump(mode="json")

    @property
    def feature_names(self) -> list[str]:
        return self._contents.manifest.encoding.feature_names()

    @cached_property
    def bags(self) -> DataFrame:
        """`bag_id, size, label, noise_variance, centroid`. Empty for a mean operator or rados."""
        return self._contents.bags

    @cached_property
    def members(self) -> DataFrame | None:
        """Unlabelled rows with their `bag_id`: ids, and features if they were published. None if neither was."""
        return None if self._contents.manifest.members == "none" else self._named_members(None, ["bag_id"])

    def batches(self, rows: DataFrame | None = None) -> Iterator[pa.RecordBatch]:
        """The members as Arrow batches of whole bags, for training a model of your own.

        Each row has its features, and its bag's `bag_id`, `bag_size`, `bag_total` and `bag_noise_variance`, which is
        that of the total. `rows` gives the features for a release that holds only ids.
        """
        facts = self._contents.manifest
        if not facts.bags or facts.members == "none":
            raise AggsparkError(
                f'Release "{self.name}" has no bags with members. Publish it with a bagging and members.'
            )
        return whole_bag_batches(self._contents, self._named_members(rows, BAG_COLUMNS))

    def diagnostics(self) -> dict[str, Any]:
        """How much the bags can tell a linear model, from what is public. See the guide to choosing bags."""
        return diagnose(self._contents.manifest, self._contents.statistics, self.bags)

    def _named_members(self, rows: DataFrame | None, reserved: Collection[str]) -> DataFrame:
        facts, table = self._contents.manifest, self._contents.table("members")
        columns = {facts.id: from_text(F.col("id"), facts.id_dtype or "string")} if facts.id else {}
        if facts.members == "features":
            columns = {**columns, **decoded_columns(facts.encoding), **columns}
        elif rows is not None:
            table, columns = self._contents.members(rows), decoded_columns(facts.encoding)
        named = (value.alias(f"{n} (input)" if n.lower() in reserved else n) for n, value in columns.items())
        return table.select(*named, "bag_id")

    def __repr__(self) -> str:
        return facts_text(f'Release "{self.name}"', self._contents.describe())

    def _repr_html_(self) -> str:
        return html_table(f'Release "{self.name}"', self._contents.describe())


def contents_of(release: Release) -> Contents:
    """The package's own view of a release. It is no attribute, because every public name is a promise."""
    return release._contents  # noqa: SLF001


def is_from_this_input(release: Release) -> bool:
    """False if an earlier run drew it, whether that run finished or not."""
    return not (release.reused or release._resumed)  # noqa: SLF001
