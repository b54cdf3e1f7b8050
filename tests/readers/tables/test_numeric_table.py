import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.catalog import CATALOG
from support import real_data

NUMERIC = "numeric-table"


def test_synthetic_control_with_the_catalog_entry(build):
    file = real_data("sequences/synthetic_control.data")
    assert b"\r\r\n" in file.read_bytes()
    entry = CATALOG["synthetic-control"].params("control")["materialize"]
    del entry["input"]
    data = build(entry.pop("reader"), file, **entry)
    expected = np.array(file.read_bytes().split(), np.float32).reshape(600, 60, 1)
    lines = np.array(data["source_line"] + data["test", "source_line"])
    assert sorted(lines) == list(range(1, 601))
    np.testing.assert_array_equal(data["features"] + data["test", "features"], expected[lines - 1])
    np.testing.assert_array_equal(data["label"] + data["test", "label"], (lines - 1) // 100)
    assert data.classes[1] == "cyclic"


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_numbers_are_features_and_text_is_kept(build, suffix):
    frame = pd.DataFrame(
        {"a": [1.5, 2], "town": ["Rome", "Oslo"], "b": [3, 4], "id": [7, 8], "y": ["no", "yes"]}
    )
    written = {"csv": frame.to_csv(), "json": frame.to_json(orient="records")}
    files = {f"t.{suffix}": written.get(suffix) or frame.to_parquet()}
    data = build(NUMERIC, files, label="y", keep=["id"])
    assert data["features"] == [[1.5, 3], [2, 4]]
    assert (data.names(), data["town"], data["id"]) == (["no", "yes"], ["Rome", "Oslo"], [7, 8])
    assert data.manifest.attributes["channels"] == ["a", "b"]
    assert data.counts["columns that are not features: town"] == 1


def test_regression_targets(build, refusal):
    text = "1,2,3.5\n4,5,6.5\n"
    assert build(NUMERIC, text, label=-1, regression=True)["label"] == [3.5, 6.5]
    both = build(NUMERIC, text, label=[2, 0], regression=True)
    assert (both["features"], both["label"]) == ([[2], [5]], [[3.5, 1], [6.5, 4]])
    message = refusal(NUMERIC, text + "7,8,\n", label=-1, regression=True, missing=0)
    assert message.startswith("data.csv, line 3 has no value in the target")


def test_a_series_in_each_row_loses_only_its_padding(build, refusal):
    text = "1\t0.5\t0.25\t2\n-1\t3\tNaN\tNaN\n"
    data = build(NUMERIC, text, label=0, series=True)
    assert data["features"] == [[[0.5], [0.25], [2]], [[3]]]
    assert data.names() == [1, -1]
    message = refusal(NUMERIC, text + "1\t4\tNaN\t5\n", label=0, series=True)
    assert message.startswith("data.csv, line 3, column '2' has no value")


def test_a_word_among_numbers_does_not_cost_the_column_or_the_row(refusal):
    assert refusal(NUMERIC, "a,b\n1,2\n3,oops\n5,6").startswith("data.csv, line 3, column 'b'")
    assert refusal(NUMERIC, "a,b\n1,oops\n3,4\n5,6").startswith("data.csv, line 2, column 'b'")
    assert refusal(NUMERIC, "a,b\n1,$2\n3,$4").startswith("data.csv, line 2, column 'b'")


def test_statistics_come_from_the_train_split(build):
    data = build(NUMERIC, {"train.csv": "a,b\n1,5\n3,5", "test.csv": "a,b\n100,100"})
    stats = data.manifest.stats["features"]
    assert (list(stats.mean), list(stats.std), list(stats.max)) == ([2, 5], [1, 0], [3, 5])


@pytest.mark.parametrize(
    ("values", "dtype", "stored"),
    [
        ("0.1\n250.7", "auto", "float32"),
        ("100000\n100001", "auto", "float32"),
        ("16777217\n1", "auto", "float64"),
        ("52.5200001\n52.5200002", "auto", "float64"),
        ("1e300\n1", "auto", "float64"),
        ("16777217\n1", "float32", "float32"),
        ("1\n2", "float64", "float64"),
    ],
)
def test_float32_unless_it_blurs(build, values, dtype, stored):
    assert build(NUMERIC, values, dtype=dtype).manifest.columns["features"].dtype == stored


@given(
    rows=st.lists(
        st.lists(st.none() | st.floats(-1e9, 1e9), min_size=3, max_size=3), min_size=1, max_size=6
    ),
    styles=st.lists(st.sampled_from(["", ".2f", ",.4f", "+.6e", " .1f"]), min_size=3, max_size=3),
    gap=st.sampled_from(["", "NA", "?", "-", "nan"]),
    commas=st.booleans(),
)
def test_numbers_are_what_python_makes_of_them(build, rows, styles, gap, commas):
    cells = [
        [gap if x is None else format(x, style) for x, style in zip(row, styles, strict=True)]
        for row in [[0.25] * 3, *rows]
    ]
    text = "a;b;c;d\n" + "".join(";".join([*row, "1\n"]) for row in cells)
    text = text.translate(str.maketrans(".,", ",.")) if commas else text
    data = build("numeric-table", text, dtype="float64", missing=7, ignore=["d"])
    expected = [[7 if x == gap else float(x.replace(",", "")) for x in row] for row in cells]
    assert data["features"] == expected


@pytest.mark.parametrize("name", ["adult-train.csv", "adult-test.csv"])
def test_the_adult_census(build, name):
    file = real_data(f"adult/{name}")
    frame = pd.read_csv(file, header=None, skipinitialspace=True)
    data = build(NUMERIC, file, label=-1)
    assert data["features"] == frame.select_dtypes("number").to_numpy().tolist()
    assert (data["3"], data.names()) == (frame[3].tolist(), frame[14].tolist())


@pytest.mark.parametrize(
    "words", [["11th", "Bachelors", "9th"], ["1st", "2nd", "3rd"], ["42", "Ford", "Opel"]]
)
def test_words_that_start_with_digits_are_words(build, words):
    data = build(NUMERIC, "v,w\n" + "".join(f"1,{word}\n" for word in words))
    assert (data["features"], data["w"]) == ([[1]] * 3, words)
