"""One store, from which members are erased and then releases deleted. tests/slow has the other kinds, and faults."""

from datetime import UTC, datetime

import numpy as np
import pytest

import aggspark as ag
from aggspark.releases.release import contents_of
from tests.support import by_id, holders, in_a_file, linear_table

pytestmark = pytest.mark.portable

TABLE = linear_table(6000).assign(id=lambda t: "row-" + t.id.astype(str).str.zfill(4))
TABLE.loc[0, ["colour", "x0"]] = ["a colour of its own", 3.141592653589]
ERASED = TABLE.id[TABLE.x0 > 1.3]
SETTINGS = {"id": "id", "label": "y", "features": ["x0", "x1", "x2", "colour"], "bagging": ag.RandomBags(3)}


def test_erase_and_then_delete(spark, tmp_path):
    rows, store = in_a_file(spark, TABLE, tmp_path), ag.Store(spark, tmp_path / "lake/store")
    first = ag.publish(rows, store=store, name="first", privacy=None, **SETTINGS)
    later = {"label": ag.Label("bought", (0, 1)), "bagging": ag.SameBags("first"), "privacy": ag.Privacy(9)}
    second, before = ag.publish(rows, store=store, name="second", **later), by_id(first.members)
    assert holders(tmp_path / "lake", "row-0000") and holders(tmp_path / "lake", "of its own")

    assert store.erase([*ERASED, "nobody"]) == {"first": len(ERASED)}
    for text in ("row-0000", "of its own", "3.141592653589"):
        assert not holders(tmp_path / "lake", text)
    members, lost = by_id(first.members), before.bag_id[before.id.isin(ERASED)]
    assert set(members.id) == set(TABLE.id) - set(ERASED)
    assert set(by_id(second.bags, "bag_id").bag_id) == set(members.bag_id.dropna()) == set(before.bag_id) - set(lost)
    sums, in_bags = contents_of(first).statistics, members.dropna()
    encoding = contents_of(first).manifest.encoding
    assert sums["gram"][1, 1] == pytest.approx((((in_bags.x0 - encoding.centre[0]) / encoding.scale[0]) ** 2).sum())
    slopes = [ag.fit(each, family, l2=0).coefficients for each, family in ((first, "gaussian"), (second, "binomial"))]
    for fitted, slack in zip(slopes, (0.08, 0.6), strict=True):
        np.testing.assert_allclose([fitted[name] for name in ("x0", "x1", "x2")], [1, -2, 0.5], atol=slack)

    with pytest.warns(ag.AggsparkWarning, match="went with it"):
        assert store.delete("first") == ["first", "second"]
    assert store.releases() == [] and not holders(tmp_path / "lake", "row-")
    assert not [path for name in ("bags", "members") for path in (tmp_path / "lake/store" / name).glob("*=*")]
    assert [(row.name, row.deleted) for row in store.ledger().collect()] == [("first", True), ("second", True)]
    for refused in (
        lambda: ag.publish(rows, store=store, name="first", privacy=None, **SETTINGS),
        lambda: ag.fit(first),
    ):
        with pytest.raises(ag.AggsparkError, match="deleted"):
            refused()


def test_what_is_no_name_time_or_id_is_refused(spark, store):
    for refused, message in (
        (lambda: store.delete("absent"), "no release"),
        (lambda: store.expire("last week"), "not a date"),
        (lambda: store.erase([1, "two"]), "all numbers or all text"),
        (lambda: store.erase(TABLE), "pandas"),
        (lambda: store.erase(spark.createDataFrame(TABLE[:2])), "Select the one"),
    ):
        with pytest.raises(ag.AggsparkError, match=message):
            refused()
    assert store.expire(datetime.now(UTC)) == []
