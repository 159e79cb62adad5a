"""CSV files as people save them."""

import pytest

import aggspark as ag
from aggspark.app.inputs import open_input
from aggspark.app.sections import Input

CLEAN = 'x,name,zip,y\n1.5,"Ann ""A"", Jr",01234,1\n-2,Zoë,99999,0\n,Bo,00001,1\n'
ROWS = [(1.5, 'Ann "A", Jr', "01234", 1), (-2.0, "Zoë", "99999", 0), (None, "Bo", "00001", 1)]


def read(spark, tmp_path, content, **settings):
    path = tmp_path / "data [1].csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return open_input(spark, Input(path=str(path), **settings)).df


SAME = {
    "clean": (CLEAN, {}),
    "from Excel": ("\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,\r\n\r\n", {}),
    "quoted header after a BOM": ("\ufeff" + CLEAN.replace("x,", '"x",', 1), {}),
    "padded, with trailing separators": (CLEAN.replace(",0", ", 0").replace(",y", " , y").replace("\n", ",\n"), {}),
    "no header": (CLEAN.partition("\n")[2], {"columns": ["x", "name", "zip", "y"]}),
    "a marker": (CLEAN.replace(",Bo", "NA,Bo"), {"options": {"nullValue": "NA"}}),
    "German": (
        CLEAN.replace(",", ";").replace("; Jr", ", Jr").replace("1.5", "1,5"),
        {"options": {"sep": ";", "decimal": ","}},
    ),
    "Latin-1": (CLEAN.encode("latin-1"), {"options": {"encoding": "iso-8859-1"}}),
}
REFUSED = {
    'sep = ";"': CLEAN.replace(",", ";"),
    "is not UTF-8 text": CLEAN.encode("latin-1"),
    "Save it as UTF-8": CLEAN.encode("utf-16"),
    "looks like a title": "Sales,,,\n" + CLEAN,
    "on its second line": "Sale,,Buyer,\n" + CLEAN,
    "has one name": "Sales\n" + CLEAN,
    "1 lines .* 4 fields": CLEAN + "3,secret\n",
    "same name twice": CLEAN.replace("zip", "X"),
    "row of totals": CLEAN + "Total,,,2\n",
    "only Excel reads": "sep=,\n" + CLEAN,
    "is empty": "",
}


@pytest.mark.parametrize("case", SAME)
def test_gives_the_same_rows(spark, tmp_path, case):
    content, settings = SAME[case]
    df = read(spark, tmp_path, content, **settings)
    assert df.dtypes == [("x", "double"), ("name", "string"), ("zip", "string"), ("y", "bigint")]
    assert [tuple(row) for row in df.collect()] == ROWS


@pytest.mark.parametrize("message", REFUSED)
def test_is_refused_with_its_cause(spark, tmp_path, message):
    with pytest.raises(ag.AggsparkError, match=message) as raised:
        read(spark, tmp_path, REFUSED[message])
    assert "secret" not in str(raised.value)


def test_thousands_marks_go_with_decimal_commas(spark, tmp_path):
    df = read(spark, tmp_path, "a;b\n1.234;1\u00a0234,5\n7;0,125\n", options={"sep": ";", "decimal": ","})
    assert [tuple(row) for row in df.collect()] == [(1234, 1234.5), (7, 0.125)]


def test_a_category_is_kept_as_written(spark, tmp_path):
    (tmp_path / "a.csv").write_text("version,y\n1.1,0\n1.10,1\n")
    assert [row.version for row in open_input(spark, Input(path=str(tmp_path)), ["Version"]).df.collect()] == [
        "1.1",
        "1.10",
    ]


@pytest.mark.portable
@pytest.mark.parametrize("end", ["\n", ",,\n"], ids=["plain", "empty columns"])
def test_files_with_columns_in_different_orders_are_not_misread(spark, tmp_path, end):
    (tmp_path / "a.csv").write_text(f"x,y{end}1,2{end}")
    (tmp_path / "b.csv").write_text(f"y,x{end}2,1{end}")
    with pytest.raises(ag.AggsparkError, match="same order"):
        open_input(spark, Input(path=str(tmp_path)))
