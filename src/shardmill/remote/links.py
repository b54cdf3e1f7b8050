"""One try at one request. A `Link` holds a store's connections and its present credentials."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from shardmill.remote import forks
from shardmill.remote.faults import Failure, refusal

IGNORES_RANGES = (
    "the server ignores requests for a range of bytes. Serve the files with one that honours "
    "`Range`, or download them first."
)
MALFORMED = (
    "the settings are incomplete or malformed. Check `storage_options`, and the store's variables "
    "in the environment. An endpoint starts with https:// or http://, and a key has no line break."
)
PAGE = 1000
UNKNOWN = -1
"""In a page, the size of an object that has to be asked for its own."""


class Stored(NamedTuple):
    """An object. Its `version` changes with its bytes, and is "" where the server gives none."""

    name: str
    size: int
    version: str


@dataclass
class Learnt:
    """What is known of a store so far. It outlasts a link, and worker processes inherit it."""

    answered: bool = False
    region: str = ""
    commit: str = ""


class Link(Protocol):
    """Keys count from the top of the bucket. Every fault is a `Failure`."""

    def get(self, key: str, start: int, stop: int | None, retry: int) -> tuple[memoryview, str]:
        """The bytes, fewer if the object ends first, and the object's version."""

    def head(self, key: str) -> Stored: ...

    def page(self, folder: str, cursor: str) -> tuple[list[Stored], str]:
        """Some objects below a folder, and the cursor of the next or "". The first is "" too."""


def version(tag: str | None) -> str:
    """Listings and headers quote one ETag in different ways."""
    return (tag or "").removeprefix("W/").strip('"')


class Objects:
    """A store as obstore reads it, without the GIL. Its own retries are off."""

    def __init__(
        self, kind: str, root: str, timeout: float, client: Mapping[str, Any], **config: Any
    ) -> None:
        self._obstore, self._timeout = forks.obstore.get(), timeout
        self._listings: dict[tuple[str, str], Any] = {}
        silence = f"{max(1, round(timeout * 1000))}ms"
        defaults = {
            "allow_http": True,
            "user_agent": "shardmill",
            "connect_timeout": silence,
            "read_timeout": silence,
            "timeout": f"{max(1, round(timeout * 20))}s",  # This ends a trickle.
        }
        try:
            self._store = getattr(self._obstore._store, kind)(
                root, client_options=defaults | dict(client), retry_config=_ONCE, **config
            )
        except Exception as error:
            if key := re.match(r"Configuration key: ('\w+') is not valid", str(error)):
                raise Failure(f"`storage_options` has no option {key[1]} for this store.") from None
            raise Failure(MALFORMED) from None

    def get(self, key: str, start: int, stop: int | None, retry: int) -> tuple[memoryview, str]:
        span = {"offset": start} if stop is None else (start, stop)
        options = {"range": span} if start or stop else None
        with self._translated():
            result = self._obstore.get(self._store, key, options=options)
            tag = result.meta["e_tag"]
            if not result.meta["size"] and "directory" in result.attributes.get("Content-Type", ""):
                raise FileNotFoundError  # Some stores answer for a folder without its last slash.
            return memoryview(result.bytes()), version(tag)

    def head(self, key: str) -> Stored:
        with self._translated():
            meta = self._obstore.head(self._store, key)
        return Stored(key, meta["size"], version(meta["e_tag"]))

    def page(self, folder: str, cursor: str) -> tuple[list[Stored], str]:
        with self._translated():
            # After a fault, the listing starts again from the last key that it gave.
            pages = self._listings.pop((folder, cursor), None) or self._obstore.list(
                self._store, folder, offset=cursor or None, chunk_size=PAGE
            )
            found = [Stored(m["path"], m["size"], version(m["e_tag"])) for m in next(pages, ())]
        if len(found) < PAGE:
            return found, ""
        self._listings[folder, found[-1].name] = pages
        return found, found[-1].name

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._failure(error) from None
        except BaseException as error:
            # obstore panics where its settings make no request. That class cannot be imported.
            if type(error).__name__ == "PanicException":
                raise Failure(MALFORMED) from None
            raise

    def _failure(self, error: Exception) -> Failure:
        text = str(error)
        if bad := re.match(r'Encountered object with invalid path: .*?Path (".*?")', text, re.S):
            return Failure(
                f"the key {bad[1][1:-1]!r} is no file's name: it has an empty part, `.`, `..` or a "
                "control character. Rename the object, or choose a prefix without it."
            )
        if "NotPartial" in text or "RangeNotSupported" in text:
            return Failure(IGNORES_RANGES)
        if "TokenRequest" in text or "token request" in text:
            return Failure(
                "no credentials could be had. Give some, or `anon: true` in `storage_options` for "
                "a public bucket.",
                status=401,
            )
        if status := re.search(r"status code: (\d{3})", text):
            code = re.search(r"<Code>(\w+)</Code>", text)
            return refusal(int(status[1]), code[1] if code else "")
        if isinstance(error, FileNotFoundError):
            return refusal(404)
        if "BareRedirect" in text:
            return refusal(301)
        if "InvalidCertificate" in text or "InvalidMessage" in text:
            from shardmill.remote.web import INSECURE

            return Failure(INSECURE)
        if "TimedOut" in text or "kind: Timeout" in text:
            return Failure(f"no answer came in {self._timeout:g} s.", passing=True)
        if "kind: Connect" in text:
            return Failure("the server cannot be reached.", passing=True)
        return Failure("the answer was cut off or malformed.", passing=True)


_ONCE = {"max_retries": 0}
