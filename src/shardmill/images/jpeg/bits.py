"""The stream of bits in which a JPEG holds its pixels.

In the file a zero byte is stuffed in after each 0xFF, so that no marker occurs by chance. Reading
and writing work on plain copies without those, and touch up to 8 bytes past the bit in question.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from shardmill.base.jit import inline, instruction, part
from shardmill.images.transforms.machine import ahead
from shardmill.images.transforms.steps import Pointer

_WORD = ir.IntType(64)
_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)


@instruction(lambda start: types.uint64(start))
def _load_word(builder: Any, start: Any) -> Any:
    return builder.bswap(builder.load(builder.bitcast(start, _WORD.as_pointer()), align=1))


@instruction(lambda start, _: types.void(start, types.uint64))
def _store_word(builder: Any, start: Any, word: Any) -> None:
    builder.store(builder.bswap(word), builder.bitcast(start, _WORD.as_pointer()), align=1)


@instruction(lambda start, _: types.int64(start, types.int64))
def byte(builder: Any, start: Any, at: Any) -> Any:
    """A byte as a signed number. numba makes floats where signed and unsigned ones meet."""
    return builder.zext(builder.load(builder.gep(start, [at])), _WORD)


@inline
def peek(stream: Pointer, at: int) -> np.uint64:
    """A word that starts with the 57 bits from bit `at` on."""
    return _load_word(ahead(stream, at >> 3)) << np.uint64(at & 7)


@inline
def leading(word: np.uint64, count: int) -> int:
    """The first 1 to 63 bits of a word, as a number."""
    return np.int64(word >> np.uint64(64 - count))  # type: ignore[return-value]


@inline
def put(stream: Pointer, at: int, value: int, count: int) -> int:
    """Write a number of 1 to 56 bits, and return the bit after it."""
    before = np.uint64(stream[at >> 3] & (0xFF00 >> (at & 7))) << np.uint64(56)
    _store_word(ahead(stream, at >> 3), before | np.uint64(value) << np.uint64(64 - count - at % 8))
    return at + count


@part
def copy_bits(target: Pointer, at: int, source: Pointer, start: int, stop: int) -> int:
    """Write the source's bits from `start` to `stop`, and return the bit after them."""
    end, odd = at + stop - start, 8 - (at & 7)
    at = put(target, at, leading(peek(source, start), odd), odd)
    for bit in range(start + odd, stop, 56):
        _store_word(ahead(target, at >> 3), peek(source, bit))
        at += 56
    return end


@inline
def _has_ff(word: np.uint64) -> bool:
    return bool((~word - _LOW_BITS) & word & _HIGH_BITS)


@part
def unstuff(target: Pointer, source: Pointer, size: int) -> tuple[int, int]:
    """Copy up to a marker or the end, without stuffed zeros. Gives the bytes read and written."""
    read = written = 0
    while read < size:
        while read + 8 <= size and not _has_ff(_load_word(ahead(source, read))):
            _store_word(ahead(target, written), _load_word(ahead(source, read)))
            read, written = read + 8, written + 8
        while read < size and source[read] != 0xFF:
            target[written] = source[read]
            read, written = read + 1, written + 1
        if read + 1 >= size or source[read + 1]:
            break
        target[written] = 0xFF
        read, written = read + 2, written + 1
    return read, written


@part
def stuff(target: Pointer, source: Pointer, size: int) -> int:
    """Copy with a zero after each 0xFF. Gives the bytes written."""
    read = written = 0
    while read < size:
        while read + 8 <= size and not _has_ff(_load_word(ahead(source, read))):
            _store_word(ahead(target, written), _load_word(ahead(source, read)))
            read, written = read + 8, written + 8
        while read < size:
            target[written], target[written + 1] = source[read], 0
            read, written = read + 1, written + 1
            if source[read - 1] == 0xFF:
                written += 1
                break
    return written
