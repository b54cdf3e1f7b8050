"""Workspaces and a Prefect server that share nothing with the user's own."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

from shardmill.cli import main
from shardmill.params import SECTIONS
from shardmill.workspace.create import complete

BIN = Path(sys.executable).parent
CONSOLE_LEVEL = "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"


@dataclass
class Workspace:
    root: Path
    capfd: object

    def __truediv__(self, place):
        return self.root / place

    def params(self, **sections):
        YAML().dump({name: sections.get(name, {}) for name in SECTIONS}, self / "params.yaml")
        return self

    def edit(self, old, new):
        text = (self / "params.yaml").read_text()
        assert old in text
        (self / "params.yaml").write_text(text.replace(old, new))

    def arrays(self, name="rows.npz", rows=200, seed=0, width=8):
        """Write an input whose first rows stay the same as `rows` grows."""
        features = np.random.default_rng(seed).random((rows, width), np.float32)
        (self / name).parent.mkdir(exist_ok=True)
        np.savez(self / name, train_features=features, train_labels=np.arange(rows) % 4)
        return features

    def shardmill(self, *arguments, status=0):
        """Run a command in this process, which saves importing Prefect and DVC each time."""
        self.capfd.readouterr()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.chdir(self.root)
            main(arguments)
        said = "".join(self.capfd.readouterr())
        assert ended.value.code == status, said
        assert "Traceback" not in said
        return said

    def start(self, program, *arguments, **environment):
        """Start a program as a user would who has not activated the environment."""
        return subprocess.Popen(
            [BIN / program if (BIN / program).exists() else program, *map(str, arguments)],
            cwd=self.root,
            env={k: v for k, v in os.environ.items() if k != CONSOLE_LEVEL} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, program, *arguments, status=0, **environment):
        with self.start(program, *arguments, **environment) as process:
            said = process.communicate()[0]
        assert process.returncode == status, said
        return said

    def script(self, text):
        """Run commands from the manual, with the environment activated."""
        return self.run("bash", "-ec", text, PATH=f"{BIN}:{os.environ['PATH']}")

    def outputs(self):
        """A digest of every file that a build leaves, leftovers included."""
        files = [self / "dvc.lock", *self.root.glob("data/**/*"), *self.root.glob("reports/**/*")]
        return {
            file.relative_to(self.root).as_posix(): hashlib.md5(file.read_bytes()).hexdigest()
            for file in files
            if file.is_file() and file.name != ".gitignore"
        }


@pytest.fixture(scope="package", autouse=True)
def private_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "gitconfig").write_text("[user]\nname = Tester\nemail = tester@localhost\n")
    # Started in a shell's background, pytest would pass on that Ctrl-C is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    elsewhere = [folder for folder in os.get_exec_path() if Path(folder) != BIN]
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            patch.delenv(name)
        # Importing `flows` sets this, which may have happened before. Prefect's 20 s are too few.
        patch.setenv("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "300")
        patch.delenv("SHARDMILL_SCHEDULER", raising=False)
        patch.delenv("SHARDMILL_NOTIFY", raising=False)
        patch.setenv(CONSOLE_LEVEL, "CRITICAL")  # As `build` does, before Prefect is imported.
        patch.setenv("PATH", os.pathsep.join(elsewhere))
        patch.setenv("GIT_CONFIG_GLOBAL", str(home / "gitconfig"))
        for name in ("PREFECT_HOME", "DVC_SITE_CACHE_DIR", "DVC_GLOBAL_CONFIG_DIR"):
            patch.setenv(name, str(home / name.lower()))
        patch.setenv("SHARDMILL_CACHE", str(home / "cache"))
        yield home


@pytest.fixture(scope="package")
def running_server(private_home):
    from shardmill.flows.server import flush, own_server

    with own_server(private_home, None) as address:
        yield f"{address}/api"
        flush()


@pytest.fixture
def server(running_server, monkeypatch):
    """Send this test's flows to one shared server, and give a client for its API.

    The server answers 503 while its database is locked, and Prefect's client then asks again.
    """
    from prefect.client.base import PrefectHttpxSyncClient
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", running_server)
    with (
        temporary_settings({PREFECT_API_URL: running_server}),
        PrefectHttpxSyncClient(base_url=running_server, trust_env=False, timeout=60) as client,
    ):
        yield client


@pytest.fixture
def folder(tmp_path, capfd):
    """Make an empty folder to run commands in, with a name that a shell would misread."""

    def make(name="work"):
        (root := tmp_path / f"{name} $(echo 'a');b").mkdir()
        return Workspace(root, capfd)

    return make


@pytest.fixture
def workspace(folder):
    """A workspace that makes the dataset `rows` from `rows.npz`, and is not built yet."""
    made = folder().params(materialize={"rows": {"input": "rows.npz", "reader": "npz"}})
    made.arrays()
    complete(made.root)
    return made


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        self.send_response_only(self.server.status)
        self.end_headers()


@pytest.fixture
def webhook():
    """A server on loopback that keeps its `messages`. Its `address` ends in a secret."""
    with HTTPServer(("127.0.0.1", 0), Receiver) as hook:
        hook.messages, hook.status = [], 200
        hook.address = f"http://127.0.0.1:{hook.server_port}/hooks/s3cr3t"
        threading.Thread(target=hook.serve_forever, args=(0.01,), daemon=True).start()
        yield hook
        hook.shutdown()


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def until():
    def wait(condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.02)
        return found

    return wait
