# Databricks notebook source
# MAGIC %md
# MAGIC # Two weeks of daily retraining
# MAGIC Generated clicks, of whose conversions half come late. The bid matters more each day. Day 5 has no data, day 9
# MAGIC has lost its labels, and day 12 is run twice. `conf/daily.toml` does the same as a scheduled job.

# COMMAND ----------

from pyspark.sql import functions as F

import aggspark as ag

spark = globals().get("spark") or ag.local_session()
store = ag.Store(spark, "out/two-weeks", budget=ag.Budget(epsilon=1.5))  # on Databricks: schema="main.ads_releases"

clicks = spark.range(140_000, numPartitions=2).selectExpr("id", "1 + id % 14 AS day", "randn(1) AS bid", "id % 5 AS ad")
clicks = clicks.selectExpr("*", "1 / (1 + exp(2.2 - (0.12 * day - 0.5) * bid - 0.3 * ad)) AS truth")
clicks = clicks.selectExpr("*", "make_date(2026, 12, day) AS clicked", "rand(2) < truth AND day != 9 AS converts")
clicks = clicks.selectExpr("*", "IF(converts, date_add(clicked, int(6 * rand(3))), NULL) AS converted")
clicks = clicks.withColumn("absent", F.col("day") == 5)

# COMMAND ----------

# MAGIC %md
# MAGIC A day's clicks are bagged once, with the conversions of days 0 to 2. Five days on, the same bags get the rest.

# COMMAND ----------


def publish(day, window, bagging, epsilon):
    return ag.publish(
        clicks.where((F.col("day") == day) & ~F.col("absent")),
        store=store,
        name=f"day {day}, from {window[0]}",
        id="id",
        label=ag.Label(click_time="clicked", conversion_time="converted", window=window),
        features=ag.Features(numeric=["bid"], categorical=["ad"]),
        bagging=bagging,
        privacy=ag.Privacy(epsilon, scope=f"day {day}"),
    )


# COMMAND ----------

# MAGIC %md
# MAGIC Each new model is fitted on the days before, and judged on today's release. `fit` adds up each day's windows,
# MAGIC scales up the days that lack the later one, and leaves out the day whose labels are missing.

# COMMAND ----------

runs = sorted([*range(1, 15), 12])
early, late, current = {}, {}, None
for day in runs:
    if day - 5 in early:
        late[day - 5] = publish(day - 5, (3, 7), ag.SameBags(early[day - 5]), 0.5)
    try:
        early[day] = today = publish(day, (0, 2), ag.GuidedBags(5, guide=current), 1.0)
    except ag.AggsparkError as error:
        print(day, error)
        continue
    before = [release for releases in (early, late) for other, release in releases.items() if other < day]
    if today.reused or not before:
        print(day, "is stored already" if today.reused else "is the first")
        continue
    model = ag.fit(before, family="binomial", decay=0.8)
    better = [ag.compare(model, rival, today)["better"] for rival in {None, current}]
    current = current if False in better else model
    print(day, "replaced" if current is model else "kept")

# COMMAND ----------

print(current.summary())
predicted, expected = (
    current.transform(clicks.where(F.col("day") == day)).selectExpr("sum(prediction)", "sum(truth)").first()
)
print(f"The model predicts {predicted:,.0f} conversions for the last day, of {expected:,.0f}.")
