"""Run the flow on a schedule until this process is stopped."""

import re
import signal
import socket
from contextlib import chdir, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import xxhash
from prefect import serve
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.base.locks import locked
from shardmill.flows.notifying import Notifier
from shardmill.flows.pipeline import pipeline
from shardmill.flows.server import connected
from shardmill.flows.watching import watching
from shardmill.tasks.layout import STATE

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}

Schedule = CronSchedule | IntervalSchedule


def parse_schedule(cron: str | None, interval: str | None, timezone: str) -> Schedule:
    """The schedule for a cron expression, or for an interval such as `90s`, `15m` or `1d`."""
    if (cron is None) == (interval is None):
        raise ShardmillError("Give one of --cron, as in '0 3 * * *', and --interval, as in 15m.")
    try:
        if cron is not None:
            return CronSchedule(cron=cron, timezone=timezone)
        match = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) *([smhd]?)", str(interval).strip().lower())
        if not match or (seconds := float(match[1]) * _SECONDS[match[2]]) < 1:
            raise ShardmillError(f"{interval!r} is no interval. Write 90s, 15m, 6h or 1d.")
        return IntervalSchedule(interval=timedelta(seconds=seconds), timezone=timezone)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ShardmillError(f"The schedule is not valid: {problem[:200]}") from None


def serve_workspace(
    root: Path, schedule: Schedule, port: int, parameters: dict[str, Any], notifier: Notifier
) -> None:
    """Deploy the flow for one workspace, and run it when it is due. Runs never overlap."""
    # Workspaces on several machines may share a server, and a folder's name.
    place = xxhash.xxh32_hexdigest(f"{socket.gethostname()}:{root.resolve()}".encode())
    name = re.sub(r"[^\w-]", "-", root.name) + f"-{place}"
    busy = f"Another `shardmill serve` runs in {root}. Stop it first."
    with locked(root / STATE / "serving", busy, wait=False), connected(root, port) as address:
        notifier.load_blocks(required=True)
        deployment: Any = pipeline.to_deployment(
            name,
            schedules=[schedule],
            paused=False,
            parameters={"workspace": str(root), **parameters},
            concurrency_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        _free_slot(deployment.full_name)
        print(f"Serving {deployment.full_name}. Stop with Ctrl-C.", flush=True)
        print(f"Prefect UI: {public(address)}", flush=True)
        # Only on SIGTERM does Prefect give a run the time to restore the last good version.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
        # A run imports from the folder that it starts in, and the user may have a `tokenize.py`.
        with chdir(root / STATE), notifier.failures("the schedule ended"), watching(name, notifier):
            serve(deployment, print_starting_message=False)


def _free_slot(name: str) -> None:
    """A run that died with its machine holds the only slot, and would cancel every later run."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        if limit := client.read_deployment_by_name(name).global_concurrency_limit:
            free = GlobalConcurrencyLimitUpdate(active_slots=0)
            client.update_global_concurrency_limit(limit.name, free)
