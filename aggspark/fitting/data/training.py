"""The releases of one fit, seen as a single data set with one encoding."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from aggspark.core.errors import AggsparkError
from aggspark.features.matrix import Floats, Matrix
from aggspark.features.translation import Translation
from aggspark.fitting.data.blocks import Block, Blocks, LocalBlocks
from aggspark.fitting.data.combining import common_encoding
from aggspark.fitting.data.reading import BlockReader
from aggspark.fitting.data.spark_blocks import BlockFrame, member_frames, open_blocks
from aggspark.fitting.objective.families import Family
from aggspark.fitting.objective.losses import OVERDISPERSION
from aggspark.releases.contents import Contents

LOCAL_VALUES = 8_000_000
"""Up to this many stored values are fitted on the driver, where a pass costs no Spark job."""

_SAMPLE_VALUES = 1 << 21


class TrainingData:
    """Releases from oldest to newest. Each step of age multiplies a release's weight by `decay`."""

    def __init__(self, releases: Sequence[Contents], rows: DataFrame | None = None, decay: float = 1.0) -> None:
        self.releases, self.rows = list(releases), rows
        self.manifests = [release.manifest for release in releases]
        self.encoding = common_encoding(self.manifests)
        self.readers = [
            BlockReader(
                place,
                Translation(manifest.encoding, self.encoding),
                decay ** (len(releases) - 1 - place),
                sampled=manifest.aggregate == "sample",
            )
            for place, manifest in enumerate(self.manifests)
        ]
        self.pass_bytes = 8 * (self.encoding.width + 1)
        """About the size of the sums that one partition returns from a pass. A learner with larger ones says so."""

    def __iter__(self) -> Iterator[tuple[Contents, BlockReader]]:
        return zip(self.releases, self.readers, strict=True)

    @property
    def aggregates(self) -> set[str]:
        return {manifest.aggregate for manifest in self.manifests}

    @property
    def row_count(self) -> int:
        return sum(manifest.rows for manifest in self.manifests)

    @property
    def bag_count(self) -> int:
        return sum(manifest.bags for manifest in self.manifests)

    @property
    def largest_bag(self) -> int:
        return max(manifest.largest_bag for manifest in self.manifests)

    @property
    def has_members(self) -> bool:
        return all(release.has_rows(self.rows) for release in self.releases)

    @property
    def lacks_rows(self) -> bool:
        """Whether `rows` is all that is missing for every release to have members."""
        return self.rows is None and {manifest.members for manifest in self.manifests} - {"features"} == {"ids"}

    @property
    def has_centroids(self) -> bool:
        return self.encoding.has_centroids

    @property
    def has_split_bags(self) -> bool:
        return any(release.manifest.largest_bag > reader.split_rows for release, reader in self)

    @property
    def fits_on_driver(self) -> bool:
        """Whether all the members do."""
        return sum(release.manifest.rows * reader.row_values for release, reader in self) <= LOCAL_VALUES

    @property
    def overlapping(self) -> bool:
        """Whether some rows are members of several bags."""
        return any(len(manifest.reports) > 1 for manifest in self.manifests)

    @property
    def noisy(self) -> bool:
        return any(release.statistics.get("max_noise", 0) > 0 for release in self.releases)

    @property
    def overdispersion(self) -> float:
        return 0.0 if all(manifest.keys_are_features for manifest in self.manifests) else OVERDISPERSION

    def swamped(self, family: Family) -> bool:
        """Whether noise has put the mean label where no model of the family can follow."""
        return self.noisy and not family.lowest < self.mean_label < family.highest

    def stores(self, name: str) -> bool:
        return all(name in release.statistics for release in self.releases)

    def total(self, name: str) -> Floats:
        """A stored sum of [1, standardised row] or of its outer product, in the common encoding, over all releases."""
        parts = []
        for release, reader in self:
            to_common, stored = reader.translation.linear_map(), release.statistics[name]
            parts.append(
                reader.weight * (to_common @ (to_common @ stored).T if stored.ndim == 2 else to_common @ stored)
            )
        return np.sum(parts, axis=0)

    @property
    def mean_label(self) -> float:
        """From the released totals, so noise may have put it out of range."""
        labels, rows = np.array([release.label_total() for release in self.releases]).T
        weights = np.array([reader.weight for reader in self.readers])
        return float(weights @ labels / (weights @ rows))

    def sample(self, count: int) -> Matrix:
        """Up to about `count` members in the input's units, from each release in proportion to its rows."""
        share = min(count, _SAMPLE_VALUES // self.encoding.values_per_row) / self.row_count
        parts = [
            reader.translation.rows(release.sample_members(int(share * release.manifest.rows) + 16, self.rows))
            for release, reader in self
        ]
        numeric, slots = np.vstack([part.numeric for part in parts]), np.vstack([part.slots for part in parts])
        return Matrix(numeric, slots, self.encoding.levels)

    def centroids(self, once: bool = False, by_size: bool = False) -> AbstractContextManager[Blocks]:
        """One row a bag. With `by_size`, a sampled label counts for all its bag's rows."""
        if not self.has_centroids:
            raise AggsparkError(
                f"This method works from centroids, and {self.encoding.width:,} features are too many to have them. "
                'Use method="bag", which needs a release with members.'
            )
        each = [(release, replace(reader, sampled=False) if by_size else reader) for release, reader in self]
        if self.bag_count * self.readers[0].bag_values <= LOCAL_VALUES:
            return _local(reader.centroid_blocks(_batches(r.collect_bags(centroids=True))) for r, reader in each)
        frames = [BlockFrame(r.bags, reader.centroid_blocks, r.manifest.bags * reader.bag_values) for r, reader in each]
        return open_blocks(frames, self.pass_bytes, once)

    def members(self) -> AbstractContextManager[Blocks]:
        """Every bag with its rows."""
        if self.fits_on_driver:
            return _local(
                reader.member_block(r.collect_members(self.rows), r.collect_bags()).cut() for r, reader in self
            )
        frames = [frame for r, reader in self for frame in member_frames(r, r.members(self.rows), reader)]
        return open_blocks(frames, self.pass_bytes)

    def weighted_rows(self) -> AbstractContextManager[Blocks]:
        """One row a bag, without labels, weighted as in the mean operators."""
        each = [(r, partial(reader.row_blocks, operator=r.manifest.operator), reader.row_values) for r, reader in self]
        if self.fits_on_driver:
            return _local(read(_batches(r.collect_members(self.rows))) for r, read, _ in each)
        frames = [BlockFrame(r.members(self.rows).drop("bag_id"), read, r.manifest.rows * n) for r, read, n in each]
        return open_blocks(frames, self.pass_bytes)


def _batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    return iter(table.to_batches())


def _local(releases: Iterable[Iterable[Block]]) -> AbstractContextManager[Blocks]:
    return nullcontext(LocalBlocks([block for blocks in releases for block in blocks]))
