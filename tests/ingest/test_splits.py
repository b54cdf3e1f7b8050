"""Splits from names, and from the `split` option."""

import os
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from layouts import noise, saved
from shardmill import ShardmillError
from shardmill.ingest.holdout import Holdout
from shardmill.ingest.splits import by_split, split_named, visible_files
from shardmill.ingest.units import Facts
from stored import build, put


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("t10k-images-idx3-ubyte.gz", "test"),
        ("snli_1.0_dev.jsonl", "validation"),
        ("JapaneseVowels_TRAIN.ts", "train"),
        ("wnut17train.conll", "train"),
        ("myValidSet", "validation"),
        ("trainDevTest_train.txt", "train"),
        ("latest-contest-devices.csv", None),
    ],
)
def test_names_that_speak_of_a_split(name, split):
    assert split_named(name) == split


def test_a_folder_counts_before_a_file_name(tmp_path):
    names = ["train/test_tube.csv", "trainDevTest/dev.csv", "my_test/a.csv"]
    files = [tmp_path / name for name in names]
    assert by_split(tmp_path, files) == {
        "train": files[:1],
        "validation": files[1:2],
        "test": files[2:],
    }
    with pytest.raises(ShardmillError, match=r"extra\.csv belongs to no split"):
        by_split(tmp_path, [*files, tmp_path / "extra.csv"])
    assert list(by_split(put(files[1], b""), files[1:2])) == ["train"]


def test_files_come_in_order_through_links_and_without_clutter(tmp_path):
    clutter = [".DS_Store", "__MACOSX/a", "b/Thumbs.db", "Icon\r", "b/.git/x", "Desktop.ini"]
    for name in ["c", "b/x", "a", "b.txt", *clutter]:
        put(tmp_path / name, b"")
    (tmp_path / "d").symlink_to("b")
    found = [str(file.relative_to(tmp_path)) for file in visible_files(tmp_path)]
    assert found == ["a", "b/x", "b.txt", "c", "d/x"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.symlink_to(".."), "in/a/odd links to a folder above it"),
        (lambda path: path.symlink_to("odd"), "in/a/odd: Too many levels of symbolic links"),
        (lambda path: path.symlink_to("gone"), "in/a/odd is a link to no file"),
        (os.mkfifo, "in/a/odd is not a file or a folder"),
        (lambda path: (path / ("d/" * 70)).mkdir(parents=True), "nested over 64 deep"),
    ],
)
def test_what_cannot_be_listed_is_named(tmp_path, make, message):
    with pytest.raises(ShardmillError, match="does not exist"):
        visible_files(tmp_path / "in")
    make(put(tmp_path / "in/a/file", b"").with_name("odd"))
    with pytest.raises(ShardmillError, match=message):
        visible_files(tmp_path / "in")


def held_out(tmp_path, rows, **split):
    """The ids in each split of a table whose first rows are the same at any size."""
    ids = np.arange(rows)
    arrays = {"x": noise(4000, 3)[:rows] / 7, "y": ids % 2, "id": ids, "author": ids % 200}
    data = build(put(tmp_path / "a.npz", saved(np.savez, **arrays)), "npz", split=split)
    return {name: data("id", name).tolist() for name in data.rows}, data


@pytest.mark.parametrize("by", [None, "id", ["author", "label"]])
def test_rows_stay_in_their_split_as_the_input_grows(tmp_path, by):
    before, _ = held_out(tmp_path, 1000, validation=0.1, test=0.3, by=by)
    after, _ = held_out(tmp_path, 4000, validation=0.1, test=0.3, by=by)
    assert sorted(row for rows in after.values() for row in rows) == list(range(4000))
    assert before == {name: [row for row in rows if row < 1000] for name, rows in after.items()}
    assert [len(rows) / 4000 for rows in after.values()] == pytest.approx([0.6, 0.1, 0.3], abs=0.06)


def test_a_key_keeps_its_rows_together_and_statistics_see_train_alone(tmp_path):
    splits, data = held_out(tmp_path, 4000, test=0.5, by="author")
    train, test = ({row % 200 for row in rows} for rows in splits.values())
    assert len(train) + len(test) == len(train | test) == 200
    assert data.manifest.stats["features"].mean == pytest.approx(data("features").mean(0))
    assert held_out(tmp_path, 4000, test=0.5, by="author", seed=1)[0] != splits
    assert (
        held_out(tmp_path, 4000, test=0.5, validation=0.2, by="author")[0]["test"] == splits["test"]
    )


def chosen(batches, **options):
    holdout = Holdout(test=0.5, **options)
    parts = islice(
        holdout.apply((("train", batch) for batch in batches), Facts()), 2 * len(batches)
    )
    return [row for split, part in parts if split == "test" for row in part["row"].to_pylist()]


def test_spaces_around_a_key_do_not_part_its_rows():
    keys = [[form.format(n) for n in range(60)] for form in ("u{}", " u{}\t")]
    tidy, spaced = (chosen([pa.record_batch({"row": range(60), "k": k})], by="k") for k in keys)
    assert tidy == spaced


@pytest.mark.parametrize("kind", ["int8", "int64", "float32", "float64", "string", "large_string"])
def test_the_hash_is_pinned_and_ignores_the_inferred_type(kind):
    batch = pa.record_batch({"row": range(60), "key": pa.array(range(60)).cast(kind)})
    expected = [row for row in range(60) if xxhash.xxh3_64_intdigest(b"%d" % row, 7) < 2**63]
    assert chosen([batch], by="key", seed=7) == expected


@given(
    cells=st.lists(
        st.tuples(st.text(max_size=3), st.lists(st.integers(0, 9)), st.none() | st.booleans()),
        min_size=1,
    ),
    step=st.integers(1, 9),
)
def test_the_split_depends_on_neither_batches_nor_file_names(cells, step):
    text, numbers, flags = zip(*cells, strict=True)
    columns = {
        "row": range(len(cells)),
        "text": text,
        "words": pa.array([list(t) for t in text], pa.list_(pa.string())),
        "numbers": pa.array(numbers, pa.list_(pa.int32())),
        "flag": pa.array(flags, pa.bool_()),
    }
    moved = pa.record_batch(
        columns | dict.fromkeys(["source_file", "label_file"], ["b"] * len(cells))
    )
    pieces = [moved.slice(start, step) for start in range(0, len(cells), step)]
    assert chosen(pieces) == chosen([pa.record_batch(columns)])


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"validation": 0.5, "test": 0.5}, "add up to"),
        ({"validation": 10}, "split.validation: 10 is not valid"),
        ({"valdation": 0.1}, "Did you mean 'validation'"),
        ({"validation": 0.1, "by": "lable"}, "Did you mean 'label'"),
        ({"test": 0.1}, "has a test split already"),
        ({"validation": 0.999}, "leaves none of the 2 rows in train"),
    ],
)
def test_bad_split_options(tmp_path, split, message):
    arrays = {"train_y": [0, 1], "test_y": [1]}
    with pytest.raises(ShardmillError, match=message):
        build(put(tmp_path / "a.npz", saved(np.savez, **arrays)), "npz", split=split)


def test_a_share_that_no_row_falls_in_gives_an_empty_split(tmp_path):
    file = put(tmp_path / "a.npz", saved(np.savez, y=[0, 1]))
    assert build(file, "npz", split={"test": 0.001}).rows == {"train": 2, "test": 0}
