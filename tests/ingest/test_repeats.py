"""`dedupe` against a plain set of the rows seen."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from layouts import noise
from shardmill import ShardmillError, write_dataset
from shardmill.ingest import executor, repeats
from support import run_entry

TEXTS = st.lists(st.text("aA ", max_size=2), min_size=1, max_size=8)


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(executor, "cores", lambda: 1)


@given(TEXTS, TEXTS, TEXTS, st.sampled_from([60, 1000]))
def test_the_first_copy_of_the_most_held_out_split_stays(tmp_path_factory, a, b, c, unit_size):
    given = {"train": a, "validation": b, "test": c}
    splits = {name: {"text": rows, "n": range(len(rows))} for name, rows in given.items()}
    data = write_dataset(tmp_path_factory.mktemp("d"), splits, dedupe=True, unit_size=unit_size)
    seen, leaked = set(), 0
    for name, rows in reversed(given.items()):
        kept = [n for n, text in enumerate(rows) if text not in seen and rows.index(text) == n]
        assert data[name].column("n").tolist() == kept
        leaked += sum(text in seen for text in rows)
        seen |= set(rows)
    assert data.counts.get("rows dropped: dedupe, also in a held-out split", 0) == leaked
    assert sum(data.counts.values()) == len(a + b + c) - len(seen)


def test_images_are_compared_without_their_labels_and_columns_by_value(tmp_path):
    rows = {"image": np.uint8([0, 1, 0]).repeat(25).reshape(3, 5, 5), "label": [0, 1, 1]}
    data = write_dataset(tmp_path / "a", {"train": rows}, dedupe=True)
    assert data["train"].column("label").tolist() == [0, 1]
    train = {"id": [1, 2**60, 2**60 + 1, 1], "part": ["a", "a", "a", "b"]}
    test = {"id": np.int8([1]), "part": ["a"]}
    data = write_dataset(tmp_path / "b", {"train": train, "test": test}, dedupe=["id", "part"])
    assert data["train"].column("id").tolist() == train["id"][1:]
    with pytest.raises(ShardmillError, match="Did you mean 'part'"):
        write_dataset(tmp_path / "c", {"train": train}, dedupe="parts")


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_features_of_bytes_are_known_again_in_a_wider_type(tmp_path, dtype):
    rows = np.arange(20, dtype=np.uint8).reshape(5, 4)
    splits = {"train": {"features": rows}, "test": {"features": rows[:2].astype(dtype)}}
    data = write_dataset(tmp_path / "a", splits, dedupe=True)
    assert data["train"].column("features").tolist() == rows[2:].tolist()


def test_a_vocabulary_is_fitted_without_repeats_and_other_shards_are_kept(tmp_path):
    def build(**files):
        for name, rows in files.items():
            lines = "".join(json.dumps({"text": row}) + "\n" for row in rows)
            (tmp_path / "in" / f"{name}.jsonl").write_text(lines)
        options = {"input": "in", "reader": "table", "text": "text", "dedupe": True}
        words = {"tokenizer": "words", "min_count": 2}
        run_entry("tokenize", tmp_path, tmp_path / "data/tokens/t", **options, **words)
        run_entry("materialize", tmp_path, tmp_path / "ids", input="data/tokens/t")
        run_entry("materialize", tmp_path, tmp_path / "out", **options, unit_size=64)
        return shardmill.open_dataset(tmp_path / "ids").tokenizer.get_vocab()

    (tmp_path / "in").mkdir()
    vocabulary = build(a=["rare", "rare", "usual one"], c=["usual two"], d=["moved", "last"])
    assert "usual" in vocabulary and "rare" not in vocabulary
    before = {file.stat().st_ino for file in (tmp_path / "out").glob("*.h5")}
    build(b=["moved"])
    after = {file.stat().st_ino for file in (tmp_path / "out").glob("*.h5")}
    assert len(before & after) == len(before) - 1 > 0


def test_an_image_is_known_again_among_images_of_other_sizes(tmp_path):
    same = [{"image": noise(6, 6, 3, seed=n)} for n in range(12)]
    mixed = [{"image": noise(7, 9, 3)}, *same]
    data = write_dataset(tmp_path / "a", {"train": same, "test": mixed[:5]}, dedupe=True)
    assert len(data["train"]) == 8
    held = []
    for rows in (same, mixed):
        numbered = [row | {"n": len(rows) - n} for n, row in enumerate(rows)]
        data = write_dataset(tmp_path / "b", {"train": numbered}, split={"test": 0.5})
        held.append(set(data["test"].column("n").tolist()) - {13})
    assert held[0] == held[1]


def test_a_table_that_changes_between_its_two_readings_is_refused(tmp_path, monkeypatch):
    (table := tmp_path / "a.csv").write_text("text\na\nb\na\n")
    verdicts = repeats._verdicts

    def edit_first(units):
        table.write_text("text\na\nb\nc\n")
        return verdicts(units)

    monkeypatch.setattr(repeats, "_verdicts", edit_first)
    options = {"input": "a.csv", "reader": "table", "text": "text", "dedupe": True}
    with pytest.raises(ShardmillError, match=r"a\.csv changed during the build"):
        run_entry("materialize", tmp_path, tmp_path / "out", **options)
