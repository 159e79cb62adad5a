"""The ledger: one ordered log in which a store's budget is set, names are claimed and draws of noise are settled.

Delta appends never conflict, so checking and then appending would guard nothing. Each entry is therefore a
compare-and-swap: read entries 1 to n, decide, append entry n + 1 as version n + 1 of one Delta writer, and read
back. Delta keeps only the first such append; whoever finds another's token there decides again.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from fractions import Fraction

import pyarrow as pa

from aggspark.core.dates import with_iso_dates
from aggspark.core.errors import AggsparkError, BadSettings, BudgetSpent
from aggspark.core.stored import check_format
from aggspark.core.tables import Table
from aggspark.privacy.mechanisms import secret_token
from aggspark.privacy.terms import Budget, Privacy

FORMAT_VERSION = 1

_SCHEMA = (
    "sequence long, event string, name string, scope string, epsilon double, delta double, settings string, "
    "draw string, token string, recorded_at timestamp, format_version int"
)
_ATTEMPTS = 100


@dataclass(frozen=True)
class Entry:
    sequence: int = 0
    event: str = ""
    """`budget`; `claim`, which takes a name and charges its scope; `pilot` or `settle`, which pick the name's draws;
    `result`, whose `draw` is a small published answer."""
    name: str | None = None
    scope: str | None = None
    epsilon: float | None = None
    delta: float | None = None
    settings: str | None = None
    """A digest of the release's settings."""
    draw: str | None = None
    token: str = field(default_factory=secret_token)
    recorded_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class History:
    """The ledger's entries at one moment, and what they allow."""

    entries: tuple[Entry, ...] = ()

    def find(self, event: str, name: str | None = None) -> Entry | None:
        return next((e for e in reversed(self.entries) if e.event == event and e.name == name), None)

    @property
    def budget(self) -> Budget | None:
        entry = self.find("budget")
        return Budget(epsilon=entry.epsilon, delta=entry.delta) if entry else None

    @property
    def charges(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.event == "claim" and entry.epsilon is not None]

    def spent(self, scope: str) -> tuple[Fraction, Fraction]:
        """ε and δ, added as the decimals that the user wrote, so that three times 0.1 fits in 0.3."""
        charges = [entry for entry in self.charges if entry.scope == scope]
        return sum((_exact(e.epsilon) for e in charges), Fraction()), sum(
            (_exact(e.delta) for e in charges), Fraction()
        )

    def remaining(self, scope: str) -> tuple[Fraction, Fraction] | None:
        if (budget := self.budget) is None:
            return None
        epsilon, delta = self.spent(scope)
        return max(_exact(budget.epsilon) - epsilon, Fraction()), max(_exact(budget.delta) - delta, Fraction())

    def to_claim(self, name: str, settings: str, privacy: Privacy | None) -> Entry | None:
        """The entry that would claim `name`, or None if these settings hold it already. Raises if it is refused."""
        if held := self.find("claim", name):
            if held.settings != settings:
                raise BadSettings(f'The name "{name}" is taken by a release with other settings. Choose a new name.')
            return None
        self._refuse_respelling("name", name)
        if privacy is None:
            if self.budget:
                raise BadSettings(
                    "This store has a privacy budget, so it refuses a release without privacy. "
                    "Set an epsilon, or publish to another store."
                )
            return Entry(event="claim", name=name, settings=settings)
        self._refuse_respelling("scope", privacy.scope)
        wanted = (_exact(privacy.epsilon), _exact(privacy.spent_delta))
        for term, requested, left in zip(
            ("epsilon", "delta"), wanted, self.remaining(privacy.scope) or wanted, strict=True
        ):
            if requested > left:
                raise BudgetSpent(
                    f'The budget of scope "{privacy.scope}" is too small for "{name}": {term} requested '
                    f"{float(requested):g}, remaining {float(left):g}, shortfall {float(requested - left):g}. "
                    "Ask for less, or reuse a release that is already published."
                )
        epsilon, delta = privacy.epsilon, privacy.spent_delta
        return Entry(event="claim", name=name, scope=privacy.scope, epsilon=epsilon, delta=delta, settings=settings)

    def _refuse_respelling(self, field: str, text: str) -> None:
        taken = {getattr(entry, field) or "" for entry in self.entries if entry.event == "claim"}
        for other in () if text in taken else sorted(taken):
            if with_iso_dates(other) == with_iso_dates(text):
                raise BadSettings(
                    f'The {field} "{text}" is "{other}" with its date written in another way, and would publish that '
                    f'day\'s labels again. Write it as "{other}".'
                )

    def to_set(self, budget: Budget) -> Entry | None:
        """The entry that would set the budget, or None if it is set already. A budget can only be lowered."""
        held = self.budget
        if held and (budget.epsilon > held.epsilon or budget.delta > held.delta):
            raise BadSettings(
                f"This store's budget is epsilon {held.epsilon:g} and delta {held.delta:g}, and cannot be raised. "
                "Open the store without a budget to keep that one."
            )
        return None if held == budget else Entry(event="budget", epsilon=budget.epsilon, delta=budget.delta)

    def assuming(self, budget: Budget | None) -> "History":
        """The history as it would be with `budget` set. For checks only."""
        entry = self.to_set(budget) if budget else None
        return History((*self.entries, entry)) if entry else self


class Ledger:
    def __init__(self, table: Table) -> None:
        self._table = table

    def history(self) -> History:
        df = self._table.read()
        rows = [] if df is None else df.toArrow().sort_by("sequence").to_pylist()
        for row in rows:
            check_format("The store's ledger", row.get("format_version"), FORMAT_VERSION)
        if [row["sequence"] for row in rows] != list(range(1, len(rows) + 1)):
            raise AggsparkError("The store's ledger is damaged: entries are missing or repeated. Restore the table.")
        return History(tuple(Entry(**row) for row in rows))

    def set_budget(self, seen: History, budget: Budget) -> History:
        return self._append(seen, lambda history: history.to_set(budget))

    def claim(self, seen: History, name: str, settings: str, privacy: Privacy | None) -> History:
        """Take the name and charge the scope in one step. A rerun with the same settings is not charged again."""
        return self._append(seen, lambda history: history.to_claim(name, settings, privacy))

    def settle(self, seen: History, name: str, draw: str, event: str = "settle") -> str:
        """Offer a finished draw for `name`, and return the only one that may ever be used: the first offered."""
        entry = Entry(event=event, name=name, draw=draw)
        settled = self._append(seen, lambda history: None if history.find(event, name) else entry).find(event, name)
        assert settled and settled.draw
        return settled.draw

    def _append(self, history: History, decide: Callable[[History], Entry | None]) -> History:
        """`history` may be out of date: the append is then skipped, and `decide` sees the newer one."""
        for _ in range(_ATTEMPTS):
            if (entry := decide(history)) is None:
                return history
            entry = replace(entry, sequence=len(history.entries) + 1)
            row = self._table.spark.createDataFrame(pa.Table.from_pylist([asdict(entry)]), _SCHEMA)
            self._table.append_once(row, "ledger", entry.sequence)
            history = self.history()
            if len(history.entries) < entry.sequence:
                raise AggsparkError("The store's ledger is damaged: its last entries were deleted. Restore the table.")
            if history.entries[entry.sequence - 1].token == entry.token:
                return history
        raise AggsparkError("Too many jobs are writing to this store's ledger at once. Run this one again.")


def _exact(value: float | None) -> Fraction:
    return Fraction(repr(value or 0.0))
