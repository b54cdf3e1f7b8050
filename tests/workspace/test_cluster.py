"""A real Dask scheduler with two worker processes."""

import os
import shlex
import shutil
import signal
import sys
from unittest.mock import ANY

import numpy as np
import pytest

from shardmill import ShardmillError
from shardmill.ingest.executor import SCHEDULER_VARIABLE, distribute
from support import doc_blocks, long

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(workspace, free_port):
    """The manual's cluster: a client for it, and the scheduler's process."""
    commands = doc_blocks("docs/clusters.md", "sh")[0].replace("8786", str(free_port))
    quiet = {"DASK_LOGGING__DISTRIBUTED": "error"}
    started = [workspace.start(*shlex.split(line), **quiet) for line in commands.splitlines()]
    try:
        with distributed.Client(f"tcp://127.0.0.1:{free_port}", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, started[0]
    finally:
        for process in started:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


@long
def test_the_bytes_do_not_depend_on_the_workers_even_if_one_is_killed(
    server, workspace, cluster, until, monkeypatch
):
    client, scheduler = cluster
    address = client.scheduler.address
    words = np.random.default_rng(0).integers(0, 3000, (30_000, 20))
    lines = [f"{' '.join(f'w{word}' for word in row)},{row[0] % 2}\n" for row in words.tolist()]
    (workspace / "rows.csv").write_text("text,label\n" + "".join(lines))
    workspace.arrays(rows=100_000, width=64)
    text = {"reader": "table", "text": "text", "label": "label", "tokenizer": "words"}
    packed = {"input": "rows.npz", "reader": "npz", "compression": "gzip", "unit_size": "1MiB"}
    workspace.params(
        tokenize={"text": {"input": "rows.csv", **text}},
        materialize={
            "rows": packed,
            "text": {"input": "data/tokens/text", "format": "zarr", "shard_size": "500kB"},
        },
    )
    for stage in ("tokenize text", "materialize text", "materialize rows"):
        workspace.shardmill("stage", *stage.split())
    local = workspace.outputs()

    shutil.rmtree(workspace / ".dvc/tmp/shardmill/units")
    victim = min(client.run(os.getpid).values())
    command = doc_blocks("docs/clusters.md", "sh")[1].replace("tcp://127.0.0.1:8786", address)
    with workspace.start(*shlex.split(command)) as build:
        partial = workspace / ".dvc/tmp/shardmill/units/materialize/rows"
        until(lambda: build.poll() is not None or any(partial.glob("*/*.h5")))
        os.kill(victim, signal.SIGKILL)  # In the first of 25 shards, which keep both workers busy.
        said = build.communicate()[0]
    assert build.returncode == 0, said
    assert workspace.outputs() == local | {"dvc.lock": ANY}

    monkeypatch.setenv(SCHEDULER_VARIABLE, address)
    with pytest.raises(ShardmillError, match="under the same path"):
        list(distribute(os.stat, [workspace / "absent"], True))
    with pytest.raises(ShardmillError, match="went away"):
        list(distribute(lambda pid: os.kill(pid, signal.SIGKILL), [scheduler.pid], True))


def test_a_missing_scheduler_or_extra_is_explained(monkeypatch, free_port):
    import dask

    monkeypatch.setenv(SCHEDULER_VARIABLE, f"tcp://127.0.0.1:{free_port}")
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "200ms"}),
        pytest.raises(ShardmillError, match="No Dask scheduler answers"),
    ):
        list(distribute(abs, [1], True))
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ShardmillError, match="`dask` extra"):
        list(distribute(abs, [1], True))
