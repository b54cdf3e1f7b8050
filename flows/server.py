"""The Prefect server of a build or a schedule: the user's, or else one of our own on loopback."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx
import prefect
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.base.locks import locked
from shardmill.tasks.layout import STATE
from shardmill.workspace.processes import PYTHON, Group

_HOST = "127.0.0.1"
_SERVER = (
    "--factory",
    "prefect.server.api.server:create_app",
    "--log-level=error",
    "--lifespan=on",
    "--timeout-graceful-shutdown=5",
)


@contextmanager
def connected(root: Path, port: int | None = None) -> Iterator[str]:
    """Point Prefect at a server that answers, and give the address of its UI.

    Without a configured server, this starts one and stops it at the end: on `port` with the UI
    and the scheduler, or else Prefect's temporary kind. Unlike the one that Prefect would start
    by itself, it does not outlive a killed build.
    """
    settings = get_current_settings()
    with ExitStack() as stack:
        if url := settings.api.url:
            address = settings.ui_url or url
            remedy = "Start it, or unset PREFECT_API_URL to use one that shardmill starts."
        else:
            address = stack.enter_context(own_server(root, port))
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
    settings = get_current_settings()
    log = root / STATE / ("server.log" if port is None else "schedule.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    if (proxies := getproxies()) and not proxy_bypass(_HOST):  # A proxy cannot reach our loopback.
        os.environ["no_proxy"] = ",".join(filter(None, [proxies.get("no"), _HOST]))
    with closing(Group("TERM")) as group:
        # Servers share a database, which the first one creates.
        busy = "Waiting for another Prefect server to start."
        with locked(settings.home / "shardmill.lock", busy) as lock, log.open("w") as output:
            number = _free_port(port or 0)
            address = f"http://{_HOST}:{number}"
            # Prefect would take orders from any web page that is open on this machine.
            mode = {"PREFECT__SERVER_FINAL": "1", "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address}
            if port is None:
                mode |= {"PREFECT_UI_ENABLED": "0", "PREFECT__SERVER_EPHEMERAL": "1"}
            else:
                mode |= {
                    "PREFECT_UI_API_URL": "/api",
                    "PREFECT_UI_STATIC_DIRECTORY": str(settings.home / "ui"),
                    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
                }
            command = [*PYTHON, "-m", "uvicorn", *_SERVER, "--host", _HOST, "--port", str(number)]
            server = group.start(
                command,
                env=mode | os.environ,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=[lock],
            )
            import_module("prefect.flow_engine")  # Seconds of work, done while the server starts.
            deadline = time.monotonic() + settings.server.ephemeral.startup_timeout_seconds
            while not _answers(address):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise ShardmillError(f"Prefect's server did not start. See {log}.")
                time.sleep(0.05)
        yield address


def _free_port(port: int) -> int:
    try:
        with socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise ShardmillError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with "
            "--port, or set PREFECT_API_URL to use a Prefect server that runs already."
        ) from error


def _answers(address: str) -> bool:
    with suppress(httpx.HTTPError):
        # `verify=False` spares each try the loading of certificates, which plain HTTP never uses.
        return httpx.get(f"{address}/api/health", trust_env=False, verify=False).is_success
    return False
