"""`Store`: where releases are kept."""

import os

from pyspark.sql import DataFrame, SparkSession

from aggspark.core.errors import AggsparkError, NoData, suggestion
from aggspark.privacy.terms import Budget
from aggspark.releases.release import Release
from aggspark.releases.store_tables import StoreTables

_CHARGES_SCHEMA = "scope string, name string, epsilon double, delta double, recorded_at timestamp"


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
        self._tables = StoreTables(spark, schema or os.fspath(location or ""), bool(schema), os.fspath(work or ""))
        if budget is not None:
            if not isinstance(budget, Budget):
                raise AggsparkError(f"budget must be a Budget, as in Budget(epsilon=3), not {budget!r:.60}.")
            self._tables.create()
            self._tables.ledger.set_budget(self._tables.history(), budget)

    def open(self, name: str) -> Release:
        release = self._tables.find(name)
        if release is None:
            hint = suggestion(name, self.releases())
            raise NoData(f'There is no release "{name}" in {self._tables.address}. {hint}')
        return release

    def releases(self) -> list[str]:
        """The names of the complete releases, oldest first."""
        return [each.name for each in self._tables.listing()]

    def ledger(self) -> DataFrame:
        """One row for each charge to a budget: `scope, name, epsilon, delta, recorded_at`."""
        charges = [(e.scope, e.name, e.epsilon, e.delta, e.recorded_at) for e in self._tables.ledger.history().charges]
        return self._tables.spark.createDataFrame(charges, _CHARGES_SCHEMA)

    def __repr__(self) -> str:
        return f"Store({'schema=' if self._tables.in_catalog else ''}{self._tables.address!r})"


def tables_of(store: Store) -> StoreTables:
    """The package's own view of a store. It is no attribute, because every public name is a promise."""
    if not isinstance(store, Store):
        raise AggsparkError(f'store must be a Store, as in Store(spark, "lake/ads"), not {store!r:.60}.')
    return store._tables  # noqa: SLF001
