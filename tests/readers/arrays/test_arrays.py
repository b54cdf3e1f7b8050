"""The `idx` and `npz` readers."""

import bz2
import gzip
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib import format as npy

from layouts import idx, noise, saved
from shardmill import ShardmillError
from shardmill.ingest import source
from stored import build, put, same

IMAGES, LABELS = noise(7, 4, 5), np.arange(7, dtype=np.uint8) % 3


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", 50)


def idx_folder(folder, images=None, labels=None):
    put(folder / "train-images-idx3-ubyte", idx(IMAGES) if images is None else images)
    return put(folder / "train-labels-idx1-ubyte", idx(LABELS) if labels is None else labels).parent


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "f4", "f8"])
def test_idx_keeps_each_type(tmp_path, dtype):
    images = noise(7, 4, 5, 3).astype(dtype) * 3
    data = build(idx_folder(tmp_path / "in", idx(images)), "idx")
    same(data("image"), images.transpose(0, 3, 1, 2))
    assert data("label").tolist() == LABELS.tolist()


def test_idx_files_as_people_keep_them(tmp_path):
    raw = idx_folder(tmp_path / "in/MNIST/raw")
    put(raw / "train-images-idx3-ubyte.gz", gzip.compress(idx(IMAGES)))
    put(raw / "._train-images-idx3-ubyte", b"\0\5\26\7")
    put(raw / "README.md", b"# Digits")
    # Kaggle's copy has a dot in the name, and each file again in a folder of its own.
    put(raw / "t10k-images.idx3-ubyte", idx(IMAGES[:2]))
    put(raw / "t10k-images-idx3-ubyte/t10k-images-idx3-ubyte", idx(IMAGES[:2]))
    put(raw / "t10k-labels.idx1-ubyte.bz2", bz2.compress(idx(LABELS[:2])))
    data = build(tmp_path / "in", "idx")
    assert data.rows == {"train": 7, "test": 2}
    same(data("image", "test"), IMAGES[:2, None])

    put(raw / "t10k-images.idx3-ubyte", idx(IMAGES[2:4]))
    with pytest.raises(ShardmillError, match="test split needs one file of images"):
        build(tmp_path / "in", "idx")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images": idx(IMAGES)[:-1]}, "images-idx3-ubyte is cut off in rows 6 to 6 of 7"),
        ({"images": b""}, "cut off in its header"),
        ({"images": idx(IMAGES) + b"\0"}, "goes on after the 7 rows"),
        ({"images": gzip.compress(idx(IMAGES), mtime=0)}, "needs its suffix"),
        ({"images": idx(LABELS)}, "does not start as an IDX file of images"),
        ({"images": b"\0\0\x08\x03" + b"\xff" * 12}, "declares rows of"),
        ({"images": idx(IMAGES[:, :0])}, "declares rows of 0 bytes"),
        ({"labels": idx(LABELS[:6])}, "has 7 images and .* has 6 labels"),
        ({"images": idx(IMAGES[:6])}, "has 6 images and .* has 7 labels"),
        ({"images": idx(IMAGES[:0]), "labels": idx(LABELS[:0])}, "has no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_idx_files(tmp_path, files, message):
    with pytest.raises(ShardmillError, match=message):
        build(idx_folder(tmp_path / "in", **files), "idx")


@settings(max_examples=20)
@given(
    shape=st.lists(st.integers(1, 6), min_size=1, max_size=4),
    dtype=st.sampled_from(["u1", ">i2", "<u8", "f2", ">f8", "?"]),
    order=st.sampled_from("CF"),
    save=st.sampled_from([np.savez, np.savez_compressed]),
)
def test_npz_gives_what_numpy_loads(tmp_path_factory, shape, dtype, order, save):
    values = np.asarray(noise(*shape) // 64, dtype, order=order)
    file = put(tmp_path_factory.mktemp("npz") / "a.npz", saved(save, train_features=values))
    same(build(file, "npz")("features"), values.astype(values.dtype.newbyteorder("=")))


@pytest.mark.parametrize(
    "keys",
    [
        "train_images train_labels val_images val_labels",
        "x_train y_train x_dev y_dev",
        "X_Training Y_Training X_valid Y_valid",
        "train-image train-label validation-Image validation-Label",
    ],
)
def test_npz_keys_as_people_name_them(tmp_path, keys):
    arrays = zip(keys.split(), [IMAGES, LABELS, IMAGES[:2], LABELS[:2, None]], strict=True)
    data = build(put(tmp_path / "a.npz", saved(np.savez, **dict(arrays))), "npz")
    assert data.rows == {"train": 7, "validation": 2}
    same(data("image"), IMAGES[:, None])
    assert data("label", "validation").tolist() == [0, 1]


def test_npz_files_named_for_their_splits_with_text_and_side_columns(tmp_path):
    for name, words in {"train": ["né", "b"], "test": [b"b", b"b"]}.items():
        arrays = {"features": [[1.5], [2.5]], "labels": words, "site": ["x", "yy"]}
        put(tmp_path / f"in/{name}.npz", saved(np.savez, **arrays))
    data = build(tmp_path / "in", "npz")
    assert data.manifest.classes == ["b", "né"]
    assert (data("label").tolist(), data("label", "test").tolist()) == ([1, 0], [0, 0])
    assert data("site") == ["x", "yy"]
    assert [n for n, column in data.manifest.columns.items() if column.served] == [
        "features",
        "label",
    ]


def test_npz_regression(tmp_path):
    file = put(tmp_path / "a.npz", saved(np.savez, x=[[1.0], [2.0]], y=[0.5, 2.0]))
    with pytest.raises(ShardmillError, match="regression: true"):
        build(file, "npz")
    data = build(file, "npz", regression=True)
    assert (data("label").tolist(), data.manifest.classes) == ([0.5, 2.0], None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}, {}])}, "Python objects are not read"),
        ({"x": 3}, "Save rows of numbers"),
        ({"x": ["a"]}, "holds text"),
        ({"words": [["a", "b"]]}, "holds text"),
        ({"x": np.ones((1,) * 40)}, "over 16 axes"),
        ({"x": IMAGES, "y": LABELS[:5]}, "equal rows"),
        ({"x": IMAGES, "y": np.eye(7)}, "one class for each row"),
        ({"x": IMAGES[:1], "y": [np.nan]}, "Row 0 of the train split has no label"),
        ({"train_x": IMAGES, "names": LABELS}, "'names' names no split"),
        ({"images": IMAGES, "x": IMAGES}, "mean the same"),
        ({"images": noise(2, 64)}, "reshape them"),
        ({"train_images": IMAGES, "test_images": noise(1, 5, 5)}, "same columns, types and shapes"),
        ({"index": LABELS}, "cannot be named 'index'"),
        ({}, "has no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_npz_arrays(tmp_path, arrays, message):
    with pytest.raises(ShardmillError, match=message):
        build(put(tmp_path / "a.npz", saved(np.savez, **arrays)), "npz")


@pytest.mark.parametrize(
    "header",
    [
        {"shape": (2**40, 2**20)},
        {"shape": (-2, -2)},
        {"shape": (5,)},
        {"shape": (True, 4), "fortran_order": True},
        {"descr": ()},
    ],
    ids=str,
)
def test_an_npz_header_that_does_not_fit_its_data(tmp_path, header):
    header = {"descr": "|u1", "fortran_order": False, "shape": (4,)} | header
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", saved(npy.write_array_header_1_0, header) + bytes(4))
    with pytest.raises(ShardmillError, match=r"a\.npz is not a sound"):
        build(tmp_path / "a.npz", "npz")


def test_a_flipped_bit_in_an_npz_file(tmp_path):
    data = bytearray(saved(np.savez, x=noise(5000, 3)))
    data[9000] ^= 1
    with pytest.raises(ShardmillError, match=r"a\.npz is not a sound .*CRC"):
        build(put(tmp_path / "a.npz", data), "npz")
