import pytest

import aggspark as ag
from aggspark.bagging import shards
from tests.spark.test_privacy import assert_label_free

LABEL_FREE = [
    ag.RandomBags(10, super_bags=True),
    ag.KMeansBags(10),
    ag.ProjectionBags(10),
    ag.SortedBags(10, by="x2"),
    ag.GroupBags(10, by=["colour", "x2"]),
]


@pytest.mark.parametrize("id", ["id", None])
@pytest.mark.parametrize("bagging", LABEL_FREE, ids=lambda bagging: bagging.strategy)
def test_nothing_public_depends_on_labels(spark, publish, monkeypatch, bagging, id):
    monkeypatch.setattr(shards, "SHARD_ROWS", 800)
    assert_label_free(spark, publish, bagging, id)
