"""The flow: one Prefect task for each DVC stage, in the order of DVC's graph."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from prefect import flow, get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State
from prefect.utilities.annotations import quote

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.flows import no_analytics
from shardmill.flows.artifacts import attach
from shardmill.ingest.progress import LOG_SECONDS, share_of
from shardmill.workspace.plan import Job, exclusive, make_plan
from shardmill.workspace.publish import check_publishable
from shardmill.workspace.publish import publish as publish_version
from shardmill.workspace.running import Build

no_analytics()

_BAR_SECONDS = 2.0
_begun: dict[Path, Build] = {}


@contextmanager
def adopting(build: Build) -> Iterator[None]:
    """Within the block, the flow takes over a build that was begun while Prefect started."""
    _begun[build.root] = build
    try:
        yield
    finally:
        del _begun[build.root]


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
        with ExitStack() as stack:
            if not (build := _begun.get(root)):
                lock = stack.enter_context(exclusive(root))
                if publish:
                    check_publishable(root, tag)
                jobs = make_plan(root, names or (), force)
                build = stack.enter_context(Build(root, lock, jobs, scheduler))
            told = _follow(build)
            if publish:
                told += f" {publish_version(root, tag, track_inputs)}"
    except (ShardmillError, OSError) as error:
        return _failed(str(error))
    print(told, flush=True)
    return Completed(message=told)


def _follow(build: Build) -> str:
    try:
        futures: dict[str, Any] = {}
        for job in build.jobs:
            named: Any = stage.with_options(task_run_name=_literal(job))
            futures[job.address] = named.submit(
                quote(job), quote(build), wait_for=[futures[need] for need in job.needs]
            )
        for future in futures.values():
            future.wait()
        build.wait()  # A task that lost its server has ended before its stage.
    finally:
        build.stop()
    return build.summary()


# dvc.lock alone decides what is stale, and a download retries by itself: it alone knows a
# passing fault from bad input.
@task(cache_policy=NO_CACHE, persist_result=False, retries=0)
def stage(job: Job, build: Build) -> State[Any]:
    """Bring one DVC stage up to date."""
    bar = _relay(build.lines(job))
    try:
        said = build.result(job)
    except (ShardmillError, OSError) as error:
        return _failed(str(error))
    if said is None:
        return Completed(name="Unchanged")
    try:
        if bar:
            update_progress_artifact(bar, 100, said[-1000:])
        attach(build.root, job.address)
    except httpx.HTTPError as error:  # No reason to fail a stage that is built.
        get_run_logger().warning(f"Prefect's server took no artifact: {error}")
    return Completed(message=said[-1000:])


def _relay(lines: Iterator[str]) -> Any:
    """Log what a stage prints, and show its progress as a bar, whose id is the result."""
    bar: Any = None
    drawn = logged = -math.inf
    for line in lines:
        share, now = share_of(line), time.monotonic()
        if share is None:
            get_run_logger().info(line)
            continue
        if now - logged >= LOG_SECONDS:
            logged = now
            get_run_logger().info(line)
        if now - drawn >= _BAR_SECONDS and not math.isnan(share):
            drawn = now
            with suppress(httpx.HTTPError):
                if bar:
                    update_progress_artifact(bar, 100 * share, line)
                else:
                    bar = create_progress_artifact(100 * share, description=line)
    return bar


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
