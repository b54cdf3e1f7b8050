"""`write_dataset` gives back what it was given, whatever held the rows."""

import io
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import torchvision.transforms.v2
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shardmill
from layouts import idx, noise
from shardmill import ShardmillError, write_dataset
from support import doc_blocks

IMAGES, LABELS = noise(10, 3, 6, 5), [0, 1, 2, 1, 0, 2, 2, 1, 0, 0]
LAST = IMAGES.transpose(0, 2, 3, 1)


class Pairs(torch.utils.data.Dataset):
    def __len__(self):
        return len(LABELS)

    def __getitem__(self, row):
        return torch.tensor(IMAGES[row]), torch.tensor(LABELS[row])


def reusing_one_buffer():
    row = {"image": np.empty_like(IMAGES[0])}
    for row["image"][:], row["label"] in zip(IMAGES, LABELS, strict=True):
        yield row


CONTAINERS = {
    "channels first": lambda: {"image": IMAGES, "label": np.array(LABELS)},
    "channels last": lambda: {"image": LAST, "label": LABELS},
    "tensors": lambda: {"image": torch.tensor(IMAGES), "label": torch.tensor(LABELS)},
    "nested lists": lambda: {"image": IMAGES.tolist(), "label": LABELS},
    "two arrays": lambda: (LAST, np.array(LABELS)),
    "pictures": lambda: list(zip(map(Image.fromarray, LAST), LABELS, strict=True)),
    "generator": reusing_one_buffer,
    "dataset": Pairs,
    "pandas": lambda: pd.DataFrame({"image": list(LAST), "label": LABELS}, index=range(5, 15)),
    "arrow": lambda: pa.table(
        {"image": pa.FixedShapeTensorArray.from_numpy_ndarray(IMAGES), "label": LABELS}
    ),
}


def decoded(split, name="image"):
    return [np.asarray(Image.open(io.BytesIO(row.tobytes()))) for row in split.column(name)]


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("options", [{}, {"unit_size": 300, "format": "zarr"}])
def test_every_container_gives_the_same_images(tmp_path, kind, options):
    data = write_dataset(tmp_path / "out", {"train": CONTAINERS[kind]()}, **options)
    assert np.array_equal(data["train"].column("image"), IMAGES)
    assert data["train"].column("label").tolist() == LABELS
    assert (data.columns["image"].role, data.classes) == ("image", [0, 1, 2])
    assert np.allclose(data.stats["image"].mean, IMAGES.mean((0, 2, 3)) / 255)


@given(st.lists(st.lists(st.integers(0, 9), max_size=2), min_size=1, max_size=6), st.booleans())
def test_lists_of_any_lengths_come_back_whatever_the_units(tmp_path_factory, lists, stream):
    rows = [{"x": values, "n": number or 0.5} for number, values in enumerate(lists)]
    out = tmp_path_factory.mktemp("lists")
    train = write_dataset(out, {"train": iter(rows) if stream else rows}, unit_size=40)["train"]
    assert [row.tolist() for row in train.column("x")] == lists
    assert train.column("n").tolist() == [row["n"] for row in rows]


@pytest.mark.parametrize("unit_size", [200, 1 << 20])
def test_images_of_mixed_sizes_are_kept_as_files_with_their_masks_and_boxes(tmp_path, unit_size):
    sizes = [(8, 9)] * 5 + [(12, 7)]
    rows = [
        {
            "image": Image.fromarray(noise(*size, 3, seed=n)),
            "mask": noise(*size, seed=n).astype(np.int64) * (n % 2 + 1),
            "boxes": [[0, 1, 2, n + 2]] * (n % 3),
            "box_labels": [n] * (n % 3),
        }
        for n, size in enumerate(sizes)
    ]
    data = write_dataset(tmp_path / "out", {"train": rows}, unit_size=unit_size)
    train = data["train"]
    for name in ("image", "mask"):
        assert all(map(np.array_equal, decoded(train, name), [row[name] for row in rows]))
    assert train.column("image_size").tolist() == [list(size) for size in sizes]
    for name in ("boxes", "box_labels"):
        assert [found.tolist() for found in train.column(name)] == [row[name] for row in rows]
        assert data.columns[name].group == "boxes"
    assert [data.columns[name].encoded for name in ("image", "mask")] == ["rgb", "ids"]


