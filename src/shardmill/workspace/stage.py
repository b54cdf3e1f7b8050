"""Run one stage in this process. Imports DVC only for files in its way, or large shards."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, suppress
from importlib import import_module
from pathlib import Path

from shardmill import params
from shardmill.base import scans
from shardmill.base.errors import ShardmillError
from shardmill.store.staging import before_replacing
from shardmill.tasks.layout import HASHES, output, reports, unit_cache
from shardmill.workspace import inputs, outputs
from shardmill.workspace.layout import LOCK, READING, REVISIONS, TEMPLATE

TERMINAL_VARIABLE = "SHARDMILL_TERMINAL"
"""Where a download draws its progress bar, while the flow reads the stage's output."""


_WORTH_CARRYING = 32 << 20
"""DVC hashes fewer bytes in less time than it takes to import."""


@scans.remembering()
def run_stage(
    root: Path, section: str, name: str, unedited: Callable[[], None] | None = None
) -> str:
    """Build one entry whether or not it is stale, and say what was built.

    `unedited` is the entry's `inputs.watch`, if the caller has begun one.
    """
    unedited = unedited or inputs.watch(root, section, name)
    entry = inputs.load_entry(root, section, name)
    _check_revision(root, section)
    if problem := inputs.problem(root, section, inputs.entries(root)[section][name]):
        raise ShardmillError(problem)
    drop_unused_caches(root)
    out = output(root, section, name)
    beside = reports(root, section, name)
    _make_way(root, f"{section}@{name}", [out, *beside])

    def hand_over(new: Path) -> None:
        outputs.require_noted(root, [out])
        outputs.note(root, out, new)

    with ExitStack() as stack:
        stack.enter_context(before_replacing(out, hand_over))
        stack.enter_context(outputs.written_in_place(root, beside))
        if section == "download" and (terminal := os.environ.get(TERMINAL_VARIABLE)):
            stack.enter_context(redirect_stderr(stack.enter_context(Path(terminal).open("w"))))
        summary: str = import_module(f"shardmill.tasks.{section}").run(entry, root, out)
    try:
        unedited()
    except ShardmillError:
        shutil.rmtree(out)
        raise
    if section == "materialize":
        _spare_hashing(root, f"{section}@{name}", out)
    return summary


def drop_unused_caches(root: Path) -> None:
    """Remove the unit caches of entries that `params.yaml` no longer has."""
    sections = inputs.entries(root)
    for kind, section in [*zip(READING, READING, strict=True), (HASHES, "materialize")]:
        for cache in unit_cache(root, kind, "any").parent.glob("*"):
            if cache.name not in sections[section]:
                shutil.rmtree(cache, ignore_errors=True)


def _spare_hashing(root: Path, address: str, out: Path) -> None:
    """A shard that the unit cache had is in DVC's cache already, and so has a third name."""
    statuses = (file.stat() for file in out.rglob("*") if file.is_file())
    if sum(status.st_size for status in statuses if status.st_nlink > 2) >= _WORTH_CARRYING:
        from shardmill.workspace.dvc.checksums import carry_over
        from shardmill.workspace.dvc.repository import opened

        with suppress(ShardmillError), opened(root) as repo:  # DVC can do without.
            carry_over(repo.stage.get_target(address).outs[0])


def _make_way(root: Path, address: str, outs: list[Path]) -> None:
    has_built = (root / LOCK).exists() or (root / ".dvc/cache").exists()
    if has_built and any(outputs.unnoted(root, out) for out in outs):
        from shardmill.workspace.dvc.repository import clear_to_remove, opened

        with opened(root) as repo:
            clear_to_remove(root, repo.stage.get_target(address))
    outputs.require_noted(root, outs)


def _check_revision(root: Path, section: str) -> None:
    """DVC records the workspace's revision beside the output, so it has to be the true one."""
    if not (root / REVISIONS).exists():
        return
    found = params.read(root / REVISIONS)
    installed = params.read(TEMPLATE / REVISIONS)[section]
    if not isinstance(found, dict) or found.get(section) != installed:
        raise ShardmillError(
            f"{root / REVISIONS} is from another release of shardmill. "
            "Run `shardmill init` or `shardmill build` to update it."
        )
