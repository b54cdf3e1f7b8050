import gzip
import re
from math import isnan

import pytest

from shardmill.readers.sequences import folder

CSV = "sequence-csv"
PAIRED = {"features": "x_%d.csv", "labels": "y_%d.csv"}


def test_files_pair_by_number_across_folders(build):
    files = {f"x/{n}.csv": f"{n}.5" for n in range(12)} | {f"y/{n}.csv": f"{n}" for n in range(12)}
    data = build(CSV, files, features="x/%d.csv", labels="y/%d.csv")
    assert data["features"] == [[[n + 0.5]] for n in range(12)]
    assert data["label"] == [[n] for n in range(12)]
    assert (data["source_file"][10], data["label_file"][10]) == ("x/10.csv", "y/10.csv")


@pytest.mark.parametrize("absent", ["x/7.csv", "y/7.csv"])
def test_the_missing_file_of_a_pair_is_named(refusal, absent):
    files = {f"{side}/{n}.csv": "1" for side in "xy" for n in range(12)}
    del files[absent]
    assert refusal(CSV, files, features="x/%d.csv", labels="y/%d.csv").startswith(absent)


def test_a_range_picks_files_and_demands_them_all(build, refusal):
    files = {f"s{n:03}.csv": str(n) for n in (1, 2, 3, 5)}
    data = build(CSV, files, features="s%03d.csv", range=[2, 3])
    assert data["features"] == [[[2]], [[3]]]
    assert data.counts == {"files skipped: no pattern matches": 2}
    assert refusal(CSV, files, features="s%03d.csv", range=[1, 10**15]).startswith("s004.csv is")


def test_align_equal_names_the_file_and_the_other_modes(refusal):
    files = {"x_0.csv": "1\n2\n3", "y_0.csv": "0\n1", "x_1.csv": "1\n2", "y_1.csv": "0\n1\n0"}
    for options in ({"align": "equal"}, {}):
        message = refusal(CSV, files, **PAIRED, **options)
        assert re.match("x_0.csv has 3 steps, but y_0.csv has 2.*start.*end", message)
    message = refusal(CSV, {"a.csv": "1\n2\n3", "b.csv": "1\n2"}, align="equal")
    assert re.match("b.csv has 2 steps and a.csv has 3.*start.*end", message)


def test_a_class_written_as_a_float_is_that_class(build):
    assert build(CSV, "5,1.0\n6,0\n7,1", label_column=-1, classes=2)["label"] == [[1, 0, 1]]


@pytest.mark.parametrize("label", ["-1", "4", "1.5", "cat"])
def test_a_bad_class_is_refused_at_its_own_line(refusal, label):
    files = {"x_0.csv": "1\n2\n3", "y_0.csv": "0\n1\n1", "x_1.csv": "1\n2\n3"}
    message = refusal(CSV, files | {"y_1.csv": f"0\n1\n{label}"}, **PAIRED, classes=4)
    assert message.startswith("y_1.csv, line 3 has label")


@pytest.mark.parametrize("content", ["", "\n\n", "a,b\n", "\ufeff"])
@pytest.mark.parametrize("name", ["0.csv", "1.csv"])
def test_an_empty_file_is_named(refusal, name, content):
    message = refusal(CSV, {"0.csv": "a,b\n1,2", "1.csv": "a,b\n1,2", name: content})
    assert message.startswith(name)


