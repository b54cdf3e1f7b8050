"""A web server on loopback, and a guard that keeps these tests from reaching any other."""

import hashlib
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest


@dataclass
class Site:
    """`files` by name. `script` has a function for each of the next requests, to answer it."""

    address: str = ""
    files: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    script: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def put(self, name, data):
        """Serve a file, and give the options that download it."""
        self.files[name] = data
        return {"url": f"{self.address}/{name}", "sha256": hashlib.sha256(data).hexdigest()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append((self.command, self.path, dict(self.headers)))
        self.data = site.files.get(unquote(urlsplit(self.path).path[1:]))
        if site.script:
            site.script.pop(0)(self)
        elif self.data is None:
            self.answer(404)
        elif span := self.headers["Range"]:
            self.answer(206, self.data[int(span[6:-1]) :])
        else:
            self.answer(200, self.data)

    do_HEAD = do_GET

    def answer(self, status, body=b"", **headers):
        self.send_response_only(status)
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        for key, value in (
            {"Content-Length": len(body)} | self.server.site.headers | headers
        ).items():
            if value is not None:
                self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.site = Site(f"http://127.0.0.1:{server.server_port}")
        server.handle_error = lambda *_: None  # Clients hang up on purpose.
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server.site
        server.shutdown()


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between tries, which are noted instead of waited for."""
    noted = []

    def sleep(seconds):
        # The pool may still be reading ahead for an earlier test, whose server has gone.
        if threading.current_thread().name != "shardmill-remote":
            noted.append(seconds)

    monkeypatch.setattr("shardmill.remote.faults.time", SimpleNamespace(sleep=sleep))
    return noted
