"""Benchmarks write their own tables into the docs, so each figure stands once."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def write_table(doc: str | Path, marker: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, and put it between `<!-- marker -->` and `<!-- /marker -->` in a page under docs/."""
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    print(table, flush=True)
    path = DOCS / Path(doc).name
    section = _section(path, marker)
    path.write_text(f"{section.string[: section.start(1)]}\n{table}\n{section.string[section.end(1) :]}", "utf-8")


def read_table(doc: str, marker: str) -> list[list[str]]:
    """The rows under the header."""
    return [line[2:-2].split(" | ") for line in _section(DOCS / doc, marker)[1].strip().splitlines()[2:]]


def _section(path: Path, marker: str) -> re.Match[str]:
    start, end = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    if found := re.search(f"{re.escape(start)}(.*?){re.escape(end)}", path.read_text(encoding="utf-8"), re.DOTALL):
        return found
    raise ValueError(f"{path} has no {start} … {end} section.")
