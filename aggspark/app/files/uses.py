"""What a job does with a file's columns, as far as that bears on how to read them."""

import re
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Uses:
    text: Collection[str] = ()
    """Categories, which stay as written: 1.1 and 1.10 differ."""
    keys: Collection[str] = ()
    """Ids and keys."""
    named: Collection[str] | None = None
    """The other columns that it uses, or None if it may use any."""
    dropped: Collection[str] = ()
    where: str = ""

    def is_text(self, name: str) -> bool:
        return _among(name, self.text)

    def is_key(self, name: str) -> bool:
        return _among(name, self.keys)

    def names(self, name: str) -> bool:
        in_filter = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.where, re.IGNORECASE)
        return bool(in_filter) or _among(name, [*self.text, *self.keys, *(self.named or ())])

    def needs(self, name: str) -> bool:
        """A fault in any other column is no reason to refuse the file."""
        return (self.named is None and not _among(name, self.dropped)) or self.names(name)


def _among(name: str, names: Collection[str]) -> bool:
    return name.lower() in map(str.lower, names)
