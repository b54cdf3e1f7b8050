"""The Prefect server of a build or a schedule: the user's, or else one of our own on loopback."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx
import prefect
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.flows.launching import HOST, Launch, launched
from shardmill.tasks.layout import STATE


@contextmanager
def connected(root: Path, port: int | None = None, launch: Launch | None = None) -> Iterator[str]:
    """Point Prefect at a server that answers, and give the address of its UI.

    Without a configured server, that is the one of `launch`, or else a new one on `port`.
    """
    settings = get_current_settings()
    with ExitStack() as stack:
        if url := settings.api.url:
            address = settings.ui_url or url
            remedy = "Start it, or unset PREFECT_API_URL to use one that shardmill starts."
        else:
            address = _awaited(launch or stack.enter_context(launched(root, port)))
            url, remedy = f"{address}/api", f"See the logs in {root / STATE}, and run again."
            stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
            stack.callback(flush)
        try:
            with prefect.get_client(sync_client=True) as client:
                client.hello()  # Unlike the health check, this needs the password.
            yield address
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
            if status in (401, 403):
                raise ShardmillError(
                    f"The Prefect server at {public(url)} refuses access ({status}). Set "
                    "PREFECT_API_AUTH_STRING to its user:password, or PREFECT_API_KEY for Prefect "
                    "Cloud."
                ) from None
            told = public(f"No Prefect server answers at {url}: {error}. {remedy}")
            raise ShardmillError(told) from None


def flush() -> None:
    """Send the logs and task states that still wait in this process."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


@contextmanager
def own_server(root: Path, port: int | None) -> Iterator[str]:
    """Run a Prefect server on loopback for the length of the block, and give its address."""
    with launched(root, port) as launch:
        yield _awaited(launch)


def _awaited(launch: Launch) -> str:
    if (proxies := getproxies()) and not proxy_bypass(HOST):  # A proxy cannot reach our loopback.
        os.environ["no_proxy"] = ",".join(filter(None, [proxies.get("no"), HOST]))
    import_module("prefect.flow_engine")  # Work that is done while the server starts.
    patience = get_current_settings().server.ephemeral.startup_timeout_seconds
    try:
        # `verify=False` spares the loading of certificates, which plain HTTP never uses.
        health = f"{launch.address}/api/health"
        httpx.get(health, trust_env=False, verify=False, timeout=patience).raise_for_status()
    except httpx.HTTPError:
        raise ShardmillError(f"Prefect's server did not start. See {launch.log}.") from None
    return launch.address
