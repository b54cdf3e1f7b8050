"""Leave a workspace in its last good state after a failed or killed build.

A build first copies `dvc.lock` to a journal, and removes that at its end. The outputs that the
journal names are in DVC's cache, so it is all that going back needs.
"""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardmill.base.atomic import replace_file
from shardmill.base.errors import ShardmillError
from shardmill.tasks.layout import FOLDERS, REPORTS, STATE, output
from shardmill.workspace.dvc import records
from shardmill.workspace.dvc.repository import opened, ordered_stages, restore
from shardmill.workspace.layout import LOCK, entry_of

_JOURNAL = f"{STATE}/journal"


def begin(root: Path) -> None:
    """Note the state that `finish` and `recover` can go back to."""
    replace_file(root / _JOURNAL, (root / LOCK).read_bytes() if (root / LOCK).exists() else b"")


def finish(root: Path, unfinished: Collection[str] = ()) -> list[str]:
    """Put back the last good outputs of the stages that failed or were stopped.

    A partition opens only with the shards that it was made from, so it takes its dataset back
    with it. The result lists the finished stages that were undone for that reason.
    """
    _repair(root)
    old, new = records.read_lock(root / _JOURNAL), records.read_lock(root / LOCK)
    failed = {address for address in unfinished if entry_of(address)[0]}
    going_back = failed | _undone(failed, old, new)
    kept = {address: new[address] for address in new if address not in going_back}
    kept |= {address: old[address] for address in old if address in going_back}
    if going_back:
        records.write_lock(root / LOCK, kept)
    with opened(root) as repo:
        if failed:  # They may have been recorded with an input that was edited meanwhile.
            folders = [str(output(Path(), *entry_of(address))) for address in failed]
            records.forget_runs(repo, folders, (root / _JOURNAL).stat().st_mtime_ns)
        stages = list(ordered_stages(repo))
        for stage in stages:
            if stage.addressing in going_back:
                with suppress(ShardmillError):  # The user's file is in the way, and stays.
                    restore(root, stage)
        # Stages end in any order; the file should not show it, nor keep deleted entries.
        order = [stage.addressing for stage in stages if stage.addressing in kept]
        order += [address for address in kept if not entry_of(address)[0]]
        records.write_lock(root / LOCK, {address: kept[address] for address in order})
    (root / _JOURNAL).unlink()
    return sorted(going_back - failed)


def recover(root: Path) -> None:
    """Clear what a killed build left in DVC's way. The caller holds the workspace's lock."""
    _repair(root)
    (root / _JOURNAL).unlink(missing_ok=True)


def _undone(failed: set[str], old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    """Each rebuilt dataset that a failed partition no longer fits, with all its partitions."""
    dataset_of, undone = {}, set()
    for partition in (address for address in old if address.startswith("partition@")):
        shards = records.first(old[partition], "deps")
        dataset = dataset_of[partition] = f"materialize@{Path(shards[0]).name}"
        fitted = dataset in old and records.first(old[dataset], "outs") == shards
        fits = dataset in new and records.first(new[dataset], "outs") == shards
        if partition in failed and fitted and not fits:
            undone.add(dataset)
    return undone | {partition for partition, dataset in dataset_of.items() if dataset in undone}


def _repair(root: Path) -> None:
    interrupted = (root / _JOURNAL).exists()
    if not interrupted and records.holders(root) == {}:
        return
    with opened(root) as repo:
        # A live holder is someone's own `dvc repro`.
        if not records.release_dead_holders(root) or not interrupted:
            return
        if not records.is_valid_lock(root / LOCK):
            (root / LOCK).unlink(missing_ok=True)
            records.write_lock(root / LOCK, records.read_lock(root / _JOURNAL))
        for folder in (*FOLDERS.values(), REPORTS):
            for leftover in (root / folder).glob(".*.partial"):
                shutil.rmtree(leftover, ignore_errors=True)
        records.drop_empty_runs(repo)
