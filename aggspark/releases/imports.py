"""`import_aggregates`: totals made elsewhere, and the unlabelled rows that they cover, become a release."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import cast

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from aggspark.bagging.keys import id_dtype
from aggspark.bagging.prepared import Preparation
from aggspark.bagging.random import RandomBags
from aggspark.core.errors import AggsparkError, AggsparkWarning
from aggspark.core.frames import cached, require_frame
from aggspark.features.columns import FeatureList, Features, Label
from aggspark.features.selection import choose_features
from aggspark.privacy.mechanisms import BagLabels
from aggspark.releases.cells import labelled_cells
from aggspark.releases.draws import Draw
from aggspark.releases.given_bags import draw_given_bags
from aggspark.releases.manifest import Description, Members, Settings, check_members
from aggspark.releases.matching import CELL, match_of, pair, remarks, tally
from aggspark.releases.protocol import publish_once
from aggspark.releases.release import Release, contents_of
from aggspark.releases.reports import Report
from aggspark.releases.store import Store, tables_of

log = logging.getLogger(__name__)


def import_aggregates(
    reports: Report | Sequence[Report],
    rows: DataFrame,
    *,
    store: Store,
    name: str,
    features: FeatureList = None,
    id: str | None = None,
    members: Members = "features",
) -> Release:
    """Make each cell of each report a bag of the `rows` that have its key, and store the result under `name`.

    A bag's label is its cell's sum over the reported count, or without one over the rows that have its key.
    Blank and absent cells are never zero. They are censored under `suppressed_below`, pooled under `remainder`, and
    otherwise unknown: a warning says how many rows and cells found no partner.
    `features` defaults to every column of `rows` but the id, with the keys as categories. No budget is spent.
    """
    reports = _report_list(reports)
    require_frame(rows, "rows")
    check_members(members, id)
    chosen, guessed = _features(reports, rows, features, id)
    label = Label(column=reports[0].value, bounds=(0, 1) if all(report.proportion for report in reports) else None)
    described = tuple(report.settings() for report in reports)
    settings = Settings(label=label, features=chosen, id=id, members=members, reports=described)

    preparation = Preparation(chosen, guessed, RandomBags(min_size=1), id)
    with ExitStack() as stack:
        release = publish_once(
            tables_of(store), name, settings, lambda _: _draw(reports, rows, preparation, members, stack)
        )
    for note in contents_of(release).manifest.notes:
        warnings.warn(note, AggsparkWarning, stacklevel=2)
    return release


def _draw(reports: list[Report], rows: DataFrame, preparation: Preparation, members: Members, stack: ExitStack) -> Draw:
    log.info("Matching the reports to the rows")
    pairs, keys = pair(reports, rows)
    tallies = tally(stack.enter_context(cached(pairs)), reports)
    matches = tuple(map(match_of, reports, tallies))
    prepared = replace(preparation, extra={"keys": keys} | ({} if preparation.id else {"content": keys})).apply(rows)
    copies = prepared.rows.select("*", F.posexplode("keys").alias(*CELL)).drop("keys")
    bagged = copies.join(labelled_cells(pairs, reports, tallies, matches), CELL, "inner").drop(*CELL)
    count = sum(m.rows - (0 if m.censored_cells or m.remainder_rows else m.unmatched_rows) for m in matches)
    description = Description(
        encoding=prepared.encoding,
        id_dtype=id_dtype(rows, preparation.id),
        matches=matches,
        notes=tuple(note for report, row in zip(reports, tallies, strict=True) for note in remarks(report, row)),
    )
    exact = BagLabels.calibrate(None, None, "mean", 1)
    return Draw(draw_given_bags(prepared, bagged, count, members, exact), description, count)


def _report_list(reports: object) -> list[Report]:
    found = list(reports) if isinstance(reports, list | tuple) else [reports]
    found = [report for each in found for report in (each if isinstance(each, list) else [each])]
    if not found:
        raise AggsparkError("The list of reports is empty. Pass at least one.")
    for report in found:
        if not isinstance(report, Report):
            raise AggsparkError(
                f"import_aggregates takes reports first, not {type(report).__name__}. "
                'Wrap each table, as in Report(df, keys="campaign", label_sum="conversions").'
            )
    return cast(list[Report], found)


def _features(
    reports: list[Report], rows: DataFrame, features: FeatureList, id: str | None
) -> tuple[Features, list[str]]:
    chosen, guessed = choose_features(rows, features, [id])
    if features is not None and (not isinstance(features, Features) or features.columns()):
        return chosen, guessed
    for report in reports:
        if report.value.lower() in map(str.lower, chosen.columns()):
            raise AggsparkError(
                f'The rows have a column "{report.value}", as the {report.name} does, so a label would become a '
                "feature. Drop it from the rows, or list the features."
            )
    # A key names a group even where it is a number.
    keys = {key.lower() for report in reports for key in report.keys}
    numeric = [name for name in chosen.numeric if name.lower() not in keys]
    categorical = [name for name in chosen.columns() if name not in numeric]
    unsure = [name for name in guessed if name.lower() not in keys]
    return Features(numeric=numeric, categorical=categorical, hash_size=chosen.hash_size, bins=chosen.bins), unsure
