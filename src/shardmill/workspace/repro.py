"""Run one job of a plan through DVC. Safe to call from several threads."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.errors import ShardmillError
from shardmill.ingest.executor import SCHEDULER_VARIABLE
from shardmill.workspace import inputs, outputs
from shardmill.workspace.dvc.command import Outcome, run_dvc
from shardmill.workspace.layout import entry_of
from shardmill.workspace.plan import Job
from shardmill.workspace.processes import Group
from shardmill.workspace.stage import TERMINAL_VARIABLE


@dataclass(frozen=True)
class Runner:
    """What the jobs of one build share."""

    root: Path
    group: Group
    scheduler: str | None = None

    def run(self, job: Job, log: Callable[[str], object]) -> str | None:
        """Bring a stage up to date and give what it said; None if it was up to date already."""
        if job.problem:
            raise ShardmillError(job.problem)
        if job.source:
            if not Path(job.source).exists():
                raise ShardmillError(
                    f"The input {job.source} is missing. Fetch it with `dvc pull`."
                )
            # `dvc repro` would turn the user's files into read-only links to the cache.
            self._dvc(["add", "--no-relink", "--", job.source], log)
            return "recorded the changed input"
        outputs.require_noted(self.root, job.outputs)  # The plan may be hours old.
        section, name = entry_of(job.address)
        # The stage checks this too, but DVC looks at the input again after the stage has ended.
        unedited = inputs.watch(self.root, section, name)
        force = ["--force"] if job.force else []
        with outputs.written_in_place(self.root, () if section else job.outputs):
            outcome = self._dvc(["repro", "--single-item", *force, "--", job.address], log)
        unedited()
        if outcome.skipped:
            return None
        return "taken from DVC's cache" if outcome.cached else "\n".join(outcome.said)

    def _dvc(self, arguments: list[str], log: Callable[[str], object]) -> Outcome:
        environment = os.environ | {"SHARDMILL_PYTHON": sys.executable, "PYTHONUNBUFFERED": "1"}
        if entry_of(arguments[-1])[0]:
            environment["SHELL"] = "/bin/sh"  # DVC uses it, and a service's may be `nologin`.
        if self.scheduler:
            environment[SCHEDULER_VARIABLE] = self.scheduler
        if os.isatty(2):
            environment[TERMINAL_VARIABLE] = os.ttyname(2)
        outcome = run_dvc(self.root, self.group, arguments, environment, log)
        said, status = outcome.said, outcome.status
        if status < 0:
            self.group.require_open()
            said.append(f"It was ended by signal {-status}; the system sends 9 if memory runs out.")
        if status:
            raise ShardmillError("\n".join(said[-40:]) or f"It ended with status {status}.")
        return outcome
