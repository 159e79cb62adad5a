"""A scratch store on real Spark and Delta, and pandas tables published to it through the public API."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame

import aggspark as ag
from benchmarks.datasets import Dataset


@dataclass(frozen=True)
class Lake:
    folder: str

    def new_release(self) -> dict[str, Any]:
        """A store for each release, so that none is slowed by the log of the others."""
        return {"store": ag.Store(ag.local_session(), f"{self.folder}/{uuid.uuid4().hex}"), "name": "trial"}

    def table(self, frame: pd.DataFrame) -> DataFrame:
        """Through a file: Spark would evaluate a local table's expressions on the driver, again for every job."""
        path = f"{self.folder}/{uuid.uuid4().hex}.parquet"
        frame.to_parquet(path)
        return ag.local_session().read.parquet(path)

    def publish(self, data: Dataset, train: pd.DataFrame, **settings: Any) -> ag.Release:
        rows, label = self.table(train.assign(row_id=range(len(train)))), ag.Label(data.label, data.bounds)
        settings = {"features": ag.Features(data.numeric, data.categorical), **settings}
        return ag.publish(rows, **self.new_release(), id="row_id", label=label, **settings)


@contextmanager
def scratch_lake() -> Iterator[Lake]:
    with tempfile.TemporaryDirectory() as folder:
        yield Lake(folder)
