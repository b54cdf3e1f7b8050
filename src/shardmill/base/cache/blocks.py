"""Blocks on disk by their content, for all processes that share the cache."""

import atexit
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from shardmill.base.cache import cache_folder, sealed
from shardmill.base.cache.entries import BLOCK_SUFFIX, on_disk
from shardmill.base.cache.space import Limit, chosen_limit, keep_within, space

BACKLOG_BYTES = 512 << 20
"""While this much waits for the disk, further blocks are not kept."""
PATIENCE = 10.0
"""The seconds to wait for a block that another process is fetching. It may have been stopped."""

_WRITTEN_TOGETHER = 16
_PAUSE = 60.0
"""The seconds for which nothing is written once the cache or the disk is full.

It doubles each time in a row, because to look for room is to list the whole cache.
"""


class BlockCache:
    """One opened dataset's way into the cache. No fault of the disk reaches its caller.

    It evicts only what nobody has used since it was made. An epoch reads each block once, so to
    replace its own blocks would cost a write for each and leave the next epoch nothing to find.
    A key names the content, in letters, digits and dashes.
    """

    def __init__(self, limit: Limit = None) -> None:
        self.root, self.limit = cache_folder(), chosen_limit(limit)
        self._prefix = f"{self.root}/blocks/"
        self._paused_until, self._pause = 0.0, _PAUSE
        keep_within(self.root, self.limit)
        self._opened = time.time()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker uses its own machine's folder, and spares the blocks that this job has used."""
        return BlockCache, (self.limit,), {"_opened": self._opened}

    def fetch(
        self, keys: Sequence[str], download: Callable[[list[int]], Iterable[Any]]
    ) -> list[np.ndarray]:
        """The bytes of each key. Of all who ask for a block at one time, one downloads it.

        `download` gets rising places in `keys`, and gives a checked buffer for each.
        """
        found = {n: data for n, key in enumerate(keys) if (data := self.get(key)) is not None}
        deadline, nap = time.monotonic() + PATIENCE, 0.001
        while absent := [n for n in range(len(keys)) if n not in found]:
            sharing = self._has_room() and time.monotonic() < deadline
            claims = {n: self._path(keys[n]) for n in absent} if sharing else {}
            claims = {n: path for n, path in claims.items() if _writer.claim(self.root, path)}
            try:
                for n in claims:  # Its last holder may just have written it.
                    if (data := self.get(keys[n])) is not None:
                        found[n] = data
                if mine := [n for n in (claims if sharing else absent) if n not in found]:
                    for n, buffer in zip(mine, download(mine), strict=True):
                        found[n] = np.frombuffer(buffer, np.uint8)
                        if self._keep(keys[n], found[n], claimed=n in claims):
                            claims.pop(n, None)
            finally:
                for path in claims.values():
                    _writer.release(self.root, path)
            if len(found) < len(keys):
                time.sleep(nap := min(2 * nap, 0.016))
        return [found[n] for n in range(len(keys))]

    def get(self, key: str) -> np.ndarray | None:
        """A block's bytes as they were put, which the caller must not change."""
        found = self.get_parts(key, None)
        return found[0] if found else None

    def get_parts(self, key: str, spans: sealed.Spans | None) -> list[np.ndarray] | None:
        """Runs of a block's whole sectors, for which nothing else of it is read."""
        path = self._path(key)
        if waiting := _writer.waiting.get(path):
            return [waiting[1][low:high].copy() for low, high in spans] if spans else [waiting[1]]
        return sealed.read(path, spans)

    def put(self, key: str, data: Any) -> None:
        """Keep a buffer that will not change, if there is room. This never waits for the disk."""
        self._keep(key, np.frombuffer(data, np.uint8), claimed=False)

    def _path(self, key: str) -> str:
        return f"{self._prefix}{key}{BLOCK_SUFFIX}"

    def _has_room(self) -> bool:
        return self.limit != 0 and time.time() >= self._paused_until

    def _keep(self, key: str, data: np.ndarray, claimed: bool) -> bool:
        return self._has_room() and _writer.add(self._path(key), (self, data, claimed))

    def _write(self, blocks: dict[str, np.ndarray], sealer: sealed.Sealer) -> None:
        made: dict[str, int] = {}
        try:
            self._make_files(blocks, made)
            for path, descriptor in made.items():
                sealer.write(descriptor, path, blocks[path])
            if len(made) == len(blocks):
                self._pause = _PAUSE
                return
        except OSError:
            for path in made:
                with suppress(OSError):
                    Path(path).unlink()
        finally:
            for descriptor in made.values():
                with suppress(OSError):  # A network's file system reports a full disk only now.
                    os.close(descriptor)
        self._paused_until = time.time() + self._pause
        self._pause *= 2

    def _make_files(self, blocks: dict[str, np.ndarray], made: dict[str, int]) -> None:
        """Open a file for each block that fits. It has its size before anyone can count again."""
        sizes = {path: sealed.file_size(data) for path, data in blocks.items()}
        with space(self.root, self.limit) as found:
            Path(self._prefix).mkdir(exist_ok=True)
            room = found.reserve(sum(map(on_disk, sizes.values())), self._opened)
            for path, size in sizes.items():
                if on_disk(size) <= room:
                    room -= on_disk(size)
                    made[path] = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
                    os.ftruncate(made[path], size)
            found.add(-room)


