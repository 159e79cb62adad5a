"""Exposures and bounds through Spark, a store and every way of serving."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import mean_tweedie_deviance

import aggspark as ag
from benchmarks.gate import draw_labels
from tests.support import by_id, in_a_file

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"id": range(6000), "a": RNG.normal(size=6000), "years": RNG.uniform(0.05, 1, 6000)})
TABLE["paid"] = 100 * draw_labels("tweedie", (3 * np.exp(0.6 * TABLE.a) * TABLE.years).to_numpy(), RNG)
LABEL = ag.Label("paid", exposure="years")


@pytest.fixture(scope="module")
def policies(spark, tmp_path_factory):
    return in_a_file(spark, TABLE, tmp_path_factory.mktemp("policies"))


def test_a_model_with_an_exposure_predicts_alike_everywhere(policies, publish, tmp_path):
    release = publish(policies, id="id", label=LABEL, bagging=ag.KMeansBags(5))
    for learner in ("linear", ag.Trees(depth=3, rounds=30)):
        ag.fit(release, ag.Tweedie(1.4), learner=learner).save(tmp_path / "model")
        model = ag.Model.load(tmp_path / "model")
        model.to_onnx(tmp_path / "model.onnx")
        expected = model.predict(TABLE)
        [exported] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, model.onnx_inputs(TABLE))
        for found in (exported, by_id(model.transform(policies)).prediction, model.to_sklearn().predict(TABLE)):
            np.testing.assert_allclose(found, expected, rtol=1e-5)
        assert np.corrcoef(expected, np.exp(0.6 * TABLE.a) * TABLE.years)[0, 1] > 0.85 and [*model.importances] == ["a"]
    deviance = mean_tweedie_deviance(TABLE.paid, expected, power=1.4)
    assert ag.evaluate(model, policies)["deviance"] == pytest.approx(deviance)
    constant = mean_tweedie_deviance(TABLE.paid, TABLE.years * TABLE.paid.sum() / TABLE.years.sum(), power=1.4)
    found = ag.compare(model, None, policies)
    assert found["difference"] == pytest.approx(deviance - constant) and found["better"] is True


def test_an_exposure_of_zero_is_refused(policies, publish):
    with pytest.raises(ag.AggsparkError, match='"years" has 2 values that are null, 0 or negative'):
        publish(
            policies.selectExpr("a", "paid", "IF(id < 2, 0, years) AS years"), label=LABEL, bagging=ag.RandomBags(5)
        )


@pytest.mark.portable
def test_bounds_are_charged_once(spark, policies, tmp_path):
    store = ag.Store(spark, tmp_path / "store", budget=ag.Budget(3))
    settings = {"store": store, "name": "bounds", "label": "paid", "privacy": ag.Privacy(2)}
    low, high = ag.choose_bounds(policies, **settings)
    assert low == 0 and np.mean(TABLE.paid[TABLE.paid > 0] <= high) > 0.98 and high <= TABLE.paid.max()
    assert 0 < ag.choose_bounds(policies.limit(0), **settings, share=0.5)[1] < high
    with pytest.raises(ag.AggsparkError, match="remaining 1, shortfall 1"):
        ag.choose_bounds(policies, **settings | {"name": "again"})
    assert store.releases() == [] and not any((tmp_path / "store_work").iterdir())
