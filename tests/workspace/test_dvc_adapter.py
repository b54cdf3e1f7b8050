"""Each thing that shardmill assumes of DVC's files, objects and words, tried on the real one.

Run these before widening the range of DVC's releases in `pyproject.toml`.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from shardmill.workspace import outputs
from shardmill.workspace.create import complete
from shardmill.workspace.dvc import records, repository
from shardmill.workspace.dvc.command import run_dvc
from shardmill.workspace.dvc.repository import opened
from shardmill.workspace.processes import Group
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
    with closing(Group("KILL")) as group:
        environment = os.environ | {"SHELL": "/bin/sh"}
        return run_dvc(root, group, ["repro", "--single-item", stage], environment, print)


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


def test_a_run_leaves_only_the_stages_own_lines(first_run):
    outcome = first_run[1]
    assert (outcome.said, outcome.status) == (["hello"], 0)
    assert not outcome.skipped
    assert not outcome.cached


def test_a_stage_that_is_up_to_date_is_skipped(root):
    assert repro(root).skipped


def test_a_failure_gives_the_stages_own_status(root):
    outcome = repro(root, "always")
    assert (outcome.said, outcome.status) == ([], 3)


def test_the_run_cache_answers_until_the_run_is_forgotten(root):
    (root / "dvc.lock").unlink()
    assert repro(root).cached
    (root / "dvc.lock").unlink()
    with opened(root) as repo:
        records.forget_runs(repo, ["made"], 0)
    assert repro(root).said == ["hello"]


def test_a_run_without_its_file_is_cleared_away(root):
    (run,) = root.glob(".dvc/cache/runs/*/*/*")
    run.unlink()
    (root / "dvc.lock").unlink()
    with opened(root) as repo:
        records.drop_empty_runs(repo)
    assert repro(root).said == ["hello"]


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
    assert records.holders(root) == set()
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
