"""Images whose labels and captions lie in a table."""

import json

import numpy as np
import pytest

from layouts import encoded, noise
from shardmill import ShardmillError, open_dataset
from stored import build, put, same
from support import run_entry

TABLE = {"table": "labels.csv", "file": "id", "label": "kind"}


def lay_out(root, names, tables):
    for seed, name in enumerate(names.split()):
        put(root / "in" / name, encoded(noise(4, 4, 3, seed=seed)))
    for name, text in tables.items():
        put(root / "in" / name, text.encode())
    return root / "in"


def labels(data, split="train"):
    names = [data.manifest.classes[label] for label in data("label", split)]
    return dict(zip(data("source_file", split), names, strict=True))


@pytest.mark.parametrize(
    "spelling",
    [
        "{}",
        "{}.png",
        "{}.jpg",
        "images/{}",
        "./images/{}.png",
        "images\\{}.png",
        "/x/images/{}.png",
    ],
)
def test_each_image_gets_the_row_that_names_it(tmp_path, spelling):
    rows = [("c", "dog", 3), ("A.1", "cat", 1), ("b", "dog", 2)]
    lines = [f"{spelling.format(name)},{kind},{age}" for name, kind, age in rows]
    names = "images/A.1.png images/b.png images/c.png images/d.png"
    root = lay_out(tmp_path, names, {"labels.csv": "\n".join(["id,kind,age", *lines])})
    data = build(root, "image-folder", **TABLE)
    assert labels(data) == {"images/A.1.png": "cat", "images/b.png": "dog", "images/c.png": "dog"}
    same(data("image"), np.stack([noise(4, 4, 3, seed=n) for n in range(3)]).transpose(0, 3, 1, 2))
    assert data("age").tolist() == [1, 2, 3]
    assert data.manifest.counts == {"images skipped: no row in the table": 1}


def test_a_spreadsheet_s_numbers_and_case(tmp_path):
    table = {"labels.csv": "id;kind\n7;cat\n12.0;dog\nIMG;dog\n"}
    data = build(lay_out(tmp_path, "007.png 12.png img.PNG", table), "image-folder", **TABLE)
    assert labels(data) == {"007.png": "cat", "12.png": "dog", "img.PNG": "dog"}


def test_a_contest_s_test_images_have_no_labels(tmp_path):
    names = "test/1.png train/1.png train/2.png"
    root = lay_out(tmp_path, names, {"labels.csv": "id,kind,age\n1,cat,3\n2,dog,4\n"})
    data = build(root, "image-folder", **TABLE)
    assert labels(data) == {"train/1.png": "cat", "train/2.png": "dog"}
    (batch,) = open_dataset(data.path)["test"].loader(4)
    assert set(batch) == {"image"}


def test_a_table_for_each_split(tmp_path):
    tables = {"a.csv": "id,kind,age\n1,cat,1\n2,dog,2\n", "b.csv": "id,age\n3,2.5\n"}
    root = lay_out(tmp_path, "all/1.png all/2.png all/3.png", tables)
    data = build(root, "image-folder", **TABLE | {"table": {"train": "a.csv", "test": "b.csv"}})
    assert data.rows == {"train": 2, "test": 1}
    assert data("age", "test").tolist() == [2.5]


def test_targets_to_predict(tmp_path):
    root = lay_out(tmp_path, "a.png b.png", {"labels.csv": "id,x,y\nb,1.5,2\na,3,4\n"})
    data = build(root, "image-folder", **TABLE | {"label": ["x", "y"], "regression": True})
    same(data("label"), np.float32([[3, 4], [1.5, 2]]))


@pytest.mark.parametrize("options", [{"label_separator": " "}, {"label": ["fog", "sun"]}], ids=str)
def test_several_classes_for_an_image(tmp_path, options):
    table = "id,kind,fog,sun\nb,sun,0,1\na,sun fog,1,1\nc,,0,0\n"
    root = lay_out(tmp_path, "a.png b.png c.png", {"labels.csv": table})
    data = open_dataset(build(root, "image-folder", multilabel=True, **TABLE | options).path)
    (batch,) = data["train"].loader(3)
    assert data.classes == ["fog", "sun"]
    same(batch["label"].numpy(), np.float32([[1, 1], [0, 1], [0, 0]]))


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_hugging_face_s_metadata_needs_no_options(tmp_path, name):
    def table(*kinds):
        rows = [{"file_name": f"{n}.png", "label": kind} for n, kind in enumerate(kinds)]
        if name.endswith("jsonl"):
            return "\n".join(map(json.dumps, rows))
        return "file_name,label\n" + "".join("{file_name},{label}\n".format(**row) for row in rows)

    tables = {f"train/{name}": table("dog", "cat"), f"test/{name}": table("cat")}
    data = build(lay_out(tmp_path, "test/0.png train/0.png train/1.png", tables), "image-folder")
    assert labels(data) == {"train/0.png": "dog", "train/1.png": "cat"}
    assert labels(data, "test") == {"test/0.png": "cat"}
    assert data.manifest.counts == {}