def test_an_image_folder_keeps_its_files_and_its_classes(tmp_path):
    for number, name in enumerate(["cat", "dog"]):
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.fromarray(noise(20 + number, 30, 3)).save(tmp_path / "in" / name / "a.jpg")
    folder = torchvision.datasets.ImageFolder(tmp_path / "in")
    files = [(tmp_path / "in" / name / "a.jpg").read_bytes() for name in folder.classes]
    looks = [lambda row: row if np.asarray(row["image"]).any() else None]
    for steps in ([], looks):
        data = write_dataset(tmp_path / "out", {"train": folder}, steps=steps)
        assert [row.tobytes() for row in data["train"].column("image")] == files
    assert data.classes == ["cat", "dog"]

    def blacken(row):
        row["image"].paste(0, (0, 0, 30, 21))
        return row

    data = write_dataset(tmp_path / "out", {"train": folder}, steps=[blacken])
    assert not any(image.any() for image in decoded(data["train"]))


@pytest.mark.parametrize("transform", [None, torchvision.transforms.ToTensor()])
def test_torchvision_s_mnist_gives_the_rows_that_it_serves(tmp_path, transform):
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for split in ("train", "t10k"):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(idx(noise(10, 28, 28)))
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(idx(np.uint8(LABELS)))
    mnist = torchvision.datasets.MNIST(tmp_path, transform=transform)
    data = write_dataset(tmp_path / "out", {"train": mnist})
    assert np.array_equal(
        data["train"].column("image"), [np.asarray(x).reshape(1, 28, 28) for x, _ in mnist]
    )
    assert data.classes == mnist.classes


def test_a_hugging_face_dataset_gives_its_class_names_and_images(tmp_path):
    datasets = pytest.importorskip("datasets")
    kinds = {"img": datasets.Image(), "kind": datasets.ClassLabel(names=["z", "b", "a"])}
    given = {"img": list(map(Image.fromarray, LAST)), "kind": LABELS}
    rows = datasets.Dataset.from_dict(given, datasets.Features(kinds)).select([3, 1, 2])
    for train, steps in ((rows, []), (rows, [dict]), (rows.to_iterable_dataset(), [])):
        data = write_dataset(tmp_path / "out", {"train": train}, steps=steps)
        assert np.array_equal(data["train"].column("img"), IMAGES[[3, 1, 2]])
        assert data["train"].column("label").tolist() == [1, 1, 2]
        assert (data.classes, data.columns["img"].role) == (["z", "b", "a"], "image")


def test_token_ids_are_padded_as_transformers_expects(tmp_path):
    rows = [{"input_ids": [5, 6], "labels": [-100, 6]}, {"input_ids": [7], "labels": [7]}]
    end = lambda row: {name: [*ids, 2] for name, ids in row.items()}  # noqa: E731
    data = write_dataset(tmp_path / "out", {"train": rows}, steps=[end], pad_id=1)
    batch = {name: value.tolist() for name, value in next(iter(data["train"].loader(2))).items()}
    assert batch == {
        "input_ids": [[5, 6, 2], [7, 2, 1]],
        "attention_mask": [[1, 1, 1], [1, 1, 0]],
        "labels": [[-100, 6, 2], [7, 2, -100]],
    }


def test_roles_name_other_columns_and_arrays_are_read_from_disk(tmp_path):
    with h5py.File(tmp_path / "own.h5", "w") as file:
        file.update({"scan": LAST, "kind": [b"x", b"y"] * 5, "age": np.arange(10.0)})
        roles = {"scan": "image", "kind": "class", "age": "target"}
        data = write_dataset(tmp_path / "out", {"train": dict(file)}, roles=roles, unit_size=200)
    assert data.classes == ["x", "y"]
    assert np.array_equal(data["train"].column("scan"), IMAGES)
    assert set(next(iter(data["train"].loader(2)))) == {"scan", "label", "age"}


def test_a_table_keeps_its_text_its_types_and_its_order_of_classes(tmp_path):
    frame = pd.DataFrame(
        {
            "text": ["a", None],
            "size": np.float32([1, np.nan]),
            "day": pd.to_datetime(["2020-01-02", "2021-03-04"]).date,
            "label": pd.Categorical(["low", "high"], ["low", "high"]),
        }
    )
    data = write_dataset(tmp_path / "out", {"train": frame, "test": frame.drop(columns="label")})
    assert list(data["train"].column("text")) == ["a", ""]
    assert list(data["test"].column("day")) == ["2020-01-02", "2021-03-04"]
    assert (data.classes, data.columns["size"].dtype) == (["low", "high"], "float32")


