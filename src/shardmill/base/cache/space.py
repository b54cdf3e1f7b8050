"""The cache's limit, and the count of its bytes that all processes keep together."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from numbers import Integral
from pathlib import Path

from shardmill.base.cache.entries import evict, survey
from shardmill.base.errors import ShardmillError
from shardmill.base.locks import locked

LIMIT_VARIABLE = "SHARDMILL_CACHE_LIMIT"
LARGEST_DEFAULT = 200 << 30

Limit = int | str | None

_LEDGER = "bytes-used"
_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d+)?)\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE)


def chosen_limit(limit: Limit = None) -> int | None:
    """The bytes that the caller or else the environment allows, if either says."""
    name = "cache_limit"
    if limit is None:
        name, limit = LIMIT_VARIABLE, os.environ.get(LIMIT_VARIABLE) or None
    if limit is None:
        return None
    if isinstance(limit, str) and (match := _SIZE.fullmatch(limit)):
        power = " kmgtp".index((match[2] or " ").lower())
        return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if isinstance(limit, Integral | float) and not isinstance(limit, bool) and 0 <= limit < inf:
        return int(limit)
    raise ShardmillError(
        f"{name} must be a number of bytes or a size such as '20GiB', and is {limit!r:.60}."
    )


def default_limit(root: Path, used: int) -> int:
    """Half of the room that the disk has for the cache, so that it gives way as the disk fills."""
    existing = next(folder for folder in (root, *root.parents) if _reachable(folder))
    return min((shutil.disk_usage(existing).free + used) // 2, LARGEST_DEFAULT)


class Space:
    """The cache's room, while no other process changes it.

    Bytes are counted before they are written, so a kill leaves the count too high, never too low.
    Whoever finds no room counts again.
    """

    def __init__(self, root: Path, limit: int | None, ledger: int) -> None:
        self._root, self._ledger = root, ledger
        count = os.pread(ledger, 20, 0)
        self.used = int(count) if count.isdigit() else survey(root)[1]
        self._chosen = limit

    @property
    def limit(self) -> int:
        return default_limit(self._root, self.used) if self._chosen is None else self._chosen

    def reserve(self, size: int, before: float) -> int:
        """Count up to `size` more bytes, and say how many. What was used since `before` stays."""
        if self.used + size > self.limit:
            self.trim(size, before)
        size = max(0, min(size, self.limit - self.used))
        self.add(size)
        return size

    def trim(self, room: int = 0, before: float = inf) -> None:
        """Count anew, and evict the least recently used until there is `room` below the limit."""
        entries, self.used = survey(self._root)
        most = self.limit - room
        # Counting is slow, so blocks make way for more than is needed now.
        spare = self.limit // 16 if self.used > most else 0
        for entry in entries:
            if entry.used < before and self.used > most - spare * (entry.kind == "blocks"):
                self.used -= evict(entry)
        self.add(0)

    def add(self, size: int) -> None:
        self.used += size
        os.pwrite(self._ledger, b"%020d" % max(self.used, 0), 0)


@contextmanager
def space(root: Path, limit: int | None) -> Iterator[Space]:
    with locked(root / _LEDGER) as ledger:
        yield Space(root, limit, ledger)


def trim(root: Path, limit: int | None, room: int = 0) -> None:
    """Bring the cache within its limit, as far as what is in use and the disk allow."""
    with suppress(OSError), space(root, limit) as found:
        found.trim(room)


def clear(root: Path) -> int:
    """Remove all that is not in use, and give the bytes freed."""
    freed = sum(map(evict, survey(root)[0]))
    if _reachable(root):
        trim(root, None)
    return freed


def keep_within(root: Path, limit: int | None) -> None:
    """Like `trim`, but it trusts the count, and so takes no time if there is nothing to do."""
    with suppress(OSError, ValueError):
        used = int((root / _LEDGER).read_bytes())
        if used <= (default_limit(root, used) if limit is None else limit):
            return
    if _reachable(root):
        trim(root, limit)


def _reachable(folder: Path) -> bool:
    """`Path.exists` raises within a folder that is closed to us, such as another user's home."""
    return os.path.exists(folder)  # noqa: PTH110
