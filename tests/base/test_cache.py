"""The one cache: its limit, its sharing between processes, and what kills and full disks leave."""

import gc
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from shardmill import ShardmillError
from shardmill.base.cache import blocks, sealed, space
from shardmill.base.cache.blocks import BlockCache, flush
from shardmill.base.cache.entries import Hold
from shardmill.cli import app
from support import disk_use

KIB = 1024


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SHARDMILL_CACHE_LIMIT", raising=False)
    monkeypatch.setattr(blocks, "PATIENCE", 600)
    flush()
    yield tmp_path / "cache"
    flush()


def content(key, size=100 * KIB):
    return np.random.default_rng(list(key.encode())).bytes(size)


def read(cache, keys, size=100 * KIB):
    """Read the keys, and say which were downloaded."""
    downloaded = []

    def download(places):
        downloaded.extend(keys[place] for place in places)
        return [content(keys[place], size) for place in places]

    assert [bytes(data) for data in cache.fetch(keys, download)] == [content(k, size) for k in keys]
    flush()
    return downloaded


def age(root, pattern, days):
    for path in root.glob(pattern):
        os.utime(path, (then := path.stat().st_mtime - days * 86400, then))


def folder(root, name, size=300 * KIB, days=0):
    (root / name).mkdir(parents=True)
    (root / name / "data").write_bytes(bytes(size))
    age(root, name, days)
    return root / name


def child(script, *arguments):
    start = "import os, sys\nfrom shardmill.base.cache.blocks import BlockCache, flush\n"
    command = [sys.executable, "-c", start + script, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def command(*arguments):
    result = CliRunner().invoke(app, ["cache", *arguments], catch_exceptions=False)
    return result.stdout


@pytest.mark.parametrize("size", [0, 1, 4080, 4081, 300 * KIB])
def test_a_block_is_downloaded_once(size):
    assert read(BlockCache(), ["a", "b", "a"], size) == ["a", "b"]
    assert read(pickle.loads(pickle.dumps(BlockCache())), ["b", "c", "a"], size) == ["c"]


@settings(max_examples=15)
@given(
    limit=st.integers(64 * KIB, 1024 * KIB),
    jobs=st.lists(st.tuples(st.integers(0, 200 * KIB), st.integers(1, 20)), max_size=4),
)
def test_the_limit_is_never_passed(root, limit, jobs):
    space.clear(root)
    for size, count in jobs:
        age(root, "blocks/*", 1)
        cache = BlockCache(limit)
        for number in range(count):
            read(cache, [f"{size}-{number}"], size)
            assert disk_use(root) <= limit


def test_a_job_keeps_its_first_blocks_and_the_next_job_replaces_the_least_used(root):
    keys, cache = [f"a{n}" for n in range(50)], BlockCache("1MiB")
    cache._opened -= 60  # The clock that dates files may lag by a tick.
    assert [read(cache, [key]) for key in keys] == [[key] for key in keys]
    assert read(cache, keys) == keys[9:]
    age(root, "blocks/*", 1)
    cache = BlockCache("1MiB")
    read(cache, ["a0", "b0", "b1"])
    assert read(cache, ["a0", "b0", "b1"]) == []
    assert disk_use(root) <= 1024 * KIB


RANKS = """
from concurrent.futures import ThreadPoolExecutor
from shardmill.base.cache import blocks
blocks.PATIENCE, cache = 600, BlockCache(sys.argv[1])
cache.put("before", b"the fork")

def read(first):
    keys = [f"k{n}" for n in range(first, first + 5)]
    def download(places):
        os.write(1, "".join(f"{keys[n]} " for n in places).encode())
        return [keys[n].encode() * 9000 for n in places]
    assert [bytes(d) for d in cache.fetch(keys, download)] == [k.encode() * 9000 for k in keys]

for rank in range(4):
    if not os.fork():
        list(ThreadPoolExecutor(4).map(read, range(96)))
        flush()
        os._exit(0)
assert not any(os.wait()[1] for rank in range(4))
"""


@pytest.mark.parametrize("limit", [10_000_000, 300_000])
def test_processes_share_the_downloads_and_the_limit(root, limit):
    with child(RANKS, limit) as ranks:
        downloads = ranks.communicate()[0].split()
    assert ranks.returncode == 0
    assert disk_use(root) <= limit
    if limit == 10_000_000:
        assert sorted(downloads) == sorted(f"k{n}" for n in range(100))


@pytest.mark.parametrize("fate", ["killed", "stuck"])
def test_a_process_that_never_brings_its_block_holds_nobody_up(fate, monkeypatch):
    with child("BlockCache().fetch(['a'], lambda _: [print(flush=True), input()])") as other:
        other.stdout.readline()
        if fate == "stuck":
            monkeypatch.setattr(blocks, "PATIENCE", 0.05)
        with ThreadPoolExecutor() as threads:
            reading = threads.submit(read, BlockCache(), ["a"])
            if fate == "killed":
                other.kill()
            assert reading.result() == ["a"]
        other.kill()


def test_a_failed_download_frees_its_blocks():
    cache = BlockCache()
    with pytest.raises(ZeroDivisionError):
        cache.fetch(["a", "b"], lambda places: (content("a") * (1 // (1 - n)) for n in places))
    assert read(cache, ["a", "b"]) == ["b"]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:50], lambda b: b"", lambda b: bytes(len(b)), lambda b: b"x" + b[1:], "swap"],
)
def test_a_damaged_block_is_fetched_again(root, damage):
    read(cache := BlockCache(), ["a", "b"])
    file, other = root / "blocks/a.block", root / "blocks/b.block"
    file.write_bytes(other.read_bytes() if damage == "swap" else damage(file.read_bytes()))
    assert [read(cache, ["a", "b"]) for _ in range(2)] == [["a"], []]


def test_a_kill_in_mid_write_leaves_a_working_cache(root):
    script = "os.write = lambda *_: os.kill(os.getpid(), 9)\n"
    with child(script + "BlockCache(200_000).put('a', bytes(102_400)); flush()") as killed:
        assert killed.wait() == -signal.SIGKILL
    age(root, "blocks/*", 1)
    assert [read(BlockCache(200_000), ["a"]) for _ in range(2)] == [["a"], []]


def test_a_full_or_unusable_disk_costs_only_the_caching(root, monkeypatch):
    write = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:4096]))
        assert [read(BlockCache(), ["a"]) for _ in range(2)] == [["a"], ["a"]]
    assert not list(root.glob("blocks/*.block"))
    monkeypatch.setenv("SHARDMILL_CACHE", str(root / "bytes-used" / "below-a-file"))
    assert read(BlockCache(), ["a", "b"]) == ["a", "b"]


