"""A server on loopback that shows a folder as HTTP, S3, Google, Azure and Hugging Face do.

It can add delay and faults, restart, and stand in front of another server. For a process of its
own, run `python tests/buckets.py FOLDER --delay 0.03`, which prints the address. There, `GET /-`
gives the log as JSON and empties it.
"""

import argparse
import hashlib
import json
import os
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest

SCHEMES = ("http", "s3", "gs", "az", "hf")
SECRET = "c2VjcmV0LXNlY3JldA=="
COMMIT = "c0" * 20
_DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
_FAULTS = (503, "cut", 429, "drop", 500)


class Request(NamedTuple):
    method: str
    path: str
    """The file's name within the folder, or "" for a listing."""
    start: int
    size: int
    """The bytes of the file that were sent."""


class Server:
    """Change its attributes at any time.

    A fault is a status, a status and its headers, "expired", "cut" (half of the body), "drop" (no
    answer), "stall" (silence until the server stops) or None (no fault).
    """

    def __init__(self, folder=None, upstream=None, delay=0.0, fail_every=0):
        self.folder, self.upstream = folder and Path(folder), upstream
        self.delay, self.fail_every = delay, fail_every
        self.script = []  # The faults of the next requests.
        self.stalled = threading.Event()
        self.ranges = True
        self.page = 1000
        self.keys = {}  # Further objects, by keys that no file could have.
        self.demand = None  # A text that `Authorization` must hold.
        self.log, self.headers = [], []
        self.port, self.count, self.lock = 0, 0, threading.Lock()

    @property
    def address(self):
        return f"http://127.0.0.1:{self.port}"

    def at(self, scheme, prefix=""):
        """The address and the `storage_options` of a folder below the one that is served."""
        root, options = {
            "http": (f"{self.address}/files", {}),
            "s3": ("s3://files", {"key": "test-key", "secret": SECRET}),
            "gs": ("gs://files", {"token": SECRET}),
            "az": ("az://files", {"account_name": "test", "account_key": SECRET}),
            "hf": ("hf://datasets/test/files", {"token": SECRET}),
        }[scheme]
        endpoint = {} if scheme == "http" else {"endpoint_url": self.address}
        return f"{root}/{prefix}".rstrip("/"), options | endpoint

    def start(self):
        self.stopped, self.connections = threading.Event(), set()
        self.listener = _Listener(("127.0.0.1", self.port), _Handler)
        self.listener.owner, self.port = self, self.listener.server_port
        threading.Thread(target=self.listener.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self.listener.shutdown()
        self.listener.server_close()
        self._hang_up()

    def restart(self, down=0.0):
        """Cut every connection, and each new one for `down` seconds. The port stays ours."""
        self.listener.down_until = time.monotonic() + down
        self._hang_up()
        self.stopped = threading.Event()

    def _hang_up(self):
        self.stopped.set()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def next_fault(self):
        with self.lock:
            self.count += 1
            if self.script:
                return self.script.pop(0)
            if self.fail_every and self.count % self.fail_every == 0:
                return _FAULTS[self.count // self.fail_every % len(_FAULTS)]
        return None

    def describe(self, name):
        """An object's size and version, or None."""
        if name in self.keys:
            return len(self.keys[name]), hashlib.md5(self.keys[name]).hexdigest()
        if not os.path.isfile(self.folder / name):  # noqa: PTH113 (The name may be too long.)
            return None
        status = (self.folder / name).stat()
        return status.st_size, f"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"

    def listing(self, prefix, after, first=""):
        """One page of (name, size, version), and where the next starts."""
        files = (str(f.relative_to(self.folder)) for f in self.folder.rglob("*") if f.is_file())
        names = sorted(n for n in (*files, *self.keys) if n.startswith(prefix) and n > after)
        names = [name for name in names if name >= first]
        page = [(name, *self.describe(name)) for name in names[: self.page]]
        return page, page[-1][0] if len(names) > self.page else ""


@contextmanager
def serving(folder=None, **options):
    (server := Server(folder, **options)).start()
    try:
        yield server
    finally:
        server.stop()


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch, tmp_path_factory):
    """Hide the machine's own credentials, and keep clients from asking a metadata service."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "STORAGE_", "HF_TOKEN", "HF_ENDPOINT")):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "*")


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024
    down_until = 0

    def verify_request(self, *_):
        return time.monotonic() >= self.down_until

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.owner = self.server.owner
        self.owner.connections.add(self.connection)
        try:
            with closing(HTTPConnection(urlsplit(self.owner.upstream or "//-").netloc)) as self.to:
                super().handle()
        finally:
            self.owner.connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        owner, self.fault = self.owner, None
        if self.path == "/-":
            log, owner.log = owner.log, []
            return self.answer(200, json.dumps(log).encode())
        stopped, self.fault = owner.stopped, owner.next_fault()
        owner.headers.append(self.headers)
        del owner.headers[:-100]
        time.sleep(owner.delay)
        if self.fault == "stall":
            owner.stalled.set()
            stopped.wait()
        if self.fault in ("drop", "stall"):
            self.close_connection = True
            return None
        if self.fault == "expired":
            return self.refuse(400, "ExpiredToken")
        if self.fault not in (None, "cut"):
            status, headers = (self.fault, {}) if isinstance(self.fault, int) else self.fault
            return self.refuse(status, "Scripted", headers)
        return self.forward() if owner.upstream else self.route()

    do_HEAD = do_GET

    def route(self):
        parts = urlsplit(self.path)
        path, query = unquote(parts.path), dict(parse_qsl(parts.query))
        if path.startswith("/cdn/"):
            return self.send_file(path.removeprefix("/cdn/"))
        if self.owner.demand and self.owner.demand not in self.headers.get("Authorization", ""):
            return self.refuse(403, "AccessDenied")
        if path.startswith("/api/datasets/test/files/"):
            return self.hub_api(parts.path, query)
        if path.startswith(f"/datasets/test/files/resolve/{COMMIT}/"):
            name = path.partition(f"{COMMIT}/")[2]
            if not self.owner.describe(name):
                return self.refuse(404, "EntryNotFound")
            return self.answer(302, headers={"Location": f"/cdn/{quote(name)}?Signature=s1gned"})
        if path.rstrip("/") == "/files" and ("list-type" in query or "comp" in query):
            return self.send_listing(query)
        if path.startswith("/files/"):
            return self.send_file(path.removeprefix("/files/"))
        return self.refuse(404, "NoSuchBucket")

    def send_file(self, name):
        if not (found := self.owner.describe(name)):
            return self.refuse(404, "NoSuchKey")
        (size, version), status = found, 200
        headers = {"ETag": f'"{version}"', "Last-Modified": _DATE}
        if self.headers.get("If-Match", version).strip('"') != version:
            return self.refuse(412, "PreconditionFailed")
        start, stop = 0, size
        if self.owner.ranges and (span := self.headers["Range"]):
            first, last = span.removeprefix("bytes=").split("-")
            start, stop, status = int(first), min(size, int(last or size) + 1), 206
            if start >= size:
                return self.refuse(416, "InvalidRange")
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        count = self.begin(status, stop - start, headers, name, start)
        if name in self.owner.keys:
            self.wfile.write(self.owner.keys[name][start : start + count])
        elif count:
            with (self.owner.folder / name).open("rb") as file:
                self.connection.sendfile(file, start, count)
        return None

    def send_listing(self, query):
        after = max(query.get(key, "") for key in ("continuation-token", "marker", "start-after"))
        page, more = self.owner.listing(query.get("prefix", ""), after, query.get("startFrom", ""))
        if "comp" in query:
            blobs = "".join(
                f"<Blob><Name>{escape(name)}</Name><Properties><Last-Modified>{_DATE}"
                f"</Last-Modified><Etag>{version}</Etag><Content-Length>{size}</Content-Length>"
                "<Content-Type>a/b</Content-Type></Properties></Blob>"
                for name, size, version in page
            )
            rest = f"<NextMarker>{escape(more)}</NextMarker>" if more else ""
            text = f"<EnumerationResults><Blobs>{blobs}</Blobs>{rest}</EnumerationResults>"
        else:
            objects = "".join(
                f'<Contents><Key>{escape(name)}</Key><Size>{size}</Size><ETag>"{version}"</ETag>'
                "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
                for name, size, version in page
            )
            rest = f"<NextContinuationToken>{escape(more)}</NextContinuationToken>" if more else ""
            text = f"<ListBucketResult>{objects}{rest}</ListBucketResult>"
        self.answer(200, text.encode(), name="")

    def hub_api(self, path, query):
        verb, revision, *prefix = (unquote(part) for part in path.split("/")[5:])
        if revision not in ("main", "v1", "refs/convert/parquet", COMMIT):
            return self.refuse(404, "RevisionNotFound")
        if verb == "revision":
            return self.answer(200, json.dumps({"sha": COMMIT}).encode())
        folder = "/".join(prefix)
        page, more = self.owner.listing(folder and f"{folder}/", query.get("cursor", ""))
        if not page:
            return self.refuse(404, "EntryNotFound")
        files = [{"type": "file", "path": n, "size": size, "oid": oid} for n, size, oid in page]
        link = {"Link": f'<{self.owner.address}{path}?cursor={quote(more)}>; rel="next"'}
        body = json.dumps([{"type": "directory", "path": "a", "size": 0, "oid": "0"}, *files])
        return self.answer(200, body.encode(), link if more else {}, name="")

    def forward(self):
        self.to.request(self.command, self.path, headers=dict(self.headers))
        response = self.to.getresponse()
        body, headers = response.read(), dict(response.headers)
        headers.pop("Transfer-Encoding", None)
        size = int(headers.pop("Content-Length", len(body)))
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0] or 0)
        name = unquote(urlsplit(self.path).path)[1:].partition("/")[2]
        count = self.begin(response.status, size, headers, name, start)
        self.wfile.write(memoryview(body)[:count])

    def refuse(self, status, code, headers=None):
        # Real stores too repeat parts of the request.
        echo = escape(f"{self.path} {self.headers['Authorization']}")
        body = f"<Error><Code>{code}</Code><Message>{echo}</Message></Error>"
        self.answer(status, body.encode(), {"X-Error-Code": code} | (headers or {}))

    def answer(self, status, body=b"", headers=None, name=None):
        self.wfile.write(body[: self.begin(status, len(body), headers or {}, name)])

    def begin(self, status, size, headers, name, start=0):
        """Send the headers, and give how many bytes of the body are to follow."""
        count = 0 if self.command == "HEAD" else size
        if self.fault == "cut":
            count, self.close_connection = count // 2, True
        if name is not None:
            self.owner.log.append(Request(self.command, name, start, count if name else 0))
        self.send_response_only(status)
        for key, value in (headers | {"Content-Length": size}).items():
            self.send_header(key, str(value))
        self.end_headers()
        return count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--upstream")
    parser.add_argument("--delay", type=float, default=0)
    parser.add_argument("--fail-every", type=int, default=0)
    with serving(**vars(parser.parse_args())) as running:
        print(running.address, flush=True)
        threading.Event().wait()
