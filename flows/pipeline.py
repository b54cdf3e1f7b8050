"""The flow: one Prefect task for each DVC stage, in the order of DVC's graph."""

import logging
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State
from prefect.utilities.annotations import quote

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.base.threads import cores
from shardmill.flows.artifacts import attach
from shardmill.workspace import recovery
from shardmill.workspace.plan import Job, exclusive, make_plan
from shardmill.workspace.processes import Group, uninterrupted
from shardmill.workspace.publish import check_publishable
from shardmill.workspace.publish import publish as publish_version
from shardmill.workspace.repro import Runner

_MOST_AT_ONCE = 8


@dataclass
class _Run:
    """What the tasks of one run share."""

    runner: Runner
    slots: threading.Semaphore
    built: set[str] = field(default_factory=set)
    unchanged: set[str] = field(default_factory=set)


@flow(name="shardmill", persist_result=False)
def pipeline(
    workspace: str,
    names: list[str] | None = None,
    force: bool = False,
    scheduler: str | None = None,
    publish: bool = False,
    tag: str | None = None,
    track_inputs: bool = False,
) -> State[Any]:
    """Build what is stale in a shardmill workspace, and publish it if asked."""
    root = Path(workspace).absolute()
    try:
        with exclusive(root) as lock:
            if publish:
                check_publishable(root, tag)
            told = _build(root, lock, make_plan(root, names or (), force), scheduler)
            if publish:
                told += f" {publish_version(root, tag, track_inputs)}"
    except (ShardmillError, OSError) as error:
        return _failed(str(error))
    _say(told)
    return Completed(message=told)


def _build(root: Path, lock: int, jobs: list[Job], scheduler: str | None) -> str:
    recovery.begin(root)
    group = Group("KILL", lock)
    slots = threading.Semaphore(min(max(2, cores()), _MOST_AT_ONCE))
    run = _Run(Runner(root, group, scheduler), slots)
    due = {job.address for job in jobs if job.due}
    errors: dict[str, str] = {}
    try:
        futures: dict[str, Any] = {}
        for job in jobs:
            named: Any = stage.with_options(task_run_name=_literal(job))
            futures[job.address] = named.submit(
                quote(job), quote(run), wait_for=[futures[need] for need in job.needs]
            )
        for address, future in futures.items():
            future.wait()
            if future.state.is_failed() or future.state.is_crashed():
                errors[address] = future.state.message
    finally:
        with uninterrupted():  # After Ctrl-C, a schedule's runner sends SIGTERM as well.
            group.close()
            unfinished = due - run.built - run.unchanged
            undone = recovery.finish(root, unfinished)
    if unfinished:
        lines = [f"{address} failed: {error}" for address, error in sorted(errors.items())]
        if skipped := sorted(unfinished - errors.keys()):
            lines.append(f"Not run: {', '.join(skipped)}.")
        if undone:
            lines.append(f"Put back, to fit their last good partitions: {', '.join(undone)}.")
        raise ShardmillError("\n".join(lines))
    return f"Built {len(run.built)} of {len(jobs)} stages." if run.built else "Nothing to do."


# dvc.lock alone decides what is stale, and a download retries by itself: it alone knows a
# passing fault from bad input.
@task(cache_policy=NO_CACHE, persist_result=False, retries=0)
def stage(job: Job, run: _Run) -> State[Any]:
    """Bring one DVC stage up to date."""
    try:
        said = None
        if job.due:
            with run.slots:
                start = time.monotonic()
                said = run.runner.run(job, get_run_logger().info)
    except (ShardmillError, OSError) as error:
        return _failed(str(error))
    if said is None:
        run.unchanged.add(job.address)
        return Completed(name="Unchanged")
    run.built.add(job.address)
    _say(f"{job.address} ({time.monotonic() - start:.1f} s): {said}")
    try:
        attach(run.runner.root, job.address)
    except httpx.HTTPError as error:  # No reason to hold up the stages that need this one.
        get_run_logger().warning(f"Prefect's server took no artifact: {error}")
    return Completed(message=said[-1000:])


def _literal(job: Job) -> str:
    """Prefect takes a run's name as a format string."""
    return job.address.replace("{", "{{").replace("}", "}}")


def _failed(message: str) -> State[Any]:
    # Returned, not raised: Prefect would log a traceback for the user's mistake.
    return Failed(message=public(message), data=ShardmillError(public(message)))


def _without_traceback(record: logging.LogRecord) -> bool:
    """Prefect logs a failed state as if it were a bug in the flow."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, ShardmillError):
        record.msg, record.args = str(error), ()
    if isinstance(error, ShardmillError | None):
        record.exc_info = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_without_traceback)


def _say(text: str) -> None:
    sys.stdout.write(f"{text}\n")  # One write, as tasks end side by side.
    sys.stdout.flush()
