"""Builds that are killed, interrupted, doubled or short of space.

SHARDMILL_LONG_TESTS=1 SHARDMILL_KILLS=50 runs the fault test in full.
"""

import fcntl
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from shardmill import ShardmillError
from shardmill.base.locks import locked
from shardmill.store.files import Files
from shardmill.store.staging import staging_folder
from shardmill.tasks.layout import STATE
from shardmill.workspace.create import complete
from support import long

KILLS = int(os.environ.get("SHARDMILL_KILLS", 3))
JOURNAL = f"{STATE}/journal"

# Starts each build by a fork, to import Prefect and DVC only once.
LAUNCHER = """
import os, sys
import shardmill.flows.pipeline, shardmill.flows.server, prefect.flow_engine, networkx
from shardmill.cli import main
for root in sys.stdin:
    if not (pid := os.fork()):
        os.setsid()
        os.chdir(root.rstrip())
        os.dup2(os.open("said", os.O_WRONLY | os.O_CREAT), 1)
        os.dup2(1, 2)
        main(["build"])
    print(pid, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


@pytest.fixture(scope="module")
def launcher(running_server):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PREFECT_API_URL": running_server}
    with subprocess.Popen([sys.executable, "-c", LAUNCHER], env=environment, **pipes) as process:
        yield process


@pytest.fixture
def building(launcher, server):
    """Run `shardmill build` in a process of its own, which gains `ended` and `said` at its end."""

    @contextmanager
    def launch(workspace):
        print(workspace.root, file=launcher.stdin, flush=True)
        build = psutil.Process(int(launcher.stdout.readline()))
        try:
            yield build
        except BaseException:
            build.kill()
            raise
        finally:
            build.ended = int(launcher.stdout.readline())
        build.said = (workspace / "said").read_text()
        assert "Traceback" not in build.said

    return launch


def kill_all(build, draw):
    """As a power cut does. By groups, or a job that is just being forked would live on."""
    for process in [*build.children(recursive=True), build]:
        with suppress(ProcessLookupError):
            os.killpg(os.getpgid(process.pid), signal.SIGKILL)


def kill_build(build, draw):
    build.kill()


def interrupt(build, draw):
    os.killpg(build.pid, signal.SIGINT)


def kill_one_child(build, draw):
    """As the system does when memory runs out."""
    if children := build.children(recursive=True):
        draw.choice(children).kill()


def work_done(process):
    """The CPU seconds of a process and all below it: a clock that other load does not bend."""
    seconds = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(member.cpu_times()[:4])
    return seconds


def in_a_unit(workspace):
    return any(workspace.root.glob(f"{STATE}/units/*/*/new-*"))


def checksums(workspace):
    """The identity of each dataset or partition that opens, with all its bytes checked."""
    found = {}
    for path in [
        *workspace.root.glob("data/shards/[!.]*"),
        *workspace.root.glob("data/part*/[!.]*"),
    ]:
        try:
            files = Files(path).complete()
        except ShardmillError:
            continue
        for name in files.manifest.files:
            files.check(name)
        found[path.name] = files.manifest.checksum
    return found


@long
def test_the_run_after_a_kill_gives_the_bytes_of_an_unbroken_build(building, folder, until):
    def make(name, seed, start=None):
        workspace = folder(name)
        if start:
            shutil.copytree(start.root, workspace.root, dirs_exist_ok=True)
        workspace.arrays(rows=20_000, width=128, seed=seed)
        source = {"input": "rows.npz", "reader": "npz", "unit_size": "1MiB"}
        words = random.Random(seed).choices(range(500), k=200_000)
        lines = (" ".join(f"w{word}" for word in words[n::20_000]) for n in range(20_000))
        (workspace / "text.csv").write_text("text\n" + "\n".join(lines) + "\n")
        text = {"reader": "table", "text": "text", "tokenizer": "words", "unit_size": "64KiB"}
        workspace.params(
            tokenize={"text": {"input": "text.csv", **text}},
            materialize={
                "h5": source,
                "zarr": source | {"format": "zarr"},
                "text": {"input": "data/tokens/text"},
            },
            partition={"clients": {"dataset": "h5", "scheme": "iid", "clients": 3}},
        )
        complete(workspace.root)
        return workspace

    old, new = make("old", seed=0), make("new", seed=1)
    old.shardmill("build")
    duration = 0
    with building(new) as build, suppress(psutil.NoSuchProcess):
        until((new / JOURNAL).exists)
        start = work_done(build)
        while (new / JOURNAL).exists():
            duration = max(duration, work_done(build) - start)
            time.sleep(0.1)
    good = {*checksums(old).items(), *checksums(new).items()}

    broken = 0
    for trial in range(2 * KILLS + 2):  # A build that ends before its blow does not count.
        draw = random.Random(trial)
        blow = (kill_all, kill_build, interrupt, kill_one_child, kill_all)[trial % 5]
        workspace = make(f"trial {trial}", seed=1, start=None if trial % 2 else old)
        source = (workspace / "rows.npz").stat()
        with building(workspace) as build, suppress(psutil.NoSuchProcess, ProcessLookupError):
            until((workspace / JOURNAL).exists)
            moment = work_done(build) + draw.random() * duration
            while work_done(build) < moment and alive(build):
                time.sleep(0.05)
            while trial % 3 == 0 and alive(build) and not in_a_unit(workspace):
                time.sleep(0.002)
            blow(build, draw)
        broken += build.ended != 0
        assert set(checksums(workspace).items()) <= good, (trial, blow.__name__)

        workspace.shardmill("build")
        assert workspace.outputs() == new.outputs(), (trial, blow.__name__)
        assert workspace.shardmill("build") == "Nothing to do.\n"
        assert not in_a_unit(workspace)
        after = (workspace / "rows.npz").stat()
        assert (after.st_mtime_ns, after.st_ctime_ns) == (source.st_mtime_ns, source.st_ctime_ns)
        shutil.rmtree(workspace.root)
        if broken == KILLS:
            break
    assert broken == KILLS


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_build_ends_its_stage_and_restores_the_last_version(
    building, workspace, until, sent
):
    workspace.shardmill("build")
    before = workspace.outputs()
    workspace.arrays(seed=1)
    (staging := staging_folder(workspace / "data/shards/rows")).mkdir()
    turn = os.open(staging, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)  # The stage will wait for its turn to write.
    with building(workspace) as build:
        until(lambda: not (workspace / "data/shards/rows").exists())
        children = build.children(recursive=True)
        build.send_signal(sent)
        until(lambda: not any(map(alive, children)))
        if sent == signal.SIGINT:  # As a schedule's runner does.
            with suppress(psutil.NoSuchProcess):
                build.terminate()
    os.close(turn)
    assert build.ended != 0
    assert workspace.outputs() == before


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_two_builds_at_once_take_turns(building, workspace):
    with building(workspace) as other:
        said = workspace.shardmill("build")
    said += other.said
    assert other.ended == 0, said
    assert said.count("Built 1 of 1 stages.") == said.count("Nothing to do.") == 1
    assert "intact" in workspace.shardmill("verify", "data/shards/rows")


def test_a_full_disk_keeps_the_last_version(building, workspace):
    workspace.shardmill("build")
    before = workspace.outputs()
    workspace.arrays(rows=200_000)
    with locked(workspace / STATE / "lock", "") as lock, building(workspace) as build:
        build.rlimit(psutil.RLIMIT_FSIZE, (2 << 20, 2 << 20))
        fcntl.flock(lock, fcntl.LOCK_UN)
    assert "Check free disk space" in build.said
    assert workspace.outputs() == before
    assert "200,000 rows" in workspace.shardmill("build")


def test_files_that_dvc_was_rewriting_are_repaired(server, workspace):
    workspace.shardmill("build")
    before, lock = workspace.outputs(), (workspace / "dvc.lock").read_bytes()
    (workspace / JOURNAL).write_bytes(lock)
    (workspace / "dvc.lock").write_bytes(b"")
    (workspace / ".dvc/tmp/rwlock").write_text('{"wri')
    (workspace / "data/shards/.gone.partial/new").mkdir(parents=True)
    (workspace / "data/shards/.gone.partial/new/train-00000.h5").write_bytes(b"half")
    (run,) = workspace.root.glob(".dvc/cache/runs/*/*/*")
    run.unlink()
    assert workspace.shardmill("build") == "Nothing to do.\n"
    assert workspace.outputs() == before

    (workspace / "dvc.lock").unlink()  # Now DVC looks for the run.
    workspace.shardmill("build")
    assert workspace.outputs() == before


def test_a_damaged_shard_is_found_and_rebuilt(server, workspace):
    workspace.shardmill("build")
    before, shard = workspace.outputs(), workspace / "data/shards/rows/train-00000.h5"
    shard.chmod(0o644)
    with shard.open("r+b") as file:  # In place, and so in DVC's cache too.
        file.seek(-1, os.SEEK_END)
        file.write(b"\xff")
    assert "train-00000.h5 is damaged" in workspace.shardmill(
        "verify", "data/shards/rows", status=1
    )
    workspace.shardmill("build")
    assert workspace.outputs() == before
