"""The releases of one fit, seen as a single data set with one encoding."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame

from aggspark.core.errors import AggsparkError
from aggspark.features.matrix import Floats
from aggspark.fitting.data.blocks import Blocks
from aggspark.fitting.data.combining import Translation, common_encoding
from aggspark.fitting.data.reading import BlockReader, centroid_frame, member_frames, row_frame
from aggspark.fitting.data.spark_blocks import BlockFrame, open_blocks
from aggspark.fitting.glm.problem import MAX_NEWTON_WIDTH
from aggspark.fitting.glm.tuning import folds_for
from aggspark.releases.release import Release


class TrainingData:
    """Releases from oldest to newest. Each step of age multiplies a release's weight by `decay`."""

    def __init__(self, releases: Sequence[Release], rows: DataFrame | None = None, decay: float = 1.0) -> None:
        self.releases, self.rows = list(releases), rows
        self.manifests = [release._facts for release in releases]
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
        self.bag_frames = [release.bags for release in releases if release._facts.bags]
        """Each release's bags. `fit` swaps in the corrected ones that `choose_method` may return."""

    @property
    def aggregates(self) -> set[str]:
        return {manifest.aggregate for manifest in self.manifests}

    @property
    def largest_bag(self) -> int:
        return max(manifest.largest_bag for manifest in self.manifests)

    @property
    def has_members(self) -> bool:
        return all(release._has_rows(self.rows) for release in self.releases)

    @property
    def lacks_rows(self) -> bool:
        """Whether `rows` is all that is missing for every release to have members."""
        return self.rows is None and {manifest.members for manifest in self.manifests} - {"features"} == {"ids"}

    @property
    def has_centroids(self) -> bool:
        return self.encoding.has_centroids

    @property
    def has_split_bags(self) -> bool:
        return any(m.largest_bag > r.split_rows for m, r in zip(self.manifests, self.readers, strict=True))

    @property
    def overlapping(self) -> bool:
        """Whether some rows are members of several bags."""
        return any(len(manifest.reports) > 1 for manifest in self.manifests)

    @property
    def noisy(self) -> bool:
        return any(release._sums.get("max_noise", 0) > 0 for release in self.releases)

    def stores(self, name: str) -> bool:
        return all(name in release._sums for release in self.releases)

    def total(self, name: str) -> Floats:
        """A stored sum of [1, standardised row] or of its outer product, in the common encoding, over all releases."""
        parts = []
        for release, reader in zip(self.releases, self.readers, strict=True):
            to_common, stored = reader.translation.linear_map(), release._sums[name]
            parts.append(
                reader.weight * (to_common @ (to_common @ stored).T if stored.ndim == 2 else to_common @ stored)
            )
        return np.sum(parts, axis=0)

    @property
    def mean_label(self) -> float:
        """From the released totals, so noise may have put it out of range."""
        labels, rows = np.array([label_total(release) for release in self.releases]).T
        weights = np.array([reader.weight for reader in self.readers])
        return float(weights @ labels / (weights @ rows))

    def centroids(self, once: bool = False, by_size: bool = False) -> AbstractContextManager[Blocks]:
        """One row a bag. With `by_size`, a sampled label counts for all its bag's rows."""
        if not self.has_centroids:
            raise AggsparkError(
                f"This method works from centroids, and {self.encoding.width:,} features are too many to have them. "
                'Use method="bag", which needs a release with members.'
            )
        readers = [replace(reader, sampled=False) if by_size else reader for reader in self.readers]
        frames = [centroid_frame(*each) for each in zip(self.releases, self.bag_frames, readers, strict=True)]
        return self._open(frames, once)

    def members(self) -> AbstractContextManager[Blocks]:
        """Every bag with its rows."""
        each = zip(self.releases, self.bag_frames, self._members(), self.readers, strict=True)
        return self._open([frame for parts in each for frame in member_frames(*parts)])

    def weighted_rows(self) -> AbstractContextManager[Blocks]:
        """One row a bag, without labels, weighted as in the mean operators."""
        return self._open([row_frame(*each) for each in zip(self.releases, self._members(), self.readers, strict=True)])

    def _members(self) -> list[DataFrame]:
        return [release._encoded_members(self.rows) for release in self.releases]

    def _open(self, frames: list[BlockFrame], once: bool = False) -> AbstractContextManager[Blocks]:
        size = self.encoding.width + 1
        # A pass returns a Hessian for each fold and one matrix more, or under L-BFGS three vectors.
        hessians = folds_for(self.encoding.width)
        matrices = hessians + 1 if once or size <= MAX_NEWTON_WIDTH + 1 else 0
        return open_blocks(frames, 8 * size * (matrices * size + 3), once)


def label_total(release: Release) -> tuple[float, float]:
    """The released sum of the labels, and the rows that it is over."""
    sums, rows = release._sums, release._facts.rows
    if "operator" in sums:
        return float(sums["operator"][0]), float(sums["sums"][0])
    if "rados" in sums:
        # A rado's first entry sums labels of ±1 over about half the rows.
        return rows / 2 + float(sums["rados"][:, 0].mean()), rows
    return float(sums["label_total"]), rows
