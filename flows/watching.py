"""Follow a schedule's runs from the process that serves them, and tell of each one's end.

A flow's hooks miss a run that dies before it has loaded the flow. The server knows of all.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.settings import get_current_settings

from shardmill.flows.notifying import Notifier

_LATEST = 50


@contextmanager
def watching(deployment: str, notifier: Notifier) -> Iterator[None]:
    """Within the block, every run that fails, crashes or publishes gives one message."""
    if not notifier:
        yield
        return
    seen, stop = {run.state_id for run in _ended(deployment)}, threading.Event()

    def look() -> None:
        with suppress(httpx.HTTPError):  # The next look finds the same runs.
            for run in reversed(_ended(deployment)):
                if run.state and run.state_id not in seen:
                    seen.add(run.state_id)
                    if run.state.is_completed():
                        notifier.finished(run.state.message or "")
                    else:
                        how = "crashed" if run.state.is_crashed() else "failed"
                        notifier.failed(f"the run {run.name} {how}", run.state.message or "")

    def watch() -> None:
        while not stop.wait(get_current_settings().runner.poll_frequency):
            look()
        look()

    # The server's address is a setting of this context.
    thread = threading.Thread(target=copy_context().run, args=[watch], daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _ended(deployment: str) -> list[FlowRun]:
    """The latest runs that have ended, less those that were cancelled."""
    name: Any = {"any_": [deployment]}
    state: Any = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(
            deployment_filter=DeploymentFilter(name=name),
            flow_run_filter=FlowRunFilter(state=state),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
            limit=_LATEST,
        )
