"""Two versions differ by the edits that were made, and by nothing else."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from buckets import serving
from looking.planted import KINDS, build, place
from shardmill.looking.changes import Version, pair_all
from shardmill.store.columns import Ragged
from stored import put
from support import ROOT, run_entry, write

OTHER = {"train": "test", "test": "train"}
SEVERAL = {"label": "word", "multilabel": True, "label_separator": "|"}
EDITS = st.lists(st.sampled_from(["keep", "add", "remove", "relabel", "move"]), max_size=14)


def counts(told):
    splits = {split: own for split, own in told.items() if split != "schema"}
    return {
        (s, what): n for s, own in splits.items() for what, n in own.items() if n and what != "rows"
    }


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4)
@given(edits=EDITS, random=st.randoms(use_true_random=False))
def test_each_edit_is_found_with_its_file_and_line(command, tmp_path, kind, edits, random):
    old = [
        (split, 20 + n, label)
        for n, (split, label) in enumerate(zip([*OTHER] * 2, "bbcc", strict=True))
    ]
    new, expected = list(old), []
    for number, edit in enumerate(edits):
        split, label = random.choice(list(OTHER)), random.choice("bc")
        was = None if edit == "add" else (split, number, label)
        # The class `a` moves the ids of the others.
        now = {
            "remove": None,
            "relabel": (split, number, "a"),
            "move": (OTHER[split], number, label),
        }
        now = now.get(edit, (split, number, label))
        old, new = old + [was] * bool(was), new + [now] * bool(now)
        kinds = {"add": ["added"], "remove": ["removed"], "relabel": ["changed", "relabelled"]}
        expected += [(split, what, was, now) for what in kinds.get(edit, [])]
        if edit == "move":
            expected += [(split, "moved_out", was, now), (OTHER[split], "moved_in", was, now)]
    random.shuffle(new)
    (before, first), (after, second) = (
        build(tmp_path, kind, x, shard_size=400) for x in (old, new)
    )
    rows = dict(zip(first, old, strict=True)), dict(zip(second, new, strict=True))
    told = command("diff", before, after, "--json")
    assert counts(told) == Counter((split, what) for split, what, *_ in expected)
    listed = [
        (
            split,
            what,
            *(
                own[place(row[age])] if age in row else None
                for own, age in zip(rows, ["old", "new"], strict=True)
            ),
        )
        for split in OTHER
        for what, found in told[split]["rows"].items()
        for row in found
    ]
    assert Counter(listed) == Counter(expected)
    if "relabel" in edits:
        assert told["schema"]["classes"] == {
            "added": ["a"],
            "removed": [],
            "renumbered": ["b", "c"],
        }


@given(*[st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2)), max_size=30)] * 2)
def test_repeated_rows_are_paired_one_to_one(old, new):
    versions = Version({"train": len(old)}, 0), Version({"train": len(new)}, 0)
    for version, rows in zip(versions, (old, new), strict=True):
        version.keys[:] = [key for key, _ in rows]
        version.details[:] = [label << 32 for _, label in rows]
    pair_all(*versions)
    pairs = [(m, n) for n, m in enumerate(versions[1].partners.tolist()) if m >= 0]
    assert sorted(pairs) == [(m, n) for m, n in enumerate(versions[0].partners.tolist()) if n >= 0]
    assert Counter(new[n] for m, n in pairs if old[m] == new[n]) == Counter(old) & Counter(new)
    inputs = Counter(key for key, _ in old) & Counter(key for key, _ in new)
    assert Counter(new[n][0] for m, n in pairs if old[m][0] == new[n][0]) == inputs
    assert len(pairs) == inputs.total()


def table(root, name, files, **options):
    for file, rows in files.items():
        lines = (f"{number},{label}\n" for number, label in rows)
        put(root / f"{name}-in" / file, "".join(["a,label\n", *lines]).encode())
    entry = {"input": f"{name}-in", "reader": "numeric-table", "label": "label", "unit_size": 4096}
    run_entry("materialize", root, root / "data/shards" / name, **entry, **options)
    return root / "data/shards" / name


def numbers(start, stop, labels="xy"):
    return [(number, labels[number % 2]) for number in range(start, stop)]


def test_shards_that_both_have_are_not_read_unless_their_ids_mean_something_else(command, tmp_path):
    old = table(tmp_path, "old", {"b.csv": numbers(0, 99)})
    swapped = table(tmp_path, "swapped", {"b.csv": numbers(0, 99, "yx")}, classes=["y", "x"])
    assert (old / "train-00000.h5").read_bytes() == (swapped / "train-00000.h5").read_bytes()
    assert command("diff", old, swapped).startswith(
        "train: 99 relabelled\nclasses: renumbered y, x"
    )

    new = table(tmp_path, "new", {"a.csv": numbers(100, 150, "xz"), "b.csv": numbers(0, 99)})
    (old / "train-00000.h5").unlink()
    (new / "train-00001.h5").unlink()
    assert command("diff", old, new, "--limit", 1) == (
        "train: 50 added\nclasses: added z\n\ntrain, added:\n  a.csv, line 2 (train, label x)\n"
    )


def test_columns_types_and_values_beside_the_labels(command, tmp_path):
    features = np.arange(8).reshape(4, 2) / 10
    old = {"features": features.astype("f4"), "who": list("abcd"), "gone": np.arange(4)}
    new = {"features": features.astype("f8"), "who": list("abxd"), "fresh": np.arange(4)}
    write(tmp_path / "old", {"train": old, "test": old})
    write(tmp_path / "new", {"train": new}, format="zarr")
    assert command("diff", "old", "new", "--limit", 0) == (
        "train: 1 changed in other columns\ntest: 4 removed\n"
        "columns: added fresh; removed gone; retyped features from float32 [2] to float64 [2]\n"
    )
    assert command("diff", "old", "old") == "No row has changed.\n"
    assert "is not a dataset" in command("diff", "old", "none", status=1)
    assert "no workspace" in command("diff", "old@v1", "new", status=1)


@pytest.mark.parametrize(
    ("options", "schema"),
    [
        ({"reader": "long-table", "id": "id", "categorical": True}, "categories"),
        ({"reader": "numeric-table", "categorical": True}, "categories"),
        ({"reader": "numeric-table", **SEVERAL}, "classes"),
        ({"reader": "table", "text": "word", "tokenizer": "characters", "window": 1}, "vocabulary"),
    ],
)
def test_ids_count_by_what_they_name(command, tmp_path, options, schema):
    for name, more in {"old": "", "new": "3,3,aaaa\n"}.items():
        (tmp_path / f"{name}.csv").write_text(f"id,n,word\n1,1,bb\n2,2,cc\n{more}")
        entry = {"input": f"{name}.csv", **options}
        if "tokenizer" in options:
            run_entry("tokenize", tmp_path, tmp_path / f"{name}-ids", **entry)
            entry = {"input": f"{name}-ids", "reader": "tokens"}
        run_entry("materialize", tmp_path, tmp_path / name, **entry)
    told = command("diff", "old", "new", "--json")
    assert counts(told) == {("train", "added"): 1}
    assert (len(told["schema"][schema]["added"]), len(told["schema"][schema]["renumbered"])) == (
        1,
        2,
    )


def seats(path):
    """Each row's split, client and label, by its number."""
    return {
        int(number): (split, client.id, int(label))
        for client in shardmill.open_partition(path)
        for split, rows in client.items()
        if len(rows)
        for number, label in zip(rows["features"][:, 0], rows["label"], strict=True)
    }


