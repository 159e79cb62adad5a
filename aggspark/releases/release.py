"""A release: the one object that passes from the label's owner to the model's."""

from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from aggspark.core.display import facts_text, html_table
from aggspark.features.decoding import decoded_columns, from_text
from aggspark.releases.contents import Contents
from aggspark.releases.diagnostics import diagnose


class Release:
    """Bags with aggregate labels, and no row's label. Get one from `publish`, `import_aggregates` or a `Store`."""

    def __init__(self, contents: Contents, reused: bool = False) -> None:
        self._contents = contents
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
        facts = self._contents.manifest
        if facts.members == "none":
            return None
        columns = {facts.id: from_text(F.col("id"), facts.id_dtype or "string")} if facts.id else {}
        if facts.members == "features":
            columns = {**columns, **decoded_columns(facts.encoding), **columns}
        named = (value.alias(f"{n} (input)" if n.lower() == "bag_id" else n) for n, value in columns.items())
        return self._contents.table("members").select(*named, "bag_id")

    def diagnostics(self) -> dict[str, Any]:
        """How much the bags can tell a linear model, from what is public. See the guide to choosing bags."""
        return diagnose(self._contents.manifest, self._contents.statistics, self.bags)

    def __repr__(self) -> str:
        return facts_text(f'Release "{self.name}"', self._contents.describe())

    def _repr_html_(self) -> str:
        return html_table(f'Release "{self.name}"', self._contents.describe())


def contents_of(release: Release) -> Contents:
    """The package's own view of a release. It is no attribute, because every public name is a promise."""
    return release._contents  # noqa: SLF001
