"""Plan files into units: groups of small ones, and stretches of large ones."""

import mmap
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.executor import thread_map
from shardmill.ingest.keys import digest
from shardmill.ingest.source import reading
from shardmill.ingest.units import MOST_HELD_BYTES, Batches, Facts, FileUnit, groups
from shardmill.readers.text_files import COMPRESSED_SUFFIXES, UTF8, open_text

Bytes = bytes | mmap.mmap

RecordEnd = Callable[[Bytes, int, int], int | None]
"""From `(data, start, at)`, where a record begins at `start`, to where the first one after `at`
begins. None if that is not within `data`."""

MOST_RECORD_BYTES = 64 << 20

_GROUPS_IN_UNIT = 32
_CACHED_BYTES = 256 << 10
_LARGE_BYTES = 4 << 20
_LINE_END = re.compile(rb"\r{0,2}\n|\r")


@dataclass(frozen=True)
class Stretch:
    """What a reader must know of a file to read some of its records apart from the others."""

    line: int = 1
    """The number of their first line."""
    ends_file: bool = True
    context: Any = None
    """What the top of the file said, such as its columns."""
    loaded: bool = True
    """Whether the reader wants the bytes in memory, or opens the file itself."""


Cuts = list[tuple[tuple[int, int], Stretch]]
"""The stretches of a file, each after the bytes that it spans. With none, it is read whole."""


@dataclass(frozen=True)
class Part:
    """A whole file, or a stretch of one."""

    path: Path
    name: str
    """The file's name in messages and in `source_file`."""
    data: bytes | memoryview | None = None
    """The bytes as they are stored, if they are in memory."""
    stretch: Stretch | None = None

    def text(
        self, encoding: str = UTF8, newline: str | None = None
    ) -> AbstractContextManager[TextIO]:
        return open_text(self.path, newline, encoding=encoding, data=self.data)


@dataclass(frozen=True)
class PartsUnit(FileUnit):
    """A unit of whole files, or of one stretch."""

    stretch: Stretch | None = None
    cut_from: tuple[int, int] | None = None
    """The size and time of the file when its borders were found, which hold for no other."""

    def content(self) -> str:
        found = super().content()
        if self.cut_from and self.cut_from != _version(self.root / self.files[0]):
            raise ShardmillError(f"{self.paths[0]} changed while it was being read. Build again.")
        return found

    def recipe(self) -> str:
        return digest(super().recipe(), self.stretch)

    def loaded(self) -> Sequence[Any]:
        """The bytes of the stretch or of each file, unless they are too many to hold."""
        if self.stretch:
            return [self.contents[0] if self.stretch.loaded else None]
        return self.contents if self.size <= MOST_HELD_BYTES else [None] * len(self.files)

    def parts(self) -> Iterator[Part]:
        keep_freed_memory()
        for file, data in zip(self.files, self.loaded(), strict=True):
            yield Part(self.root / file, file.encode(errors="replace").decode(), data, self.stretch)


def keep_freed_memory() -> None:
    """Spare each block the page faults of new memory, which cost as much as its parse.

    Once glibc has freed a buffer of up to 32 MiB, it serves smaller ones from memory that it keeps
    (see mallopt). With the second buffer, NumPy asks for that memory to be in huge pages.
    """
    np.empty(31 << 20, np.uint8)
    np.empty(30 << 20, np.uint8)


def _large_bytes(unit: FileUnit) -> list[memoryview]:
    """A stretch, or one file. NumPy asks for huge pages, which fill three times as fast."""
    with Path(unit.paths[0]).open("rb") as file:
        start, stop = unit.span or (0, os.fstat(file.fileno()).st_size)
        file.seek(start)
        data = np.empty(stop - start, np.uint8).data
        return [data[: file.readinto(data)]]


