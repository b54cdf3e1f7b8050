"""A damaged file gives rows or a `ShardmillError`, and a pickle runs no code."""

import gzip
import os
import pickle
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import layouts
from layouts import encoded, idx, noise, pickled, saved
from shardmill import ShardmillError
from shardmill.ingest.units import UNIT_BYTES, Facts
from shardmill.readers import reader
from shardmill.readers.arrays import pickles
from stored import build, mutants, put

ROUNDS = int(os.environ.get("SHARDMILL_FUZZ_ROUNDS", 150))

IMAGES, LABELS = noise(3, 4, 5), noise(3) % 4
IDX = {"images-idx3": idx(IMAGES), "labels-idx1": idx(LABELS)}
CIFAR = {
    "meta": pickled({"fine_label_names": ["a", "b"]}),
    **dict.fromkeys(
        ["train", "test"],
        pickled({"fine_labels": [1], "data": noise(1, 3072), "coarse_labels": [0]}),
    ),
}
NPY = saved(np.save, np.asfortranarray(IMAGES))

# The reader, the file to damage with its sound bytes, and the files beside it.
CASES = [
    *(("idx", name, data, IDX) for name, data in IDX.items()),
    ("idx", "images-idx3.gz", gzip.compress(idx(IMAGES), mtime=0), {"labels-idx1": idx(LABELS)}),
    ("npz", "a.npz", saved(np.savez, x=IMAGES, y=["a", "b", "c"]), {}),
    ("npz", "b.npz", saved(np.savez_compressed, x_test=IMAGES, y_test=LABELS), {}),
    ("npz", "x.npy", NPY, {}),
    ("npz", "y.npy", saved(np.save, np.array(["a", "bé"])), {}),
    *(("cifar", name, CIFAR[name], CIFAR) for name in ("meta", "train")),
    *(("svhn", name, data, {}) for name, data in layouts.svhn().items()),
    ("leaf", "a.json", b'{"users":["u"],"user_data":{"u":{"x":[[1,2],[3,4]],"y":[0,1]}}}', {}),
    ("image-parquet", "a.parquet", layouts.parquet([encoded(IMAGES[0])], ["3"], label=[0]), {}),
    *(
        ("image-folder", f"a/1.{kind}", encoded(noise(9, 9, 3), kind), {})
        for kind in ("png", "jpeg", "gif", "bmp")
    ),
]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def test_damage_is_an_error_that_a_user_can_read(tmp_path, case):
    kind, name, sound, others = case
    module = reader(kind)
    options = module.Options(**{"size": 4} if kind.startswith("image") else {})
    for other, data in others.items():
        put(tmp_path / other, data)

    def rows(data):
        if name.endswith(".npy"):  # Inside a sound archive, whose checksum would hide the damage.
            with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
                archive.writestr(name, data)
        else:
            put(tmp_path / name, data)
        units = module.read(tmp_path, options).plan(UNIT_BYTES)
        batches = [batch for unit in units for _, batch in unit.read(Facts())]
        for batch in batches:
            batch.validate(full=True)
        return sum(map(len, batches))

    assert rows(sound) > 0
    for data in mutants(sound, random.Random(0), ROUNDS // 10 if kind == "svhn" else ROUNDS):
        with suppress(ShardmillError):
            rows(data)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_gives_its_arrays_and_runs_nothing(tmp_path, protocol):
    content = {"data": noise(2, 3).T, "labels": [1, np.int64(2)], "name": "é"}
    loaded = pickles.load(pickle.dumps(content, protocol))
    np.testing.assert_equal(loaded, content)

    for name, data in (CIFAR | {"train": pickle.dumps(Touch(tmp_path / "ran"), protocol)}).items():
        put(tmp_path / "in" / name, data)
    with pytest.raises(ShardmillError, match="in/train is not a CIFAR file: it asks to run"):
        build(tmp_path / "in", "cifar")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "body",
    [
        b"Nr\xff\xff\xff\x7f",  # Memo number two billion.
        b"N" + b"\x85" * 200_000,  # Nested deeper than the C stack.
        b"N\x85q\0" + b"h\0\x86q\0" * 60,  # Each tuple holds the last twice.
    ],
    ids=["memo", "deep", "doubling"],
)
def test_a_small_pickle_cannot_exhaust_memory_or_time(body):
    with pytest.raises(ValueError, match="not laid out as plain data"):
        pickles.load(b"\x80\2}" + body + b"Ns.")


def test_a_mat_file_that_crashes_scipy_or_declares_too_much(tmp_path):
    sound = saved(savemat, {"X": noise(2, 2, 3, 2)})
    for at, data, message in [(184, b"\0", ""), (160, b"\xff\xff\xff\x7f", "'X' must hold 1 to")]:
        file = put(tmp_path / "a.mat", sound[:at] + data + sound[at + len(data) :])
        with pytest.raises(ShardmillError, match=rf"Cannot read \S+a.mat: {message}"):
            build(file, "svhn")
