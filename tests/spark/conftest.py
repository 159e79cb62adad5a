"""One Spark session for all the tests, and a store for each file. AGGSPARK_CONNECT=1 uses Spark Connect."""

import os
import uuid

import pytest
from pyspark.sql import SparkSession

import aggspark as ag
from aggspark.app.session import local_settings
from tests.support import QUICK, linear_table, quick_session


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    config = {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
    if not os.environ.get("AGGSPARK_CONNECT"):
        yield quick_session(**config)
        return
    from pyspark.errors import PySparkException
    from pyspark.sql.connect.dataframe import DataFrame

    def refuse(*args, **kwargs):
        raise PySparkException("Caching is not available, as on serverless compute.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", os.sys.executable)
        for name in ("persist", "cache", "checkpoint", "localCheckpoint"):
            patch.setattr(DataFrame, name, refuse)
        settings = {**local_settings(), **QUICK, **config, "spark.connect.grpc.binding.address": "127.0.0.1"}
        session = SparkSession.builder.remote("local[2]").config(map=settings).getOrCreate()
        yield session
        session.stop()


@pytest.fixture
def compiled(spark):
    """For a test on so many values that Spark's generated code pays for itself."""
    settings = {"spark.sql.codegen.wholeStage": "true", "spark.sql.codegen.factoryMode": "FALLBACK"}
    for name, value in settings.items():
        spark.conf.set(name, value)
    yield
    for name in settings:
        spark.conf.set(name, QUICK[name])


@pytest.fixture(scope="module")
def store(spark, tmp_path_factory):
    """A ledger of hundreds of entries would slow every publish."""
    return ag.Store(spark, tmp_path_factory.mktemp("lake") / "store")


@pytest.fixture(scope="module")
def publish(store):
    """`ag.publish` into the shared store under a fresh name, by default without privacy."""
    return lambda df, **settings: ag.publish(
        df, **{"store": store, "name": uuid.uuid4().hex, "privacy": None, **settings}
    )


@pytest.fixture(scope="session")
def table():
    return linear_table(3000)


@pytest.fixture(scope="session")
def rows(spark, table):
    return spark.createDataFrame(table)
