"""Units: the parts of an input that are read apart, on any worker, and cached by content."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import row_bytes
from shardmill.ingest.keys import code_digest, digest
from shardmill.store.columns import SOURCE_FILE

Batches = Iterable[tuple[str, pa.RecordBatch]]
"""(split, rows) in stored order. Splits may alternate."""

UNIT_BYTES = 32 << 20
MOST_FILES = 1024
"""The most files in a unit, however small they are, unless a reader says otherwise."""

MOST_HELD_BYTES = 256 << 20
"""A larger unit is not kept in memory between its hash and its rows."""

_HASHED_BYTES = 4 << 20
SETTLED_NS = 2 * 10**9
"""On the coarsest file systems, two changes this close can have one time stamp."""


@dataclass
class Facts:
    """What is noted about a unit's rows while they are read and changed."""

    before: Mapping[str, int] = field(default_factory=dict)
    """By split, the rows of earlier units: for messages about rows that name no file."""
    counts: Counter[str] = field(default_factory=Counter)
    """Whatever was dropped, cut or filled, as {"rows dropped: no gold label": 158}."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """What the rows say of the whole input, such as the width of its windows."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What has to be settled over all units, such as the labels or the types that were seen."""


Change = Callable[..., Batches]
"""From a unit's batches and its `Facts` to new batches. It is pure, and goes to `digest`."""


def numbered(batches: Batches, facts: Facts) -> Iterator[tuple[str, pa.RecordBatch, int]]:
    """Each batch with its split, and the number of the rows before it in that split."""
    seen = Counter(facts.before)
    for split, batch in batches:
        yield split, batch, seen[split]
        seen[split] += len(batch)


@contextmanager
def readable() -> Iterator[None]:
    """Name the file that the system refuses within the block."""
    try:
        yield
    except OSError as error:
        raise ShardmillError(f"Cannot read {error.filename}: {error.strerror}.") from error


def file_bytes(unit: "FileUnit", most: int = 1 << 30) -> Iterator[bytes]:
    """The unit's stretch, or each of its files. One of over `most` bytes comes in parts."""
    for path in unit.paths:
        descriptor = os.open(path, os.O_RDONLY)  # Half the system calls of `open`.
        try:
            start, stop = unit.span or (0, os.fstat(descriptor).st_size)
            for offset in range(start, max(stop, start + 1), most):
                yield os.pread(descriptor, min(stop - offset, most), offset)
        finally:
            os.close(descriptor)


@dataclass(frozen=True)
class FileUnit:
    """A file, a group of small files, or a stretch of a large one."""

    reader: Callable[["FileUnit", Facts], Batches]
    """A function of a module. Its rows depend on the unit's bytes, names and settings alone."""
    root: Path
    files: Sequence[str]
    """Their paths below `root`."""
    size: int
    """About how many bytes the unit has."""
    settings: Any = None
    """All else that decides the rows: options, split, layout, first line. It goes to `digest`.
    What changes with other files, such as a list of all classes, does not belong here."""
    span: tuple[int, int] | None = None
    """Where a stretch starts and stops in its file."""
    load: Callable[["FileUnit"], Iterable[Any]] = file_bytes
    """Gives the buffers that the rows are made from."""
    before: Mapping[str, int] = field(default_factory=dict)

    @property
    def paths(self) -> list[str]:
        root = str(self.root)
        return [f"{root}/{name}" for name in self.files]

    @cached_property
    def contents(self) -> list[Any]:
        """What `load` gives. It is read once, for both the digest and the rows."""
        with readable():
            return list(self.load(self))

    def read(self, facts: Facts) -> Batches:
        before = self._statuses
        yield from self.reader(self, facts)
        # Or these rows would be cached under the hash of other bytes.
        for path, first, last in zip(self.paths, before, self._stat(), strict=True):
            if first[1:] != last[1:]:
                raise ShardmillError(f"{path} changed while it was being read. Build again.")

    def content(self) -> str:
        """A hash of the names and the bytes."""
        hasher = xxhash.xxh3_128(os.fsencode("\0".join(self.files)))
        load = partial(file_bytes, most=_HASHED_BYTES) if self.load is file_bytes else self.load
        with readable():
            for buffer in self.contents if self.size <= MOST_HELD_BYTES else load(self):
                hasher.update(memoryview(buffer).nbytes.to_bytes(8))
                hasher.update(buffer)
        return hasher.hexdigest()

    def recipe(self) -> str:
        """A hash of all but the content that decides the rows."""
        return digest(self.reader, self.settings, dict(self.before))

    def stamp(self) -> str | None:
        """Stays the same only while the content does. None for files that have just changed."""
        if time.time_ns() - SETTLED_NS < max(self._statuses)[0]:
            return None
        place = str(self.root), self.files, self.span, self.load, self.settings
        return digest(code_digest(), place, self._statuses)

    @cached_property
    def _statuses(self) -> list[tuple[int, int, int, int]]:
        """What the file system said of the files before their content was hashed."""
        return self._stat()

    def _stat(self) -> list[tuple[int, int, int, int]]:
        with readable():
            found = map(os.stat, self.paths)
            return [(s.st_ctime_ns, s.st_mtime_ns, s.st_ino, s.st_size) for s in found]