@pytest.mark.parametrize(
    ("options", "features", "label"),
    [
        ({"label_column": 0}, [[2, 3], [5, 6]], [1, 4]),
        ({"label_column": "B"}, [[1, 3], [4, 6]], [2, 5]),
        ({"label_column": -1, "label_per": "last"}, [[1, 2], [4, 5]], 6),
        ({"label_column": 1, "regression": True}, [[1, 3], [4, 6]], [[2], [5]]),
        ({"label_column": ["c", "a"], "regression": True}, [[2], [5]], [[3, 1], [6, 4]]),
        ({"targets_from": "b"}, [[1], [4]], [[2, 3], [5, 6]]),
        ({"targets_from": 1, "label_per": "last"}, [[1], [4]], [5, 6]),
        ({"label_column": "a", "columns": ["c", 1]}, [[3, 2], [6, 5]], [1, 4]),
        ({"label_column": "a", "ignore": ["b"]}, [[3], [6]], [1, 4]),
    ],
    ids=str,
)
def test_labels_in_the_same_file(build, options, features, label):
    data = build(CSV, "a,b,c\n1,2,3\n4,5,6\n", **options)
    assert (data["features"], data["label"]) == ([features], [label])


def test_one_label_for_a_sequence(build, refusal):
    files = {"x_0.csv": "1\n2\n3", "y_0.csv": "walk", "x_1.csv": "4\n5", "y_1.csv": "run\n"}
    assert build(CSV, files, **PAIRED, label_per="sequence").names() == ["walk", "run"]
    message = refusal(CSV, "1,0\n2,1", label_column=1, label_per="sequence")
    assert message.startswith("data.csv, line 1 has another label")


def test_columns_follow_their_names_when_files_order_them_differently(build):
    files = {"x_0.csv": "a,b\n1,2", "x_1.csv": "B,A\n4,3", "y_0.csv": "u,v\n5,6"}
    data = build(CSV, files | {"y_1.csv": "v,u\n8,7"}, **PAIRED, regression=True)
    assert data["features"] == [[[1, 2]], [[3, 4]]]
    assert data["label"] == [[[5, 6]], [[7, 8]]]
    assert data.manifest.attributes["channels"] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "other"), [("x_1.csv", "1,2,3"), ("x_1.csv", "1"), ("y_1.csv", "1,2")]
)
def test_a_file_with_other_columns_is_named(refusal, name, other):
    files = {"x_0.csv": "1,2", "y_0.csv": "0", "x_1.csv": "3,4", "y_1.csv": "1"}
    assert refusal(CSV, files | {name: other}, **PAIRED).startswith(name)


def test_a_header_above_labels_that_are_words(build, refusal):
    def files(top):
        steps = {f"x_{n}.csv": "v\n1\n2" for n in range(2)}
        return steps | {"y_0.csv": f"{top}\nwalk\nrun", "y_1.csv": f"{top}\nrun\nrun"}

    assert build(CSV, files("Label"), **PAIRED, align="end")["label"] == [[1, 0], [0, 0]]
    assert "`label_header: true`" in refusal(CSV, files("gait"), **PAIRED, align="end")
    assert build(CSV, files("gait"), **PAIRED, label_header=True).classes == ["run", "walk"]
    assert build(CSV, files("gait"), **PAIRED, label_column="gait").classes == ["run", "walk"]
    kept = build(CSV, files("rest"), **PAIRED, label_header=False, align="end")
    assert kept["label"] == [[0, 2, 1], [0, 1, 1]]


def test_label_subject_and_split_from_names(build):
    names = ["train/walk/s01_2.csv", "train/valid/s01_10.csv", "test/walk/s02_1.csv"]
    data = build(CSV, dict.fromkeys(names, "1,2"), features="{label}/{subject}_%d.csv")
    assert list(data.manifest.splits) == ["train", "test"]
    assert (data.names(), data["subject"]) == (["valid", "walk"], ["s01", "s01"])
    assert (data.names("test"), data["test", "subject"]) == (["walk"], ["s02"])


def test_a_pattern_for_each_split(build, refusal):
    files = {"2023/a.csv": "1", "2024/a.csv": "2"}
    data = build(CSV, files, features={"train": "2023/*.csv", "later": "2024/*.csv"})
    assert (data["features"], data["later", "features"]) == ([[[1]]], [[[2]]])
    assert "two splits" in refusal(CSV, files, features={"train": "*.csv", "test": "2024/*"})


