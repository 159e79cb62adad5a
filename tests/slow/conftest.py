from tests.spark.conftest import compiled, publish, rows, spark, store, table

__all__ = ["compiled", "publish", "rows", "spark", "store", "table"]
