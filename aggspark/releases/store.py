"""A store: four Delta tables that hold releases and their ledger, and a private work area beside them."""

import hashlib
import os
import re
from functools import partial
from typing import Self
from zipfile import BadZipFile

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from aggspark.core.arrow import unpack_column
from aggspark.core.errors import AggsparkError, suggestion
from aggspark.core.sums import Sums, dump_sums, load_sums
from aggspark.core.tables import Table, absolute, catalog_name, check_format
from aggspark.core.workers import map_batches
from aggspark.privacy.ledger import History, Ledger
from aggspark.privacy.terms import Budget
from aggspark.releases.manifest import FORMAT_VERSION, Manifest
from aggspark.releases.release import BAGS_SCHEMA, MEMBERS_SCHEMA, Release
from aggspark.releases.work import WorkArea, WorkFolder, WorkSchema, create_schema

MAX_NAME_LENGTH = 256

_MANIFEST_SCHEMA = "release string, name string, created_at timestamp, format_version int, manifest string, sums binary"
_CHARGES_SCHEMA = "scope string, name string, epsilon double, delta double, recorded_at timestamp"
_MARKS = {
    "ledger": ("sequence", "format_version"),
    "manifest": ("release", "format_version"),
    "bags": ("release", "bag_id"),
    "members": ("release", "bag_id"),
}