@pytest.mark.parametrize(
    "options", [{"seed": 1}, {"clients": 4, "validation": 0.3}, {"label_noise": 0.2}]
)
def test_rows_that_move_between_clients(command, tmp_path, monkeypatch, options):
    monkeypatch.setattr("shardmill.tasks.partition.draw", lambda *_: None)
    monkeypatch.setattr("shardmill.looking.seats.ROWS_AT_ONCE", 25)
    table(tmp_path, "old", {"b.csv": numbers(0, 60), "c.csv": numbers(60, 120)})
    edited = numbers(70, 110) + numbers(110, 120, "yx")
    table(tmp_path, "new", {"a.csv": numbers(200, 250), "b.csv": numbers(0, 60), "c.csv": edited})
    for name, own in {"old": {}, "new": options}.items():
        entry = {"dataset": name, "scheme": "iid", "clients": 3, "validation": 0.1} | own
        run_entry("partition", tmp_path, tmp_path / "data/partitions" / name, **entry)
    old, new = seats("data/partitions/old"), seats("data/partitions/new")
    expected = Counter((old[n][0], "removed") for n in old.keys() - new.keys())
    expected += Counter((new[n][0], "added") for n in new.keys() - old.keys())
    for was, now in ((old[n], new[n]) for n in old.keys() & new.keys()):
        expected[now[0], "moved_in"] += was[0] != now[0]
        expected[was[0], "moved_out"] += was[0] != now[0]
        expected[now[0], "moved_clients"] += was[1] != now[1]
        expected[now[0], "changed"] += was[2] != now[2]
        expected[now[0], "relabelled"] += was[2] != now[2]
    told = command("diff", "data/partitions/old", "data/partitions/new", "--json")
    assert counts(told) == +expected
    assert {name: values[1] for name, values in told["schema"]["settings"].items()} == options
    for row in told["train"]["rows"]["moved_clients"]:
        number = {"b.csv": 0, "c.csv": 60}[row["old"]["file"]] + row["old"]["line"] - 2
        assert (row["old"]["client"], row["new"]["client"]) == (old[number][1], new[number][1])
    assert "two of a kind" in command("diff", "data/partitions/old", "data/shards/new", status=1)