@pytest.mark.parametrize(
    ("names", "classes"), [("a/0.png b/1.png", ["a", "b"]), ("0.png 1.png", None)]
)
def test_metadata_without_labels_leaves_the_classes_to_the_folders(tmp_path, names, classes):
    root = lay_out(tmp_path, names, {"metadata.csv": "file_name,image\n0.png,x\n1.png,y\n"})
    data = build(root, "image-folder")
    assert (data.manifest.classes, data("image_")) == (classes, ["x", "y"])


@pytest.mark.parametrize("store", ["pixels", "original"])
def test_captions_are_tokenized_beside_their_images(tmp_path, store):
    table = "file_name,caption\nb.png,a dog\na.png,a cat sits\nb.png,dog\n"
    lay_out(tmp_path, "a.png b.png", {"metadata.csv": table})
    options = {"reader": "image-folder", "text": "caption", "tokenizer": "words", "store": store}
    run_entry("tokenize", tmp_path, tmp_path / "ids", input="in", **options)
    run_entry("materialize", tmp_path, tmp_path / "out", input="ids", reader="tokens")
    (batch,) = open_dataset(tmp_path / "out")["train"].loader(3)
    assert batch["attention_mask"].sum(1).tolist() == [3, 2, 1]
    expected = np.stack([noise(4, 4, 3, seed=seed) for seed in (0, 1, 1)]).transpose(0, 3, 1, 2)
    same(batch["image"].numpy(), expected)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("id,kind\na,cat\nz,dog\n", {}, "labels.csv, line 3 names the image 'z', and the input"),
        ("id,kind\ny/a,cat\n", {}, "line 2 names the image 'y/a', and the input has none"),
        ("id,kind\nb,cat\n", {}, "fits both x/b.png and y/b.png"),
        ("id,kind\na,cat\na.png,dog\n", {}, "line 3 names the image x/a.png, as does .* line 2"),
        ("id,kind\na,cat\nx/b,\n", {}, "line 3 has no label"),
        ("id,kind\na,cat\n,dog\n", {}, "line 3 names no image"),
        ("name,kind\na,cat\n", {}, "no column 'id'. Set `file`"),
        ("id,kind\na,cat\n", {"table": "label.csv"}, "Did you mean 'labels.csv'"),
        ("id,kind\na,cat\n", {"table": None}, "`label` is about a table"),
    ],
)
def test_tables_that_do_not_fit(tmp_path, table, options, message):
    root = lay_out(tmp_path, "x/a.png x/b.png y/b.png", {"labels.csv": table})
    with pytest.raises(ShardmillError, match=message):
        build(root, "image-folder", **TABLE | options)


def test_the_rows_of_a_held_out_table_do_not_slip_into_train(tmp_path):
    tables = {"train.csv": "id,label\n1,cat\n", "test.csv": "id,label\n2,dog\n"}
    root = lay_out(tmp_path, "images/1.png images/2.png", tables)
    with pytest.raises(ShardmillError, match=r"test.csv, line 2 is about test .*\{train: FILE"):
        build(root, "image-folder", table="*.csv", file="id")
    data = build(root, "image-folder", table="*.csv", file="id", splits_from="none")
    assert labels(data) == {"images/1.png": "cat", "images/2.png": "dog"}


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(tmp_path):
    tables = {
        "train/metadata.csv": "file_name,label\n1.png,cat\n",
        "test/metadata.csv": "file_name,label\n1.png,cat\n2.png,dog\n",
    }
    root = lay_out(tmp_path, "train/1.png train/2.png test/1.png", tables)
    with pytest.raises(ShardmillError, match=r"line 3 is about test .* train/2.png"):
        build(root, "image-folder")
