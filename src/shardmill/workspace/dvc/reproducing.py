"""What `dvc repro --single-item` and `dvc add` do, in a process that has no other work."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dvc.lock
import dvc.stage.run

from shardmill.workspace.dvc.checksums import pin_inputs
from shardmill.workspace.dvc.repository import opened
from shardmill.workspace.layout import entry_of

_COMMAND = "exec sh .dvc/shardmill stage {}"


class Result(StrEnum):
    RAN = "ran"
    CACHED = "cached"
    SKIPPED = "skipped"


def reproduce(
    root: Path,
    address: str,
    force: bool = False,
    instead: Callable[[], None] | None = None,
    check: Callable[[], None] | None = None,
) -> Result:
    """Bring a stage up to date, and record it.

    `instead` takes the place of shardmill's own command. `check` may raise to prevent the record.
    """
    section, ran, shell = entry_of(address)[0], [], dvc.stage.run._run

    def run(executable: str, command: str, **options: Any) -> None:
        ran.append(command)
        if instead and command == _COMMAND.format(section):
            instead()
        else:
            shell(executable, command, **options)

    with (
        patch.object(dvc.stage.run, "_run", run),
        patch.object(dvc.lock, "DEFAULT_TIMEOUT", 0.06),  # It tries again after a sixth of this.
        opened(root) as repo,
        repo.scm_context(quiet=True),
    ):
        stage = repo.stage.get_target(address)
        if section:
            pin_inputs(stage)
        if section == "download":
            # DVC would copy each file, in case the stage wrote to it. The stage only links them.
            stage.outs[0].unprotect = lambda: None
        if not stage.reproduce(force=force):
            return Result.SKIPPED
        if check:
            check()
        stage.dump(update_pipeline=False)
    return Result.RAN if ran else Result.CACHED


def add(root: Path, path: str) -> None:
    """Record a changed input. `dvc repro` would turn the user's files into read-only links."""
    with opened(root) as repo, repo.scm_context(quiet=True):
        repo.add(path, relink=False)
