"""What a store is made of: four Delta tables that hold releases and their ledger, and a private work area."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import NamedTuple
from zipfile import BadZipFile

import pyarrow as pa
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from aggspark.core.arrow import unpack_column
from aggspark.core.errors import AggsparkError
from aggspark.core.locations import absolute, catalog_name
from aggspark.core.stored import check_format
from aggspark.core.sums import Sums, dump_sums, load_sums
from aggspark.core.tables import Table
from aggspark.core.workers import map_batches
from aggspark.features.columns import Label
from aggspark.privacy.ledger import History, Ledger
from aggspark.privacy.terms import Budget
from aggspark.releases.contents import BAGS_SCHEMA, MEMBERS_SCHEMA, Contents
from aggspark.releases.manifest import FORMAT_VERSION, Manifest
from aggspark.releases.origins import Origin
from aggspark.releases.release import Release
from aggspark.releases.work import WorkArea, WorkFolder, WorkSchema, create_schema

MAX_NAME_LENGTH = 256

_MANIFEST_SCHEMA = "release string, name string, created_at timestamp, format_version int, manifest string, sums binary"
_MARKS = {
    "ledger": ("sequence", "format_version"),
    "manifest": ("release", "format_version"),
    "bags": ("release", "bag_id"),
    "members": ("release", "bag_id"),
}


class Listed(NamedTuple):
    name: str
    owner: str
    """The release whose bags it has, which may be itself."""
    label: Label | None
    """None if this version cannot read it. Opening the release says why."""


class StoreTables:
    def __init__(self, spark: SparkSession, place: str, in_catalog: bool, work: str) -> None:
        self.spark, self.in_catalog = spark, in_catalog
        self.address = catalog_name(place, "schema") if in_catalog else absolute(place)
        self.work, self._work_is_named = self._work_area(work), bool(work)
        self.ledger = Ledger(self.table("ledger"))
        self.pending_budget: Budget | None = None
        """Recorded with the next claim instead of at once, so that a job which is refused writes nothing."""

    def _work_area(self, work: str) -> WorkArea:
        if self.in_catalog and ("/" not in work):
            address = catalog_name(work or re.sub("(`?)$", r"_work\1", self.address, count=1), "schema")
            area: WorkArea = WorkSchema(self.spark, address)
        else:
            address = absolute(work or f"{self.address}_work")
            area = WorkFolder(self.spark, address)
        if self.contains(address):
            raise AggsparkError("The work area holds unpublished noise, so it cannot be inside the store. Move it out.")
        return area

    def require_work_area(self) -> None:
        """The sibling of a bucket, a container or a Volume is another one, which may be somebody else's."""
        if not self._work_is_named and re.fullmatch(r"[\w+.-]+://[^/]+|(dbfs:)?/Volumes(/[^/]+){3}", self.address):
            raise AggsparkError(
                f'The store "{self.address}" is a root, with no folder beside it for unpublished noise. '
                "Name a private folder as its work area, or put the store in a subfolder."
            )

    def contains(self, address: str) -> bool:
        """Whether a folder, schema or table is the store or lies inside it."""
        inner, outer = (text.removeprefix("file:").replace("`", "") for text in (address, self.address))
        return (
            f"{inner}.".lower().startswith(f"{outer}.".lower())
            if self.in_catalog
            else f"{inner}/".startswith(f"{outer}/")
        )

    def table(self, name: str) -> Table:
        address = f"{self.address}{'.' if self.in_catalog else '/'}{name}"
        return Table(self.spark, address, self.in_catalog, _MARKS[name])

    def history(self) -> History:
        """The ledger's entries. Before the first is written, this refuses a place where a table's name is taken."""
        history = self.ledger.history()
        if not history.entries:
            for name in ("manifest", "bags", "members"):
                self.table(name).read()
        return history

    def create(self) -> None:
        if self.in_catalog:
            create_schema(self.spark, self.address)

    def listing(self) -> list[Listed]:
        """Every complete release, oldest first."""
        if (manifests := self.table("manifest").read()) is None:
            return []
        fields = (F.get_json_object("manifest", f"$.{name}") for name in ("same_bags", "label"))
        rows = sorted(manifests.select("created_at", "name", *fields).collect(), key=itemgetter(0, 1))
        return [Listed(name, owner or name, _label(label)) for _, name, owner, label in rows]

    def find(self, name: str, reused: bool = False) -> Release | None:
        return self.find_all([name], reused).get(name)

    def find_all(self, names: Sequence[str], reused: bool = False) -> dict[str, Release]:
        """Those that there are, in one read."""
        keys, manifests = {release_key(name): name for name in names}, self.table("manifest").read()
        rows = [] if manifests is None or not keys else manifests.where(F.col("release").isin(*keys)).collect()
        return {keys[row.release]: Release(self._opened(keys[row.release], row), reused) for row in rows}

    def _opened(self, name: str, row: Row) -> Contents:
        check_format(f'The manifest of release "{name}"', row.format_version, FORMAT_VERSION)
        facts = Manifest.parse(name, row.manifest)
        try:
            return self._contents(facts, load_sums(row.sums))
        except (ValueError, EOFError, BadZipFile):
            raise AggsparkError(f'The manifest of release "{name}" is damaged. Restore it from a backup.') from None

    def _contents(self, facts: Manifest, sums: Sums) -> Contents:
        origin = Origin(
            self.address, self._whole, release_key(facts.same_bags or facts.name), (release_key(facts.name),)
        )

        def table(name: str) -> DataFrame:
            empty = name == "bags" and not facts.bags
            return self.spark.createDataFrame([], BAGS_SCHEMA) if empty else origin.table(name)

        return Contents(facts, sums, table, origin)

    def _whole(self, name: str) -> DataFrame:
        if (df := self.table(name).read()) is None:
            raise AggsparkError(f"The store {self.address} is damaged: its {name} table is gone. Restore it.")
        return df

    def copy(self, draw: DataFrame, facts: Manifest, sums: Sums) -> Contents:
        """Publish the settled draw. Every step can be repeated, and the manifest row, which readers go by, is last."""
        key = release_key(facts.name)
        for name, present in (("bags", facts.bags > 0), ("members", facts.members != "none" and not facts.same_bags)):
            if present:
                rows = unpacked(draw, name).withColumn("release", F.lit(key))
                self.table(name).append_once(rows, key, partition="release")
        row = {
            "release": key,
            "name": facts.name,
            "created_at": facts.created_at,
            "format_version": facts.format_version,
            "manifest": facts.model_dump_json(),
            "sums": dump_sums(sums),
        }
        frame = self.spark.createDataFrame(pa.Table.from_pylist([row]), _MANIFEST_SCHEMA)
        self.table("manifest").append_once(frame, key)
        return self._contents(facts, sums)


def _label(text: str | None) -> Label | None:
    with suppress(ValueError, AggsparkError):
        return Label.model_validate_json(text or "")
    return None


def unpacked(draw: DataFrame, name: str) -> DataFrame:
    """The `bags` or the `members` in a draw's blobs."""
    schema = {"bags": BAGS_SCHEMA, "members": MEMBERS_SCHEMA}[name]
    return map_batches(draw.select(name).where(F.col(name).isNotNull()), partial(unpack_column, column=name), schema)


def release_key(name: str) -> str:
    """What stands for a release in paths and table names, so that its name can be any text."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise AggsparkError(f"A release's name must be text of 1 to {MAX_NAME_LENGTH} characters, not {name!r:.60}.")
    return hashlib.sha256(name.encode()).hexdigest()[:32]
