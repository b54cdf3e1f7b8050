"""Run one step of a plan as a DVC subprocess. Safe to call from several threads."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.credentials import public
from shardmill.errors import ShardmillError
from shardmill.executor import SCHEDULER_VARIABLE
from shardmill.workspace import inputs, outputs
from shardmill.workspace.plan import Step
from shardmill.workspace.processes import PYTHON, Group
from shardmill.workspace.repository import entry_of
from shardmill.workspace.stage import TERMINAL_VARIABLE

_CHATTER = re.compile(
    r"Running stage |> |(Generating|Updating) lock file |To (track the changes|enable auto) "
    r"|\t(git add|dvc config) |Use `dvc push` |\s*$"
)
_SKIPPED = re.compile(r"Stage '.*' didn't change, skipping$")
_CACHED = re.compile(r"Stage '.*' is cached - skipping run")
_EXITED = re.compile(r"ERROR: failed to reproduce .*, exited with (-?\d+)$")


@dataclass(frozen=True)
class Runner:
    """What the steps of one build share."""

    root: Path
    group: Group
    scheduler: str | None = None

    def run(self, step: Step, log: Callable[[str], object]) -> str | None:
        """Bring a step up to date and give what it said; None if it was up to date already."""
        if step.problem:
            raise ShardmillError(step.problem)
        if step.source:
            return self._add(step.source, log)
        ours = entry_of(step.address)
        before = ours and inputs.snapshot(self.root, *ours)
        force = ["--force"] if step.force else []
        outputs.require_noted(self.root, step.outputs)  # The plan may be hours old.
        with outputs.written_in_place(self.root, () if ours else step.outputs):
            said = self._dvc(["repro", "--single-item", *force, "--", step.address], log)
        # The stage checks this too, but DVC looks at the input again after the stage has ended.
        if ours and inputs.snapshot(self.root, *ours) != before:
            raise inputs.edited(*ours)
        if any(map(_SKIPPED.match, said)):
            return None
        return "taken from DVC's cache" if any(map(_CACHED.match, said)) else "\n".join(said)

    def _add(self, source: str, log: Callable[[str], object]) -> str:
        if not Path(source).exists():
            raise ShardmillError(f"The input {source} is missing. Fetch it with `dvc pull`.")
        # `dvc repro` would turn the user's files into read-only links to the cache.
        self._dvc(["add", "--no-relink", "--", source], log)
        return "recorded the changed input"

    def _dvc(self, arguments: list[str], log: Callable[[str], object]) -> list[str]:
        environment = os.environ | {"SHARDMILL_PYTHON": sys.executable, "PYTHONUNBUFFERED": "1"}
        if entry_of(arguments[-1]):
            environment["SHELL"] = "/bin/sh"  # DVC uses it, and a service's may be `nologin`.
        if self.scheduler:
            environment[SCHEDULER_VARIABLE] = self.scheduler
        if os.isatty(2):
            environment[TERMINAL_VARIABLE] = os.ttyname(2)
        process = self.group.start(
            [*PYTHON, "-m", "dvc", "--wait-for-lock", *arguments],
            cwd=self.root,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        said, status = [], None
        with process:
            for line in (public(line.rstrip("\n")) for line in process.stdout or ()):
                if exited := _EXITED.match(line):
                    status = int(exited[1])
                elif not _CHATTER.match(line):
                    log(line)
                    said.append(line.removeprefix("Error: ").removeprefix("ERROR: "))
        status = status or process.returncode
        if status < 0:
            self.group.require_open()
            said.append(f"It was ended by signal {-status}; the system sends 9 if memory runs out.")
        if status:
            raise ShardmillError("\n".join(said[-40:]) or f"It ended with status {status}.")
        return said