_Waiting = tuple[BlockCache, np.ndarray, bool]
"""A block's cache and bytes, and whether its claim is to be released once it is written."""


class _Writer:
    """This process's claims on blocks, and the thread that writes them.

    A claim is a lock on one byte of the file `blocks/claims`, which ends with its process.
    """

    def __init__(self) -> None:
        self.waiting: dict[str, _Waiting] = {}
        self._backlog = 0
        self._claimed: set[str] = set()
        self._claims: dict[Path, int] = {}
        self._changed = threading.Condition()
        self._running = False

    def claim(self, root: Path, path: str) -> bool:
        """False if another has the block in hand. Where locks fail, everyone gets it."""
        with self._changed:
            if path in self._claimed:
                return False
            self._claimed.add(path)
        try:
            self._lock(root, path, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._claimed.discard(path)
            return False
        except OSError:
            pass
        return True

    def release(self, root: Path, path: str) -> None:
        with suppress(OSError):
            self._lock(root, path, fcntl.LOCK_UN)
        self._claimed.discard(path)

    def add(self, path: str, block: _Waiting) -> bool:
        with self._changed:
            if path in self.waiting or self._backlog >= BACKLOG_BYTES:
                return False
            if not self._running:
                with suppress(RuntimeError):  # The interpreter is shutting down.
                    threading.Thread(target=self._run, name="shardmill-cache", daemon=True).start()
                    self._running = True
            if self._running:
                self.waiting[path] = block
                self._backlog += on_disk(len(block[1]))
                self._changed.notify_all()
            return self._running

    def flush(self, timeout: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.waiting, timeout)

    def _run(self) -> None:
        sealer = sealed.Sealer()
        while True:
            self._write_some(sealer)

    def _write_some(self, sealer: sealed.Sealer) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.waiting)
            taken = dict(islice(self.waiting.items(), _WRITTEN_TOGETHER))
        for cache in {block[0] for block in taken.values()}:
            if cache._has_room():
                its = {path: block[1] for path, block in taken.items() if block[0] is cache}
                cache._write(its, sealer)
        for path, (cache, _, claimed) in taken.items():
            if claimed:
                self.release(cache.root, path)
        with self._changed:
            for path in taken:
                self._backlog -= on_disk(len(self.waiting.pop(path)[1]))
            self._changed.notify_all()

    def _lock(self, root: Path, path: str, how: int) -> None:
        if root not in self._claims:  # It is never closed, for that would drop every claim.
            (root / "blocks").mkdir(parents=True, exist_ok=True)
            opened = os.open(root / "blocks" / "claims", os.O_RDWR | os.O_CREAT, 0o666)
            self._claims.setdefault(root, opened)
        byte = xxhash.xxh3_64_intdigest(path.rpartition("/")[2].encode()) >> 2
        fcntl.lockf(self._claims[root], how, 1, byte)


_writer = _Writer()


def flush(timeout: float | None = None) -> None:
    """Wait until the blocks that this process has put are on disk, or were found not to fit."""
    _writer.flush(timeout)


def _start_afresh() -> None:
    global _writer
    _writer = _Writer()


atexit.register(flush, PATIENCE)
os.register_at_fork(after_in_child=_start_afresh)
