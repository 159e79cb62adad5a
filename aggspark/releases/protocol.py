"""The steps that turn a draw into a release, so that noise is published once whatever fails or races.

1. Claim the name and charge the budget, in the ledger.
2. If there is a pilot, take it through steps 3 and 4 by itself. Nothing is made from it before that.
3. Draw into the work area. Racing or retried jobs may each leave a draw there.
4. Settle on the first finished draw, in the ledger.
5. Copy that draw to the published tables, the manifest row last.
6. Empty the work area.

A rerun takes up the steps wherever they stopped.
"""

import json
import logging
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from aggspark.core.errors import AggsparkError, AggsparkWarning, BadSettings
from aggspark.core.sums import Sums, needs_second_stage, stored_sums, sum_over
from aggspark.features.matrix import Floats
from aggspark.privacy.ledger import History
from aggspark.privacy.mechanisms import secret_token
from aggspark.privacy.terms import Privacy
from aggspark.releases.draws import Draw, FirstStage
from aggspark.releases.manifest import Description, Manifest, Settings, privacy_statement
from aggspark.releases.release import Release, contents_of
from aggspark.releases.store_tables import StoreTables, release_key
from aggspark.releases.summaries import sums_row
from aggspark.releases.work import DRAW_SCHEMA

log = logging.getLogger(__name__)


Prepare = Callable[[Sums | None], Draw | FirstStage]
"""Reads and checks the input. Given the record of a settled pilot, it must go on from that."""


def publish_once(store: StoreTables, name: str, settings: Settings, prepare: Prepare) -> Release:
    """`prepare` is called only if a draw is needed, and before anything is written."""
    store.require_work_area()
    key = release_key(name)
    history = store.history()
    if settings.reports and history.budget and not history.find("claim", name):
        raise AggsparkError(
            "This store has a privacy budget, and aggspark cannot account for totals that were made elsewhere. "
            "Import them into a store without a budget."
        )
    release, claim = _stored(store, name, settings), history.find("claim", name)
    digest = settings.digest(with_model=claim is not None and claim.settings != settings.digest())
    if release is None:
        history.assuming(store.pending_budget).to_claim(name, digest, settings.privacy)
        try:
            pilot, draw = history.find("pilot", name), None
            if not history.find("settle", name):
                draw = prepare(_record(store, name, pilot.draw) if pilot and pilot.draw else None)
            history = _claimed(store, name, digest, settings.privacy, history)
            if isinstance(draw, FirstStage):
                draw = _after_pilot(store, name, history, draw, prepare)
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


def answer_once(
    store: StoreTables, name: str, digest: str, privacy: Privacy, prepare: Callable[[], Callable[[], Floats]]
) -> Floats:
    """The same steps for a few noisy numbers, which the ledger itself holds. `prepare` gives the way to draw them."""
    store.require_work_area()
    key, history = release_key(name), store.history()
    history.assuming(store.pending_budget).to_claim(name, digest, privacy)
    result = getattr(history.find("result", name), "draw", None)
    if not result:
        if not (token := getattr(history.find("settle", name), "draw", None)):
            draw, token = prepare(), secret_token()
            history = _claimed(store, name, digest, privacy, history)
            store.work.write(key, token, _frame(store.spark, [sums_row({"answer": draw()})]))
            token = store.ledger.settle(history, name, token)
        answer = json.dumps(_record(store, name, token)["answer"].tolist())
        result = store.ledger.settle(store.history(), name, answer, "result")
    store.work.clear(key)
    return np.array(json.loads(result))


def _stored(store: StoreTables, name: str, settings: Settings) -> Release | None:
    release = store.find(name, reused=True)
    if release and contents_of(release).manifest.digest() != settings.digest():
        raise BadSettings(f'The name "{name}" is taken by a release with other settings. Choose a new name.') from None
    return release


def _claimed(store: StoreTables, name: str, digest: str, privacy: Privacy | None, history: History) -> History:
    store.create()
    if store.pending_budget:
        history = store.ledger.set_budget(history, store.pending_budget)
    return store.ledger.claim(history, name, digest, privacy)


def _after_pilot(store: StoreTables, name: str, history: History, stage: FirstStage, prepare: Prepare) -> Draw:
    log.info("Drawing the pilot")
    token, record = secret_token(), stage.draw()
    store.work.write(release_key(name), token, _frame(store.spark, [sums_row(record)]))
    if (settled := store.ledger.settle(history, name, token, "pilot")) == token:
        return stage.rest(record)
    draw = prepare(_record(store, name, settled))
    assert isinstance(draw, Draw)
    return draw


def _record(store: StoreTables, name: str, token: str) -> Sums:
    with suppress(AnalysisException):
        if record := draw_sums(store.work.read(release_key(name), token), many=False):
            return record
    raise _gone(name)


def _gone(name: str) -> AggsparkError:
    return AggsparkError(
        f'The noise for "{name}" was drawn, but is gone from the work area, and a second draw would cost more '
        "privacy. Open the store with the work area that the first run used, or publish under a new name."
    )


def _publish(store: StoreTables, name: str, settings: Settings, history: History, draw: Draw | None) -> Release:
    key, token, sums = release_key(name), secret_token(), None
    if draw and not history.find("settle", name):
        log.info("Aggregating %s rows%s", f"{draw.rows:,}", " and adding noise" if settings.privacy else "")
        try:
            store.work.write(key, token, _described(draw))
            many = needs_second_stage(draw.rows, draw.description.encoding.width)
            sums = draw_sums(store.work.read(key, token), many)
            floor = (settings.bagging or {}).get("min_size", 1)
            pilot = draw.description.pilot
            counted = sums.get("rows") == draw.rows and sums.get("pilot_rows") == (pilot and pilot.rows)
            if not counted or sums.get("min_size", np.inf) < floor:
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
        raise _gone(name)
    log.info("Writing the release")
    description = Description.model_validate_json(sums.pop("description").tobytes())
    return Release(store.copy(blobs, manifest_of(name, settings, description, sums), sums), resumed=settled != token)


def _described(draw: Draw) -> DataFrame:
    """The draw with its own description, so that a job which never saw the input can finish publishing it."""
    text = np.frombuffer(draw.description.model_dump_json().encode(), np.uint8)
    row = sums_row({"description": text, "expected_rows": np.asarray(draw.rows)})
    return draw.blobs.unionByName(_frame(draw.blobs.sparkSession, [row, *draw.ready]))


def _frame(spark: SparkSession, blobs: list[pa.RecordBatch]) -> DataFrame:
    return spark.createDataFrame(pa.Table.from_batches(blobs), DRAW_SCHEMA)


def draw_sums(blobs: DataFrame, many: bool) -> Sums:
    return sum_over(blobs.select("sums").where(F.col("sums").isNotNull()), stored_sums, many)


def manifest_of(name: str, settings: Settings, description: Description, sums: Sums) -> Manifest:
    return Manifest(
        **dict(settings),
        **dict(description),
        format_version=settings.oldest_format,
        name=name,
        created_at=datetime.now(UTC),
        rows=int(sums["rows"]),
        bags=int(sums.get("bags", 0)),
        smallest_bag=int(sums.get("min_size", 0)),
        largest_bag=int(sums.get("max_size", 0)),
        privacy_statement=privacy_statement(settings),
    )