def test_a_subject_stays_in_one_split(build):
    files = {f"s{subject}/{n}.csv": f"{subject},{n}" for subject in range(20) for n in range(3)}
    data = build(CSV, files, features="{who}/*.csv", split={"test": 0.5, "by": "who"})
    train, test = data["who"], data["test", "who"]
    assert train and test and len(train + test) == 60 and not set(train) & set(test)


def test_a_side_table_by_file(build, refusal):
    files = {"runs/007.csv": "1", "runs/8.csv": "2"}
    table = {"file": "index.csv", "key": "run", "label": "fault"}
    data = build(
        CSV, files | {"index.csv": "run;fault;age\n8;no;3,5\n7;yes;4\n9;no;1"}, table=table
    )
    assert (data.names(), data["age"]) == (["yes", "no"], [4, 3.5])
    assert data.counts == {"side table rows that match no file": 1}
    short = files | {"index.csv": "run,fault\n8,no"}
    assert "no row for runs/007.csv" in refusal(CSV, short, table=table)
    twice = files | {"index.csv": "run,fault\n8,no\n7,no\n8,yes"}
    assert refusal(CSV, twice, table=table).startswith("index.csv, line 4 repeats")
    odd = files | {"index.csv": "run,fault\n8,no\n7,maybe"}
    assert refusal(CSV, odd, table=table, classes=["no", "yes"]).startswith("index.csv, line 3")
    assert "within the input" in refusal(CSV, files, table=table | {"file": "../index.csv"})


def test_a_side_table_by_subject(build):
    files = {"ann/1.csv": "1", "ann/2.csv": "2", "bo/1.csv": "3"}
    files["people.csv"] = "subject,score\nbo,2.5\nann,1.5"
    table = {"file": "people.csv", "key": "subject", "label": "score"}
    data = build(CSV, files, features="{subject}/%d.csv", table=table, regression=True)
    assert (data["label"], data["subject"]) == ([1.5, 1.5, 2.5], ["ann", "ann", "bo"])


def test_a_kept_column_has_one_value_for_each_sequence(build, refusal):
    data = build(CSV, {"a.csv": "v,who\n1,\n2,7", "b.csv": "v,who\n3,9"}, keep=["who"])
    assert (data["who"], data["features"]) == ([7, 9], [[[1], [2]], [[3]]])
    assert refusal(CSV, "v,who\n1,7\n2,8", keep=["who"]).startswith("data.csv, line 3 has another")


def test_a_missing_value_is_refused_masked_or_filled(build, refusal):
    files = {"a.csv": "u,v\n1,10\n2,NA\n3,\n4,40", "b.csv": "u,v\n5,?\n6,60"}
    assert refusal(CSV, files).startswith("a.csv, line 3, column 'v' has no value")
    for missing, expected in [
        ("forward", [10, 10, 10, 40, 60, 60]),
        ("interpolate", [10, 20, 30, 40, 60, 60]),
        (-1, [10, -1, -1, 40, -1, 60]),
        ("mask", [10, None, None, 40, None, 60]),
    ]:
        data = build(CSV, files, missing=missing)
        assert [None if isnan(v) else v for row in data["features"] for _, v in row] == expected
        assert list(data.counts.values()) == [3]
    assert data.manifest.stats["features"].mean[1] == pytest.approx(110 / 3)
    assert "none to fill it from" in refusal(CSV, files | {"c.csv": "u,v\n1,"}, missing="forward")


@pytest.mark.parametrize("text", ["1,2\n,\n3,4\n,\n", "1\n\n3\n\n"])
def test_an_empty_row_between_steps_is_never_dropped_silently(build, refusal, text):
    assert refusal(CSV, text).startswith("data.csv, line 2 is an empty row")
    assert [step[0] for step in build(CSV, text, skip_empty_rows=True)["features"][0]] == [1, 3]
    filled = build(CSV, text, missing="interpolate")
    assert [step[0] for step in filled["features"][0]] == [1, 2, 3]