def test_by_address(command, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    old = table(tmp_path, "old", {"b.csv": numbers(0, 99)})
    new = table(tmp_path, "new", {"a.csv": numbers(90, 150), "b.csv": numbers(0, 99)})
    with serving(old.parent) as server:
        addresses = [server.at("http", name)[0] for name in ("old", "new")]
        assert command("diff", *addresses) == command("diff", old, new)
        assert {r.path for r in server.log if r.path.endswith(".h5")} == {"new/train-00000.h5"}
        assert command("inspect", addresses[1], "--json") == command("inspect", new, "--json")
        assert "Wrote new-report.html" in command("inspect", addresses[1])
        assert "class  train\nx      80\ny      79\n" in command("show", addresses[1])
        assert "is intact" in command("verify", addresses[1])


def test_what_the_first_release_stored(command):
    first = ROOT / "tests/store/version_1"
    assert not counts(command("diff", first / "hdf5-gzip", first / "zarr-zstd", "--json"))
    tiny = ROOT / "tests/partitioning/recorded/version1/partitions/tiny"
    assert command("diff", tiny, tiny) == "No row has changed.\n"
    for path in (tiny, first / "zarr-zstd", ROOT / "tests/loading/version_1/documents"):
        assert f"Wrote {path.name}-report.html" in command("inspect", path)


def test_windows_are_known_by_their_sequence_and_place(command, tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.tasks.partition.draw", lambda *_: None)
    cuts = {"features": {"source": "features", "start": 0, "length": 2}}
    for name, firsts in {"old": [0, 10], "new": [20, 10, 0]}.items():
        steps = Ragged.from_rows(np.arange(first, first + 6.0)[:, None] for first in firsts)
        windows = {"windows": {"stride": 1, "cuts": cuts}}
        write(tmp_path / "data/shards" / name, {"train": {"features": steps}}, attributes=windows)
        run_entry("partition", tmp_path, tmp_path / name, dataset=name, scheme="iid", clients=2)
    old, new = (
        {
            first: client.id
            for client in shardmill.open_partition(name)
            for first in client["train"]["features"][:, 0, 0].tolist()
        }
        for name in ("old", "new")
    )
    moved = sum(old[first] != new[first] for first in old)
    told = command("diff", "old", "new", "--json")
    assert counts(told) == {("train", "added"): 5, ("train", "moved_clients"): moved}


def test_sequences_that_are_cut_by_time_may_move_in_their_file(command, tmp_path):
    entry = {
        "reader": "long-table",
        "id": "id",
        "time": "day",
        "split": {"time": True, "test": 0.5},
    }
    for name, shops in {"old": [1, 2], "new": [0, 1, 2]}.items():
        rows = (f"s{shop},{day},{10 * shop + day}\n" for shop in shops for day in range(4))
        put(tmp_path / "sales.csv", "".join(["id,day,sold\n", *rows]).encode())
        run_entry("materialize", tmp_path, tmp_path / name, input="sales.csv", **entry)
    told = command("diff", "old", "new", "--json")
    assert counts(told) == {("train", "added"): 1, ("test", "added"): 1}
