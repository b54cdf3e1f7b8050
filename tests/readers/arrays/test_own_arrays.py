"""The `arrays` reader gives what NumPy, h5py and zarr stored."""

import h5py
import numpy as np
import pytest
import zarr

from layouts import noise
from shardmill import ShardmillError, open_dataset
from support import run_entry

IMAGES, LABELS = noise(12, 3, 6, 5), np.array(["cat", "dog", "é"] * 4)


def as_npy(folder, arrays):
    for key, values in arrays.items():
        (folder / key).parent.mkdir(exist_ok=True)
        np.save(folder / f"{key}.npy", np.asfortranarray(values))


def as_hdf5(folder, arrays):
    with h5py.File(folder / "own.h5", "w") as file:
        for key, values in arrays.items():
            values = values.tolist() if values.dtype.kind == "U" else values
            file.create_dataset(key, data=values, compression="gzip")


def as_zarr(folder, arrays):
    group = zarr.open_group(folder / "own.zarr", mode="w")
    for key, values in arrays.items():
        dtype = str if values.dtype.kind == "U" else values.dtype
        chunks = (2, *values.shape[1:])
        group.create_array(key, shape=values.shape, dtype=dtype, chunks=chunks)[:] = values


@pytest.fixture(params=[as_npy, as_hdf5, as_zarr])
def build(request, tmp_path):
    def build(arrays, **options):
        (tmp_path / "in").mkdir(exist_ok=True)
        request.param(tmp_path / "in", arrays)
        run_entry("materialize", tmp_path, tmp_path / "out", input="in", reader="arrays", **options)
        return open_dataset(tmp_path / "out")

    return build


@pytest.mark.parametrize(
    ("keys", "axes"), [("{}/images {}/labels", (0, 1, 2, 3)), ("x_{} y_{}", (0, 2, 3, 1))]
)
def test_splits_come_from_names_and_channels_in_either_order(build, keys, axes):
    parts, arrays = {"train": slice(9), "test": slice(9, 12)}, {}
    for split, rows in parts.items():
        values = IMAGES[rows].transpose(axes), LABELS[rows]
        arrays |= zip(keys.format(split, split).split(), values, strict=True)
    data = build(arrays, unit_size=400)
    for split, rows in parts.items():
        assert np.array_equal(data[split].column("image"), IMAGES[rows])
        assert [data.classes[n] for n in data[split].column("label")] == LABELS[rows].tolist()


def test_keep_and_roles_choose_and_name_arrays(build):
    arrays = {"scans": IMAGES / np.float32(255), "age": np.arange(12.0), "names": LABELS[:3]}
    with pytest.raises(ShardmillError, match=r"equal rows.*`keep`"):
        build(arrays)
    data = build(arrays, keep=["scans", "age"], roles={"scans": "image", "age": "target"})
    assert np.array_equal(data["train"].column("scans"), arrays["scans"])
    assert {n: c.role for n, c in data.columns.items()} == {"age": "target", "scans": "image"}


def test_one_hot_labels_are_not_taken_for_classes(build):
    with pytest.raises(ShardmillError, match="row 0 has a list for its label"):
        build({"images": IMAGES, "labels": np.eye(12, 3, dtype=int)})


def test_a_changed_row_and_appended_rows_write_only_their_shards(tmp_path):
    def shards(values):
        np.save(tmp_path / "x.npy", values)
        options = {"input": "x.npy", "reader": "arrays", "unit_size": 80}
        run_entry("materialize", tmp_path, tmp_path / "out", **options)
        assert np.array_equal(open_dataset(tmp_path / "out")["train"].column("features"), values)
        return {file.stat().st_ino for file in (tmp_path / "out").glob("*.h5")}

    values = np.arange(50.0)[:, None]
    before = shards(values[:40])
    values[15] = -1
    assert (len(before), len(before & shards(values))) == (4, 3)


def test_numbered_files_are_parts_in_the_order_of_their_numbers(tmp_path):
    (tmp_path / "in").mkdir()
    for n in (10, 2):
        as_npy(tmp_path / "in", {f"x_{n}": np.full((1, 2), n), f"y_{n}": np.array([n % 4 + n])})
    run_entry("materialize", tmp_path, tmp_path / "out", input="in", reader="arrays")
    train = open_dataset(tmp_path / "out")["train"]
    assert (train.column("features")[:, 0].tolist(), train.column("label").tolist()) == (
        [2, 10],
        [4, 12],
    )


def test_keep_may_name_labels_that_the_test_split_lacks(build):
    arrays = {"train/x": IMAGES[:9], "train/y": LABELS[:9], "train/z": LABELS, "test/x": IMAGES[9:]}
    data = build(arrays, keep=["x", "y"])
    assert (len(data["test"]), set(data.columns)) == (3, {"image", "label"})
    with pytest.raises(ShardmillError, match=r"in `keep`.* 'yy'. Did you mean 'y'"):
        build(arrays, keep=["x", "yy"])


def test_a_role_for_no_array_is_refused(build):
    with pytest.raises(ShardmillError, match=r"in `roles`.* 'scn'. Did you mean 'scan'"):
        build({"scan": IMAGES}, roles={"scn": "image"})


def test_labels_may_have_axes_of_one_as_in_patch_camelyon(build):
    data = build({"x": IMAGES, "y": np.uint8([0, 1] * 6).reshape(12, 1, 1, 1)})
    assert data["train"].column("label").tolist() == [0, 1] * 6


def test_rows_of_unequal_lengths_are_not_called_damage(tmp_path):
    with h5py.File(tmp_path / "own.h5", "w") as file:
        file.create_dataset("x", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2, 3]
    with pytest.raises(ShardmillError, match="'x' holds objects or rows of unequal lengths"):
        run_entry("materialize", tmp_path, tmp_path / "out", input="own.h5", reader="arrays")
