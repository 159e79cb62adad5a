"""What goes wrong in a daily schedule: late days, reruns, changed features and empty columns."""

from pathlib import Path

import pandas as pd
import pytest
from pyspark.sql import functions as F

import aggspark as ag
from aggspark.app.demo import generate_clicks
from tests.spark.test_jobs import CONF, run
from tests.spark.test_jobs import FIRST_DAILY_JOB as JOB

__all__ = ["run"]


def served():
    return ag.Model.load("out/conversion-model")._fitted.releases


def test_the_served_model_survives_a_backfill_a_swamped_day_and_new_features(spark, run, tmp_path):
    spark.createDataFrame(generate_clicks(12_000)).write.format("delta").save(str(tmp_path / "lake/clicks"))
    assert run("run", JOB, params__day="2026-12-22")[0] == 0
    code, out, _ = run("run", JOB, params__day="2026-12-21")
    assert code == 0 and "is not saved" in out and served() == ("2026-12-22",)
    assert run("fit", JOB, params__day="2026-12-22")[0] == 0 and served() == ("2026-12-21", "2026-12-22")
    assert 'no release "2026-12-23"' in run("fit", JOB, params__day="2026-12-23")[2]

    code, _, err = run("run", JOB, params__day="2026-12-23", privacy__epsilon=1e-5, model__last=1)
    assert code == 1 and "is kept" in err and served() == ("2026-12-21", "2026-12-22")

    code, _, err = run("run", JOB, params__day="2026-12-24", features__numeric='["bid"]')
    assert code == 0 and 'leaves out "2026-12-22"' in err and served() == ("2026-12-24",)


@pytest.mark.parametrize("method", ["aggregate", "bag"])
def test_an_empty_column_on_one_day_counts_as_its_mean(spark, publish, method):
    days = spark.range(8000).selectExpr("id", "randn(1) AS a", "1000 + randn(2) AS b")
    days = days.withColumn("y", F.col("a") + 2 * (F.col("b") - 1000))
    settings = {"id": "id", "label": "y", "bagging": ag.KMeansBags(10)}
    full = publish(days.where("id < 4000"), **settings)
    with pytest.warns(ag.AggsparkWarning, match='"b" has no values'):
        empty = publish(days.where("id >= 4000").withColumn("b", F.lit(None).cast("double")), **settings)
    model = ag.fit([full, empty], method=method)
    assert model.coefficients == pytest.approx({"a": 1, "b": 2}, abs=0.1)
    assert ag.evaluate(model, empty)["bag_mse"] < 1


def test_predictions_are_written_beside_an_empty_csv_column(spark, run, tmp_path):
    pd.DataFrame({"x": range(100), "note": None, "quality": 5}).to_csv("winequality-white.csv", sep=";", index=False)
    code, _, err = run("run", CONF / "wine.toml", features__numeric='["x"]', predict__output="scores")
    assert code == 0, err
    assert spark.read.format("delta").load(str(tmp_path / "scores")).where("note IS NULL").count() == 100


def test_a_row_that_was_taken_for_the_header_is_never_shown(run):
    Path("winequality-white.csv").write_text("red;secret;yes\nblue;other;no\n")
    job = CONF / "wine.toml"
    for code, _, err in (
        run("run", job),
        run("run", job, input__where="x > 1"),
        run("init", "winequality-white.csv", "--sep", ";"),
    ):
        assert code == 1 and "secret" not in err and "yes" not in err


def test_sorting_by_a_model_of_exact_labels_warns(rows, publish):
    settings = {"id": "id", "label": ag.Label("y", (-10, 10))}
    model = ag.fit(publish(rows, bagging=ag.RandomBags(10), **settings))
    with pytest.warns(ag.AggsparkWarning, match="epsilon does not hold"):
        publish(rows, bagging=ag.SortedBags(10, by=model), privacy=ag.Privacy(1), **settings)


def test_a_store_at_a_root_must_name_its_work_area(spark, rows, publish):
    with pytest.raises(ag.AggsparkError, match="is a root"):
        publish(rows, store=ag.Store(spark, "unknown://bucket/"), label="y", bagging=ag.RandomBags(10))


def test_a_level_that_no_bag_tells_apart_has_an_infinite_standard_error(spark, publish):
    rows = spark.range(4000).selectExpr("id", "id % 4 AS kind", "CAST(id % 4 = 0 AS int) AS twin", "randn(1) AS y")
    features = ag.Features(numeric=["twin"], categorical=["kind"])
    errors = ag.fit(publish(rows, id="id", label="y", features=features, bagging=ag.RandomBags(10))).standard_errors
    assert [error == float("inf") for error in errors.values()] == [True, True, False, False, False]
