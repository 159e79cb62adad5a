"""Dates inside names, such as a release's or a scope's, however they are spelt."""

import re
from contextlib import suppress
from datetime import date, datetime

from aggspark.core.errors import BadSettings

_MIDNIGHT = r"(?:[T ]0?0:00(?::00(?:\.0+)?)?(?:Z|\+00:?00)?)?"
_DATE = re.compile(rf"(?<!\d)(?:(\d{{4}})[-/._](\d\d?)[-/._](\d\d?)|(20\d\d)(\d\d)(\d\d))(?!\d){_MIDNIGHT}")


def date_in(text: str) -> date | None:
    return next(filter(None, map(_date, _DATE.finditer(text))), None)


def with_iso_dates(text: str) -> str:
    """Equal for two names that differ only in how they write a date. Spark reads 2026-12-4 as 2026-12-04."""
    return _DATE.sub(lambda found: str(_date(found) or found[0]), text.strip()) if date_in(text) else text


def whole_date(text: str) -> date | None:
    return date_in(text) if _DATE.fullmatch(text.strip()) else None


def moment_of(value: object) -> datetime:
    """A date is its midnight. Without a zone, the time is local."""
    try:
        return datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value).astimezone()  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        raise BadSettings(f'{value!r:.60} is not a date or a time. Write it as "2026-12-24".') from None


def _date(found: re.Match[str]) -> date | None:
    with suppress(ValueError):
        return date(*(int(part) for part in found.groups() if part))
    return None
