"""One table as people and spreadsheets save it, through every reader of tables."""

import io
import os
import re
import sys

import numpy as np
import pandas as pd
import pytest

CLEAN = "name,x,mass,label\nAnn,0.5,1200,1\nBo,-1.25,15300,0\nCy,2.75,980,1\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
TOP, BODY = CLEAN.split("\n", 1)

WAYS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("15300", "15.300"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("15300", '"15,300"'),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "sep line": "sep=;\n" + GERMAN,
    "title rows": "Trial 7,,,\nExported by Di,,,\n,,,\n" + CLEAN,
    "title without separators": "Trial 7, second run\n\n" + GERMAN,
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "empty rows at the end": CLEAN + ",,,\n,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "units": f"{TOP}\n,m,kg,-\n{BODY}",
    "dashes for units": f"{TOP}\n,-,-,-\n{BODY}",
    "totals": CLEAN + "Total,2,17480,\n",
    "header spelt otherwise": f" Name,X , MASS,Label\n{BODY}",
    "accountants' minus": CLEAN.replace("-1.25", "(1.25)"),
    "typographic minus": CLEAN.replace("-", "−"),
    "labels with exponents": CLEAN.replace(",1\n", ",1.000000000000000000e+00\n"),
    "full-width digits": CLEAN.replace("0.5,1200,1", "０.５,1200,１"),
    "exponents and points": CLEAN.replace("15300,0", "1.53E+04,0.0"),
}
ROWS = [[0.5, 1200], [-1.25, 15300], [2.75, 980]]


@pytest.mark.parametrize("text", WAYS.values(), ids=WAYS)
def test_every_reader_gives_the_clean_result(build, text):
    data = build("table", text, text="name", label="label", keep=["x", "mass"])
    x, mass = (data[name] for name in list(data.manifest.columns)[2:4])
    assert [list(row) for row in zip(x, mass, strict=True)] == ROWS
    assert (data["name"], data["label"]) == (["Ann", "Bo", "Cy"], [1, 0, 1])
    data = build("numeric-table", text, label="label")
    assert (data["features"], data["label"]) == (ROWS, [1, 0, 1])
    data = build("long-table", text, id="label")
    assert data["features"] == [ROWS[::2], ROWS[1:2]]
    data = build("sequence-csv", {"0.csv": CLEAN, "1.csv": text, "2.csv": text}, label_column=-1)
    assert (data["features"], data["label"]) == ([ROWS] * 3, [[1, 0, 1]] * 3)


@pytest.mark.parametrize("top", ["sep=,\n", "Trial 7,,\n,,\n", "# Trial 7\n\n", "\ufeff\n"])
def test_files_without_a_header(build, top):
    files = dict.fromkeys(["0.csv", "1.csv"], top + "0.5,1,2\n3,4,5\n")
    assert build("sequence-csv", files)["features"] == [[[0.5, 1, 2], [3, 4, 5]]] * 2


def test_the_same_units_do_not_hide_another_order_of_columns(build):
    files = {"0.csv": "a,b\nm,m\n1,2\n", "1.csv": "b,a\nm,m\n2,1\n"}
    assert build("sequence-csv", files)["features"] == [[[1, 2]]] * 2


def test_one_files_decimal_mark_does_not_decide_anothers(build):
    files = {"0.csv": "a;b\n0,5;1.250\n", "1.csv": "a;b\n0.5;1.250\n"}
    assert build("sequence-csv", files)["features"] == [[[0.5, 1250]], [[0.5, 1.25]]]
    files = {"0.csv": "a;b\n1;2\n", "1.csv": "a;b\n0,5;1.250\n"}
    assert build("sequence-csv", files)["features"] == [[[1, 2]], [[0.5, 1250]]]


@pytest.mark.parametrize("half", ["0,5", '"0,5"'])
def test_a_decimal_comma_far_from_the_top(build, half):
    data = build("numeric-table", "a;b\n" + "1.250;2\n" * 200 + f"1.300;{half}\n")
    assert data["features"][-2:] == [[1250, 2], [1300, 0.5]]


def test_an_odd_number_in_the_first_row_is_no_header(build):
    assert build("numeric-table", "0.5,(3)\n1.5,4\n")["features"] == [[0.5, -3], [1.5, 4]]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8(build):
    data = build("sequence-csv", {os.fsdecode(b"caf\xe9/1.csv"): "1"}, features="{who}/*.csv")
    assert (data["who"], data["source_file"]) == (["caf?"], ["caf?/1.csv"])


def test_what_numpy_saves(build, tmp_path):
    for delimiter in ", ":
        rows, header = [[0.5, 10], [1.5, 2]], f"x{delimiter}y"
        np.savetxt(tmp_path / "a.txt", rows, delimiter=delimiter, header=header)
        data = build("numeric-table", tmp_path / "a.txt", label="y")
        assert (data["features"], data["label"]) == ([[0.5], [1.5]], [10, 2])


def test_the_row_numbers_of_pandas_are_no_feature(build):
    frame = pd.DataFrame({"v": [1.5, 2.5, 3.5]}).iloc[[2, 0, 1]]
    twice = pd.read_csv(io.StringIO(frame.to_csv())).to_csv()
    for files in ({"a.parquet": frame.to_parquet()}, frame.to_csv(), twice):
        assert build("numeric-table", files)["features"] == [[3.5], [1.5], [2.5]]


