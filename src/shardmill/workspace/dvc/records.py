"""The files that DVC keeps for itself, and leaves broken when it is killed.

These are `dvc.lock`, the run cache, and `rwlock`: its table of who reads and writes which path.
"""

import json
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import psutil
from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException
from dvc.utils.serialize import dumps_yaml, parse_yaml_for_update

from shardmill.base.atomic import replace_file

JOB_COMMAND = "a job of `shardmill build`"
"""How `rwlock`, and so DVC's messages, name our jobs."""

_RWLOCK = ".dvc/tmp/rwlock"
_MOST_DYING_SECONDS = 60


def read_lock(path: Path) -> dict[str, Any]:
    """What a lock file records, by the stage's address. An empty or absent file records nothing."""
    return dict(_parse(path).get("stages", {})) if path.exists() else {}


def write_lock(path: Path, stages: dict[str, Any]) -> None:
    if stages or path.exists():
        replace_file(path, dumps_yaml({"schema": "2.0", "stages": stages}).encode())


def is_valid_lock(path: Path) -> bool:
    try:
        Lockfile.validate(_parse(path))
    except (DvcException, ValueError, OSError):
        return False
    return True


def first(record: Any, kind: str) -> tuple[str, str | None]:
    """The path and checksum of the first of a recorded stage's `deps` or `outs`."""
    return record[kind][0]["path"], record[kind][0].get("md5")


def forget_runs(repo: Any, outputs: Collection[str], since_ns: int) -> None:
    """Drop from the run cache the recent runs that made one of these outputs."""
    for run in list(Path(repo.stage_cache.cache_dir).glob("*/*/*")):
        if run.stat().st_mtime_ns >= since_ns and set(outputs) & set(run.read_text().split()):
            shutil.rmtree(run.parent)


def drop_empty_runs(repo: Any) -> None:
    """DVC makes a run's folder before its file, and crashes on finding one without."""
    for runs in list(Path(repo.stage_cache.cache_dir).glob("*/*")):
        if all(run.suffix == ".tmp" for run in runs.iterdir()):
            shutil.rmtree(runs, ignore_errors=True)


def holders(root: Path) -> dict[int, str] | None:
    """The processes in `rwlock`, with their commands; None if it is cut short."""
    try:
        held = json.loads((root / _RWLOCK).read_bytes()) if (root / _RWLOCK).exists() else {}
    except ValueError:
        return None
    readers = [reader for readers in held.get("read", {}).values() for reader in readers]
    return {each["pid"]: each["cmd"] for each in (*readers, *held.get("write", {}).values())}


def release_dead_holders(root: Path) -> bool:
    """Empty `rwlock`, unless a process in it is at work. The result says whether it is empty.

    No build may be running. The jobs of the last one have been killed, and are waited for.
    """
    deadline = time.monotonic() + _MOST_DYING_SECONDS
    for pid, command in (holders(root) or {}).items():
        while _holds(pid, root / _RWLOCK):
            if command != JOB_COMMAND or time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    (root / _RWLOCK).unlink(missing_ok=True)
    return True


def _holds(pid: int, table: Path) -> bool:
    """DVC's own test takes a zombie, or a newer process with the same number, for the holder."""
    try:
        process = psutil.Process(pid)
        older = process.create_time() <= table.stat().st_mtime + 1
        return older and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _parse(path: Path) -> Any:
    return parse_yaml_for_update(path.read_text(encoding="utf-8"), str(path))