def test_a_long_generator_is_not_held_in_memory(tmp_path):
    rows = ({"x": np.full(1 << 14, n, np.float32)} for n in range(2000))
    tracemalloc.start()
    data = write_dataset(tmp_path / "out", {"train": rows}, unit_size="1MiB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(data["train"]) == 2000
    assert peak < 2000 * (1 << 16) / 2


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", ".git/HEAD"])
@pytest.mark.parametrize("dataset", [False, True])
def test_a_folder_with_anything_else_in_it_is_never_replaced(tmp_path, name, dataset):
    rows = {"train": {"x": [1]}}
    if dataset:
        write_dataset(tmp_path, rows)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(ShardmillError, match="was not replaced"):
        write_dataset(tmp_path, rows)
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "differ in their rows"),
        (IMAGES, "given as ndarray"),
        ([1, 2], "row 0 of the train split is 1"),
        ([{"a": 1, "b": 1}, {"a": 2}], "Row 1 of the train split has no value for 'b'"),
        ([{"a": 1}, {"a": "x"}], "Column 'a' cannot be stored"),
        ([{"a": {"b": 1}}], "Column 'a' holds struct"),
        ([{"a": np.ones((2, 2))}, {"a": np.ones((2, 3))}], "row 1 .* Only the first axis"),
        ([{"image": np.ones((3, 5, 3))}], "Set `channels`"),
        ([{"image": np.ones((5, 5))}, {"image": np.ones((6, 5))}], "mixed sizes .* float64"),
        ([{"image": b"junk"}], "Cannot decode the image in row 0"),
        ([{"image": IMAGES[0], "boxes": [[0, 0, 1, 1]], "labels": [1, 2]}], "for each of its 1"),
        ([{"image": IMAGES[0], "mask": IMAGES[0, 0, 1:]}], r"mask of \[5, 5\] .* of \[6, 5\]"),
        ([], "no rows"),
        ((np.zeros((0, 3)), np.zeros(0)), "no rows"),
        ({"x": np.float32(3)}, "'x' of the train split is given as float32"),
        ({"x": np.ma.masked_equal([1, -9], -9)}, "Row 1 of the train split has no value for 'x'"),
        (torch.utils.data.DataLoader(Pairs(), 5), "Give its `dataset`"),
        ({"boxes": [[], [[5, 5, 2, 2]]]}, r"row 1 .* box \[5.0, 5.0, 2.0, 2.0\], which ends"),
    ],
)
def test_bad_rows_are_named_and_leave_the_earlier_dataset(tmp_path, rows, message):
    earlier = write_dataset(tmp_path / "out", {"train": {"x": [1]}}).manifest
    with pytest.raises(ShardmillError, match=message):
        write_dataset(tmp_path / "out", {"train": rows})
    assert shardmill.open_dataset(tmp_path / "out").manifest == earlier


def test_the_first_example_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(doc_blocks("docs/own-data.md", "python")[0], names := {})
    assert names["batch"]["image"].shape == (16, 3, 32, 32)
    assert (list(names["data"]), names["data"].classes) == (["train", "test"], ["cat", "dog"])


@pytest.mark.parametrize(
    "labels", [[["b"], ["a", "b"], []], [[1], [0], [1]], [[0, 1], [1, 2], [0, 2]]]
)
def test_lists_of_classes_are_served_as_zeros_and_ones(tmp_path, labels):
    rows = {"features": np.ones((3, 2)), "label": labels}
    data = write_dataset(tmp_path / "out", {"train": rows}, multilabel=True)
    served = next(iter(data["train"].loader(3)))["label"].tolist()
    assert served == [[name in row for name in data.classes] for row in labels]


def test_a_loader_flips_masks_and_boxes_with_their_image(tmp_path):
    rows = [(image, {"mask": image[0], "boxes": [[0, 1, 2, 3]], "labels": [7]}) for image in IMAGES]
    train = write_dataset(tmp_path / "out", {"train": rows})["train"]
    flip = torchvision.transforms.v2.RandomHorizontalFlip(1)
    batch = next(iter(train.loader(10, transform=flip)))
    assert np.array_equal(batch["mask"], IMAGES[:, 0, :, ::-1])
    assert (batch["boxes"][0].tolist(), batch["labels"][0].tolist()) == ([[3, 1, 5, 3]], [7])


def test_splits_whose_ids_stand_for_other_classes_are_refused(tmp_path):
    def folder(classes):
        for name in classes:
            (tmp_path / classes / name).mkdir(parents=True)
            Image.fromarray(LAST[0]).save(tmp_path / classes / name / "1.png")
        return torchvision.datasets.ImageFolder(tmp_path / classes)

    whole = folder("abc")
    with pytest.raises(ShardmillError, match="label 0 is 'b' in the test split, and 'a' in train"):
        write_dataset(tmp_path / "out", {"train": whole, "test": folder("bc")})
    data = write_dataset(tmp_path / "out", {"test": folder("ab"), "train": whole})
    assert data.classes == ["a", "b", "c"]


def test_a_hugging_face_dataset_s_class_names_belong_to_their_column(tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"text": ["p", "q"], "kind": [0, 1], "site": [1, 0]})
    rows = rows.cast_column("kind", datasets.ClassLabel(names=["z", "a"]))
    data = write_dataset(tmp_path / "out", {"train": rows}, roles={"site": "class"})
    assert data.classes == [0, 1]
    rows = rows.cast_column("site", datasets.ClassLabel(names=["x", "b"]))
    data = write_dataset(tmp_path / "out", {"train": rows}, roles={"site": "class"})
    assert data.classes == ["x", "b"]


