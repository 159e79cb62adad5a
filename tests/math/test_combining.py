"""One encoding for several releases."""

from datetime import UTC, datetime

import numpy as np
import pytest

import aggspark as ag
from aggspark.features.encoding import Encoding, NumericTerm
from aggspark.fitting.data.combining import carried_over, common_encoding, shortcoming
from aggspark.releases.manifest import Manifest


def manifest(centre=0.0, scale=1.0, dtype="double", absent=()):
    return Manifest(
        label=ag.Label("y"),
        features=ag.Features(["x"]),
        encoding=Encoding(
            numeric=[NumericTerm(column="x", dtype=dtype)], centre=[centre], scale=[scale], absent=absent
        ),
        name="day",
        created_at=datetime.now(UTC),
        rows=100,
        bags=10,
        smallest_bag=10,
        largest_bag=10,
        privacy_statement="",
    )


def test_the_scale_is_that_of_the_pooled_rows():
    assert common_encoding([manifest(-4, 3), manifest(4, 3)]).scale == (5,)


def test_a_column_that_came_standardised_is_not_taken_for_a_constant():
    assert common_encoding([manifest(1e-15), manifest(-3e-15)]).scale == pytest.approx((1,))


def test_days_do_not_combine_with_seconds():
    with pytest.raises(ag.AggsparkError, match=r"in days.*in seconds"):
        common_encoding([manifest(dtype="date"), manifest(dtype="timestamp")])


def test_a_day_with_an_empty_column_moves_neither_its_scale_nor_its_type():
    common = common_encoding([manifest(20_000, 3, "date"), manifest(dtype="void", absent=[0])])
    assert (common.centre, common.scale, common.absent, common.numeric[0].dtype) == ((20_000,), (3,), (), "date")


def test_a_model_predicts_an_empty_column_at_its_own_centre():
    intercept, weights = carried_over(manifest(10).encoding, 1.0, np.array([2.0]), manifest(absent=[0]).encoding)
    assert (intercept, weights.tolist()) == (21, [0])


def test_a_model_of_days_cannot_predict_a_release_of_seconds():
    assert "other units" in shortcoming(manifest(dtype="timestamp").encoding, manifest(dtype="date").encoding)
