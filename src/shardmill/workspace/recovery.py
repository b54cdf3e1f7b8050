"""Leave a workspace in its last good state after a failed or killed build.

A build first copies `dvc.lock` to a journal, and removes that at its end. The outputs that the
journal names are in DVC's cache, so it is all that going back needs.
"""

import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException
from dvc.utils.serialize import dumps_yaml, parse_yaml_for_update
from dvc_data.hashfile.hash import file_md5

from shardmill.errors import ShardmillError
from shardmill.workspace.layout import FOLDERS, LOCK, REPORTS, STATE, replace_file
from shardmill.workspace.repository import clear_to_remove, entry_of, opened, ordered_stages

_JOURNAL = f"{STATE}/journal"


def begin(root: Path) -> None:
    """Note the state that `finish` and `recover` can go back to."""
    replace_file(root / _JOURNAL, (root / LOCK).read_bytes() if (root / LOCK).exists() else b"")


def finish(root: Path, unfinished: Collection[str]) -> list[str]:
    """Put back the last good outputs of the stages that failed or were stopped.

    A partition opens only with the shards that it was made from, so it takes its dataset back
    with it. The result lists the finished stages that were undone for that reason.
    """
    _repair(root)
    before, lock = _read(root / _JOURNAL), _read(root / LOCK)
    old, new = before["stages"], lock["stages"]
    failed = {address for address in unfinished if entry_of(address)}
    undone = _undone(failed, old, new)
    for address in failed | undone:
        new.pop(address, None)
        if address in old:
            new[address] = old[address]
    if unfinished:
        _forget_runs(root, failed)
        _write(root, lock)
    with opened(root) as repo:
        stages = list(ordered_stages(repo))
        for stage in stages:
            if stage.addressing in failed | undone:
                with suppress(ShardmillError):  # The user's file is in the way, and stays.
                    restore(root, stage)
        # Stages end in any order; the file should not show it, nor keep deleted entries.
        current = [stage.addressing for stage in stages if stage.addressing in new]
        others = [address for address in new if address not in current and not entry_of(address)]
        lock["stages"] = {address: new[address] for address in current + others}
        _write(root, lock)
    (root / _JOURNAL).unlink()
    return sorted(undone - failed)


def tidy_lock(root: Path) -> None:
    """Drop from `dvc.lock` the entries that `params.yaml` no longer has."""
    begin(root)
    finish(root, ())


def recover(root: Path) -> None:
    """Clear what a killed build left in DVC's way. The caller holds the workspace's lock."""
    _repair(root)
    (root / _JOURNAL).unlink(missing_ok=True)


def evict_damaged(stage: Any) -> None:
    """Remove a stage's damaged files from the cache.

    An output is a hard link into the cache, so damage to one is damage to both, and DVC would
    link the damaged file in again after every rebuild.
    """
    for out in stage.outs:
        stored = out.get_obj() if out.use_cache else None
        if stored is None:
            continue
        for hash_info in (
            [info for _, _, info in stored] if out.is_dir_checksum else [out.hash_info]
        ):
            file = Path(out.cache.oid_to_path(hash_info.value))
            if file.exists() and file_md5(str(file)) != hash_info.value:
                file.unlink()


def restore(root: Path, stage: Any) -> None:
    """Put back the outputs that `dvc.lock` records for a stage, where the cache has them."""
    clear_to_remove(root, stage)
    for out in stage.outs:
        if out.changed_cache():  # Nothing to go back to.
            continue
        if out.workspace_status():
            out.remove()  # A checkout over the top would mix two versions for a moment.
        out.checkout(force=True, relink=True)


def _undone(failed: set[str], old: Any, new: Any) -> set[str]:
    """Each rebuilt dataset that a failed partition no longer fits, with all its partitions."""

    def dataset(partition: Any) -> str:
        return f"materialize@{Path(partition['deps'][0]['path']).name}"

    def fits(partition: Any, lock: Any) -> bool:
        outs = lock.get(dataset(partition), {}).get("outs", [])
        return partition["deps"][0].get("md5") in [out.get("md5") for out in outs]

    partitions = [address for address in old if address.startswith("partition@")]
    datasets = {
        dataset(old[address])
        for address in failed.intersection(partitions)
        if fits(old[address], old) and not fits(old[address], new)
    }
    return datasets | {address for address in partitions if dataset(old[address]) in datasets}


def _forget_runs(root: Path, failed: set[str]) -> None:
    """Drop what the failed stages put into DVC's run cache: an input may have been edited."""
    began = (root / _JOURNAL).stat().st_mtime_ns
    folders = {
        f"{FOLDERS[section]}/{name}" for section, name in filter(None, map(entry_of, failed))
    }
    with opened(root) as repo:
        for run in list(Path(repo.stage_cache.cache_dir).glob("*/*/*")):
            if run.stat().st_mtime_ns >= began and folders.intersection(run.read_text().split()):
                shutil.rmtree(run.parent)


def _repair(root: Path) -> None:
    """DVC rewrites `dvc.lock` and its table of readers and writers in place."""
    table = root / ".dvc/tmp/rwlock"
    interrupted = (root / _JOURNAL).exists()
    if not interrupted and _holders(table) == set():
        return
    with opened(root) as repo:
        if any(_is_alive(pid, table) for pid in _holders(table) or ()):
            return  # Someone's own `dvc repro` is at work.
        table.unlink(missing_ok=True)
        if not interrupted:
            return
        try:
            Lockfile.validate(_read(root / LOCK, strict=True))
        except (DvcException, ValueError, OSError):
            if saved := (root / _JOURNAL).read_bytes():
                replace_file(root / LOCK, saved)
            else:
                (root / LOCK).unlink(missing_ok=True)
        for folder in (*FOLDERS.values(), REPORTS):
            for leftover in (root / folder).glob(".*.partial"):
                shutil.rmtree(leftover, ignore_errors=True)
        # DVC makes a run's folder before its file, and crashes on finding one without.
        for runs in list(Path(repo.stage_cache.cache_dir).glob("*/*")):
            if all(run.suffix == ".tmp" for run in runs.iterdir()):
                shutil.rmtree(runs, ignore_errors=True)


def _holders(table: Path) -> set[int] | None:
    """The processes in DVC's table of readers and writers; None if it is cut short."""
    try:
        held = json.loads(table.read_bytes()) if table.exists() else {}
    except ValueError:
        return None
    readers = [reader for readers in held.get("read", {}).values() for reader in readers]
    return {holder["pid"] for holder in (*readers, *held.get("write", {}).values())}


def _is_alive(pid: int, table: Path) -> bool:
    """DVC's own test takes a zombie, or a newer process with the same number, for the holder."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        older = process.create_time() <= table.stat().st_mtime + 1
        return older and process.status() != psutil.STATUS_ZOMBIE
    return False


def _read(path: Path, strict: bool = False) -> Any:
    if not strict and not (path.exists() and path.stat().st_size):
        return {"schema": "2.0", "stages": {}}
    return parse_yaml_for_update(path.read_text(encoding="utf-8"), str(path))


def _write(root: Path, lock: Any) -> None:
    if lock["stages"] or (root / LOCK).exists():
        replace_file(root / LOCK, dumps_yaml(lock).encode())
