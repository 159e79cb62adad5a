"""A publishing job in a process of its own, which can die at a chosen step or wait for a rival.

python -m tests.slow.publisher FOLDER NAME [die=STEP] [guided=yes] [rival=ME meet=settle]
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import aggspark as ag
from aggspark.core.tables import Table
from aggspark.privacy.ledger import Ledger
from aggspark.releases.work import WorkFolder
from tests.support import linear_table, quick_session

ROWS = 2003


def publish(spark, folder, name, guided=False):
    return ag.publish(
        spark.createDataFrame(linear_table(ROWS)),
        store=ag.Store(spark, Path(folder, "store")),
        name=name,
        id="id",
        label=ag.Label("bought", (0, 1)),
        features=["x0", "x1"],
        bagging=(ag.GuidedBags if guided else ag.RandomBags)(10),
        privacy=ag.Privacy(1.0),
    )


def die():
    os.killpg(0, signal.SIGKILL)  # The JVM and its workers too.


def die_after(owner, method, when=lambda self: True):
    original = getattr(owner, method)

    def doomed(self, *args, **kwargs):
        result = original(self, *args, **kwargs)
        if when(self):
            die()
        return result

    setattr(owner, method, doomed)


def die_on_sight(folder, pattern):
    """Die while Spark is writing, as soon as a file appears."""

    def watch():
        while not any(Path(folder).glob(pattern)):
            time.sleep(0.002)
        die()

    threading.Thread(target=watch, daemon=True).start()


def meet_before(method, folder, me):
    original = getattr(Ledger, method)

    def together(*args):
        Path(folder, f"{method}-{me}").touch()
        deadline = time.monotonic() + 120
        while len(list(Path(folder).glob(f"{method}-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.001)
        return original(*args)

    setattr(Ledger, method, together)


DEATHS = {
    "drawing": lambda folder: die_on_sight(folder, "store_work/**/*.parquet"),
    "draw": lambda folder: die_after(WorkFolder, "write"),
    "settle": lambda folder: die_after(Ledger, "settle"),
    "copying": lambda folder: die_on_sight(folder, "store/bags/*/*.parquet"),
    **{
        name: lambda folder, name=name: die_after(Table, "append_once", lambda table: table.address.endswith(name))
        for name in ("bags", "members", "manifest")
    },
}

if __name__ == "__main__":
    folder, name, *rest = sys.argv[1:]
    options = dict(option.split("=") for option in rest)
    if "die" in options:
        DEATHS[options["die"]](folder)
    for method in options.get("meet", "").split():
        meet_before(method, folder, options["rival"])
    try:
        release = publish(quick_session(), folder, name, "guided" in options)
        print("published", release.bags.agg({"label": "max"}).first()[0])
    except ag.AggsparkError as error:
        print("refused", error)