class Store:
    """Where releases are kept: a folder or URI, or with `schema` a catalog schema.

    `work` is the label owner's private scratch area, by default the sibling `<location>_work` or `<schema>_work`.
    It serves one store, and readers of releases must not have access to it. `budget` limits what each scope may
    spend; once set, it stays with the store, and can be lowered but not raised.
    """

    def __init__(
        self,
        spark: SparkSession,
        location: str | os.PathLike[str] | None = None,
        schema: str | None = None,
        work: str | os.PathLike[str] | None = None,
        budget: Budget | None = None,
    ) -> None:
        if not hasattr(spark, "createDataFrame"):  # A Connect session is no subclass of SparkSession.
            raise AggsparkError("A store needs a Spark session first, as in Store(spark, location).")
        if bool(location) == bool(schema):
            raise AggsparkError("A store needs either a location (a folder or URI) or a catalog schema. Give one.")
        self._spark, self._in_catalog = spark, bool(schema)
        self._address = catalog_name(schema, "schema") if schema else absolute(os.fspath(location or ""))
        self._work = self._work_area(os.fspath(work) if work else None)
        self._work_is_named = bool(work)
        self._ledger = Ledger(self._table("ledger"))
        self._pending_budget: Budget | None = None
        if budget is not None:
            if not isinstance(budget, Budget):
                raise AggsparkError(f"budget must be a Budget, as in Budget(epsilon=3), not {budget!r:.60}.")
            self._create()
            self._ledger.set_budget(self._history(), budget)

    def open(self, name: str) -> Release:
        release = self._find(name)
        if release is None:
            raise AggsparkError(f'There is no release "{name}" in {self._address}. {suggestion(name, self.releases())}')
        return release

    def releases(self) -> list[str]:
        """The names of the complete releases, oldest first."""
        manifests = self._table("manifest").read()
        rows = [] if manifests is None else manifests.select("created_at", "name").collect()
        return [name for _, name in sorted(rows)]

    def ledger(self) -> DataFrame:
        """One row for each charge to a budget: `scope, name, epsilon, delta, recorded_at`."""
        charges = [(e.scope, e.name, e.epsilon, e.delta, e.recorded_at) for e in self._ledger.history().charges]
        return self._spark.createDataFrame(charges, _CHARGES_SCHEMA)

    def __repr__(self) -> str:
        return f"Store({'schema=' if self._in_catalog else ''}{self._address!r})"

    def _with_pending_budget(self, budget: Budget | None) -> Self:
        """Record `budget` with the next claim instead of now, so that a job which is refused writes nothing."""
        self._pending_budget = budget
        return self

    def _work_area(self, work: str | None) -> WorkArea:
        if self._in_catalog and (work is None or "/" not in work):
            address = catalog_name(work or re.sub("(`?)$", r"_work\1", self._address, count=1), "schema")
            area: WorkArea = WorkSchema(self._spark, address)
        else:
            address = absolute(work or f"{self._address}_work")
            area = WorkFolder(self._spark, address)
        if self._contains(address):
            raise AggsparkError("The work area holds unpublished noise, so it cannot be inside the store. Move it out.")
        return area

    def _require_work_area(self) -> None:
        """The sibling of a bucket, a container or a Volume is another one, which may be somebody else's."""
        if not self._work_is_named and re.fullmatch(r"[\w+.-]+://[^/]+|(dbfs:)?/Volumes(/[^/]+){3}", self._address):
            raise AggsparkError(
                f'The store "{self._address}" is a root, with no folder beside it for unpublished noise. '
                "Name a private folder as its work area, or put the store in a subfolder."
            )

    def _contains(self, address: str) -> bool:
        """Whether a folder, schema or table is the store or lies inside it."""
        inner, outer = (text.removeprefix("file:").replace("`", "") for text in (address, self._address))
        return (
            f"{inner}.".lower().startswith(f"{outer}.".lower())
            if self._in_catalog
            else f"{inner}/".startswith(f"{outer}/")
        )

    def _table(self, name: str) -> Table:
        address = f"{self._address}{'.' if self._in_catalog else '/'}{name}"
        return Table(self._spark, address, self._in_catalog, _MARKS[name])

    def _history(self) -> History:
        """The ledger's entries. Before the first is written, this refuses a place where a table's name is taken."""
        history = self._ledger.history()
        if not history.entries:
            for name in ("manifest", "bags", "members"):
                self._table(name).read()
        return history

    def _create(self) -> None:
        if self._in_catalog:
            create_schema(self._spark, self._address)

    def _find(self, name: str, reused: bool = False) -> Release | None:
        key = release_key(name)
        manifests = self._table("manifest").read()
        rows = [] if manifests is None else manifests.where(F.col("release") == key).collect()
        if not rows:
            return None
        check_format(f'The manifest of release "{name}"', rows[0].format_version, FORMAT_VERSION)
        facts = Manifest.parse(name, rows[0].manifest)
        try:
            return self._release(facts, load_sums(rows[0].sums), reused)
        except (ValueError, EOFError, BadZipFile):
            raise AggsparkError(f'The manifest of release "{name}" is damaged. Restore it from a backup.') from None

    def _release(self, facts: Manifest, sums: Sums, reused: bool = False) -> Release:
        def table(name: str) -> DataFrame:
            df = self._table(name).read()
            if df is None:
                raise AggsparkError(f"The store {self._address} is damaged: its {name} table is gone. Restore it.")
            return df.where(F.col("release") == release_key(facts.name)).drop("release")

        return Release(self._spark, facts, sums, table, reused)

    def _copy(self, draw: DataFrame, facts: Manifest, sums: Sums) -> Release:
        """Publish the settled draw. Every step can be repeated, and the manifest row, which readers go by, is last."""
        key = release_key(facts.name)
        for name, present in (("bags", facts.bags > 0), ("members", facts.members != "none")):
            if present:
                rows = unpacked(draw, name).withColumn("release", F.lit(key))
                self._table(name).append_once(rows, key, partition="release")
        row = {
            "release": key,
            "name": facts.name,
            "created_at": facts.created_at,
            "format_version": facts.format_version,
            "manifest": facts.model_dump_json(),
            "sums": dump_sums(sums),
        }
        frame = self._spark.createDataFrame(pa.Table.from_pylist([row]), _MANIFEST_SCHEMA)
        self._table("manifest").append_once(frame, key)
        return self._release(facts, sums)


def unpacked(draw: DataFrame, name: str) -> DataFrame:
    """The `bags` or the `members` in a draw's blobs."""
    schema = {"bags": BAGS_SCHEMA, "members": MEMBERS_SCHEMA}[name]
    return map_batches(draw.select(name).where(F.col(name).isNotNull()), partial(unpack_column, column=name), schema)


def release_key(name: str) -> str:
    """What stands for a release in paths and table names, so that its name can be any text."""
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise AggsparkError(f"A release's name must be text of 1 to {MAX_NAME_LENGTH} characters, not {name!r:.60}.")
    return hashlib.sha256(name.encode()).hexdigest()[:32]
