"""Bags of rows that share a key, such as a campaign."""

from pydantic import Field
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from aggspark.bagging.strategy import Bagging
from aggspark.core.frames import as_text, find_scalar
from aggspark.core.spec import Columns
from aggspark.features.encoding import MISSING


class GroupBags(Bagging):
    """One bag for each value of the columns `by`, however large. Null is a value like any other.

    Groups under `min_size` are merged with the other small groups that share all but their last column, and so
    on up to one remainder. A remainder under `min_size` joins the smallest bag.
    """

    strategy = "group"

    by: Columns = Field(min_length=1)

    def columns(self) -> list[str]:
        return list(self.by)

    def guide_column(self, df: DataFrame) -> tuple[DataFrame, Column]:
        return df, group_key(df, self.by)

    def with_bags(self, rows: DataFrame) -> DataFrame:
        """Rows with a `guide`, plus their `bag_id` and its `bag_size`."""
        groups = rows.groupBy("guide").count().withColumn("bag_id", F.lit(None).cast("long"))
        for length in range(len(self.by), 0, -1):
            prefix = F.slice("guide", 1, length)
            loose = F.sum(F.when(F.col("bag_id").isNull(), F.col("count"))).over(Window.partitionBy(prefix))
            groups = groups.withColumn("bag_id", F.coalesce("bag_id", F.when(loose >= self.min_size, bag_id(prefix))))
        sizes = groups.groupBy("bag_id").agg(F.sum("count").alias("size"))
        first, *others = sizes.orderBy(F.col("bag_id").isNotNull(), "size", "bag_id").head(2)
        remainder = others[0].bag_id if first.bag_id is None and first.size < self.min_size else 0
        bags = groups.withColumn("bag_id", F.coalesce("bag_id", F.lit(remainder)))
        bags = bags.select("guide", "bag_id", F.sum("count").over(Window.partitionBy("bag_id")).alias("bag_size"))
        return rows.join(bags, "guide", "inner").drop("guide")


def group_key(df: DataFrame, names: tuple[str, ...]) -> Column:
    return F.array(*(F.coalesce(as_text(find_scalar(df, name, "Key")), F.lit(MISSING)) for name in names))


def bag_id(*key: Column) -> Column:
    """A positive id that depends on the key alone, so no pass has to number the bags."""
    return F.shiftrightunsigned(F.xxhash64(*key), 1)
