"""Start a Prefect server on loopback. That takes seconds, so not even an import comes first."""

import gc
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.base.locks import locked
from shardmill.flows import no_analytics
from shardmill.tasks.layout import STATE
from shardmill.workspace.processes import PYTHON, Group

HOST = "127.0.0.1"
_TEMPORARY = "PREFECT__SERVER_EPHEMERAL"
_START = f"import {__name__} as launching; launching.serve()"


@dataclass(frozen=True)
class Launch:
    """A server that is starting. Requests wait until it has."""

    address: str
    log: Path


@contextmanager
def launched(root: Path, port: int | None) -> Iterator[Launch]:
    """A server for the length of the block: on `port` with the UI and the scheduler, or else
    Prefect's temporary kind. Unlike one that Prefect starts, it does not outlive a killed build.
    """
    log = root / STATE / ("server.log" if port is None else "schedule.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    with closing(Group("TERM")) as group:
        with _listening(port or 0) as listener, log.open("w") as output:
            address = f"http://{HOST}:{listener.getsockname()[1]}"
            # Prefect would take orders from any web page that is open on this machine.
            mode = {"PREFECT__SERVER_FINAL": "1", "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address}
            if port is None:
                mode |= {_TEMPORARY: "1", "PREFECT_UI_ENABLED": "0"}
                mode |= {"PREFECT_API_BLOCKS_REGISTER_ON_START": "0"}
            else:
                mode |= {"PREFECT_UI_API_URL": "/api"}
                mode |= {"PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false"}
            group.start(
                [*PYTHON, "-c", _START, str(listener.fileno())],
                env=mode | os.environ,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=[listener.fileno()],
            )
        yield Launch(address, log)


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise ShardmillError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with "
            "--port, or set PREFECT_API_URL to use a Prefect server that runs already."
        ) from error


def serve() -> None:
    """The server's process."""
    gc.disable()  # The start makes little garbage, and a million objects to search it in.
    no_analytics()
    import uvicorn
    from prefect import settings

    current = settings.get_current_settings()
    if current.api.url:  # One of Prefect's files names a server, which the build will find too.
        return
    chosen: dict[Any, Any] = {
        settings.PREFECT_SERVER_ANALYTICS_ENABLED: os.environ.get(
            "PREFECT_SERVER_ANALYTICS_ENABLED", current.server.analytics_enabled
        ),
        settings.PREFECT_UI_STATIC_DIRECTORY: current.server.ui.static_directory
        or str(current.home / "ui"),
    }
    starting = ExitStack()

    class Server(uvicorn.Server):
        async def startup(self, sockets: Any = None) -> None:
            with starting:
                await super().startup(sockets)
            gc.freeze()
            gc.enable()

    with settings.temporary_settings(chosen):
        from prefect.server.api.server import create_app

        config = uvicorn.Config(
            create_app(), log_level="error", lifespan="on", timeout_graceful_shutdown=5
        )
        # Servers share a database, which the first one creates.
        starting.enter_context(locked(current.home / "shardmill.lock"))
        Server(config).run([socket.socket(fileno=int(sys.argv.pop()))])
