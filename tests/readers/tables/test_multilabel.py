"""Rows with any number of classes."""

import json
import pickle

import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from typer.testing import CliRunner

import shardmill
from layouts import saved
from shardmill.cli import app
from support import run_entry

CLASSES = ["art", "news", "sci fi"]
TAGS = [["news", "art"], [], ["sci fi"], ["art"]]
MARKS = [[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 0, 0]]
OPTIONS = {"label": "tags", "multilabel": True}


def frame(tags):
    return pd.DataFrame({"x": range(len(tags)), "tags": tags})


def csv(tags):
    return frame(tags).to_csv(index=False)


def named_parquet(feature):
    features = {"tags": feature({"names": CLASSES, "_type": "ClassLabel"})}
    ids = [[CLASSES.index(tag) for tag in row] for row in TAGS]
    table = pa.table({"x": range(4), "tags": ids})
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    return saved(lambda file: parquet.write_table(table, file))


WAYS = {
    "lists.jsonl": (frame(TAGS).to_json(orient="records", lines=True), {}),
    "lists.parquet": (frame(TAGS).to_parquet(), {}),
    "named.parquet": (named_parquet(lambda names: {"feature": names, "_type": "List"}), {}),
    "older.parquet": (named_parquet(lambda names: [names]), {}),
    "python.csv": (csv(TAGS), {}),
    "json.csv": (csv([*map(json.dumps, TAGS)]), {}),
    "bars.csv": (csv([*map("|".join, TAGS)]), {"label_separator": "|"}),
    "commas.csv": (csv([*map(", ".join, TAGS)]), {"label_separator": ","}),
    "columns.csv": (
        pd.DataFrame(MARKS, columns=CLASSES).to_csv(index_label="x"),
        {"label": CLASSES},
    ),
    "true.csv": (
        pd.DataFrame(MARKS, columns=CLASSES, dtype=bool).to_csv(index_label="x"),
        {"label": [1, 2, 3]},
    ),
}


def opened(build, files, **options):
    return shardmill.open_dataset(build("numeric-table", files, **OPTIONS | options).path)


@pytest.mark.parametrize("name", WAYS)
def test_every_spelling_gives_the_same_marks(build, name):
    data = opened(build, {name: WAYS[name][0]}, **WAYS[name][1])
    (batch,) = data["train"].loader(8)
    assert (data.classes, batch["label"].tolist()) == (CLASSES, MARKS)
    assert batch["label"].dtype == torch.float32 and list(batch) == ["features", "label"]


@settings(max_examples=15)
@given(st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=30))
def test_ids_in_many_units_are_marked_where_they_say(build, rows):
    content = csv([" ".join(map(str, row)) for row in [[5], *rows]])
    data = opened(build, content, label_separator=" ", delimiter=",", unit_size=64)
    assert data["train"]["label"].tolist()[1:] == [[n in row for n in range(6)] for row in rows]


def test_all_ways_to_read_rows_agree(build, format):
    compression = {"hdf5": "none", "zarr": "zstd"}[format]
    train = opened(build, csv(TAGS), format=format, compression=compression)["train"]
    assert [train[row]["label"].tolist() for row in range(4)] == MARKS
    assert pickle.loads(pickle.dumps(train)).column("label").tolist() == MARKS
    assert (train + train[2:])["label"].tolist() == MARKS + MARKS[2:]
    (batch,) = train.loader(4, shuffle=True, columns=["label", "index"])
    assert batch["label"].tolist() == [MARKS[row] for row in batch["index"]]


def test_classes_give_the_order_and_may_have_no_rows(build, refusal):
    data = opened(build, csv(TAGS), classes=["sci fi", "rare", "news", "art"])
    assert data["train"][0]["label"].tolist() == [0, 0, 1, 1]
    message = refusal("numeric-table", csv(TAGS), classes=CLASSES[:2], **OPTIONS)
    assert message.startswith("data.csv, line 4 has label 'sci fi'")


@pytest.mark.parametrize("test", ["x\n1\n", "x,tags\n1,\n", "x,tags\n1,[]\n", "x,tags\n1,?\n"])
def test_a_split_without_labels(build, test):
    data = opened(build, {"train.csv": csv(TAGS), "test.csv": test})
    assert list(data["test"][0]) == ["features"] and data.classes == CLASSES


def test_a_new_class_in_a_later_build(tmp_path):
    (tmp_path / "in").mkdir()
    for name, tags in {"a.csv": TAGS * 20, "b.csv": [["crime", "news"]]}.items():
        (tmp_path / "in" / name).write_text(csv(tags))
        options = {"input": "in", "reader": "numeric-table", "unit_size": 4096, **OPTIONS}
        run_entry("materialize", tmp_path, tmp_path / "out", **options)
    labels = shardmill.open_dataset(tmp_path / "out")["train"]["label"]
    assert labels[[0, -1]].tolist() == [[1, 0, 1, 0], [0, 1, 1, 0]]


@pytest.mark.parametrize("texts", [["a b", "c", "a", "b c"], [["a", "b"], ["c"], ["a"], ["b"]]])
def test_text_is_tokenized_and_its_classes_are_no_tags(tmp_path, texts):
    frame(TAGS).assign(x=texts).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    options = {"reader": "table", "text": "x", "tokenizer": "words", **OPTIONS}
    run_entry("tokenize", tmp_path, tmp_path / "ids", input="a.jsonl", **options)
    run_entry("materialize", tmp_path, tmp_path / "out", input="ids", reader="tokens")
    (batch,) = shardmill.open_dataset(tmp_path / "out")["train"].loader(4)
    assert batch["label"].tolist() == MARKS


def test_a_partition_goes_by_the_rarest_class_of_a_row(build, tmp_path):
    path = build("numeric-table", csv(TAGS * 5), **OPTIONS).path
    data = shardmill.open_dataset(path)
    clients = data.partition("disjoint-classes", clients=4)
    held = {tuple(sorted({*client["train"].indices % 4})) for client in clients}
    assert held == {(0,), (1,), (2,), (3,)}
    assert "any number" in CliRunner().invoke(app, ["show", str(path)]).output


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("x,tags\n1,a|b\n", {}, "line 2 has no list in the label column 'tags'. Set `label_sep"),
        ("x,tags\n1,[]\n", {}, "No row has a class"),
        ("x,tags\n1,[a]\n2,?\n", {}, "line 3 has no label"),
        ("x,a,b\n1,0,1\n2,2,0\n", {"label": ["a", "b"]}, "line 3 has neither 0 nor 1"),
        ("x,a,b\n1,0,1\n2,,0\n", {"label": ["a", "b"]}, "line 3 has neither 0 nor 1"),
        ("x,a,b\n1,0,1\n", {"label": ["a", "b"], "multilabel": False}, "`multilabel: true`"),
        ("x,tags\n1,a\n2,b\n3,a|b\n", {"multilabel": False}, "`multilabel: true`"),
        ("x,tags\n1,a\n", {"regression": True}, "cannot go with `regression`"),
    ],
)
def test_faults_name_the_place_and_the_remedy(refusal, content, options, words):
    assert words in refusal("numeric-table", content, **OPTIONS | options)
