"""Work on this machine's threads and processes."""

import os
import signal
import subprocess
import sys

import pytest

from shardmill import ShardmillError
from shardmill.ingest import executor
from shardmill.ingest.executor import distribute

forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(executor, "cores", lambda: 3)


@pytest.mark.parametrize("processes", [False, True])
def test_results_come_in_order_and_items_are_taken_as_needed(processes):
    items = iter(range(10_000))
    results = distribute(lambda item: -item, items, processes)
    assert [next(results) for _ in range(50)] == [-item for item in range(50)]
    assert next(items) <= 51 + 2 * 3
    results.close()


@forks
def test_only_several_items_repay_processes():
    assert list(distribute(lambda _: os.getpid(), [0], True)) == [os.getpid()]
    assert os.getpid() not in list(distribute(lambda _: os.getpid(), range(4), True))


@forks
def test_a_killed_worker_is_reported():
    with pytest.raises(ShardmillError, match="process that reads the input was killed"):
        list(distribute(os._exit, range(9), True))


@forks
def test_workers_end_with_a_killed_parent():
    script = """
import os, time
from shardmill.ingest import executor
executor.cores = lambda: 3
def naps():
    yield from [600] * 4
    os.kill(os.getpid(), 9)
list(executor.distribute(time.sleep, naps(), True))
"""
    # The output ends only when the last process that shares it has.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert done.returncode == -signal.SIGKILL, done.stderr
