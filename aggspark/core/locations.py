"""Paths, URIs and catalog names, as users give them."""

import re
from pathlib import Path
from typing import Literal

from aggspark.core.errors import AggsparkError


def local_path(location: str) -> Path | None:
    """The absolute path of a location on this machine's disk, or None for any other URI."""
    if location.startswith("file:"):
        return Path("/" + location.removeprefix("file:").lstrip("/"))
    return None if re.match(r"[A-Za-z][\w+.-]+:/", location) else Path(location).expanduser().resolve()


def absolute(location: str) -> str:
    """A location as Spark should get it: its working folder may not be this process's."""
    path = local_path(location)
    return location.rstrip("/") if path is None else "file:" * location.startswith("file:") + str(path)


def catalog_name(name: str, kind: Literal["schema", "table"]) -> str:
    """`name`, once it is known to be an identifier and so safe to put in SQL."""
    example = "catalog.schema" + ".table" * (kind == "table")
    if not re.fullmatch(rf"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){{0,{example.count('.')}}}", name):
        raise AggsparkError(f'"{name:.80}" is not a {kind} name. Write it as {example}, with odd parts in backticks.')
    return name


def literal_path(path: str) -> str:
    """`path` with its glob characters escaped, for Spark's file readers."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", path)