@pytest.mark.parametrize("table", [lambda frame: frame, pa.Table.from_pandas])
@pytest.mark.parametrize("column", ["label", "grade"])
def test_the_categories_of_all_splits_are_the_classes_in_their_order(tmp_path, table, column):
    splits = {
        split: table(pd.DataFrame({"x": [number, 2.0 + number], column: pd.Categorical(x, x)}))
        for number, (split, x) in enumerate({"train": ["z", "a"], "test": ["m", "z"]}.items())
    }
    data = write_dataset(tmp_path / "out", splits, roles={column: "class"})
    assert (data.classes, data["test"].column("label").tolist()) == (["z", "a", "m"], [2, 0])


def test_pandas_intervals_and_periods_become_text(tmp_path):
    months = pd.period_range("2020-01", periods=2, freq="M")
    rows = pd.DataFrame({"x": [1, 2], "label": pd.cut([11, 7], [5, 10, 15]), "month": months})
    data = write_dataset(tmp_path / "out", {"train": rows})
    assert data.classes == ["(5, 10]", "(10, 15]"]
    assert data["train"].column("label").tolist() == [1, 0]
    assert list(data["train"].column("month")) == ["2020-01", "2020-02"]


@pytest.mark.parametrize(
    ("inputs", "name"),
    [
        (LAST, "image"),
        (list(LAST), "image"),
        (pd.DataFrame(np.eye(10)), "features"),
        (pd.Series(list("abcdefghij"), range(5, 15)), "text"),
    ],
)
@pytest.mark.parametrize("labels", [LABELS, pd.Series(LABELS, range(5, 15))])
def test_a_pair_of_columns_of_any_kind(tmp_path, inputs, name, labels):
    data = write_dataset(tmp_path / "out", {"train": (inputs, labels)})
    assert set(data.columns) == {name, "label"}
    assert data["train"].column("label").tolist() == LABELS


def test_boxes_that_know_another_format_are_stored_as_corners(tmp_path):
    boxes = torchvision.tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(6, 5))
    train = write_dataset(tmp_path / "out", {"train": [(IMAGES[0], {"boxes": boxes})]})["train"]
    assert train[0]["boxes"].tolist() == [[1, 2, 4, 6]]


def test_masked_floats_are_missing(tmp_path):
    rows = {"features": np.ma.masked_equal(np.float32([[1, -999], [2, 3]]), -999)}
    stored = write_dataset(tmp_path / "out", {"train": rows})["train"].column("features")
    np.testing.assert_array_equal(stored, np.float32([[1, np.nan], [2, 3]]), strict=True)


@pytest.mark.parametrize("unit_size", [100, 1 << 20])
def test_rows_of_zeros_and_ones_are_not_taken_for_lists_of_classes(tmp_path, unit_size):
    rows = list(zip(IMAGES, torch.eye(3, dtype=torch.int64)[LABELS], strict=True))
    with pytest.raises(ShardmillError, match=r"Row 0 .* has a 0 or a 1 for each class"):
        write_dataset(tmp_path / "out", {"train": rows}, multilabel=True, unit_size=unit_size)
    rows[-1] = IMAGES[-1], torch.tensor([1])  # Such as the class of each object in an image.
    data = write_dataset(tmp_path / "out", {"train": rows}, multilabel=True, unit_size=unit_size)
    assert data.classes == [0, 1]


@pytest.mark.parametrize("names", [["1", "2", "3"], sorted(map(str, range(11))), ["1", "a"]])
@pytest.mark.parametrize("steps", [[], [dict]])
def test_classes_named_like_numbers_keep_their_ids(tmp_path, names, steps):
    for name in names:
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.fromarray(LAST[0]).save(tmp_path / "in" / name / "1.png")
    folder = torchvision.datasets.ImageFolder(tmp_path / "in")
    data = write_dataset(tmp_path / "out", {"train": folder}, steps=steps)
    assert (data.classes, data["train"].column("label").tolist()) == (names, folder.targets)


@pytest.mark.parametrize("names", [["z", "a"], ["1", "0"]])
def test_a_hugging_face_list_of_classes_keeps_its_names(tmp_path, names):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"text": ["p", "q"], "label": [[0], [0, 1]]})
    rows = rows.cast_column("label", datasets.Sequence(datasets.ClassLabel(names=names)))
    data = write_dataset(tmp_path / "out", {"train": rows}, multilabel=True)
    assert data.classes == names
    assert next(iter(data["train"].loader(2)))["label"].tolist() == [[1, 0], [1, 1]]
