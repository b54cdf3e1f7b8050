"""Borders of units, and what the unit cache spares a second build."""

import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.ingest import executor, units
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.building import building
from shardmill.ingest.drafts import Storage
from shardmill.ingest.labels import note_labels
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import CLASS, FEATURES, Source
from shardmill.ingest.units import FileUnit, groups
from shardmill.ingest.writing import write_shards

READ = []


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(executor, "cores", lambda: 1)


def read_pairs(unit, facts):
    """Lines of a number and a label."""
    READ.append(unit.files[0])
    numbers, labels = zip(*map(str.split, unit.contents[0].decode().splitlines()), strict=True)
    features = np.array(numbers, float if "." in "".join(numbers) else int)[:, None]
    yield "train", record_batch({"features": features, "label": list(labels)})


def build(root, files, format="hdf5", cache="cache", survey=False):
    """The dataset, and the files that were read for it."""
    for name, text in files.items():
        if not (root / name).exists() or (root / name).read_text() != text:
            (root / name).write_text(text)
    planned = [FileUnit(read_pairs, root, [name], len(files[name])) for name in files]
    source = Source(traits={"features": FEATURES, "label": CLASS}, units=lambda size: planned)
    READ.clear()
    with building(root / "out", root / cache) as site:
        passes = Passes(source, site.cache, 1)
        passes.change(note_labels(source))
        if survey:
            passes.facts("Reading")
        site.finish(passes, write_shards(passes, Storage(format=format)))
    return shardmill.open_dataset(root / "out"), list(READ)


FILES = {"a": "1 cat\n2 dog\n", "c": "3 dog\n", "e": "4 cat\n5 dog\n"}


@pytest.mark.parametrize("survey", [False, True])
def test_a_new_class_and_a_wider_type_read_only_the_new_file(tmp_path, format, survey):
    assert build(tmp_path, FILES, format, survey=survey)[1] == ["a", "c", "e"]
    grown = dict(sorted((FILES | {"b": "0.5 ant\n"}).items()))
    data, read = build(tmp_path, grown, format, survey=survey)
    assert read == ["b"]
    assert data.classes == ["ant", "cat", "dog"]
    assert data["train"].column("label").tolist() == [1, 2, 0, 2, 1, 2]
    assert data["train"].column("features")[:, 0].tolist() == [1, 2, 0.5, 3, 4, 5]
    assert data.manifest == build(tmp_path, grown, format, "other")[0].manifest


def test_shards_share_their_bytes_with_the_cache_which_keeps_only_the_last_build(tmp_path):
    for label in ("cat", "dog"):
        build(tmp_path, {"a": f"1 {label}\n"})
    (kept,) = (tmp_path / "cache").rglob("*.h5")
    assert kept.samefile(tmp_path / "out/train-00000.h5")


@pytest.mark.parametrize("harm", [Path.unlink, lambda f: f.write_bytes(f.read_bytes()[::-1])])
def test_any_damaged_file_of_the_cache_is_made_again(tmp_path, harm):
    expected = build(tmp_path, FILES, survey=True)[0].manifest
    for file in sorted(filter(Path.is_file, (tmp_path / "cache").rglob("*"))):
        harm(file)
        data = build(tmp_path, FILES, survey=True)[0]
        assert data.manifest == expected
        for name in expected.files:
            data.files.check(name)
    shutil.rmtree(tmp_path / "cache")
    assert build(tmp_path, FILES)[0].manifest == expected


def test_known_stamps_spare_the_reading_and_miss_no_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "SETTLED_NS", 0)
    build(tmp_path, FILES)
    hashed, content = [], FileUnit.content
    monkeypatch.setattr(FileUnit, "content", lambda u: (hashed.append(u.files), content(u))[1])
    data, _ = build(tmp_path, FILES | {"c": "9 dog\n"})
    assert hashed == [["c"]]
    assert data["train"].column("features")[2] == 9


def test_a_file_that_has_just_changed_has_no_stamp(tmp_path):
    (tmp_path / "a").write_text("1 cat")
    assert FileUnit(read_pairs, tmp_path, ["a"], 5).stamp() is None


def test_rows_of_a_file_that_changes_while_it_is_read_are_not_cached(tmp_path, monkeypatch):
    read = FileUnit.read
    with monkeypatch.context() as patch:
        patch.setattr(FileUnit, "read", lambda *u: ((tmp_path / "a").write_text("1"), read(*u))[1])
        with pytest.raises(shardmill.ShardmillError, match="changed while it was being read"):
            build(tmp_path, FILES)
    assert build(tmp_path, FILES)[1] == ["a", "c", "e"]


@given(st.integers(1, 400), st.integers(0, 10**6))
def test_groups_cover_the_files_and_a_new_one_changes_few(files, seed):
    draw, numbers = np.random.default_rng(seed), count(seed)
    shares = {f"{next(numbers)}.png": draw.uniform(0.02, 0.1) for _ in range(files + 1)}

    def runs(names):
        return [tuple(names[run]) for run in groups(names, [shares[name] for name in names])]

    names, new = list(shares), int(draw.integers(files + 1))
    before, after = runs(names[:new] + names[new + 1 :]), runs(names)
    assert [name for run in after for name in run] == names
    assert max(sum(map(shares.get, run)) for run in after) <= 1
    moved = [name for run in set(after) - set(before) for name in run]
    assert sum(map(shares.get, moved)) <= 4.1
