"""Kernels that find the records and fields of delimited text, 64 bytes at a time.

A line ends with LF, CR LF, CR CR LF or CR. A quote opens a field only at its start.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types

from shardmill.base.jit import (
    copy_bytes,
    instruction,
    lean_kernel,
    load_word,
    part,
    trailing_zeros,
)
from shardmill.ingest.arrow import is_ascii
from shardmill.readers.tables.layout import SPACES, Layout

_LF, _CR, _QUOTE, _SPACE, _TAB = b'\n\r" \t'
_MARGIN = 128
"""The line feeds on each side of the text. They end its last record, and spare kernels checks."""


@dataclass(frozen=True)
class Fields:
    """The whole records at the start of some bytes."""

    data: bytes
    spans: np.ndarray
    """Where each field starts and stops, quotes included. Those of an empty row follow them."""
    firsts: np.ndarray
    """Each record's first field, and then the first field of that empty row."""
    lines: np.ndarray
    """The line on which each record starts, from 0, and then the number of lines."""
    size: int
    """How many of the bytes these records take."""
    bad_quote: int | None
    """The line of a badly quoted field in the next record, if that is why there are no more."""
    quotes: bool

    @property
    def codes(self) -> np.ndarray:
        return np.frombuffer(self.data, np.uint8, offset=_MARGIN)

    def texts(self, numbers: np.ndarray) -> pa.Array:
        """Some fields without their quotes. Raises `UnicodeError` unless they are UTF-8."""
        offsets = np.empty(len(numbers) + 1, np.int32)
        text = np.empty(_size(self.spans, numbers) + 64, np.uint8)
        _copy(self.codes, self.spans, self.quotes, numbers, offsets, text)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
        array = pa.Array.from_buffers(pa.string(), len(numbers), buffers)
        if not is_ascii(array):
            try:
                array.validate(full=True)
            except pa.ArrowInvalid as error:
                raise UnicodeError from error
        return array

    def row(self, record: int) -> list[str]:
        return list(self.texts(np.arange(*self.firsts[record : record + 2])).to_pylist())

    def starting_with(self, text: bytes) -> np.ndarray:
        """The numbers of all records whose first field is `text`, and maybe of a few others."""
        found, top = np.empty(len(self.firsts) - 1, bool), int.from_bytes(text[:7], "little")
        _find_like(self.codes, self.spans, self.quotes, self.firsts, top, len(text), found)
        return np.flatnonzero(found)

    def blank(self, skip: int = 0) -> np.ndarray:
        """Which records have only white space after their first `skip` fields."""
        found = np.empty(len(self.firsts) - 1, bool)
        _find_blank(self.codes, self.spans, self.quotes, self.firsts, skip, found)
        return found


def split(parts: Sequence[bytes | memoryview], layout: Layout, last: bool = True) -> Fields:
    """Unless these are a file's `last` bytes, a record that may go on after them is left out."""
    data = b"".join([b"\n" * _MARGIN, *parts, b"\n" * _MARGIN])
    codes, size = np.frombuffer(data, np.uint8, offset=_MARGIN), len(data) - 2 * _MARGIN
    marks = ord(layout.separator), _TAB if layout.separator == SPACES else ord(layout.separator)
    separators, line_ends = _count(codes, size, *marks)
    spans = np.empty((separators + line_ends + len(layout.names), 2), np.int32)
    firsts, lines = np.zeros((2, line_ends + 1), np.int64)
    quotes, reach = bool(layout.quotes), size + 2 if last else size - 2
    records, used, bad = _split(
        codes, size, reach, *marks, quotes, layout.padded, spans, firsts, lines
    )
    spans[firsts[records] :][: len(layout.names)] = size
    firsts, lines = firsts[: records + 1], lines[: records + 1]
    return Fields(data, spans, firsts, lines, min(used, size), bad if bad >= 0 else None, quotes)


@instruction(lambda *_: types.int64(types.int64, types.uint8))
def _where(builder: Any, address: Any, byte: Any) -> Any:
    """A bit for each of the 64 bytes at `address` that is `byte`."""
    kind, places = ir.VectorType(byte.type, 64), ir.VectorType(ir.IntType(32), 64)
    one = builder.insert_element(kind(None), byte, ir.IntType(32)(0))
    found = builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)
    return builder.icmp_unsigned("==", found, builder.shuffle_vector(one, one, places(None)))