def test_large_values_keep_their_precision(build, refusal):
    data = build(CSV, "t,v\n1700000001,0.5\n1700000002,0.25")
    assert data["features"] == [[[1700000001, 0.5], [1700000002, 0.25]]]
    assert build(CSV, "0.1,2").manifest.columns["features"].dtype == "float32"
    nanoseconds = "t,v\n1700000000000000001,1\n1700000000000000002,2"
    assert "line 2, column 't'" in refusal(CSV, nanoseconds)
    assert build(CSV, nanoseconds, time="t")["time"] == [[1700000000000000001, 1700000000000000002]]


def test_times_have_one_type_in_all_splits(build):
    data = build(CSV, {"train/a.csv": "t,v\n1,5\n2,6", "test/a.csv": "t,v\n1.5,7"}, time="t")
    assert (data["time"], data["test", "time"]) == ([[1, 2]], [[1.5]])


def test_each_file_may_be_saved_its_own_way(build):
    ways = [
        "1.5,2\n3,4\n",
        "1,5;2\r\n3;4\r\n",
        "\ufeff1.5\t2\r3\t4",
        "Logger 7\n\n1.5,2\n3,4\n\n\n",
        '"1,5","2"\n"3","4"\n',
        "  1.5   2\n  3     4\n",
        "1.5, 2\n3, 4",
    ]
    files = {f"{n}.csv": ways[n % 7 if n > 20 else 0] for n in range(42)}
    files["42.csv.gz"] = gzip.compress(ways[0].encode())
    assert build(CSV, files, features="*.csv*")["features"] == [[[1.5, 2], [3, 4]]] * 43


def test_a_fault_among_many_files_has_its_file_and_line(refusal):
    files = {f"{n}.csv": "a,b\n1,2\n3,4\n" for n in range(50)} | {"31.csv": "a,b\n1,2\n3,4x\n"}
    assert refusal(CSV, files).startswith("31.csv, line 3, column 'b': '4x' is not")


def test_the_bytes_do_not_depend_on_how_files_are_joined(build, monkeypatch):
    files = {f"x_{n}.csv": f"{n},1.5\n" * (n % 4 + 1) for n in range(30)}
    files |= {f"y_{n}.csv": f"{n % 3}\n" * (n % 4 + 1) for n in range(30)}
    whole = build(CSV, files, **PAIRED)
    monkeypatch.setattr(folder, "BLOCK", 300)
    assert build(CSV, files, **PAIRED).manifest.checksum == whole.manifest.checksum


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"features": "{label}/*.csv", "label_column": 0}, "one place"),
        ({"label_column": 0, "targets_from": 1}, "not both"),
        ({"label_column": [0, 1]}, "regression: true"),
        ({"regression": True}, "needs a target"),
        ({"range": [0, 3]}, "%d"),
        ({"features": {"train": "*.csv"}, "labels": "y*"}, "same splits"),
        ({"features": "*.tsv"}, "No file"),
        ({"label_column": "lable"}, "Did you mean 'label'"),
        ({"label_column": 2}, "no column 2"),
    ],
    ids=str,
)
def test_options_that_cannot_work(refusal, options, words):
    assert words in refusal(CSV, {"a.csv": "v,label\n1,0"}, **options)


def test_a_side_table_may_tell_007_from_7_and_have_no_header(build):
    files = {"007/1.csv": "1", "7/1.csv": "2", "index.csv": "7,no\n007,yes"}
    table = {"file": "index.csv", "key": "who", "label": 1, "names": ["who", "fault"]}
    data = build(CSV, files, features="{who}/*.csv", table=table)
    assert (data["who"], data.names()) == (["007", "7"], ["yes", "no"])


def test_fractions_that_repeat_are_classes(build):
    text = "".join(f"1,{n % 3 / 2}\n" for n in range(60))
    assert build(CSV, text, label_column=1).classes == [0, 0.5, 1]
