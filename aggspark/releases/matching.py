"""Pairing the cells of reports with the rows at hand, and accounting for whatever finds no partner."""

import re
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from aggspark.core.errors import AggsparkError
from aggspark.core.frames import text_of
from aggspark.features.encoding import MISSING
from aggspark.releases.manifest import Match
from aggspark.releases.reports import REMAINDER, Report

CELL = ["report", "guide"]

_TOTAL_WORDS = (MISSING, "", "*", "all", "(all)", "total", "totals", "grand total", "overall", "sum")
_CODE = r"^(-(\d)\2*|9{4,})$"
_SURE_CODE = 99_999
_NOISE_REACH = 20
"""No noise strays further than this many standard deviations."""


def pair(reports: Sequence[Report], rows: DataFrame) -> tuple[DataFrame, Column]:
    """One row for each key on either side, and the expression for a row's key in each report.

    `copies` counts a key's cells and `observed` its rows; either may be null.
    """
    tables, keys = [], [report.matched_keys(rows) for report in reports]
    for index, report in enumerate(reports):
        # Without noise, a count of 0 or −1 marks a cell that was blanked or that covers nobody.
        blank = F.coalesce(F.col("count") <= 0, F.lit(False)) & F.lit(not report.noise_std)
        changes = {"report": F.lit(index), "value": F.when(~blank, F.col("value"))}
        tables.append(report.cells(keys[index][0]).withColumns(changes))
    single = (F.max(name).alias(name) for name in ("value", "count", "odd_value", "odd_count"))
    cells = reduce(DataFrame.unionByName, tables).groupBy(CELL).agg(F.count("*").alias("copies"), *single)
    row_keys = F.array(*(ours for _, ours in keys))
    observed = rows.select(F.posexplode(row_keys).alias(*CELL)).groupBy(CELL).agg(F.count("*").alias("observed"))
    absent = of_report([report.absent_value for report in reports])
    pairs = cells.join(observed, CELL, "full").withColumn("value", F.coalesce("value", absent))
    return pairs.withColumn("copies", F.coalesce("copies", F.when(absent.isNotNull(), 1))), row_keys


def of_report(values: Sequence[float | None]) -> Column:
    return F.array(*(F.lit(value).cast("double") for value in values))[F.col("report")]


def tally(pairs: DataFrame, reports: Sequence[Report]) -> list[Row]:
    """One job that finds every report's counts and faults. Raises for the first fault."""
    key, value, count, observed = (F.col(name) for name in ("guide", "value", "count", "observed"))
    is_rest, has_rows = key[0] == REMAINDER, observed.isNotNull()
    is_cell, known = F.col("copies").isNotNull() & ~is_rest, value.isNotNull() & ~is_rest
    is_code = known & text_of(value, T.DoubleType()).rlike(_CODE)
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
        "hidden_cells": F.count_if(has_rows & ~known),
        "remainder": F.max(F.when(is_rest, F.struct(value, count))),
        "code": F.max_by(F.when(is_code, F.struct(value, key)), F.when(is_code, F.abs(value))),
        "others": F.array(F.min(F.when(known & ~is_code, value)), F.max(F.when(known & ~is_code, value))),
        "rows": _sum(observed),
        "unmatched_rows": _sum(F.when(~known, observed)),
        "reported": _sum(F.when(counted, count)),
        "counted_rows": _sum(F.when(counted, observed)),
        "repeats": F.count_if(F.col("copies") > 1),
        "repeated_key": F.min(F.when(F.col("copies") > 1, key)),
        "lone_cell": F.max(F.when(known & ~has_rows, key)),
        "lone_row": F.max(F.when(~known, F.when(has_rows, key))),
        "null_rows": _sum(F.when(used & F.array_contains(key, MISSING), observed)),
        "odd_value": F.min("odd_value"),
        "odd_count": F.min("odd_count"),
        "least": F.min(value),
        "most": F.max(value),
        "plain_cells": F.count_if(known & ~like_total),
        "plain_value": _sum(F.when(~like_total & known, value)),
        "plain_count": _sum(F.when(~like_total & ~is_rest, count)),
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


