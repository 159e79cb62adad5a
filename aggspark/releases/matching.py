"""Pairing the cells of reports with the rows at hand, and accounting for whatever finds no partner."""

import re
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from aggspark.bagging.group import bag_id, group_key
from aggspark.core.errors import AggsparkError
from aggspark.features.encoding import MISSING
from aggspark.releases.manifest import Match
from aggspark.releases.reports import Report

CELL = ["report", "guide"]

_TOTAL_WORDS = (MISSING, "", "*", "all", "(all)", "total", "totals", "grand total", "overall", "sum")
_DECOMPOSED = "some keys have their accents as separate characters (NFD), so save both sides in Unicode's NFC form"
_NOISE_REACH = 20
"""No noise strays further than this many standard deviations."""


def row_keys(rows: DataFrame, reports: Sequence[Report]) -> Column:
    """Each row's key in each report."""
    return F.array(*(group_key(rows, report.keys) for report in reports))


def pair(reports: Sequence[Report], rows: DataFrame) -> DataFrame:
    """One row for each key on either side. `copies` counts its cells and `observed` its rows; either may be null."""
    tables = []
    for index, report in enumerate(reports):
        # Without noise, a count of 0 or −1 marks a cell that was blanked or that covers nobody.
        blank = F.coalesce(F.col("count") <= 0, F.lit(False)) & F.lit(not report.noise_std)
        tables.append(report.cells().withColumns({"report": F.lit(index), "value": F.when(~blank, F.col("value"))}))
    single = (F.max(name).alias(name) for name in ("value", "count", "odd_value", "odd_count"))
    cells = reduce(DataFrame.unionByName, tables).groupBy(CELL).agg(F.count("*").alias("copies"), *single)
    keys = rows.select(F.posexplode(row_keys(rows, reports)).alias(*CELL))
    return cells.join(keys.groupBy(CELL).agg(F.count("*").alias("observed")), CELL, "full")


def tally(pairs: DataFrame, reports: Sequence[Report]) -> list[Row]:
    """One job that finds every report's counts and faults. Raises for the first fault."""
    key, value, count, observed = (F.col(name) for name in ("guide", "value", "count", "observed"))
    is_cell, known, has_rows = F.col("copies").isNotNull(), value.isNotNull(), observed.isNotNull()
    used = known & has_rows
    counted = used & (count >= 1)
    like_total = F.exists(key, lambda part: F.lower(F.trim(part)).isin(*_TOTAL_WORDS))
    all_total = F.forall(key, lambda part: F.lower(F.trim(part)).isin(*_TOTAL_WORDS))
    figures = {
        "cells": F.count_if(is_cell),
        "used_cells": F.count_if(used),
        "suppressed_cells": F.count_if(is_cell & ~known),
        "unmatched_cells": F.count_if(known & ~has_rows),
        "recounted_cells": F.count_if(counted & (count != observed)),
        "rows": _sum(observed),
        "unmatched_rows": _sum(F.when(~known, observed)),
        "reported": _sum(F.when(counted, count)),
        "counted_rows": _sum(F.when(counted, observed)),
        "repeats": F.count_if(F.col("copies") > 1),
        "repeated_key": F.min(F.when(F.col("copies") > 1, key)),
        "lone_cell": F.max(F.when(known & ~has_rows, key)),
        "lone_row": F.max(F.when(~known, F.when(has_rows, key))),
        "decomposed": F.count_if((known != has_rows) & F.concat_ws("", key).rlike("[\u0300-\u036f]")),
        "null_rows": _sum(F.when(used & F.array_contains(key, MISSING), observed)),
        "odd_value": F.min("odd_value"),
        "odd_count": F.min("odd_count"),
        "least": F.min(value),
        "most": F.max(value),
        "plain_cells": F.count_if(known & ~like_total),
        "plain_value": _sum(F.when(~like_total, value)),
        "plain_count": _sum(F.when(~like_total, count)),
        "plain_rows": _sum(F.when(~like_total & known, observed)),
        "suspect": F.max(F.when(used & all_total, F.struct(value, count, observed, key))),
    }
    found = pairs.groupBy("report").agg(*(figure.alias(name) for name, figure in figures.items())).collect()
    if not found or not found[0].rows:
        raise AggsparkError("The input has no rows. Check its path and filter.")
    found.sort(key=lambda row: row.report)
    for report, row in zip(reports, found, strict=True):
        _check_numbers(report, row)
        _check_cells(report, row)
    return found


