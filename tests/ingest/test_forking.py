"""Decoding in forked processes."""

import os
import signal
import subprocess
import sys

import pytest

from layouts import encoded, noise, parquet
from shardmill import ShardmillError
from shardmill.ingest import forking
from shardmill.readers.images import decoding
from stored import build, put

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

PICTURES = [encoded(noise(5, 7, 3, seed=seed), "JPEG" if seed % 2 else "PNG") for seed in range(60)]


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(forking, "cores", lambda: 3)


@pytest.mark.parametrize("reader", ["image-folder", "image-parquet"])
def test_processes_store_what_threads_do_and_name_a_bad_image(tmp_path, monkeypatch, reader):
    def built(pictures):
        for split, rows in {"train": range(45), "test": range(45, 60)}.items():
            table = parquet([pictures[n] for n in rows], ["a", "b"], label=[n % 2 for n in rows])
            put(tmp_path / f"in/{split}.parquet", table)
            for row in rows:
                put(tmp_path / f"in/{split}/{row % 2}/{row}.jpg", pictures[row])
        return build(tmp_path / "in", reader, size=4).manifest.checksum

    in_threads = built(PICTURES)
    monkeypatch.setattr(decoding, "_FORKED_ROWS", 1)
    monkeypatch.delattr(decoding, "ordered_map")
    assert built(PICTURES) == in_threads
    with pytest.raises(ShardmillError, match=r"test/1/59.jpg|row 14 of \S+test.parquet"):
        built([*PICTURES[:-1], b"no image"])


def test_a_killed_worker_is_reported():
    with pytest.raises(ShardmillError, match="process that decodes images was killed"):
        list(forking.forked_map(os._exit, range(9), 1))


def test_workers_end_with_a_killed_parent():
    script = """
import os, time
from shardmill.readers import forking
forking.cores = lambda: 3
def naps():
    yield 600
    os.kill(os.getpid(), 9)
list(forking.forked_map(time.sleep, naps(), 1))
"""
    # The output ends only when the last process that shares it has.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert done.returncode == -signal.SIGKILL, done.stderr
