"""Run git in a workspace."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from shardmill.base.atomic import replace_file
from shardmill.base.errors import ShardmillError
from shardmill.tasks.layout import STATE

_COMMITTING = f"{STATE}/committing"
_PATIENCE = 60
_READING = {"cat-file", "fsmonitor--daemon", "log", "diff", "show"}


def git(root: Path, *arguments: str) -> str:
    """The output of a git command that has to succeed."""
    done = _run(root, arguments)
    if done.returncode:
        raise ShardmillError(f"Git failed in {root}: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def holds(root: Path, *arguments: str) -> bool:
    """Whether a git command succeeds."""
    return _run(root, arguments).returncode == 0


def paths(files: list[str]) -> list[str]:
    """The arguments that name these files, and no pattern."""
    return ["--", *(f":(literal){file}" for file in files)]


def has_changes(root: Path, files: list[str]) -> bool:
    return bool(git(root, "status", "--porcelain", "--untracked-files=all", *paths(files)))


def ignores(root: Path, file: str) -> bool:
    return holds(root, "check-ignore", "--", file)


@contextmanager
def committing(root: Path) -> Iterator[None]:
    """Leave a mark by which `recover_commit` knows the locks of git commands in the block."""
    replace_file(root / _COMMITTING, b"")
    yield
    (root / _COMMITTING).unlink()


def recover_commit(root: Path) -> None:
    """Remove the locks of a git that was killed while it published; wait for one that lives on."""
    mark = root / _COMMITTING
    if not mark.exists():
        return
    places = ["--show-toplevel", "--git-dir", "--git-common-dir"]
    told = git(root, "rev-parse", "--path-format=absolute", *places)
    top, own, common = map(Path, told.splitlines())
    deadline = time.monotonic() + _PATIENCE
    while _gits_in(top):
        if time.monotonic() > deadline:
            return
        time.sleep(0.1)
    for lock in {*own.glob("*.lock"), *common.glob("*.lock"), *common.glob("refs/**/*.lock")}:
        if lock.stat().st_mtime_ns >= mark.stat().st_mtime_ns:
            lock.unlink()
    mark.unlink()


def _gits_in(top: Path) -> bool:
    """Whether a git that may hold a lock is at work there. Editors keep others running."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            here = process.name() == "git" and Path(process.cwd()).is_relative_to(top)
            if here and not _READING.intersection(process.cmdline()):
                return True
    return False


def _run(root: Path, arguments: tuple[str, ...]) -> subprocess.CompletedProcess[str]:
    try:
        # In its own session git outlives a killed build, and so leaves no index.lock behind.
        return subprocess.run(
            ["git", *arguments],
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            start_new_session=True,
        )
    except FileNotFoundError:
        raise ShardmillError("A workspace needs git. Install it.") from None
