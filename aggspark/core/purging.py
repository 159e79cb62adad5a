"""Removing what a Delta table no longer has from its files: old versions, failed writes, and statistics in its log."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow.parquet as pq

from aggspark.core.locations import local_path
from aggspark.core.tables import NO_STATISTICS, Table

GRACE_SECONDS = 20
"""Where no lock keeps other writers out, files this young are spared."""
_BOUNDS = re.compile(r'minValues\\*": ?\{\\*"')


def remove_dead_files(table: Table) -> None:
    """Off a local disk, the caller must know that no write which began before the grace is still under way."""
    with table.lock():
        local = table.local()
        if not local and (df := table.read()) is None:
            return
        if (folder := table.on_disk) is None:
            with _property(table, "delta.deletedFileRetentionDuration", f"interval {GRACE_SECONDS} seconds"):
                table.sql("VACUUM {}")
            return
        files = local.files if local else df.inputFiles()  # type: ignore[union-attr]
        live = {str(name).rpartition("/")[2] for name in files}
        for path in sorted(folder.rglob("*"), reverse=True):
            if "_delta_log" in path.relative_to(folder).parts:
                continue
            if re.fullmatch(r"\.?part-.*\.parquet(\.crc|#\d+)?", path.name):
                if path.name.lstrip(".").removesuffix(".crc") not in live:
                    path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()


def remove_old_statistics(table: Table) -> bool:
    """Drop the log's past if it has statistics, as a table of version 1 does. False if that is left to Delta."""
    if not table.local() and table.read() is None:
        return True
    if (folder := table.on_disk) is None:
        detail = table.sql("DESCRIBE DETAIL {}")[0]
        if detail.properties.get(NO_STATISTICS) == "0":
            return True
        if not detail.location.startswith("file:"):
            table.set_properties({"delta.logRetentionDuration": "interval 1 hours", "delta.checkpointInterval": "1"})
            return False
        folder = local_path(unquote(detail.location)) or Path()
    log = folder / "_delta_log"
    with table.lock():
        if any(map(_has_statistics, log.iterdir())):
            # A checkpoint holds the live files' statistics and no others, and stands in for all that came before it.
            with _property(table, "delta.checkpointInterval", "1"):
                newest = max(_version(path) for path in log.glob("*.checkpoint*.parquet"))
            for path in sorted(log.iterdir(), key=_version):
                if 0 <= _version(path) < newest:
                    path.unlink(missing_ok=True)
    return True


def _has_statistics(path: Path) -> bool:
    if path.suffix == ".parquet":
        return bool(_BOUNDS.search(str(pq.read_table(path, columns=["add.stats"]).to_pylist())))
    return path.suffix == ".json" and bool(_BOUNDS.search(path.read_text("utf-8")))


def _version(path: Path) -> int:
    found = re.match(r"\.*(\d{20})\.", path.name)
    return int(found[1]) if found else -1


@contextmanager
def _property(table: Table, name: str, value: str) -> Iterator[None]:
    table.set_properties({name: value})
    try:
        yield
    finally:
        table.sql(f"ALTER TABLE {{}} UNSET TBLPROPERTIES ('{name}')")
