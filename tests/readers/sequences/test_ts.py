from math import isnan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import ShardmillError
from shardmill.ingest.units import UNIT_BYTES, Facts
from shardmill.readers.sequences import ts
from support import real_data

TOP = "# Two channels\n@problemName toy\n@classLabel true b a\n@data\n"
STAMPED = "@timeStamps true\n" + TOP


def gaps(rows):
    return [[[None if isnan(x) else x for x in step] for step in row] for row in rows]


def test_japanese_vowels(build):
    data = build("ts", real_data("sequences"))
    assert data.classes == list(range(1, 10))
    for split, rows in (("train", 270), ("test", 370)):
        text = real_data(f"sequences/JapaneseVowels_{split.upper()}.ts").read_text()
        cases = [line.split(":") for line in text.partition("@data")[2].split()]
        expected = [np.array([x.split(",") for x in case[:-1]], np.float32).T for case in cases]
        assert len(expected) == rows
        assert data[split, "features"] == [x.tolist() for x in expected]
        assert data.names(split) == [int(case[-1]) for case in cases]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_classes_keep_the_order_of_the_header(build, end):
    text = "\ufeff" + TOP + "1,2,3:4,5,6:a\n\n% note\n 7, 8 : 9,10: b \n"
    data = build("ts", text.replace("\n", end))
    assert data["features"] == [[[1, 4], [2, 5], [3, 6]], [[7, 9], [8, 10]]]
    assert (data.classes, data["label"], data["source_line"]) == (["b", "a"], [1, 0], [5, 8])


def test_targets_and_no_labels(build):
    assert build("ts", "@targetlabel TRUE\n@DATA\n1,2:0.5\n3:-2")["label"] == [0.5, -2]
    bare = build("ts", "@classLabel false\n@data\n1,2:3,4")
    assert bare["features"] == [[[1, 3], [2, 4]]] and "label" not in bare.manifest.columns


def test_missing_values_short_channels_and_padding(build, refusal):
    text = TOP + "1,?,3:4,5:a\n1,2,NaN:3,4,NaN:b"
    assert refusal("ts", text).startswith("data.ts, line 5, step 1 of channel 0 has no value")
    data = build("ts", text, missing="mask")
    assert gaps(data["features"]) == [[[1, 4], [None, 5], [3, None]], [[1, 3], [2, 4]]]
    assert data.counts == {"empty steps cut from the ends of series": 1, "missing values masked": 2}


def test_time_stamps_join_the_channels(build):
    data = build("ts", STAMPED + "(2,1.5),(0,2.5):(2,7):a\n:(5,1):b", missing="mask")
    assert gaps(data["features"]) == [[[2.5, None], [1.5, 7]], [[None, 1]]]
    assert (data["time"], data["label"]) == ([[0, 2], [5]], [1, 0])
    line = "(1970-01-01 00:01:00,1), (1970-01-01 00:02:00,2)"
    data = build("ts", f"@timeStamps true\n@classLabel false\n@data\n{line}:{line}")
    assert (data["time"], data["features"]) == ([[60, 120]], [[[1, 1], [2, 2]]])


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("", "data.ts, line 1: the header must end"),
        ("@classLabel true a\n1,2:a", "data.ts, line 2: the header must end"),
        ("@data\n1,2:a", "data.ts must say what ends its lines"),
        ("@classLabel yes\n@data\n1:a", "data.ts, line 1: follow @classLabel"),
        ("@dimensions two\n" + TOP + "1:a", "data.ts, line 1: follow @dimensions"),
        (TOP, "data.ts has no series"),
        (TOP + "1:2:a\n1:a", "data.ts, line 6 has 1 channels"),
        ("@dimensions 3\n" + TOP + "1:2:a", "data.ts, line 6 has 2 channels"),
        (TOP + "1:a\n2:c", "data.ts, line 6 has label 'c'"),
        (TOP + "1:a\n2:", "data.ts, line 6 has no label"),
        (TOP + "1:a\n2,x:a", "data.ts, line 6, column 'value': 'x'"),
        (TOP + "1:a\n2,inf:a", "data.ts, line 6, column 'value': 'inf'"),
        ("@equalLength true\n@seriesLength 2\n" + TOP + "1,2:a\n1:a", "data.ts, line 8 has 1 val"),
        (STAMPED + "1,2:a", "data.ts, line 6, channel 0 is not a list"),
        (STAMPED + "(1,2),(1,3):a", "data.ts, line 6, channel 0 has two values"),
        (STAMPED + ":a", "data.ts, line 6 has no values"),
        (TOP + "1," * 9000 + "1:" * 9000 + "a", "data.ts, line 5 and the lines near it"),
    ],
    ids=lambda text: text[-30:],
)
def test_faults_have_a_place(refusal, text, start):
    assert refusal("ts", text).startswith(start)


def test_files_must_agree(refusal):
    files = {"x_TEST.ts": TOP + "1:a", "x_TRAIN.ts": TOP + "1:2:a"}
    assert refusal("ts", files).startswith("x_TEST.ts, line 5 has 1 channels")
    assert "differ in" in refusal("ts", files | {"x_TRAIN.ts": STAMPED + "(1,2):a"})


@settings(max_examples=150)
@given(
    top=st.sampled_from([TOP, STAMPED, "@targetLabel true\n@data\n", "@classLabel false\n@data\n"]),
    body=st.lists(st.sampled_from([*"1,,::?\n (a)", "(1,2)", "1,2", ":a\n", "1e999"]), max_size=14),
)
def test_any_text_is_read_or_refused(tmp_path_factory, top, body):
    file = tmp_path_factory.getbasetemp() / "any.ts"
    file.write_text(top + "".join(body))
    try:
        units = ts.read(file, ts.Options(missing="mask")).plan(UNIT_BYTES)
        rows = sum(len(batch) for unit in units for _, batch in unit.read(Facts()))
    except ShardmillError as error:
        assert str(error).startswith("any.ts")
    else:
        assert rows == sum(bool(line.strip()) for line in "".join(body).split("\n"))


@pytest.mark.parametrize("content", ["", TOP])
def test_a_file_without_series_is_skipped(build, content):
    data = build("ts", {"a.ts": content, "b.ts": TOP + "1:a"})
    assert (data["features"], data.counts) == ([[[1]]], {"files skipped: no rows": 1})
