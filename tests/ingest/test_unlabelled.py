"""Splits without labels, and folders whose names are no labels."""

import numpy as np
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from layouts import encoded, noise, parquet, saved
from shardmill import ShardmillError, open_dataset, prepare
from shardmill.cli import app
from stored import build, put

PICTURES = [encoded(pixels) for pixels in noise(4, 5, 6, 3)]


def arrays(tmp_path, options=None, **labels):
    inputs = {"train_x": noise(4, 3) / 7, "test_x": noise(2, 3) / 9}
    file = put(tmp_path / "a.npz", saved(np.savez, **inputs, **labels))
    return build(file, "npz", **options or {})


def folder_of(root, names):
    for seed, name in enumerate(names.split()):
        put(root / name, encoded(noise(4, 4, 3, seed=seed)) if name.endswith("png") else b"a,b\n")
    return root


def has_labels(data):
    splits = open_dataset(data.path).items()
    return {name: "label" in next(iter(split.loader(2))) for name, split in splits}


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("hidden", [None, [-1, -1], [-1.0, np.nan], [np.nan, np.nan]])
def test_a_test_set_with_hidden_labels_is_stored_without(tmp_path, hidden, regression, format):
    options = {"regression": regression, "format": format}
    data = arrays(tmp_path, options, train_y=[0, 1, 1, 0], **{"test_y": hidden} if hidden else {})
    assert has_labels(data) == {"train": True, "test": False}
    assert data.rows == {"train": 4, "test": 2}
    assert data("label").tolist() == [0, 1, 1, 0]
    assert data.manifest.classes == (None if regression else [0, 1])


def test_minus_one_is_a_class_where_train_or_the_entry_has_it(tmp_path):
    data = arrays(tmp_path, train_y=[-1, 1, 1, -1], test_y=[-1, -1])
    assert (data.manifest.classes, data("label", "test").tolist()) == ([-1, 1], [0, 0])
    data = arrays(tmp_path, {"classes": [1, -1]}, train_y=[1, 1, 1, 1], test_y=[-1, -1])
    assert data("label", "test").tolist() == [1, 1]


@pytest.mark.parametrize(
    ("labels", "place"),
    [
        ({"train_y": ["a", "b", "a", "b"], "test_y": ["a", " "]}, "Row 1 of the test split"),
        ({"train_y": ["", "", "", ""], "test_y": ["a", "b"]}, "Row 0 of the train split"),
        ({"test_y": ["a", "b"]}, "Row 0 of the train split"),
    ],
)
def test_a_missing_label_among_labelled_rows_is_an_error(tmp_path, labels, place):
    with pytest.raises(ShardmillError, match=f"{place} has no label"):
        arrays(tmp_path, **labels)


def test_minus_one_among_labels_does_not_become_a_class_that_train_lacks(tmp_path):
    with pytest.raises(ShardmillError, match="Row 1 of the test split has the label -1"):
        arrays(tmp_path, train_y=[0, 1, 1, 0], test_y=[1, -1])


def test_show_names_a_split_without_labels(tmp_path):
    data = arrays(tmp_path, {"split": {"validation": 0.5}}, train_y=[0, 1, 1, 0])
    shown = CliRunner().invoke(app, ["show", str(data.path)]).output
    assert "test has no labels" in shown
    assert "validation has" not in shown


@pytest.mark.parametrize(
    "test", [{}, {"kind": [-1] * 3}, {"kind": pa.nulls(3)}, {"kind": [""] * 3}]
)
def test_parquet_with_no_test_labels(tmp_path, test):
    put(tmp_path / "in/train.parquet", parquet(PICTURES, kind=[0, 1, 1, 0]))
    put(tmp_path / "in/test.parquet", parquet(PICTURES[:3], **test))
    data = build(tmp_path / "in", "image-parquet", label="kind")
    assert (has_labels(data), data.rows["test"]) == ({"train": True, "test": False}, 3)


@pytest.mark.parametrize("names", [["dog", "cat"], ["1", "-1"]])
def test_minus_one_is_no_label_where_parquet_names_the_classes(tmp_path, names, capsys):
    labels = {"train": [0, -1, 1, 0], "val-0": [-1] * 4, "val-1": [-1, 1, 0, -1], "test": [-1] * 4}
    for name, column in labels.items():
        put(tmp_path / f"in/{name}.parquet", parquet(PICTURES, names, label=column, at=range(4)))
    data = prepare(tmp_path / "in", reader="image-parquet")
    assert data.classes == names
    assert {name: split.column("at").tolist() for name, split in data.items()} == {
        "train": [0, 2, 3],
        "validation": [1, 2],
        "test": [0, 1, 2, 3],
    }
    assert data["validation"].column("label").tolist() == [1, 0]
    assert "test: 4 rows with no labels; rows dropped: no label: 7" in capsys.readouterr().err


def test_prepare_says_each_time_what_the_build_left_out(tmp_path, capsys):
    file = put(tmp_path / "a.parquet", parquet(PICTURES, boxes=[{"x": 1}] * 4))
    for _ in range(2):
        prepare(file, reader="image-parquet")
        assert "columns left out: boxes" in capsys.readouterr().err


@pytest.mark.parametrize("test", ["test", "test/test", "test/unknown", "test/images", "test1"])
def test_loose_test_images_beside_class_folders(tmp_path, test):
    root = folder_of(tmp_path / "in", f"train/a/1.png train/b/1.png {test}/1.png {test}/2.png")
    data = build(root, "image-folder")
    assert has_labels(data) == {"train": True, "test": False}
    assert (data.manifest.classes, data.rows["test"]) == (["a", "b"], 2)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("train/1.png train/metadata.csv", "metadata.csv"),
        ("train/1.png test/1.png train/metadata.jsonl", "metadata.jsonl"),
        ("images/1.png labels.csv", "labels.csv"),
        ("scans/1.png truth.csv", "truth.csv"),
        ("train/images/1.png test/images/1.png train/labels.csv", "labels.csv"),
        ("train_images/1.png test_images/1.png train.csv", "train.csv"),
        ("train2017/1.png val2017/1.png annotations/instances.json", "instances.json"),
        ("images/1.png labels/1.txt", "folder names 'images'"),
        ("images/1.png masks/1.png", "in/masks seems to hold masks"),
        ("train/flu/images/1.png train/flu/masks/1.png train/well/images/1.png", "flu/masks"),
        ("JPEGImages/1.png SegmentationClass/1.png", "SegmentationClass"),
    ],
)
def test_folders_that_are_no_classes_are_refused(tmp_path, names, cause):
    with pytest.raises(ShardmillError, match=cause):
        build(folder_of(tmp_path / "in", names), "image-folder")


def test_a_table_must_not_give_one_folder_several_labels(tmp_path):
    root = folder_of(tmp_path / "in", "may/a.png may/b.png june/c.png")
    put(root / "labels.csv", b"file;Label\na.png;0\nb.png;0\nc.png;1\n")
    assert build(root, "image-folder").manifest.classes == ["june", "may"]
    put(root / "labels.csv", b"file;Label\na.png;0\nb.png;1\nc.png;1\n")
    with pytest.raises(ShardmillError, match=r"labels\.csv gives images in the folder 'may'"):
        build(root, "image-folder")


@pytest.mark.parametrize(
    "classes", [["mask", "no_mask"], ["paintings", "photos"], [1.1, 1.2, 1.3], [0, 1]]
)
def test_classes_that_only_look_odd(tmp_path, classes):
    root = folder_of(tmp_path / "in", " ".join(f"{c}/1.png" for c in classes) + " notes.csv")
    assert build(root, "image-folder").manifest.classes == classes
