"""The intervals of `compare` and of metrics from releases, by simulation."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, mean_tweedie_deviance

from aggspark.analysis.intervals import bag_metrics, contrast, contrast_sums, metric_sums
from aggspark.fitting.objective.families import FAMILIES
from benchmarks.gate import draw_labels, error_rates


@pytest.mark.parametrize(
    ("name", "power"), [("binomial", None), ("gaussian", 0), ("poisson", 1), ("tweedie", 1.5), ("gamma", 2)]
)
def test_on_bags_of_one_the_difference_is_that_of_the_rows(name, power):
    rng = np.random.default_rng(0)
    first, second = rng.uniform(0.05, 0.9, (2, 500))
    y, ones = draw_labels(name, first, rng), np.ones(500)
    bags = pa.table(
        {"size": ones, "count": ones, "label": y, "noise_variance": 0 * ones, "first": first, "second": second}
    )
    losses = [
        log_loss(y, each) if power is None else mean_tweedie_deviance(y, each, power=power) for each in (first, second)
    ]
    assert contrast(contrast_sums(FAMILIES[name], bags), FAMILIES[name]).value == pytest.approx(losses[0] - losses[1])


@pytest.mark.parametrize(
    ("family", "rows", "size", "epsilon"),
    [
        ("binomial", 2000, 10, 1),
        ("binomial", 2000, 10, 0.1),
        ("binomial", 2000, 200, 1),
        ("tweedie", 2000, 10, 5),
        ("gaussian", 400, 40, 5),
    ],
)
def test_models_that_are_as_good_are_seldom_told_apart(family, rows, size, epsilon):
    rates = error_rates(family, 0.2, rows, size, epsilon, trials=400)
    assert rates["wrong"] < 0.08 and rates["covered"] > 0.91


def test_better_goes_to_the_true_model_in_either_place_and_to_neither_of_equals():
    rng, ones = np.random.default_rng(0), np.ones(2000)
    truth = rng.uniform(0.05, 0.9, 2000)
    bags = {"size": ones, "count": ones, "label": draw_labels("binomial", truth, rng), "noise_variance": 0 * ones}

    def better(first, second):
        sums = contrast_sums(FAMILIES["binomial"], pa.table(bags | {"first": first, "second": second}))
        return contrast(sums, FAMILIES["binomial"]).better

    assert (better(truth, 0.5 * ones), better(0.5 * ones, truth)) == (True, False)
    assert better(truth, truth) is None and better(truth + 0.02, truth - 0.02) is None


def test_a_better_model_is_found_unless_noise_hides_it():
    clear, noisy = (error_rates("binomial", 0.2, 20_000, 10, epsilon, trials=60) for epsilon in (1, 0.02))
    assert clear["found"] > 0.9 and noisy["found"] < 0.2


@pytest.mark.parametrize(("rate", "noise"), [(0.2, 1.0), (0.2, 0.0), (0.002, 3.0)])
def test_the_intervals_of_metrics_hold_the_truth(rate, noise):
    rng, size, covered = np.random.default_rng(0), np.full(300, 20), []
    truth = rng.uniform(0.2, 1.8, 300) * rate
    expected = {"calibration": 1.3, "bag_mse_less_noise": np.mean((0.3 * truth) ** 2 + truth * (1 - truth) / 20)}
    expected["bag_mse"] = expected["bag_mse_less_noise"] + 2 * (noise / 20) ** 2
    for _ in range(400):
        label = (rng.binomial(20, truth) + rng.laplace(0, noise, 300)) / 20
        bags = {"size": size, "label": label, "noise_variance": 2 * (noise / size) ** 2, "prediction": 1.3 * truth}
        found = bag_metrics(metric_sums(pa.table(bags)), FAMILIES["binomial"])
        assert found["calibration"] > 0
        covered.append([found[f"{name}_low"] <= value <= found[f"{name}_high"] for name, value in expected.items()])
    assert (np.mean(covered, axis=0) > 0.9).all() and (np.mean(covered, axis=0)[1:] < 0.99).all()
