"""Repeats, leaks and conflicts are those that a plain search finds."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from looking.planted import KINDS, build, place
from shardmill.looking import matching
from shardmill.looking.reading import Stretch
from shardmill.store import writer
from shardmill.store.columns import Ragged
from shardmill.store.tables.hashing import absorb
from support import run_entry, write

ROWS = st.lists(st.tuples(st.integers(0, 11), st.sampled_from("ab")), min_size=2, max_size=9)


def searched(rows):
    """For each kind, the positions of its rows, each with that of the row that it repeats."""
    found = {"duplicates": [], "leaked": [], "conflicts": []}
    for position, (split, number, label) in enumerate(rows):
        same = [n for n in range(position) if rows[n][1] == number]
        if own := [n for n in same if rows[n][0] == split]:
            found["duplicates"].append((position, own[0]))
        if same and split != "train" and rows[same[0]][0] == "train":
            found["leaked"].append((position, same[0]))
        if same and rows[same[0]][2] != label:
            found["conflicts"].append((position, same[0]))
    return found


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=5)
@given(train=ROWS, validation=ROWS, test=ROWS)
def test_each_is_found_with_its_file_and_line(command, tmp_path, kind, train, validation, test):
    splits = {"train": [(0, "a"), (1, "b"), *train], "validation": validation, "test": test}
    rows = [(split, *row) for split, own in splits.items() for row in own]
    path, places = build(tmp_path, kind, rows, shard_size=400)
    told, expected = command("inspect", path, "--json"), searched(rows)
    for what, pairs in expected.items():
        listed = [(place(row), place(row["repeats"])) for row in told["listed"][what]]
        assert listed == [(places[row], places[first]) for row, first in pairs]
        assert [row["label"] for row in told["listed"][what]] == [rows[n][2] for n, _ in pairs]
    leaks = Counter(rows[n][0] for n, _ in expected["leaked"])
    assert told["leaked"] == {"validation": leaks["validation"], "test": leaks["test"]}
    assert told["duplicates"] == len(expected["duplicates"])
    assert told["conflicts"] == len(expected["conflicts"])
    assert told["class_counts"] == {
        split: {name: [label for _, label in own].count(name) for name in "ab"}
        for split, own in splits.items()
    }
    metrics = json.loads((path.parent / "reports/datasets/out.json").read_text())
    assert metrics.items() <= told.items()


@given(st.lists(st.integers(0, 40), max_size=200), st.sampled_from([8, 1 << 24]))
def test_keys_that_crowd_the_table_are_told_apart(numbers, rows_a_pass):
    # All have one home, and they differ outside their tags alone or inside them alone.
    keys = np.array([2**64 - 1 - (n // 4 << 24) - n % 4 for n in numbers], np.uint64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_ROWS_A_PASS", rows_a_pass)
        found = matching.earlier(keys).tolist()
    assert found == [numbers.index(x) if x in numbers[:n] else -1 for n, x in enumerate(numbers)]


def test_every_bit_and_the_length_of_a_row_count():
    rows = [np.zeros(size, np.uint8) for size in range(70)]
    rows += [np.packbits(row) for size in range(1, 70) for row in np.eye(8 * size, dtype=bool)]
    absorb(hashes := np.zeros(len(rows), np.uint64), Ragged.from_rows(rows))
    assert len(set((hashes >> np.uint64(24)).tolist())) == len(rows)
    absorb(zeros := np.zeros(2, np.uint64), np.array([[0.0, 1], [-0.0, 1]]))
    assert zeros[0] == zeros[1]


@pytest.mark.parametrize("storage", [{}, {"format": "zarr", "compression": "zstd"}])
def test_rows_that_cross_blocks_with_lengths_and_gaps(command, tmp_path, monkeypatch, storage):
    monkeypatch.setattr(writer, "BLOCK_BYTES", 600)
    random = np.random.default_rng(0)
    pool = [random.random((steps, 2), np.float32) for steps in [0, 1, 300, *range(2, 20)]]
    pool[2][5:8, 1] = pool[3][0, 0] = np.nan
    chosen = np.append([2, 3, 2], random.integers(len(pool), size=57))
    notes = ["" if n % 7 == 0 else "x" for n in range(60)]
    columns = {"features": Ragged.from_rows(pool[n] for n in chosen), "note": notes}
    write(tmp_path / "set", {"train": columns}, attributes={"channels": ["x", "y"]}, **storage)
    told = command("inspect", "set", "--json", "--limit", 3)
    assert told["duplicates"] == 60 - len(set(chosen))
    assert len(told["listed"]["duplicates"]) == 3
    gaps = {"features: x": sum(chosen == 3), "features: y": 3 * sum(chosen == 2), "note": 9}
    assert told["missing"] == {"train": gaps}
    lengths = np.array([len(pool[n]) for n in chosen])
    low, median, p95, high = np.quantile(lengths, [0, 0.5, 0.95, 1], method="inverted_cdf")
    spread = {"min": low, "median": median, "p95": p95, "max": high}
    assert told["lengths"]["train"]["features"]["steps"] == spread | {
        "mean": round(lengths.mean(), 2)
    }


def test_a_split_without_labels_leaks_but_does_not_conflict(command, tmp_path, capsys):
    images = np.random.default_rng(0).integers(0, 255, (30, 1, 4, 4), np.uint8)
    train = {"image": images[:20], "label": np.arange(20) % 2}
    shardmill.write_dataset(tmp_path / "set", {"train": train, "test": {"image": images[13:]}})
    assert "train has the inputs of 7 rows of test too" in capsys.readouterr().err
    told = command("inspect", "set", "--json")
    assert (told["leaked"], told["conflicts"]) == ({"test": 7}, 0)
    assert told["class_counts"] == {"train": {"0": 10, "1": 10}}
    assert "class  train\n0      10\n1      10\n" in command("show", "set")


def test_words_that_train_lacks_tell_categorical_rows_apart(command, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/train.csv").write_text("age,town,label\n1,Ely,a\n2,Hull,b\n")
    (tmp_path / "in/test.csv").write_text("age,town,label\n1,Rye,a\n1,Ware,a\n2,Hull,b\n")
    entry = {"input": "in", "reader": "numeric-table", "label": "label", "categorical": True}
    said = run_entry("materialize", tmp_path, tmp_path / "set", **entry)
    assert "Leaked: train has the inputs of 1 row of test too." in said
    assert command("inspect", "set", "--json")["duplicates"] == 0
    assert "Leaked" not in run_entry(
        "materialize", tmp_path, tmp_path / "set", dedupe=True, **entry
    )


def test_a_rebuild_reads_only_its_new_shards_to_find_leaks(tmp_path, monkeypatch):
    def grown(name, first):
        lines = (f"{n},{n % 2}\n" for n in range(first, first + 300))
        (tmp_path / "in" / name).write_text("a,label\n" + "".join(lines))
        return run_entry("materialize", tmp_path, tmp_path / "set", **entry)

    entry = {"input": "in", "reader": "numeric-table", "label": "label", "unit_size": 4096}
    (tmp_path / "in").mkdir()
    grown("train-1.csv", 0)
    assert "Leaked" not in grown("test.csv", 1000)
    read, runs = set(), Stretch.runs
    monkeypatch.setattr(Stretch, "runs", lambda s, name: read.add(s.shard.path) or runs(s, name))
    assert "the inputs of 5 rows of test" in grown("train-0.csv", 705)
    assert read == {"train-00000.h5"}
