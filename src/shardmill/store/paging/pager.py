"""Decide which parts of which blocks to read for some items, and in which requests."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from weakref import WeakValueDictionary, ref

import numpy as np

from shardmill.base.sectors import SECTOR
from shardmill.store.blocks import Blocks
from shardmill.store.paging.parts import Part, Reader
from shardmill.store.paging.tasks import Task

UNPACKED_BYTES = 320 << 20
"""How much of a compressed table stays unpacked after its last use."""
FETCHED_BYTES = 64 << 20
"""How much of a bucket's small arrays and single rows stays after its last use."""

_GAP = 48 << 10
"""Reading so many bytes that nobody wants costs less than another request."""
_GAP_OF_SMALL_ROWS = 256 << 10
"""Between single small rows, each of which would take a request."""
_LARGE_ROW = 15_000
_REQUEST_BYTES = 2 << 20
_SMALL_ARRAY = 32 << 20
_DISK_REQUESTS = 4
"""How many a thread takes at a time. To hand over each would cost as much as a small one."""

_Read = Callable[[Sequence[Part]], list[np.ndarray]]


class Page:
    """The items from `start` up to `stop`. They are at `address` once `task` is done."""

    task: Task
    address = 0

    def __init__(self, part: Part, item_bytes: int) -> None:
        self.part, first = part, part.block.first
        self.start, self.stop = first - (-part.low // item_bytes), first + part.high // item_bytes
        self._skip = -part.low % item_bytes

    def fill(self, data: np.ndarray) -> None:
        self._data, self.address = data, data.ctypes.data + self._skip


class Pager:
    """Reads a table's blocks: a whole one once for all who hold it at the same time."""

    def __init__(self, rows: int, size: int, compressed: bool) -> None:
        self._size, self._large_rows = size, size >= rows * _LARGE_ROW
        self._reader = Reader()
        self._live: WeakValueDictionary[tuple[Blocks, int], Page] = WeakValueDictionary()
        self._recent = _Recent(UNPACKED_BYTES if compressed else FETCHED_BYTES)

    def plan(
        self, blocks: Blocks, starts: np.ndarray, stops: np.ndarray, expected: float
    ) -> list[Page]:
        """Pages that hold the spans, for a pass that reads `expected` bytes of the table in all.

        A page that nobody holds any more when its turn comes is not read.
        """
        small = blocks.bytes <= min(expected / 32, _SMALL_ARRAY)
        minor = blocks.bytes < self._size / 8
        if self._large_rows:
            gaps = (0, 0) if minor else (_GAP, _GAP)
        else:
            gaps = _GAP, _GAP if minor else _GAP_OF_SMALL_ROWS
        if small:
            edges = blocks.piece_first
            starts = edges[edges.searchsorted(starts, "right") - 1]
            stops = edges[edges.searchsorted(stops)]
        wanted = list(_by_block(blocks, _runs(starts, stops, blocks.item_bytes, *gaps), gaps[0]))
        touched = sum(parts[0].block.size for parts in wanted)
        scattered = expected > 0 and not small and _bytes(blocks, starts, stops) < touched / 3
        pages, requests = [], _Requests()
        for parts in wanted:
            block = parts[0].block
            if (page := self._live.get((blocks, block.first))) and page.task.is_sound:
                pages.append(page)
                continue
            files, packed = block.files, bool(block.piece.sizes)
            # Whole blocks have the same keys in every epoch, so the next one finds them all.
            hoard = expected >= 0.9 * self._size and files.keeps(self._size)
            divisible = block.piece.sums is not None and not hoard
            cut = scattered and not divisible
            cut &= blocks.bytes > UNPACKED_BYTES / 2 if packed else not parts[0].is_whole
            parts = parts if divisible or cut else [Part.all_of(block)]
            pages += (own := [Page(part, blocks.item_bytes) for part in parts])
            if cut:
                requests.add_together(self._reader.cut, own)
            else:
                keep = packed or (files.remote and (small or not expected))
                requests.add(self._reader.read, own, self._recent if keep else None)
        for page in requests.with_tasks():
            if page.part.is_whole:
                self._live[blocks, page.start] = page
        return pages


class _Recent:
    """Holds the pages that were read last."""

    def __init__(self, room: int) -> None:
        self._room, self._total, self._pages = room, 0, deque[tuple[int, Page]]()

    def add(self, page: Page) -> None:
        """Threads that race here keep a little more or less."""
        start, self._total = self._total, self._total + page.part.block.size
        self._pages.append((start, page))
        with suppress(IndexError):
            while self._total - self._pages[0][0] > self._room:
                self._pages.popleft()


class _Requests:
    """New pages, in groups that are read together."""

    def __init__(self) -> None:
        self._groups: list[tuple[_Read, list[Page], _Recent | None]] = []

    def add_together(self, read: _Read, pages: list[Page]) -> None:
        self._groups.append((read, pages, None))

    def add(self, read: _Read, pages: list[Page], recent: _Recent | None) -> None:
        for page in pages:
            last, group, _ = self._groups[-1] if self._groups else (None, [], None)
            adjoins = last == read and page.part.follows(group[-1].part)
            if adjoins and page.part.place[1] - group[0].part.place[0] <= _REQUEST_BYTES:
                group.append(page)
            else:
                self._groups.append((read, [page], recent))

    def with_tasks(self) -> Iterator[Page]:
        for remote, same in groupby(
            self._groups, lambda group: group[1][0].part.block.files.remote
        ):
            groups = list(same)
            count = 1 if remote else min(_DISK_REQUESTS, len(groups) // 8 + 1)
            for at in range(0, len(groups), count):
                own = groups[at : at + count]
                work = [(read, list(map(ref, pages)), recent) for read, pages, recent in own]
                task = Task(partial(_fill, work), remote)
                for page in (page for _, pages, _ in own for page in pages):
                    page.task = task
                    yield page


def _fill(work: list[tuple[_Read, list[ref[Page]], _Recent | None]]) -> None:
    for read, references, recent in work:
        if pages := [page for reference in references if (page := reference())]:
            for page, data in zip(pages, read([page.part for page in pages]), strict=True):
                page.fill(data)
                if recent and page.part.is_whole:
                    recent.add(page)


def _bytes(blocks: Blocks, starts: np.ndarray, stops: np.ndarray) -> int:
    return int((stops - starts).sum()) * blocks.item_bytes


def _runs(
    starts: np.ndarray, stops: np.ndarray, item_bytes: int, gap: int, gap_of_short: int
) -> Iterator[tuple[int, int]]:
    """Rising spans that hold these, none of which is empty, and the gaps up to so many bytes."""
    starts, stops = np.sort(starts), np.sort(stops)
    apart = np.flatnonzero(starts[1:] - stops[:-1] > SECTOR // item_bytes)
    starts, stops = starts[np.append(0, apart + 1)], stops[np.append(apart, -1)]
    short = (stops - starts) * item_bytes <= 2 * SECTOR
    bridged = np.where(short[1:] & short[:-1], gap_of_short, gap)
    apart = np.flatnonzero((starts[1:] - stops[:-1]) * item_bytes > bridged)
    starts, stops = starts[np.append(0, apart + 1)], stops[np.append(apart, -1)]
    return zip(starts.tolist(), stops.tolist(), strict=True)


def _by_block(blocks: Blocks, runs: Iterator[tuple[int, int]], gap: int) -> Iterator[list[Part]]:
    """The parts of each block that hold some rising spans."""
    parts, end, size = list[Part](), 0, blocks.item_bytes
    for start, stop in runs:
        while start < stop:
            if start >= end:
                if parts:
                    yield _rounded(parts, gap)
                block, parts = blocks.holding(start), []
                end = block.first + block.size // size
            low, high = (start - block.first) * size, (stop - block.first) * size
            parts.append(Part(block, low - low % SECTOR, min(high + -high % SECTOR, block.size)))
            start = end
    yield _rounded(parts, gap)


def _rounded(parts: list[Part], gap: int) -> list[Part]:
    """The whole block, if little of it is left out: that needs no checksums of sectors."""
    block = parts[0].block
    read = sum(part.high - part.low for part in parts)
    return [Part.all_of(block)] if 8 * read >= 7 * block.size or block.size <= gap else parts
