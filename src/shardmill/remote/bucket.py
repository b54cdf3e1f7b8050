"""A folder of objects at an address."""

import os
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.remote.faults import Changed, Failure, Missing, retried
from shardmill.remote.forks import PerProcess
from shardmill.remote.links import UNKNOWN, Learnt, Link, Stored
from shardmill.remote.options import connect, normalized
from shardmill.remote.pool import interruptible, submit

Result = TypeVar("Result")

SCHEMES = ("s3", "gs", "az", "hf", "http", "https")
_RENEWALS = 6
"""How often refused credentials are looked up again, in about ten seconds, if some have worked."""
_SYNONYMS = {"s3a": "s3", "gcs": "gs", "azure": "az", "abfs": "az"}
_HUB = re.compile(
    r"((?:datasets/|spaces/|(?!datasets/|spaces/))[\w.-]+/[\w.-]+)"
    r"(?:@(refs/(?:convert|pr)/\w+|[^/]+))?(?:/(.*))?"
)


def is_address(place: object) -> bool:
    """Whether this names something by a scheme, as no local path does."""
    return isinstance(place, str) and bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", place))


class Bucket:
    """The objects below an address. Nothing is asked of the server before they are.

    Threads, forked processes and pickles may share one. Each call waits for its answer, tries again
    after passing faults, and raises only `ShardmillError`, with no secret in it. For many requests
    at once, call it in jobs of `pool.submit`.
    """

    def __init__(self, address: str, storage_options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(storage_options, Mapping | None):
            raise ShardmillError("`storage_options` must be a dict, such as {'anon': True}.")
        options = normalized(storage_options or {})
        self._retries, timeout = options.pop("retries", 9), options.pop("timeout", 30)
        if not (isinstance(self._retries, int) and 0 <= self._retries <= 100):
            raise ShardmillError("In `storage_options`, `retries` must be from 0 to 100.")
        if not (isinstance(timeout, int | float) and 0 < timeout <= 3600):
            raise ShardmillError("In `storage_options`, `timeout` must be up to 3,600 seconds.")
        root, self._folder = _split(address)
        self._shown = _without_secrets(root)
        # A silent server would otherwise take this for each of the tries.
        self._patience = max(120, 4 * timeout)
        self._session = _Session(root, timeout, options)

    @property
    def address(self) -> str:
        """The address without its password and query, for messages and keys."""
        return f"{self._shown}/{self._folder}".rstrip("/")

    @property
    def name(self) -> str:
        """The last part of the address, or "" at the top of the bucket."""
        return self._folder.rpartition("/")[2]

    def __str__(self) -> str:
        return self.address

    def __repr__(self) -> str:
        return f"Bucket({self.address!r})"

    def at(self, folder: str) -> "Bucket":
        """A folder within this one, or above it by `..`, which shares its connections."""
        other = copy(self)
        other._folder = self._key(folder)
        return other

    def read(
        self, name: str, start: int = 0, stop: int | None = None, version: str | None = None
    ) -> memoryview:
        """An object's bytes from `start` to `stop`.

        Raises `Missing`, or `Changed` if the object ends before `stop` or has another `version`.
        """
        if stop is not None and stop <= start:
            return memoryview(b"")
        key = self._key(name)
        data, found = self._ask(key, lambda link, retry: link.get(key, start, stop, retry))
        if (stop and len(data) != stop - start) or (version and found and found != version):
            raise self._changed(key)
        return data

    def stat(self, name: str) -> Stored:
        key = self._key(name)
        return self._ask(key, lambda link, retry: link.head(key))._replace(name=name)

    def list(self) -> Iterator[Stored]:
        """Every object at any depth, by its name from this folder. Not for jobs of the pool."""
        lead, cursor = f"{self._folder}/".lstrip("/"), ""

        def following(link: Link, retry: int) -> Any:
            return link.page(self._folder, cursor)

        while True:
            page, cursor = self._ask(self._folder, following)
            # The folder's own marker is listed too.
            page = [Stored(key[len(lead) :], *rest) for key, *rest in page if key.startswith(lead)]
            asked = [submit(self.stat, found.name) for found in page if found.size == UNKNOWN]
            yield from (answer.result() for answer in asked) if asked else page
            if not cursor:
                return

    def _key(self, name: str) -> str:
        parts = self._folder.split("/") if self._folder else []
        for part in name.split("/"):
            if part == "..":
                del parts[-1:]
            elif part not in ("", "."):
                parts.append(part)
        return "/".join(parts)

    def _ask(self, key: str, request: Callable[[Link, int], Result]) -> Result:
        deadline = time.monotonic() + self._patience

        def attempt(retry: int) -> Result:
            try:
                return self._session.ask(request, retry)
            except Failure as failure:
                # A server that has never answered is more likely misspelt than restarting.
                unknown = retry >= 4 and not (self._session.learnt.answered or failure.status)
                if unknown or (time.monotonic() > deadline and not failure.wait):
                    failure.passing = False
                raise

        try:
            # Readers that failed together do not come back together.
            return interruptible(retried, attempt, self._retries, _jitter.uniform(0.1, 0.2))
        except Failure as failure:
            reason, status = str(failure), failure.status
        # Raised out here, the error has no library's error as its context.
        if status in (412, 416):
            raise self._changed(key)
        kind, remedy = _REMEDIES.get(status, (ShardmillError, ""))
        place = f"{self._shown}/{key}".rstrip("/")
        raise kind(f"Cannot read {place}: {reason}{remedy if 'answers' in reason else ''}")

    def _changed(self, key: str) -> Changed:
        return Changed(
            f"{self._shown}/{key} has changed or is cut short. If it was being written, start "
            "again once that is done. Give each version of the data an address of its own."
        )


_jitter = random.SystemRandom()  # Users' seeded draws stay as they are.
_DENIED = (
    ShardmillError,
    " Check the credentials, or give `anon: true` in `storage_options` for a public bucket.",
)
_REMEDIES: dict[int, tuple[type[ShardmillError], str]] = {
    301: (ShardmillError, " Give the bucket's `region` in `storage_options`."),
    401: _DENIED,
    403: _DENIED,
    404: (Missing, " Check the address, and that nothing has been removed."),
}


class _Session:
    """Each process's link to a store, which is made anew when its credentials expire."""

    def __init__(self, root: str, timeout: float, options: dict[str, Any]) -> None:
        self._root, self._timeout, self._options = root, timeout, options
        self.learnt = Learnt()
        self._link = PerProcess(partial(connect, root, timeout, options, self.learnt))

    def ask(self, request: Callable[[Link, int], Result], retry: int) -> Result:
        link = None
        try:
            link = self._link.get()
            result = request(link, retry)
        except Failure as failure:
            if failure.status in (400, 401, 403):
                # Stores have many words for expiry, and whoever renews credentials may be late.
                failure.passing |= self.learnt.answered and retry < _RENEWALS
                self._link.discard(link)
            elif failure.status == 301 and self._root.startswith("s3:"):
                self.learnt.region = self._region()
                failure.passing = True
                self._link.discard(link)
            raise
        self.learnt.answered = True
        return result

    def _region(self) -> str:
        """S3 names a bucket's region to anyone, in a header that obstore does not show."""
        import httpx

        from shardmill.remote import web

        endpoint = self._options.get("endpoint") or os.environ.get("AWS_ENDPOINT_URL")
        url = f"{(endpoint or 'https://s3.amazonaws.com').rstrip('/')}/{self._root[5:]}"
        try:
            with httpx.Client(timeout=self._timeout) as client:
                return web.send(client, "HEAD", url).headers["x-amz-bucket-region"]
        except (httpx.HTTPError, KeyError):
            raise Failure("the server answers that the bucket is elsewhere.", status=301) from None


def _without_secrets(root: str) -> str:
    """Only a web address can have a password or a query."""
    if not root.startswith("http"):
        return root
    parts = urlsplit(root)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _split(address: str) -> tuple[str, str]:
    """The address of the bucket, the host or the repository, and the folder within it."""
    scheme, _, rest = address.strip().partition("://")
    scheme = _SYNONYMS.get(scheme.lower(), scheme.lower())
    if scheme == "hf":
        if not (match := _HUB.fullmatch(rest)):
            raise ShardmillError("Write a Hub address as hf://datasets/OWNER/NAME@REVISION/FOLDER.")
        revision = f"@{match[2]}" if match[2] else ""
        return f"hf://{match[1]}{revision}", (match[3] or "").strip("/")
    if scheme in ("http", "https"):
        try:
            if (parts := urlsplit(f"{scheme}://{rest}")).hostname and parts.port != 0:
                root = parts._replace(path="/", fragment="").geturl()
                return root, unquote(parts.path).strip("/")
        except ValueError:
            pass
    bucket, _, folder = rest.partition("/")
    if scheme in ("s3", "gs", "az") and re.fullmatch(r"[\w.$-]+", bucket) and "?" not in folder:
        return f"{scheme}://{bucket}", folder.strip("/")
    raise ShardmillError(
        f"Cannot read {public(address)}: an address is SCHEME://BUCKET/FOLDER, with one of the "
        f"schemes {', '.join(SCHEMES)}. Credentials go in `storage_options`."
    )