def test_files_joined_with_their_headers(build):
    data = build("table", CLEAN * 2, text="name", label="label")
    assert (data["label"], data.counts) == ([1, 0, 1] * 2, {"rows skipped: the header again": 1})


def test_a_title_above_one_files_labels_is_no_label(build):
    files = {"x_0.csv": "5\n6", "y_0.csv": "0\n1", "x_1.csv": "7\n8", "y_1.csv": "# by Di\n1\n0"}
    data = build("sequence-csv", files, features="x_%d.csv", labels="y_%d.csv", align="end")
    assert data["label"] == [[0, 1], [1, 0]]


def test_a_label_that_spells_a_unit_stays(build):
    data = build("numeric-table", "a,sex\n,m\n1,f\n2,m\n", label="sex", missing=0.5)
    assert (data["features"], data.names()) == ([[0.5], [1], [2]], ["m", "f", "m"])


def test_columns_with_one_name_all_stay(build):
    data = build("numeric-table", "a,a,a_2,,unnamed_3\n1,2,3,4,5\n")
    assert data["features"] == [[1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("text", "words", "options", "rows"),
    [
        ("a;b\n1,250;2\n", "two ways", {"decimal": ","}, [[1.25, 2]]),
        ("a;b\n1,250;2\n", "two ways", {"decimal": "."}, [[1250, 2]]),
        ("value\n1,5\n2,25\n", "decimal commas", {"delimiter": ";"}, [[1.5], [2.25]]),
        ("0,1\n0.5,1.5\n", "header or data", {"header": True}, [[0.5, 1.5]]),
        ("400,410,y\n0.5,1.5,1\n", "header or data", {"header": True}, [[0.5, 1.5, 1]]),
        ("4,6,8\n" + ".5,.5,.5\n" * 8, "header or data", {"header": True}, [[0.5] * 3] * 8),
        ("ann,,\nbo,1,2\ncy,3,4\n", "title, or a row", {"skip_lines": 1}, [[1, 2], [3, 4]]),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(build, refusal, text, words, options, rows):
    assert words in refusal("numeric-table", text)
    assert build("numeric-table", text, **options)["features"] == rows


@pytest.mark.parametrize("gap", ["NaN", "n/a", "#N/A", "?"])
def test_a_missing_label_among_numbers_is_no_class(build, refusal, gap):
    text = CLEAN.replace("15300,0", f"15300,{gap}")
    assert refusal("numeric-table", text, label="label").startswith("data.csv, line 3 has the")
    assert build("numeric-table", text, label="label", classes=[1, gap])["label"] == [0, 1, 0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    ("reader", "name", "text", "options"),
    [
        ("table", "a.csv", "t,y\na,£5\n", {"text": "t", "label": "y"}),
        ("table", "a.jsonl", '{"t": "a", "y": "£5"}', {"text": "t", "label": "y"}),
        ("numeric-table", "a.csv", "v,y\n1,£5\n", {"label": "y"}),
        ("long-table", "a.csv", "v,y\n1,£5\n", {"label": "y"}),
        ("sequence-csv", "a.csv", "v,y\n1,£5\n", {"label_column": "y"}),
        ("ts", "a.ts", "@classLabel true £5\n@data\n1:£5", {}),
    ],
)
def test_other_encodings(build, refusal, reader, name, text, options, encoding):
    files = {name: text.encode(encoding)}
    assert "`encoding`" in refusal(reader, files, **options)
    assert build(reader, files, **options, encoding=encoding).classes == ["£5"]


@pytest.mark.parametrize("name", ['"a  b"', "id_1"])
@pytest.mark.parametrize("gap", ["   ", " ", "\t"])
def test_runs_of_spaces_with_words_in_some_fields(build, name, gap):
    text = f"{name}   0.49  0.29{gap}left\nid_22  0.5   1{gap}right\n" * 2
    data = build("numeric-table", text, label=-1)
    assert (data["features"][1], data.names()[:2]) == ([0.5, 1], ["left", "right"])
    assert data["0"][:2] == [name.strip('"'), "id_22"]
    assert build("table", text, text=3, label=0, header=False)["3"][:2] == ["left", "right"]


def test_sentences_with_numbers_stay_one_column(build):
    texts = ["I ate 2 of 3", "We had 4 or 5"]
    assert build("table", "\n".join(texts), text=0, header=False)["0"] == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("0.csv", ""),
        ("0.csv", "\n"),
        ("0.csv", TOP),
        ("2.csv", TOP),
        ("2.json", "[]"),
        ("2.pq", ""),
    ],
)
@pytest.mark.parametrize(
    ("reader", "options"),
    [("table", {"text": "name"}), ("numeric-table", {}), ("long-table", {"id": 0})],
)
def test_a_file_without_rows_is_skipped(build, refusal, reader, options, name, content):
    data = build(reader, {"1.csv": CLEAN, name: content}, **options)
    assert (data.manifest.rows("train"), data.counts["files skipped: no rows"]) == (3, 1)
    assert refusal(reader, {name: content}, **options).startswith(name)
