"""Run one stage in this process. Imports DVC only to ask about files that are in its way."""

import os
import shutil
from contextlib import ExitStack, redirect_stderr
from importlib import import_module
from pathlib import Path

from shardmill import params
from shardmill.base.errors import ShardmillError
from shardmill.store.staging import before_replacing
from shardmill.tasks.layout import output, reports
from shardmill.workspace import inputs, outputs
from shardmill.workspace.layout import LOCK, REVISIONS, TEMPLATE

TERMINAL_VARIABLE = "SHARDMILL_TERMINAL"
"""Where a download draws its progress bar, while the flow reads the stage's output."""


def run_stage(root: Path, section: str, name: str) -> str:
    """Build one entry whether or not it is stale, and say what was built."""
    unedited = inputs.watch(root, section, name)
    entry = inputs.load_entry(root, section, name)
    _check_revision(root, section)
    source = inputs.input_of(section, inputs.entries(root)[section][name])
    if source and (problem := inputs.problem(root, source)):
        raise ShardmillError(problem)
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
    return summary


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
