"""Which rows `split` holds out."""

import unicodedata

import numpy as np
import pytest

from layouts import encoded, noise, parquet, saved
from shardmill import ShardmillError
from stored import build, put
from support import run_entry

HALF = {"test": 0.5}
ROWS = np.arange(60)


def held(data, column="id"):
    return list(np.asarray(data(column, "test")).tolist())


def from_arrays(tmp_path, split=HALF, **arrays):
    return held(
        build(put(tmp_path / "a.npz", saved(np.savez, id=ROWS, **arrays)), "npz", split=split)
    )


def test_the_features_alone_decide(tmp_path):
    x = noise(20, 3).repeat(3, 0) / 7
    test = from_arrays(tmp_path, x=x, y=ROWS % 2)
    assert 0 < len(test) < 60
    assert test == [row for row in ROWS if row // 3 * 3 in test]
    assert test == from_arrays(tmp_path, x=x.astype("f4"), y=ROWS % 3, note=ROWS * 2)


@pytest.mark.parametrize("reader", ["image-folder", "image-parquet"])
def test_no_option_or_label_moves_an_image_and_copies_stay_together(tmp_path, reader):
    pictures = []
    for pixels in noise(12, 20, 24, 3):
        pictures += [encoded(pixels), encoded(pixels, "BMP")]
        pictures += [encoded(pixels, "JPEG"), encoded(pixels, "JPEG", comment="a copy")]

    def test_rows(classes, **options):
        root = tmp_path / f"in{classes}"
        labels = [row % classes for row in range(48)]
        if reader == "image-parquet":
            put(root / "a.parquet", parquet(pictures, label=labels, id=range(48)))
            return held(build(root, reader, split=HALF, **options))
        for row, picture in enumerate(pictures):
            put(root / f"{labels[row]}/{row:02}.png", picture)
        files = held(build(root, reader, split=HALF, **options), "source_file")
        return sorted(int(file[2:4]) for file in files)

    test = test_rows(2)
    assert 0 < len(test) < 48
    assert test == [row for row in range(48) if row // 2 * 2 in test]
    assert test == test_rows(3, size=8) == test_rows(2, size=5, mode="grey", fit="pad")


def test_ids_are_told_apart_as_clients_are(tmp_path):
    def by(ids):
        return from_arrays(tmp_path, HALF | {"by": "who"}, who=ids)

    names = [f"café {row}" for row in ROWS]
    assert by(names) == by([unicodedata.normalize("NFD", f" {name}") for name in names])
    assert by([f"{row}.1" for row in ROWS]) != by([f"{row}.10" for row in ROWS])


def test_all_columns_give_the_test_sets_of_release_0_1(tmp_path):
    """The rows are those that 0.1 held out by default."""
    split = {"test": 0.2, "by": "*"}
    notes = [f" cafe\u0301 {row}" for row in ROWS]
    assert from_arrays(tmp_path, split, x=ROWS[:, None] / 7, y=ROWS % 2, note=notes) == [
        2,
        4,
        7,
        11,
        13,
        19,
        27,
        30,
        33,
        35,
        41,
        52,
        53,
    ]

    pictures = [encoded(np.full((4, 4, 3), row, np.uint8)) for row in ROWS]
    file = put(tmp_path / "a.parquet", parquet(pictures, ["a", "b"], label=ROWS % 2, id=ROWS))
    assert held(build(file, "image-parquet", split=split)) == [
        6,
        7,
        12,
        13,
        18,
        23,
        24,
        30,
        32,
        33,
        35,
        37,
        39,
        41,
        56,
        58,
        59,
    ]
    for row in ROWS:
        put(tmp_path / f"in/{row % 2}/{row}.png", pictures[row])
    data = build(tmp_path / "in", "image-folder", size=2, split=split)
    assert data("image", "test")[:, 0, 0, 0].tolist() == [
        10,
        16,
        32,
        48,
        15,
        21,
        23,
        25,
        27,
        31,
        37,
        39,
        47,
        5,
    ]

    lines = "".join(f"{row},{row / 7},{note},{row % 2}\n" for row, note in enumerate(notes))
    file = put(tmp_path / "a.csv", f"id,x,text,label\n{lines}".encode())
    assert held(build(file, "numeric-table", label="label", keep=["id"], split=split)) == [
        10,
        16,
        17,
        19,
        31,
        43,
        44,
        46,
        51,
    ]
    options = {"reader": "table", "text": "text", "label": "label", "tokenizer": "words"}
    run_entry("tokenize", tmp_path, tmp_path / "ids", input="a.csv", split=split, **options)
    assert held(build(tmp_path / "ids", "tokens")) == [3, 7, 23, 29, 30, 39, 52]


def test_a_word_in_a_name_that_means_no_split(tmp_path):
    for name in ("Oxygen", "Turing_test", "Zinc"):
        put(tmp_path / f"in/{name}.npz", saved(np.savez, x=[[1.0]]))
    with pytest.raises(ShardmillError, match=r"Turing_test.npz was taken .*`splits_from: none`"):
        build(tmp_path / "in", "npz")
    assert build(tmp_path / "in", "npz", splits_from="none").rows == {"train": 3}


def test_a_name_does_not_take_a_file_out_of_its_folder_s_split(tmp_path):
    for name in ("my_train/Oxygen", "my_train/Turing_test", "my_test/Zinc"):
        put(tmp_path / f"in/{name}.npz", saved(np.savez, x=[[1.0]]))
    with pytest.raises(ShardmillError, match=r"Turing_test.npz is taken .*`splits_from: folders`"):
        build(tmp_path / "in", "npz")
    assert build(tmp_path / "in", "npz", splits_from="folders").rows == {"train": 2, "test": 1}
