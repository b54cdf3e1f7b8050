"""Download one file, and tell later whether the server still has the same one."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from httpx import Response
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from shardmill.catalog.entry import Remote
from shardmill.downloading.attempts import first_success, request
from shardmill.params.download import Limits
from shardmill.remote.faults import Failure
from shardmill.remote.web import validator, whole_number

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Receipt:
    """Which version of a file arrived."""

    checksum: str
    validator: str | None
    """What the server's headers said of the version, if they can tell versions apart."""


def download(remote: Remote, target: Path, limits: Limits) -> Receipt:
    """Save the file as `target`. It is whole and has its checksum, or this raises."""
    begun = None

    def attempt(url: str) -> Receipt:
        nonlocal begun
        # Only a checksum can show that two parts belong together.
        resumable = remote.checksum and begun == url and target.exists()
        have, begun = target.stat().st_size if resumable else 0, url
        try:
            return _save(remote, url, target, have, limits)
        except Failure as failure:
            if not failure.passing:
                target.unlink(missing_ok=True)
                if have:
                    return _save(remote, url, target, 0, limits)
            raise

    return first_success(remote, limits, attempt)


def differs(remote: Remote, receipt: Receipt, limits: Limits) -> bool:
    """Whether the server has another version. Its bytes are read only if headers cannot tell."""

    def attempt(url: str) -> bool:
        if receipt.validator:
            # Signed addresses, and some servers, refuse HEAD.
            with suppress(Failure), request("HEAD", url, limits) as response:
                if validator(response) == receipt.validator:
                    return False
        with request("GET", url, limits) as response:
            if receipt.validator and (found := validator(response)):
                return found != receipt.validator
            digest = hashlib.sha256()
            for chunk in _body(response, remote.filename, 0, limits):
                digest.update(chunk)
            return f"sha256:{digest.hexdigest()}" != receipt.checksum

    return first_success(remote, limits, attempt)


def is_index(remote: Remote, limits: Limits) -> bool:
    """Whether the address gives a web page, which for a folder lists its files."""

    def attempt(url: str) -> bool:
        with request("GET", url, limits) as response:
            page = response.headers.get("Content-Type", "").startswith("text/html")
            return page and _is_markup(next(response.iter_bytes(256), b""))

    return first_success(remote, limits, attempt)


def _save(remote: Remote, url: str, target: Path, have: int, limits: Limits) -> Receipt:
    algorithm = (remote.checksum or "sha256").partition(":")[0]
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with request("GET", url, limits, {"Range": f"bytes={have}-"} if have else None) as response:
        have = have if response.status_code == 206 else 0
        with target.open("r+b" if have else "w+b") as file:
            while chunk := file.read(_CHUNK):
                digest.update(chunk)
            for chunk in _body(response, remote.filename, have, limits):
                digest.update(chunk)
                file.write(chunk)
    checksum = f"{algorithm}:{digest.hexdigest()}"
    page = response.headers.get("Content-Type", "").startswith("text/html")
    if remote.checksum not in (None, checksum):
        raise Failure(
            f"expected {remote.checksum}, and got {checksum}. "
            + (
                "The server sent a web page, perhaps to sign in. Give the file's own address."
                if page
                else "The file has changed or is damaged. If you trust it, update the checksum."
            )
        )
    if not remote.checksum and page and _is_page(target):
        raise Failure("the server sent a web page, perhaps to sign in. Give the file's address.")
    return Receipt(checksum, validator(response))


def _is_page(file: Path) -> bool:
    with file.open("rb") as stream:
        markup = _is_markup(stream.read(256))
    return markup and file.suffix.lower() not in (".html", ".htm")


def _is_markup(start: bytes) -> bool:
    return start.lstrip().lower().startswith((b"<!doctype html", b"<html"))


def _body(response: Response, name: str, have: int, limits: Limits) -> Iterator[bytes]:
    length = whole_number(response, "Content-Length")
    total = None if length is None else have + length
    too_large = Failure(f"the file has over {limits.max_size:,} bytes. Raise `max_size`.")
    if total and total > limits.max_size:
        raise too_large
    # Some servers describe a .gz file as its contents, compressed for the journey.
    chunks = response.iter_raw() if name.lower().endswith("gz") else response.iter_bytes()
    with progress_bar(name, total) as show:
        for chunk in chunks:
            have += len(chunk)
            if have > limits.max_size:
                raise too_large
            show(have)
            yield chunk


@contextmanager
def progress_bar(name: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A function that shows how many bytes have come."""
    title = TextColumn("{task.description}: {task.percentage:.0f}%", markup=False)
    console, logged = Console(stderr=True), time.monotonic()

    def show(have: int) -> None:
        nonlocal logged
        progress.update(task, completed=have)
        # A log gets a line now and then, where a terminal has a moving one.
        if not console.is_terminal and time.monotonic() > logged + 10:
            console.print(progress)
            logged = time.monotonic()

    with Progress(title, DownloadColumn(), TimeRemainingColumn(), console=console) as progress:
        task = progress.add_task(name, total=total)
        yield show
