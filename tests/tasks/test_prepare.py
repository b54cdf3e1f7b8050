"""`shardmill.prepare`, and the examples of docs/datasets.md."""

import gc
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

import layouts
from layouts import encoded, noise, saved
from shardmill import ShardmillError, prepare
from shardmill.catalog import images
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks import materialize
from stored import build, put
from support import ROOT, doc_blocks


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    """The entries that the materialize stage has run, in an empty folder with an empty cache."""
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    entries, run = [], materialize.store
    monkeypatch.setattr(
        materialize, "store", lambda e, *rest: (entries.append(e), run(e, *rest))[1]
    )
    return entries


def labels(*values):
    return put(Path("in/a.npz"), saved(np.savez, y=values))


def test_a_catalog_name_downloads_once_and_then_needs_no_server(site, builds):
    site.files = layouts.cifar10()
    sums = {name: f"md5:{hashlib.md5(data).hexdigest()}" for name, data in site.files.items()}
    options = {"mirrors": [site.address], "checksums": sums}
    with ThreadPoolExecutor(4) as threads:
        first, *others = threads.map(lambda _: prepare("cifar10", **options), range(4))
    assert {other.path for other in others} == {first.path}
    assert len(builds) == 1
    assert next(iter(first["train"].loader(batch_size=7)))["image"].shape == (7, 3, 32, 32)
    assert first.classes == layouts.CIFAR10_NAMES.split()

    other = prepare("cifar10", format="zarr", split={"validation": 0.5}, **options)
    assert (other.manifest.format, list(other)) == ("zarr", ["train", "validation", "test"])
    assert len(site.requests) == 1

    prepare("cifar10", cache_limit=0, **options)
    assert not list(Path("cache/prepared/download").iterdir())
    assert prepare("cifar10", **options).path == first.path
    assert (len(site.requests), len(builds)) == (1, 2)


def test_a_result_gives_way_once_nobody_has_it_open():
    kept, dropped = (prepare(labels(0, n), reader="npz") for n in (1, 2))
    rows, gone = kept["train"], dropped.path
    del kept, dropped
    gc.collect()
    new = prepare(labels(0, 3), reader="npz", cache_limit="1KB")
    assert not gone.exists()
    assert [len(split.column("label")) for split in (rows, new["train"])] == [2, 2]


def test_a_local_input_gives_the_bytes_of_the_stage(tmp_path):
    file = labels(2, 0, 1)
    expected = build(tmp_path / file, "npz", classes=5).manifest
    assert prepare(file, reader="npz", classes=5).manifest == expected


def test_a_change_of_bytes_builds_again_and_a_touch_does_not(builds, monkeypatch):
    monkeypatch.setattr("shardmill.tasks.prepare.SETTLED_NS", 0)

    def prepared():
        return prepare("in", reader="npz")["train"].column("label").tolist(), len(builds)

    file = labels(0, 1)
    assert prepared() == ([0, 1], 1)
    file.touch()
    assert prepared() == ([0, 1], 1)
    before = file.stat()
    os.utime(labels(1, 0), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert prepared() == ([1, 0], 2)
    put(Path("in/b.npz"), file.read_bytes())
    assert prepared() == ([1, 0, 1, 0], 3)


def test_a_cache_inside_the_input_is_not_part_of_it(builds, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", "in/.cache")
    labels(0, 1)
    assert prepare("in", reader="npz").path == prepare("in", reader="npz").path


def test_an_input_that_changes_in_mid_build_is_not_cached(monkeypatch):
    file, run = labels(0, 1), materialize.store
    with monkeypatch.context() as patch:
        patch.setattr(materialize, "store", lambda *given: (labels(1, 1), run(*given)))
        with pytest.raises(ShardmillError, match="changed while it was being read"):
            prepare(file, reader="npz")
    assert prepare(labels(0, 1), reader="npz")["train"].column("label").tolist() == [0, 1]


def test_text_is_tokenized():
    put(Path("a.csv"), b"text,label\ngood good film,up\nbad film,down\n")
    data = prepare(
        "a.csv", reader="table", text="text", label="label", tokenizer="words", format="zarr"
    )
    good, again, film = data["train"][0]["input_ids"].tolist()
    assert good == again != film == data["train"][1]["input_ids"][1]
    assert (data.classes, data.manifest.format) == (["down", "up"], "zarr")


def test_mistakes_are_refused_before_any_download(site):
    labels(0)
    for input, options, message in [
        ("cifar-10", {"mirrors": site.address}, "Did you mean 'cifar10'"),
        ("mnist", {"mirrors": site.address, "formt": "zarr"}, "Did you mean 'format'"),
        ("in", {}, "Say how to read in"),
        ("gone", {"reader": "npz"}, "gone"),
    ]:
        with pytest.raises(ShardmillError, match=message):
            prepare(input, **options)
    assert site.requests == []


def test_a_cache_that_cannot_be_written(monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(labels(0) / "cache"))
    with pytest.raises(ShardmillError, match="set SHARDMILL_CACHE"):
        prepare("synthetic")


def test_the_manual(tmp_path):
    for number in range(20):
        put(
            Path(f"pets/{['cat', 'dog'][number % 2]}/{number}.png"),
            encoded(noise(9, 9 + number)),
        )
    example = {}
    exec(doc_blocks("docs/datasets.md", "python")[0], example)
    assert (len(example["points"]["train"]), example["pets"].classes) == (1600, ["cat", "dog"])

    downloads, pets, *_ = map(YAML().load, doc_blocks("docs/datasets.md", "yaml"))
    for raw in downloads["download"].values():
        assert parse_entry("download", raw, Place("docs")).sources
    assert list(prepare(**pets["materialize"]["pets"])) == ["train", "validation"]

    page = (ROOT / "docs/datasets.md").read_text()
    assert all(f"\n| `{name}` |" in page for name in images.ENTRIES)