def test_a_cache_that_cannot_be_looked_at_costs_only_the_caching(tmp_path, monkeypatch):
    closed = tmp_path / ("x" * 300)  # Like another user's home, but root cannot enter it either.
    monkeypatch.setenv("SHARDMILL_CACHE", str(closed))
    assert read(BlockCache(), ["a"]) == ["a"]
    assert space.default_limit(closed, 0) > 0


def test_a_worker_on_another_machine_uses_its_own_cache(root, tmp_path, monkeypatch):
    sent = pickle.dumps(BlockCache("1MiB"))
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "theirs"))
    read(cache := pickle.loads(sent), ["a"])
    assert (tmp_path / "theirs/blocks/a.block").exists() and not root.exists()
    assert cache.limit == 1024 * KIB


def test_a_disk_that_stalls_holds_no_reader_up(root, monkeypatch):
    moving, write = threading.Event(), sealed.Sealer.write
    monkeypatch.setattr(sealed.Sealer, "write", lambda *given: moving.wait() and write(*given))
    monkeypatch.setattr(blocks, "BACKLOG_BYTES", 250 * KIB)
    cache, keys = BlockCache(), list("abcdef")
    cache.fetch(keys, lambda places: [content(keys[n]) for n in places])
    moving.set()
    flush()
    assert read(cache, keys) == list("def")


def test_folders_give_way_by_age_unless_they_are_held(root):
    names = [f"prepared/materialize/set-{n:032x}" for n in range(4)]
    held, oldest, old, new = (folder(root, name, days=9 - n) for n, name in enumerate(names))
    hold = Hold(held / "data")
    age(root, "prepared/*/*.used", 20)
    read(BlockCache(1200 * KIB), ["a", "b", "c"])
    assert [path.exists() for path in (held, oldest, old, new)] == [True, False, False, True]
    del hold
    gc.collect()
    BlockCache(0)
    assert not list(root.glob("prepared/*/*"))


def test_the_command_shows_and_clears_all_that_either_release_left_and_nothing_else(root):
    key, home = "0123456789abcdef" * 2, "versions/0123456789abcdef"
    for name in (f"tokenize/a-{key}", f"download/.b-{key}.new.partial", f"materialize/c-{key}.new"):
        folder(root, f"prepared/{name}")
    for name in (f"{home}/objects", f"{home}/partial", "mine", "prepared/mine/too", "blocks/mine"):
        folder(root, name)
    (root / home / "objects/shared").write_bytes(bytes(1000 * KIB))
    for commit in ("a" * 40, "b" * 40):
        (root / home / commit).mkdir()
        (root / home / commit / "shard").hardlink_to(root / home / "objects/shared")
    read(BlockCache(), ["a"])
    hold = Hold(root / home / ("b" * 40))

    shown = json.loads(command("--json"))
    sizes = [shown[kind] // (100 * KIB) for kind in ("blocks", "versions", "prepared")]
    assert sizes == [1, 16, 9]
    assert [each["path"] for each in shown["folders"] if each["in_use"]] == [f"{home}/{'b' * 40}"]
    assert f"in use            {home}/bbb" in command("clear")
    assert (hold.path / "shard").stat().st_nlink == 2
    del hold
    assert "holds 0 bytes" in command("clear")
    left = {str(f.relative_to(root)) for f in root.rglob("*") if f.is_file() and f.stat().st_size}
    assert left == {"mine/data", "prepared/mine/too/data", "blocks/mine/data", "bytes-used"}


def test_limits_as_people_write_them(monkeypatch):
    written = {"20GiB": 20 << 30, "1.5 gb": 1_500_000_000, "64M": 64_000_000, "7": 7, 2e9: 2e9}
    assert {text: space.chosen_limit(text) for text in written} == written
    for wrong in ("lots", "-1GB", "1,5GB", -1, True, float("nan"), [1]):
        with pytest.raises(ShardmillError, match="cache_limit must be a number of bytes"):
            BlockCache(wrong)
    monkeypatch.setenv("SHARDMILL_CACHE_LIMIT", "1KiB")
    assert (space.chosen_limit(), space.chosen_limit(5)) == (1024, 5)