def file_units(
    reader: Callable[[Any, Facts], Batches],
    path: Path,
    files: Sequence[Path],
    unit_size: int,
    settings: Any,
    cut: Callable[[Path, int], Cuts] = lambda file, unit_size: [],
) -> list[PartsUnit]:
    """The units of some `files` of the input `path`. `cut` is asked about those over a unit."""
    root = path.parent if path.is_file() else path
    names = [file.relative_to(root).as_posix() for file in files]
    sizes = [file.stat().st_size for file in files]
    units = []
    for run in groups(names, np.array(sizes) * (_GROUPS_IN_UNIT / unit_size)):
        whole = PartsUnit(reader, root, names[run], sum(sizes[run]), settings)
        version = _version(files[run.start]) if whole.size > unit_size else None
        cuts = cut(files[run.start], unit_size) if version else []
        for span, stretch in cuts:
            part = replace(whole, size=span[1] - span[0], span=span, stretch=stretch)
            load = _large_bytes if stretch.loaded else whole.load
            units.append(replace(part, cut_from=version, load=load))
        if not cuts:
            large = len(whole.files) == 1 and _LARGE_BYTES <= whole.size <= MOST_HELD_BYTES
            units.append(replace(whole, load=_large_bytes) if large else whole)
    return units


def _version(file: Path) -> tuple[int, int]:
    with reading(file):
        status = file.stat()
    return status.st_size, status.st_mtime_ns


def mapped(file: Path, encoding: str = UTF8) -> mmap.mmap | None:
    """The bytes of a file that can be entered anywhere: UTF-8 that is not compressed."""
    if encoding != UTF8 or file.suffix.lower() in COMPRESSED_SUFFIXES:
        return None
    with reading(file), file.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def line_end(data: Bytes, start: int, at: int) -> int | None:
    """The `RecordEnd` of a file whose records are its lines."""
    found = _LINE_END.search(data, at, at + MOST_RECORD_BYTES)
    # A carriage return at the very end may be the first part of a line end.
    return found.end() if found and found.end() + 1 < len(data) else None


def count_lines(data: Bytes, start: int = 0, stop: int | None = None, doubled: bool = False) -> int:
    """The number of line ends: LF, CR LF, CR and, if `doubled`, CR CR LF."""
    codes, ends = np.frombuffer(data, np.uint8)[start:stop], 0
    for at in range(0, len(codes), _CACHED_BYTES):
        some = codes[at : at + _CACHED_BYTES + 2]  # What follows tells whether a CR ends a line.
        marks = some == ord("\n")
        if data.find(b"\r", start + at, start + at + len(some)) >= 0:
            returns = some == ord("\r")
            paired = returns[:-1] & marks[1:]
            returns[:-1] ^= paired
            if doubled:
                returns[:-2] &= ~paired[1:]
            marks |= returns
        ends += int(np.count_nonzero(marks[:_CACHED_BYTES]))
    return ends


def stretches(
    data: mmap.mmap,
    unit_size: int,
    record_end: RecordEnd = line_end,
    start: int = 0,
    first: Stretch = Stretch(),
    count: Callable[[Bytes, int, int], int] = count_lines,
) -> Cuts:
    """Cut the records from `start` on at the first border after each multiple of `unit_size`.

    Rows that are appended thus change only the last stretch.
    """
    borders = [start]

    def spans() -> Iterator[tuple[int, int]]:
        """All but the last. Other threads count the lines of each while the next is found."""
        while (at := (borders[-1] // unit_size + 1) * unit_size) < len(data):
            if (border := record_end(data, borders[-1], at)) is None:
                return
            borders.append(border)
            yield borders[-2], border

    def lines_in(span: tuple[int, int]) -> int:
        lines = count(data, *span)
        _release(data, *span)
        return lines

    lines = list(accumulate(thread_map(lines_in, spans()), initial=first.line))
    if len(data) - (borders[-1] // unit_size + 1) * unit_size > MOST_RECORD_BYTES:
        return []
    return [
        (span, Stretch(line, span[0] == borders[-1], first.context))
        for span, line in zip(pairwise([*borders, len(data)]), lines, strict=True)
    ]


def _release(data: mmap.mmap, start: int, stop: int) -> None:
    """Or a scan would count the whole file as this process's memory."""
    if os.name == "posix":
        start -= start % mmap.PAGESIZE
        data.madvise(mmap.MADV_DONTNEED, start, stop - start)
