"""Each thing that shardmill assumes of DVC's files, objects and words, tried on the real one.

Run these before widening the range of DVC's releases in `pyproject.toml`.
"""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from importlib.metadata import version
from unittest.mock import patch

import psutil
import pytest
from dvc.repo import Repo
from packaging.requirements import Requirement

from shardmill import ShardmillError
from shardmill.workspace import outputs
from shardmill.workspace.create import complete
from shardmill.workspace.dvc import checksums, records, repository
from shardmill.workspace.dvc.repository import opened
from shardmill.workspace.dvc.reproducing import Result, reproduce
from support import ROOT

STAGES = """stages:
  copy:
    cmd: sh copy.sh
    deps: [copy.sh]
    outs: [made]
  always:
    cmd: exit 3
"""
SCRIPT = "mkdir made; echo 1 > made/a; cp .dvc/tmp/rwlock held; echo hello"


def repro(root, stage="copy"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHELL", "/bin/sh")
        return reproduce(root, stage)


def changes(root, stage="copy"):
    with opened(root) as repo:
        return repository.changes(repo.stage.get_target(stage))


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, private_home):
    root = tmp_path_factory.mktemp("dvc")
    (root / "params.yaml").touch()
    (root / "dvc.yaml").write_text(STAGES)
    (root / "copy.sh").write_text(SCRIPT)
    complete(root)
    return root, repro(root)


@pytest.fixture
def root(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "copy")


def test_the_installed_release_is_in_a_closed_range():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = [need.specifier for need in map(Requirement, listed) if need.name == "dvc"]
    assert version("dvc") in allowed
    assert "3.999" not in allowed


def test_only_the_adapter_and_the_fetching_of_versions_import_dvc():
    files = [file for top in ("src", "flows", "tasks") for file in (ROOT / top).rglob("*.py")]
    importing = [f for f in files if re.search(r"(?m)^\s*(from|import) dvc", f.read_text())]
    assert {file.name for file in importing if file.parent.name != "dvc"} == {"copying.py"}


def test_a_stage_runs_once_and_is_then_skipped(first_run, root):
    assert (first_run[1], repro(root)) == (Result.RAN, Result.SKIPPED)


def test_a_failure_gives_the_stages_own_status(root):
    with pytest.raises(ShardmillError, match="exited with 3"):
        repro(root, "always")


def test_the_run_cache_answers_until_the_run_is_forgotten(root):
    (root / "dvc.lock").unlink()
    assert repro(root) is Result.CACHED
    (root / "dvc.lock").unlink()
    with opened(root) as repo:
        records.forget_runs(repo, ["made"], 0)
    assert repro(root) is Result.RAN


def test_a_run_without_its_file_is_cleared_away(root):
    (run,) = root.glob(".dvc/cache/runs/*/*/*")
    run.unlink()
    (root / "dvc.lock").unlink()
    with opened(root) as repo:
        records.drop_empty_runs(repo)
    assert repro(root) is Result.RAN


def test_the_reasons_for_being_stale(root):
    assert changes(root) == set()
    assert repository.ALWAYS in changes(root, "always")
    shutil.rmtree(root / "made")
    assert changes(root) == {repository.OUTPUTS}


def test_the_lock_file_is_written_as_dvc_writes_it(root):
    lock = root / "dvc.lock"
    written, stages = lock.read_bytes(), records.read_lock(lock)
    assert records.first(stages["copy"], "outs")[0] == "made"
    assert records.first(stages["copy"], "outs")[1].endswith(".dir")
    records.write_lock(lock, stages)
    assert lock.read_bytes() == written
    assert records.is_valid_lock(lock)
    for cut in (0, 20):
        lock.write_bytes(written[:cut])
        assert not records.is_valid_lock(lock)


def test_the_table_of_holders_is_emptied_only_when_they_are_dead(root):
    assert records.holders(root) == {}
    table = root / ".dvc/tmp/rwlock"
    held = (root / "held").read_text()
    table.write_text(held)
    (holder,) = records.holders(root)
    table.write_text(held.replace(str(holder), str(os.getpid())))
    assert not records.release_dead_holders(root)
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        table.write_text(held.replace(str(holder), str(ended.pid)))
    assert records.release_dead_holders(root)
    assert not table.exists()


def test_a_killed_builds_job_is_waited_for_until_it_is_gone(root):
    table = root / ".dvc/tmp/rwlock"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as dying:
        holder = {"pid": dying.pid, "cmd": records.JOB_COMMAND}
        table.write_text(json.dumps({"write": {"made": holder}}))
        # `Popen.kill` would also reap it, and it must stay a zombie.
        with patch.object(records.time, "sleep", lambda _: os.kill(dying.pid, signal.SIGKILL)):
            assert records.release_dead_holders(root)
        assert psutil.Process(dying.pid).status() == psutil.STATUS_ZOMBIE
    assert not table.exists()


def test_a_damaged_file_leaves_the_cache(root):
    (stored,) = [file for file in root.glob(".dvc/cache/files/*/*/*") if file.suffix != ".dir"]
    stored.chmod(0o644)
    stored.write_text("2\n")
    stored.chmod(0o444)
    with opened(root) as repo:
        repository.evict_damaged(repo.stage.get_target("copy"))
    assert not stored.exists()


def test_dvcs_half_made_copies_are_not_the_users_files(tmp_path):
    from dvc_objects.fs.utils import tmp_fname

    for name in (tmp_fname(), tmp_fname("a"), "mine.tmp"):
        (tmp_path / name).touch()
    assert list(outputs.files(tmp_path)) == ["mine.tmp"]


@pytest.mark.parametrize("seed", range(6))
def test_the_checksum_of_many_files_is_dvcs_own_after_any_edits(workspace, monkeypatch, seed):
    monkeypatch.setattr(checksums, "MANY_FILES", 0)
    workspace.edit("input: rows.npz", "input: files")
    draw, top = random.Random(seed), workspace / "files"
    rules = ["*.log", "!keep.log", "/files/a/x", "é*", "**/b/*.txt", ".DS_Store", "c/"]
    (workspace / ".dvcignore").write_text("\n".join(draw.sample(rules, seed)) + "\n")
    folders = ["", "a", "a/b", "a b", "a.b", "c", "É"] + [".hidden"] * (seed == 3)
    names = ["x", "y.log", "keep.log", "é.txt", "z.txt", ".DS_Store", "a-", 'q"\\']

    def checksum(repo):
        stage = repo.stage.get_target("materialize@rows")
        if isinstance(repo, repository.Repository):
            checksums.pin_inputs(stage)
        (need,) = [need for need in stage.deps if need.def_path == "files"]
        need.save()
        return need.dumpd()

    for count in (30, 3, 0, 3):
        for _ in range(count):
            (file := top / draw.choice(folders) / draw.choice(names)).parent.mkdir(
                parents=True, exist_ok=True
            )
            file.unlink() if file.exists() else file.write_bytes(b"\r\n" * draw.randrange(9))
        with opened(workspace.root) as repo, Repo(str(workspace.root)) as plain:
            assert checksum(repo) == checksum(plain)
    if not seed:
        assert list(workspace.root.glob(".dvc/tmp/shardmill/inputs/*"))
