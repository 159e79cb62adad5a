"""One encoding for several releases."""

from datetime import UTC, datetime

import pytest

import aggspark as ag
from aggspark.features.encoding import Encoding, NumericTerm
from aggspark.fitting.combining import common_encoding
from aggspark.releases.manifest import Manifest


def manifest(centre=0.0, scale=1.0, dtype="double"):
    return Manifest(
        label=ag.Label("y"),
        features=ag.Features(["x"]),
        encoding=Encoding(numeric=[NumericTerm(column="x", dtype=dtype)], centre=[centre], scale=[scale]),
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
