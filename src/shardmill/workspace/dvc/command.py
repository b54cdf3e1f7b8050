"""Run DVC as a subprocess, and understand what it prints. Safe to call from several threads."""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from shardmill.base.credentials import public
from shardmill.workspace.processes import PYTHON, Group

_CHATTER = re.compile(
    r"Running stage |> |(Generating|Updating) lock file |To (track the changes|enable auto) "
    r"|\t(git add|dvc config) |Use `dvc push` |\s*$"
)
_SKIPPED = re.compile(r"Stage '.*' didn't change, skipping$")
_CACHED = re.compile(r"Stage '.*' is cached - skipping run")
_EXITED = re.compile(r"ERROR: failed to reproduce .*, exited with (-?\d+)$")


@dataclass
class Outcome:
    said: list[str] = field(default_factory=list)
    """The stage's own lines, and DVC's errors."""
    status: int = 0
    """The stage's exit status, or else DVC's."""
    skipped: bool = False
    cached: bool = False


def run_dvc(
    root: Path,
    group: Group,
    arguments: list[str],
    env: dict[str, str],
    log: Callable[[str], object],
) -> Outcome:
    """Run a command as a member of `group`, and log each line that is worth reading."""
    command = [*PYTHON, "-m", "dvc", "--wait-for-lock", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    outcome = Outcome()
    with group.start(command, cwd=root, env=env, errors="replace", **pipes) as process:
        for raw in process.stdout or ():
            line = public(raw.rstrip("\n"))
            outcome.skipped |= bool(_SKIPPED.match(line))
            outcome.cached |= bool(_CACHED.match(line))
            if exited := _EXITED.match(line):
                outcome.status = int(exited[1])
            elif not _CHATTER.match(line):
                log(line)
                outcome.said.append(line.removeprefix("Error: ").removeprefix("ERROR: "))
    outcome.status = outcome.status or process.returncode
    return outcome
