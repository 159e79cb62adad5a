"""The steps that turn a draw into a release, so that noise is published once whatever fails or races.

1. Claim the name and charge the budget, in the ledger.
2. Draw into the work area. Racing or retried jobs may each leave a draw there.
3. Settle on the first finished draw, in the ledger.
4. Copy that draw to the published tables, the manifest row last.
5. Empty the work area.

A rerun takes up the steps wherever they stopped.
"""

import logging
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from aggspark.core.errors import AggsparkError, AggsparkWarning
from aggspark.core.sums import Sums, needs_second_stage, stored_sums, sum_over
from aggspark.privacy.ledger import History
from aggspark.privacy.mechanisms import secret_token
from aggspark.releases.draws import Draw
from aggspark.releases.manifest import Description, Manifest, Settings, privacy_statement
from aggspark.releases.release import Release, contents_of
from aggspark.releases.store_tables import StoreTables, release_key
from aggspark.releases.summaries import sums_row
from aggspark.releases.work import DRAW_SCHEMA

log = logging.getLogger(__name__)


def publish_once(store: StoreTables, name: str, settings: Settings, prepare: Callable[[], Draw]) -> Release:
    """`prepare` reads and checks the input. It is called only if a draw is needed, and before anything is written."""
    store.require_work_area()
    key = release_key(name)
    history = store.history()
    if settings.reports and history.budget and not history.find("claim", name):
        raise AggsparkError(
            "This store has a privacy budget, and aggspark cannot account for totals that were made elsewhere. "
            "Import them into a store without a budget."
        )
    fresh = history.assuming(store.pending_budget).to_claim(name, settings.digest(), settings.privacy) is not None
    release = _stored(store, name, settings)
    if release is None:
        draw = prepare() if fresh or not history.find("settle", name) else None
        try:
            release = _publish(store, name, settings, history, draw)
        except Exception:
            # A job that finished first has emptied the work area under this one.
            if (release := _stored(store, name, settings)) is None:
                raise
    store.work.clear(key)
    if release.reused:
        if store.pending_budget:
            store.ledger.set_budget(history, store.pending_budget)
        message = f'Release "{name}" is already published with these settings. Returning it; no new noise was drawn.'
        warnings.warn(message, AggsparkWarning, stacklevel=3)
    return release


def _stored(store: StoreTables, name: str, settings: Settings) -> Release | None:
    release = store.find(name, reused=True)
    if release and contents_of(release).manifest.digest() != settings.digest():
        raise AggsparkError(
            f'The name "{name}" is taken by a release with other settings. Choose a new name.'
        ) from None
    return release


def _publish(store: StoreTables, name: str, settings: Settings, history: History, draw: Draw | None) -> Release:
    key, token, sums = release_key(name), secret_token(), None
    store.create()
    if store.pending_budget:
        history = store.ledger.set_budget(history, store.pending_budget)
    history = store.ledger.claim(history, name, settings.digest(), settings.privacy)
    if draw and not history.find("settle", name):
        log.info("Aggregating %s rows%s", f"{draw.rows:,}", " and adding noise" if settings.privacy else "")
        try:
            store.work.write(key, token, _described(draw))
            many = needs_second_stage(draw.rows, draw.description.encoding.width)
            sums = draw_sums(store.work.read(key, token), many)
            floor = (settings.bagging or {}).get("min_size", 1)
            if sums.get("rows") != draw.rows or sums.get("min_size", np.inf) < floor:
                raise AggsparkError("The input changed while it was being read. Pin its version, or save it first.")
        except Exception:
            with suppress(Exception):  # The first failure is the one to report.
                store.work.clear(key, token)
            raise
    settled = store.ledger.settle(history, name, token)
    try:
        blobs = store.work.read(key, settled)
        if sums is None or settled != token:
            sums = draw_sums(blobs, many=True)
    except AnalysisException:
        sums = {}
    if not sums or sums.get("rows") != sums.get("expected_rows", -1):
        raise AggsparkError(
            f'The noise for "{name}" was drawn, but is gone from the work area, and a second draw would cost more '
            "privacy. Open the store with the work area that the first run used, or publish under a new name."
        )
    log.info("Writing the release")
    description = Description.model_validate_json(sums.pop("description").tobytes())
    return store.copy(blobs, manifest_of(name, settings, description, sums), sums)


def _described(draw: Draw) -> DataFrame:
    """The draw with its own description, so that a job which never saw the input can finish publishing it."""
    text = np.frombuffer(draw.description.model_dump_json().encode(), np.uint8)
    row = sums_row({"description": text, "expected_rows": np.asarray(draw.rows)})
    return draw.blobs.unionByName(draw.blobs.sparkSession.createDataFrame(pa.Table.from_batches([row]), DRAW_SCHEMA))


def draw_sums(blobs: DataFrame, many: bool) -> Sums:
    return sum_over(blobs.select("sums").where(F.col("sums").isNotNull()), stored_sums, many)


def manifest_of(name: str, settings: Settings, description: Description, sums: Sums) -> Manifest:
    return Manifest(
        **dict(settings),
        **dict(description),
        name=name,
        created_at=datetime.now(UTC),
        rows=int(sums["rows"]),
        bags=int(sums.get("bags", 0)),
        smallest_bag=int(sums.get("min_size", 0)),
        largest_bag=int(sums.get("max_size", 0)),
        privacy_statement=privacy_statement(settings),
    )