@instruction(lambda word: types.int64(types.int64))
def _ones(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@part
def _less_one(bits: int) -> np.int64:
    return np.int64(np.uint64(bits) - np.uint64(1))  # Signed numbers must not overflow.


@part
def _before_first(bits: int) -> np.int64:
    return _less_one(bits) & ~bits


@lean_kernel
def _count(codes: np.ndarray, size: int, mark: int, other: int) -> tuple[int, int]:
    """No fewer than the separators and the line ends."""
    base, separators, line_ends = np.int64(codes.ctypes.data), 0, 0
    for at in range(base, base + size + 1, 64):
        separators += _ones(_where(at, mark) | _where(at, other))
        line_ends += _ones(_where(at, _LF) | _where(at, _CR))
    return separators, line_ends


@part
def _closing_quote(base: int, at: int, size: int) -> tuple[int, int]:
    """Where a quoted field ends, or at least `size`, and the line ends on the way there."""
    lines = 0
    while at < size:
        here = base + at
        quotes = _where(here, _QUOTE)
        leading = _where(here + 1, _LF) | (_where(here + 1, _CR) & _where(here + 2, _LF))
        ends = _where(here, _LF) | (_where(here, _CR) & ~leading)
        lines += _ones(ends & _before_first(quotes))
        at += trailing_zeros(quotes)
        if quotes:
            if not _where(base + at + 1, _QUOTE) & 1:
                break
            at += 2
    return at, lines


@lean_kernel
def _split(
    codes: np.ndarray,
    size: int,
    reach: int,
    mark: int,
    other: int,
    quotes: bool,
    padded: bool,
    spans: np.ndarray,
    firsts: np.ndarray,
    lines: np.ndarray,
) -> tuple[int, int, int]:
    """Note the records that end by `reach`. Gives their number, their bytes, and the line of a bad
    quote or -1. With two marks, a run of them is one separator."""
    base, runs, quote = np.int64(codes.ctypes.data), mark != other, _QUOTE if quotes else _LF
    at = start = used = count = records = line = 0
    bad = -1
    while used < size:
        special = _where(base + at, _LF) | _where(base + at, _CR) | _where(base + at, quote)
        separators = (_where(base + at, mark) | _where(base + at, other)) & _before_first(special)
        while separators:
            stop = at + trailing_zeros(separators)
            spans[np.uint64(count), 0], spans[np.uint64(count), 1] = start, stop
            count += not runs or stop > start
            start, separators = stop + 1, separators & _less_one(separators)
        at += trailing_zeros(special)
        if not special:
            continue
        if codes[at] == _QUOTE:
            while padded and codes[start] == _SPACE:
                start += 1
            if at > start:
                at += 1
                continue
            close, inner_lines = _closing_quote(base, at + 1, size)
            at = close + 1
            while codes[at] == _SPACE and not runs:
                at += 1
            if close >= size or np.int64(codes[at]) not in (mark, other, _LF, _CR):
                bad = line
                break
            line += inner_lines
            continue
        if not runs or at > start or count == firsts[records]:
            spans[count, 0], spans[count, 1] = start, at
            count += 1
        if codes[at] == _CR:
            at += 1 if codes[at + 1] == _LF else 2 * (codes[at + 1] == _CR and codes[at + 2] == _LF)
        if at > reach:
            break
        at = start = used = at + 1
        records, line = records + 1, line + 1
        firsts[records], lines[records] = count, line
    for field in range(firsts[records] if padded else 0):
        while codes[spans[field, 0]] == _SPACE:
            spans[field, 0] += 1
    return records, used, bad


@part
def content(codes: np.ndarray, spans: np.ndarray, quotes: bool, field: int) -> tuple[Any, Any]:
    """Where a field starts and stops within its quotes."""
    start, stop = np.int64(spans[np.uint64(field), 0]), np.int64(spans[np.uint64(field), 1])
    if quotes and codes[np.uint64(start)] == _QUOTE:
        start, stop = start + 1, stop - 1
        while codes[stop] != _QUOTE:
            stop -= 1
    return start, stop


@lean_kernel
def _size(spans: np.ndarray, fields: np.ndarray) -> int:
    size = 0
    for field in fields:
        size += spans[field, 1] - spans[field, 0]
    return size


@lean_kernel
def _copy(
    codes: np.ndarray,
    spans: np.ndarray,
    quotes: bool,
    fields: np.ndarray,
    offsets: np.ndarray,
    text: np.ndarray,
) -> None:
    source, target = np.int64(codes.ctypes.data), np.int64(text.ctypes.data)
    offsets[0] = size = 0
    for number in range(len(fields)):
        at, stop = content(codes, spans, quotes, fields[number])
        quoted = at > spans[fields[number], 0]
        while at < stop:
            copy_bytes(target + size, source + at, 64)
            doubled = _where(source + at, _QUOTE) if quoted else 0
            step = min(trailing_zeros(doubled) + (doubled != 0), stop - at)
            size, at = size + step, at + step + (doubled != 0)
        offsets[number + 1] = size


@lean_kernel
def _find_like(
    codes: np.ndarray,
    spans: np.ndarray,
    quotes: bool,
    firsts: np.ndarray,
    top: int,
    size: int,
    found: np.ndarray,
) -> None:
    base, mask = np.int64(codes.ctypes.data), (1 << 8 * min(size, 7)) - 1
    for record in range(len(found)):
        start, stop = content(codes, spans, quotes, firsts[record])
        found[record] = (stop - start == size) & (load_word(base + start) & mask == top)


@lean_kernel
def _find_blank(
    codes: np.ndarray,
    spans: np.ndarray,
    quotes: bool,
    firsts: np.ndarray,
    skip: int,
    found: np.ndarray,
) -> None:
    for record in range(len(found)):
        found[record] = True
        for field in range(firsts[record] + skip, firsts[record + 1]):
            at, stop = content(codes, spans, quotes, field)
            while at < stop and (codes[at] == _SPACE or _TAB <= codes[at] <= _CR):
                at += 1
            if at < stop:
                found[record] = False
                break
