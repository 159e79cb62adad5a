"""The error and the warning that users see."""

import difflib
from collections.abc import Iterable


class AggsparkError(Exception):
    """Base of every error that a user can cause. The message gives the cause and the remedy."""


class AggsparkWarning(UserWarning):
    """The work was done, but the result may not be what the user expects."""


def suggestion(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or else `otherwise` or the first choices."""
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f'Did you mean "{by_lower[close[0]]}"?'
    if otherwise:
        return otherwise
    names = [f'"{choice[:60]}"' for choice in by_lower.values()]
    return f"Choose from {', '.join(names[:20])}{', …' if len(names) > 20 else ''}." if names else "There are none."