@dataclass(frozen=True)
class HeldUnit:
    """Rows in memory, from an input that can only be read from its start to its end."""

    batches: Sequence[tuple[str, pa.RecordBatch]]
    size: int
    before: Mapping[str, int]

    def read(self, facts: Facts) -> Batches:
        return self.batches

    def content(self) -> str:
        hasher = xxhash.xxh3_128()
        for split, batch in self.batches:
            for buffer in (split.encode(), batch.schema.serialize(), batch.serialize()):
                hasher.update(buffer)
        return hasher.hexdigest()

    def recipe(self) -> str:
        return digest(dict(self.before))

    def stamp(self) -> None:
        return None


Unit = FileUnit | HeldUnit


def groups(
    names: Sequence[str], shares: Sequence[float] | np.ndarray, most: int = MOST_FILES
) -> Iterator[slice]:
    """Cut files into runs of at most one unit, given the share of a unit that each takes.

    A run that is too large is cut before the name with the lowest hash. So borders depend on the
    names around them, and a new file changes only the runs near it.
    """
    hashes = np.array([xxhash.xxh3_64_intdigest(os.fsencode(name)) for name in names], np.uint64)
    # Whole numbers, so that a run's sum does not depend on the files before it.
    parts = np.ceil(np.maximum(np.asarray(shares, float), 1 / most) * (1 << 20))
    ends = np.concatenate([[0], np.cumsum(parts.astype(np.int64))])
    waiting = [(0, len(names))] if len(names) else []
    while waiting:
        start, stop = waiting.pop()
        if stop - start == 1 or ends[stop] - ends[start] <= 1 << 20:
            yield slice(start, stop)
        else:
            border = start + 1 + int(hashes[start + 1 : stop].argmin())
            waiting += [(border, stop), (start, border)]


def held_units(batches: Batches, size: int) -> Iterator[HeldUnit]:
    """Cut a stream of rows into units of `size` bytes, however the rows came batched.

    A unit also ends with a file once it is a sixteenth full, so that one file moves no other.
    """
    held: list[tuple[str, pa.RecordBatch]] = []
    before, seen = Counter[str](), Counter[str]()
    filled, file = 0, None

    def unit() -> HeldUnit:
        nonlocal held, before, filled
        made = HeldUnit(held, filled, {} if file else dict(before))
        held, before, filled = [], seen.copy(), 0
        return made

    for split, batch in batches:
        if len(batch) and SOURCE_FILE in batch.schema.names:
            if batch[SOURCE_FILE][0].as_py() != file and filled >= size // 16:
                yield unit()
            file = batch[SOURCE_FILE][-1].as_py()
        for part, part_bytes in cut_at(batch, size - filled, size):
            held.append((split, part))
            seen[split] += len(part)
            if (filled := filled + part_bytes) >= size:
                yield unit()
    if held:
        yield unit()


def cut_at(batch: pa.RecordBatch, room: int, size: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Parts with their bytes: the first ends with the row that fills `room`, the rest `size`."""
    if not len(batch):
        yield batch, 0
        return
    ends, start, used = np.cumsum(sum(map(row_bytes, batch.columns))), 0, 0
    while start < len(batch):
        stop = min(len(batch), int(ends.searchsorted(used + room)) + 1)
        # A slice would be hashed and sent with bytes of the rows that follow it.
        part = batch if stop - start == len(batch) else pa.concat_batches([batch[start:stop]])
        yield part, int(ends[stop - 1]) - used
        start, used, room = stop, int(ends[stop - 1]), size
