"""The jobs of a plan, under way. They do not wait for the flow that reports them."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from queue import SimpleQueue

from shardmill.base.errors import ShardmillError
from shardmill.base.threads import cores
from shardmill.ingest.executor import SCHEDULER_VARIABLE
from shardmill.ingest.progress import RELAYED_VARIABLE, Display, share_of
from shardmill.workspace import recovery
from shardmill.workspace.dvc.reproducing import Result
from shardmill.workspace.forking import Forker
from shardmill.workspace.plan import Job
from shardmill.workspace.processes import Group, uninterrupted
from shardmill.workspace.stage import TERMINAL_VARIABLE

_MOST_AT_ONCE = 8
_MOST_WAITING = 256


class _NotRun(ShardmillError):
    """A job that it needs has failed, or the build was stopped."""


class Build:
    """Runs each job after those that it needs. The caller holds the workspace's `lock`."""

    def __init__(self, root: Path, lock: int, jobs: list[Job], scheduler: str | None) -> None:
        self.root, self.jobs = root, jobs
        self._lock, self._scheduler = lock, scheduler
        self._slots = threading.Semaphore(min(max(2, cores()), _MOST_AT_ONCE))
        self._threads = ThreadPoolExecutor(_MOST_WAITING)
        self._results: dict[str, Future[str | None]] = {}
        self._lines = {job.address: SimpleQueue[str | None]() for job in jobs}
        self._display = Display()
        self._stopped = False
        self._undone: list[str] = []

    def __enter__(self) -> "Build":
        recovery.begin(self.root)
        self._group = Group("KILL", self._lock)
        self._forker = Forker(self.root, self._group, self._environment())
        for job in self.jobs:
            self._results[job.address] = self._threads.submit(self._run, job)
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def lines(self, job: Job) -> Iterator[str]:
        """All that a job has printed and will print, for one reader."""
        return iter(self._lines[job.address].get, None)

    def result(self, job: Job) -> str | None:
        """Wait for what a job built; None if it was up to date. Its failure is raised."""
        return self._results[job.address].result()

    def wait(self) -> None:
        wait(self._results.values())

    def stop(self) -> None:
        """End what still runs, and put back the last good outputs of the unfinished jobs."""
        with uninterrupted():  # After Ctrl-C, a schedule's runner sends SIGTERM as well.
            if self._stopped:
                return
            self._stopped = True
            self._group.close()
            self._threads.shutdown()
            self._forker.close()
            self._display.close()
            self._undone = recovery.finish(self.root, self._errors())

    def summary(self) -> str:
        """Once it has stopped, what was built. If any job was not, that is raised."""
        if errors := self._errors():
            skipped = [address for address in errors if isinstance(errors[address], _NotRun)]
            lines = [f"{job} failed: {errors[job]}" for job in errors if job not in skipped]
            if skipped:
                lines.append(f"Not run: {', '.join(skipped)}.")
            if self._undone:
                undone = ", ".join(self._undone)
                lines.append(f"Put back, to fit their last good partitions: {undone}.")
            raise ShardmillError("\n".join(lines))
        built = sum(self.result(job) is not None for job in self.jobs)
        return f"Built {built} of {len(self.jobs)} stages." if built else "Nothing to do."

    def _errors(self) -> dict[str, BaseException]:
        ended = {address: result.exception() for address, result in sorted(self._results.items())}
        return {address: error for address, error in ended.items() if error}

    def _run(self, job: Job) -> str | None:
        try:
            if any(self._results[need].exception() for need in job.needs):
                raise _NotRun("A stage that it needs has failed.")
            if job.problem:
                raise ShardmillError(job.problem)
            if not job.due:
                return None
            with self._slots:
                return self._fork(job)
        finally:
            self._lines[job.address].put(None)

    def _fork(self, job: Job) -> str | None:
        said: list[str] = []

        def hear(line: str) -> None:
            self._lines[job.address].put(line)
            if share_of(line) is None:
                said.append(line)
            else:
                self._display.show(job.address, line)

        start = time.monotonic()
        try:
            result = self._forker.run(job, hear)
        finally:
            self._display.hide(job.address)
        if result is None:
            raise ShardmillError("\n".join(said[-40:]) or "It ended without a word.")
        if result is Result.SKIPPED:
            return None
        told = "taken from DVC's cache" if result is Result.CACHED else "\n".join(said)
        self._display.say(f"{job.address} ({time.monotonic() - start:.1f} s): {told}")
        return told

    def _environment(self) -> dict[str, str]:
        ours = {"SHARDMILL_PYTHON": sys.executable, "PYTHONUNBUFFERED": "1", RELAYED_VARIABLE: "1"}
        if self._scheduler:
            ours[SCHEDULER_VARIABLE] = self._scheduler
        if os.isatty(2):
            ours[TERMINAL_VARIABLE] = os.ttyname(2)
        return os.environ | ours