def match_of(report: Report, row: Row) -> Match:
    counts = {name: row[name] for name in Match.model_fields if name not in Match.added}
    if report.suppressed_below and row.hidden_cells:
        counts |= {"suppressed_below": report.suppressed_below, "censored_cells": row.hidden_cells}
        counts["coverage"] = coverage(row)
    has_remainder = row.remainder is not None and row.remainder.value is not None
    return Match(**counts, remainder_rows=row.unmatched_rows * has_remainder)


def coverage(row: Row) -> float:
    """Where only some cells have a usable count, the others cover as many rows for each of ours as those do."""
    return row.reported / row.counted_rows if row.counted_rows else 1.0


def remarks(report: Report, row: Row) -> list[str]:
    """What the user should be told of this report, if anything."""
    parts, match = [], match_of(report, row)
    if row.unmatched_rows and not match.censored_cells and not match.remainder_rows:
        parts.append(
            f"{row.unmatched_rows:,} of {row.rows:,} rows have no cell with a value, such as those with the key "
            f"{_shown(row.lone_row)}, and are left out as unknown"
        )
        parts += [f"{row.suppressed_cells:,} of {row.cells:,} cells are suppressed"] * bool(row.suppressed_cells)
    if report.remainder and row.unmatched_rows and not match.remainder_rows:
        parts.append(f"no cell with a value has the remainder's key, {_shown(report.remainder)}")
    if _looks_coded(report, row):
        parts.append(f"{_coded(row)} (if so, make it null)")
    if row.unmatched_cells:
        parts.append(
            f"{row.unmatched_cells:,} of {row.cells:,} cells match no row, such as {_shown(row.lone_cell)}, "
            "and are left out"
        )
    if row.null_rows:
        parts.append(
            f"cells with a null key are matched to the {row.null_rows:,} rows with that null key (filter them out of "
            "the report if they are subtotals, or name them with remainder)"
        )
    notes = [f"In the {report.name}, {'; '.join(parts)}."] if parts else []
    if row.hidden_cells > row.used_cells and not report.suppressed_below:
        harm = "its effects will be biased" if match.remainder_rows else "it will predict far too high"
        notes.append(
            f"Most cells of the {report.name} are missing: {row.hidden_cells:,} of "
            f"{row.hidden_cells + row.used_cells:,}. If they were hidden for having few conversions, a model sees only "
            f"the best cells, and {harm}. Give that threshold as suppressed_below."
        )
    return notes


def _looks_coded(report: Report, row: Row) -> bool:
    """Whether a value such as −999 lies far outside the others, which are not negative."""
    (least, most), reach = row.others, _NOISE_REACH * report.noise_std
    if row.code is None or least is None or least < -reach:
        return bool(row.code and least is not None and abs(row.code.value) > 1000 * max(-least, most))
    return bool(row.code.value < -reach or row.code.value > 10 * most + reach)


def _coded(row: Row) -> str:
    return f"the cell {_shown(row.code.guide)} has {row.code.value:.0f}, which looks like a code for a hidden cell"


def _check_numbers(report: Report, row: Row) -> None:
    for name, odd in ((report.value, row.odd_value), (report.count, row.odd_count)):
        if odd is not None:
            raise AggsparkError(
                f'Column "{name}" of the {report.name} has values that are not numbers, such as "{odd:.40}". '
                + _remedy(odd.strip())
            )
    if _looks_coded(report, row) and abs(row.code.value) >= _SURE_CODE:
        raise AggsparkError(
            f"In the {report.name}, {_coded(row)}. Make it null, for a CSV file with the option "
            f'nullValue = "{row.code.value:.0f}", or filter that cell out.'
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
            f"rows have {_shown(row.lone_row)}. Make their spelling, case and spacing agree."
        )
    if row.suspect and row.plain_cells > 1 and _covers_the_rest(report, row):
        raise AggsparkError(
            f"The cell {_shown(row.suspect.guide)} of the {report.name} looks like a total of the others, and would "
            f"be matched to just {row.suspect.observed:,} rows with that key. Filter it out of the report, or if it "
            "sums only the hidden cells, name it with remainder."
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
    parts = ["null" if part in (MISSING, "") else f'"{part.lstrip(MISSING):.40}"' for part in key]
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def _sum(values: Column) -> Column:
    return F.coalesce(F.sum(values), F.lit(0))