def labelled_cells(pairs: DataFrame, reports: Sequence[Report], tallies: Sequence[Row]) -> DataFrame:
    """The cells that become bags: `bag_id`, `bag_size`, the mean as `label` and the `variance` of its noise."""

    def of_report(values: Sequence[float]) -> Column:
        return F.array(*map(F.lit, values))[F.col("report")]

    # Where only some cells have a usable count, the others cover as many rows for each of ours as those do.
    coverage = of_report([row.reported / row.counted_rows if row.counted_rows else 1.0 for row in tallies])
    covered = F.when(F.col("count") >= 1, F.col("count")).otherwise(F.col("observed") * coverage)
    divisor = F.when(of_report([report.proportion is None for report in reports]), covered).otherwise(1.0)
    return pairs.where(F.col("value").isNotNull() & F.col("observed").isNotNull()).select(
        *CELL,
        bag_id(*map(F.col, CELL)).alias("bag_id"),
        F.col("observed").alias("bag_size"),
        (F.col("value") / divisor).alias("label"),
        F.pow(of_report([float(report.noise_std) for report in reports]) / divisor, 2).alias("variance"),
    )


def match_of(row: Row) -> Match:
    return Match(**{name: row[name] for name in Match.model_fields})


def remarks(report: Report, row: Row) -> list[str]:
    """What the user should be told of this report, if anything."""
    parts = []
    if row.unmatched_rows:
        parts.append(
            f"{row.unmatched_rows:,} of {row.rows:,} rows have no cell with a value, such as those with the key "
            f"{_shown(row.lone_row)}, and are left out as unknown"
        )
    if row.suppressed_cells:
        parts.append(f"{row.suppressed_cells:,} of {row.cells:,} cells are suppressed")
    if row.unmatched_cells:
        parts.append(
            f"{row.unmatched_cells:,} of {row.cells:,} cells match no row, such as {_shown(row.lone_cell)}, "
            "and are left out"
        )
    if row.decomposed and row.unmatched_cells:
        parts.append(_DECOMPOSED)
    if row.null_rows:
        parts.append(
            f"cells with a null key are matched to the {row.null_rows:,} rows with that null key (filter them out of "
            "the report if they are subtotals or a remainder)"
        )
    return [f"In the {report.name}, {'; '.join(parts)}."] if parts else []


def _check_numbers(report: Report, row: Row) -> None:
    for name, odd in ((report.value, row.odd_value), (report.count, row.odd_count)):
        if odd is not None:
            raise AggsparkError(
                f'Column "{name}" of the {report.name} has values that are not numbers, such as "{odd:.40}". '
                + _remedy(odd.strip())
            )
    slack = _NOISE_REACH * report.noise_std + 1e-9
    if report.proportion and row.least is not None and (row.least < -slack or row.most > 1 + slack):
        raise AggsparkError(
            f'Proportion column "{report.proportion}" of the {report.name} runs from {row.least:g} to {row.most:g}, '
            "outside 0 to 1. Divide percentages by 100, give the noise_std of noisy shares, or use label_sum."
        )


def _check_cells(report: Report, row: Row) -> None:
    if row.repeats:
        raise AggsparkError(
            f"The {report.name} has {row.repeats:,} duplicate keys, such as {_shown(row.repeated_key)}. Add the "
            "missing column to its keys, add up the repeated cells, or give each period as a report of its own."
        )
    if row.cells == row.suppressed_cells:
        cause = f'no values in "{report.value}" with a count above 0' if row.cells else "no rows"
        raise AggsparkError(f"The {report.name} has {cause}. Check its export, or leave it out.")
    if not row.used_cells:
        raise AggsparkError(
            f"No cell of the {report.name} matches any row: it has keys such as {_shown(row.lone_cell)}, and the "
            f"rows have {_shown(row.lone_row)}. Make their spelling, case and spacing agree"
            + (f": {_DECOMPOSED}." if row.decomposed else ".")
        )
    if row.suspect and row.plain_cells > 1 and _covers_the_rest(report, row):
        raise AggsparkError(
            f"The cell {_shown(row.suspect.guide)} of the {report.name} looks like a total of the others, and would "
            f"be matched to just {row.suspect.observed:,} rows with that key. Filter it out of the report."
        )


def _covers_the_rest(report: Report, row: Row) -> bool:
    """Whether the suspect cell is as large as all the plain ones, though far fewer rows have its key."""
    cell = row.suspect
    if cell.observed > row.plain_rows / 2:
        return False
    if cell["count"] is not None and row.plain_count > 0:
        return bool(cell["count"] >= 0.95 * row.plain_count)
    noise = 3 * report.noise_std * row.cells**0.5
    return (
        report.proportion is None
        and row.plain_value > noise
        and abs(cell.value - row.plain_value) <= noise + 1e-9 * row.plain_value
    )


def _remedy(text: str) -> str:
    if text.endswith("%"):
        return "Remove the % and divide by 100."
    if re.fullmatch(r"[-+−$€£(]*\d[\d.,'’\s]*[)$€£]*", text):
        return "Write numbers plainly, as in 1234.5, without separators or signs of currency."
    return "If that marks a suppressed cell, make it null, which stands for unknown. Do not make it 0."


def _shown(key: Sequence[str]) -> str:
    parts = ["null" if part == MISSING else f'"{part:.40}"' for part in key]
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def _sum(values: Column) -> Column:
    return F.coalesce(F.sum(values), F.lit(0))
