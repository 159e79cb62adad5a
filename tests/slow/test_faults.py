"""Killed drivers and racing jobs, as real processes."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import aggspark as ag
from aggspark.releases.pilot import Tally
from aggspark.releases.release import contents_of
from tests.slow.publisher import DEATHS, ROWS, publish
from tests.support import files_under, labels_in_files


def start(folder, *words):
    command = [sys.executable, "-m", "tests.slow.publisher", str(folder), *words]
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True, start_new_session=True
    )


def assert_one_whole_release(store, folder):
    [name] = store.releases()
    release = store.open(name)
    bags = release.bags.toPandas()
    assert (len(bags), bags["size"].sum(), bags["size"].min(), release.members.count()) == (200, ROWS, 10, ROWS)
    assert sorted(labels_in_files(folder / "store").label) == sorted(bags.label)
    assert [row.epsilon for row in store.ledger().collect()] == [1.0]
    assert not files_under(folder / "store_work")


@pytest.mark.parametrize("step", DEATHS)
def test_a_killed_driver_is_finished_by_a_rerun(spark, tmp_path, step):
    store = ag.Store(spark, tmp_path / "store", budget=ag.Budget(1.0))
    assert start(tmp_path, "day", f"die={step}").wait(300) == -signal.SIGKILL
    assert store.releases() == (["day"] if step == "manifest" else [])
    publish(spark, tmp_path, "day")
    assert_one_whole_release(store, tmp_path)


def test_a_lost_draw_is_never_drawn_again(spark, tmp_path):
    assert start(tmp_path, "day", "die=bags").wait(300) == -signal.SIGKILL
    shutil.rmtree(tmp_path / "store_work")
    with pytest.raises(ag.AggsparkError, match="gone from the work area"):
        publish(spark, tmp_path, "day")
    assert len(labels_in_files(tmp_path / "store")) == 200


def test_a_rerun_goes_on_from_the_pilot_that_was_drawn(spark, tmp_path, monkeypatch):
    store, draws, draw = ag.Store(spark, tmp_path / "store", budget=ag.Budget(1.0)), [], Tally.draw
    assert start(tmp_path, "day", "die=draw", "guided=yes").wait(300) == -signal.SIGKILL
    monkeypatch.setattr(Tally, "draw", lambda *arguments: draws.append(1) or draw(*arguments))
    release = publish(spark, tmp_path, "day", guided=True)
    assert not draws and contents_of(release).manifest.pilot and release.members.count() == ROWS
    assert sorted(labels_in_files(tmp_path / "store").label) == sorted(release.bags.toPandas().label)
    assert [row.epsilon for row in store.ledger().collect()] == [1.0] and not files_under(tmp_path / "store_work")


def race(folder, names, meet, *words):
    jobs = [start(folder, name, f"rival={index}", f"meet={meet}", *words) for index, name in enumerate(names)]
    return sorted(job.communicate(timeout=400)[0] for job in jobs)


def test_one_of_two_jobs_gets_the_last_of_a_budget(spark, tmp_path):
    store = ag.Store(spark, tmp_path / "store", budget=ag.Budget(1.0))
    winner, loser = race(tmp_path, "ab", "settle")
    assert winner.startswith("published") and "shortfall 1" in loser
    assert_one_whole_release(store, tmp_path)


def test_two_jobs_that_both_drew_publish_one_draw(spark, tmp_path):
    first, second = race(tmp_path, "aa", "settle")
    assert first == second and first.startswith("published")
    assert_one_whole_release(ag.Store(spark, tmp_path / "store"), tmp_path)


def test_two_jobs_that_both_drew_a_pilot_publish_one(spark, tmp_path):
    first, second = race(tmp_path, "aa", "settle", "guided=yes")
    assert first == second and first.startswith("published")
    bags = ag.Store(spark, tmp_path / "store").open("a").bags.toPandas()
    assert bags["size"].sum() == ROWS and sorted(labels_in_files(tmp_path / "store").label) == sorted(bags.label)
