"""The benchmarks' fast path is the product without its tables."""

import numpy as np
import pytest
from pyspark.sql import functions as F

import aggspark as ag
from aggspark.bagging import shards
from benchmarks.in_memory import Rows, slopes

FEATURES = ["x0", "x1", "x2", "colour"]


@pytest.mark.parametrize("design", [{"bagging": ag.KMeansBags(7)}, {"aggregate": "mean_operator"}], ids=str)
def test_it_gives_the_model_that_spark_gives(publish, rows, monkeypatch, design):
    monkeypatch.setattr(shards, "SHARD_ROWS", 1000)
    expected = ag.fit(publish(rows, id="id", label="bought", features=FEATURES, **design), "binomial")
    keyed = rows.withColumn("key", F.xxhash64(F.lit(0).cast("long"), F.col("id").cast("string")))
    table = keyed.toPandas().sort_values("key")
    found = ag.fit(Rows.of(table[FEATURES], table.key.to_numpy()).publish(table.bought, **design), "binomial")
    np.testing.assert_allclose(slopes(found), slopes(expected), atol=1e-7)
