"""A test set that is there to be predicted, through every reader of tables and sequences."""

import io
import json

import pyarrow as pa
import pytest
from pyarrow import parquet

TRAIN = "id,y,v\na,0,1.5\nb,1,2.5\n"
TESTS = {
    "no column": "id,v\nc,3.5\nd,4.5\n",
    "no column, below a title": "Round 2\n\nid,v\nc,3.5\nd,4.5\n",
    "blank": "id,y,v\nc,,3.5\nd, ,4.5\n",
    "minus one": "id,y,v\nc,-1,3.5\nd,-1,4.5\n",
    "question marks": "id,y,v\nc,?,3.5\nd,?,4.5\n",
}
READERS = {
    "table": {"text": "id"},
    "numeric-table": {},
    "long-table": {"id": "id"},
    "sequence-csv": {},
}
PAIRED = {"features": "x_%d.csv", "labels": "y_%d.csv"}


def is_bare(data, rows):
    labelled = ["label" in data.manifest.columns_of(split) for split in ("train", "test")]
    return labelled == [True, False] and data.manifest.rows("test") == rows


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("label", ["y", 1])
@pytest.mark.parametrize("test", TESTS.values(), ids=TESTS)
@pytest.mark.parametrize("reader", READERS)
def test_a_test_file_without_labels(build, reader, test, label, regression):
    whole = reader == "sequence-csv"
    options = READERS[reader] | {"label_column" if whole else "label": label}
    data = build(reader, {"train.csv": TRAIN, "test.csv": test}, **options, regression=regression)
    assert is_bare(data, 1 if whole else 2)
    assert data.classes == (None if regression else [0, 1])
    column = "v" if reader == "table" else "features"
    assert str(data["test", column]).replace("[", "").replace("]", "") == "3.5, 4.5"


@pytest.mark.parametrize("names", [None, ["y", "a", "b"]])
def test_columns_keep_their_numbers_without_a_header(build, names):
    files = {"train.csv": "0,1.5,7\n1,2.5,8\n", "test.csv": "3.5,9\n"}
    data = build("numeric-table", files, label=0, ignore=[2], names=names)
    assert is_bare(data, 1) and data["test", "features"] == [[3.5]]


def test_json_without_the_key(build):
    files = {"train.jsonl": '{"t": "a", "y": "no"}', "test.jsonl": '{"t": "b"}'}
    assert is_bare(build("table", files, text="t", label="y", keep=[]), 1)


@pytest.mark.parametrize("reader", READERS)
def test_labels_may_not_be_missing_from_train_or_from_part_of_a_split(refusal, reader):
    options = READERS[reader] | {"label_column" if reader == "sequence-csv" else "label": "y"}
    assert "no column 'y'" in refusal(reader, {"train.csv": TESTS["no column"]}, **options)
    files = {"train.csv": TRAIN, "test/1.csv": TRAIN, "test/2.csv": TESTS["no column"]}
    assert refusal(reader, files, **options).startswith("test/2.csv, line 2")


def test_sequences_without_label_files(build, refusal):
    files = {"train/x_0.csv": "1", "train/y_0.csv": "0", "test/x_0.csv": "2", "test/x_1.csv": "3"}
    assert is_bare(build("sequence-csv", files, **PAIRED), 2)
    features = {"train": "train/x_%d.csv", "test": "test/x_%d.csv"}
    data = build("sequence-csv", files, features=features, labels={"train": "train/y_%d.csv"})
    assert is_bare(data, 2)
    message = refusal("sequence-csv", files | {"test/y_0.csv": "0"}, **PAIRED)
    assert message.startswith("test/y_1.csv is missing")


@pytest.mark.parametrize(
    "features", ["{label}/*.csv", {"test": "test/*.csv", "train": "train/{label}/*.csv"}], ids=str
)
def test_sequences_outside_the_folders_of_classes(build, features):
    files = {"train/walk/1.csv": "1", "train/run/1.csv": "2", "test/1.csv": "3"}
    data = build("sequence-csv", files, features=features)
    assert is_bare(data, 1) and data.classes == ["run", "walk"]


@pytest.mark.parametrize("row", ["", "2,\n"])
def test_sequences_with_no_label_in_the_side_table(build, row):
    files = {"train/1.csv": "1", "test/2.csv": "2", "index.csv": f"run,fault\n1,yes\n{row}"}
    table = {"file": "index.csv", "key": "run", "label": "fault"}
    assert is_bare(build("sequence-csv", files, table=table), 1)


@pytest.mark.parametrize(
    "test",
    ["false\n@data\n3,4", "true a b\n@data\n3,4:", "true a b\n@data\n3:?", "true\n@data\n3:-1"],
)
def test_ts_files(build, test):
    files = {"x_TRAIN.ts": "true a b\n@data\n1,2:b", "x_TEST.ts": test}
    data = build("ts", {name: f"@classLabel {text}" for name, text in files.items()})
    assert is_bare(data, 1) and data["label"] == [1]


@pytest.mark.parametrize("reader", ["table", "numeric-table", "long-table"])
def test_parquet_that_names_its_classes(build, reader):
    def saved(labels):
        features = {"y": {"names": ["ham", "spam"], "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.table({"id": ["a", "b", "c"], "y": labels, "v": [1, 2, 3]}, metadata=metadata)
        parquet.write_table(table, file := io.BytesIO())
        return file.getvalue()

    files = {"train.parquet": saved([1, -1, 0]), "test.parquet": saved([-1, -1, -1])}
    data = build(reader, files, **READERS[reader], label="y")
    assert is_bare(data, 3) and (data.names(), data["id"]) == (["spam", "ham"], ["a", "c"])
    assert data.counts["rows dropped: no label"] == 1
