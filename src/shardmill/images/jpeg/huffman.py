"""Stepping over a JPEG's blocks of 8×8 samples without decoding them.

A block is its mean (DC), coded as the difference from the block before it, and then the other
coefficients (AC). Each is a Huffman code, which gives a count of bits, and then those bits.
"""

import numpy as np

from shardmill.base.jit import inline, part
from shardmill.images.jpeg.bits import byte, leading, peek, put
from shardmill.images.transforms.steps import Pointer

_QUICK_BITS = 11
_LIMITS = 1 << _QUICK_BITS
_FIRSTS, _SYMBOLS = _LIMITS + 17, _LIMITS + 34
_CODES = _SYMBOLS + 256
TABLE = _CODES + 16
"""The int32 values of a table: the steps of short codes by their bits; for each length, the end of
its codes and the place of its symbols; the symbols' steps; and the code for each DC size."""

_NO_STEP = 0xFF00
"""A step's bytes, from the lowest: the bits to pass; the size of a DC, or the coefficients passed;
those passed before its last symbol, if it has several; and the length of a single symbol's code."""

DC_SIZES = 12
BAD = 1 << 40
"""The position after a code that does not exist: past the end of any stream."""


@part
def fill_table(table: Pointer, definition: Pointer, dc: bool, out: Pointer) -> int:
    """Read a table as a file defines it: 16 counts of codes by their length, then the symbols.

    Writes the definition to `out`, for DC with a code for every size, because a cut has other
    differences than the file had. Gives its length there, or 0 if the table is not valid.
    """
    for at in range(TABLE):
        table[at] = 0
    code = count = 0
    for length in range(1, 17):
        code <<= 1
        table[_FIRSTS + length], out[length - 1] = count - code, byte(definition, length - 1)
        for _ in range(byte(definition, length - 1)):
            out[16 + count] = symbol = byte(definition, 16 + count)
            size, zeros = symbol & 15, symbol >> 4
            if code + 1 >= 1 << length or (dc and symbol >= DC_SIZES):
                return 0
            passed = size if dc else zeros + 1 if size or zeros == 15 else 64
            table[_SYMBOLS + count] = step = (length + size) | passed << 8 | length << 24
            if length <= _QUICK_BITS:
                for at in range(code << _QUICK_BITS - length, code + 1 << _QUICK_BITS - length):
                    table[at] = step
            if dc:
                table[_CODES + size] = code << 8 | length
            code, count = code + 1, count + 1
        table[_LIMITS + length] = code
    for size in range(DC_SIZES if dc else 0):
        if not table[_CODES + size]:
            if code >= 0xFFFF or count >= 16:
                return 0
            table[_CODES + size], out[16 + count] = code << 8 | 16, size
            code, count, out[15] = code + 1, count + 1, out[15] + 1
    return 16 + count


@part
def join_steps(table: Pointer) -> None:
    """Let an AC table pass several short symbols in a step, which repays itself over a file."""
    joined = np.empty(_LIMITS, np.int32)
    for bits in range(_LIMITS):
        used = passed = before = 0
        while used < _QUICK_BITS and passed < 63:
            step = table[bits << used & _LIMITS - 1]
            if not step or used + (step >> 24) > _QUICK_BITS:
                break
            used, before, passed = used + (step & 0xFF), passed, passed + (step >> 8 & 0xFF)
        joined[bits] = used | passed << 8 | before << 16
    for bits in range(_LIMITS):
        table[bits] = joined[bits]


@inline
def _step(table: Pointer, word: np.uint64, passed: int) -> np.int64:
    """The next step, or just its first symbol if the block would end within it."""
    step = np.int64(table[leading(word, _QUICK_BITS)])
    if not step or passed + (step >> 16 & 0xFF) >= 64:
        return _single_step(table, word, 1 if step else _QUICK_BITS + 1)
    return step


@part
def _single_step(table: Pointer, word: np.uint64, shortest: int) -> np.int64:
    for length in range(shortest, 17):
        code = leading(word, length)
        if code < table[_LIMITS + length]:
            return np.int64(table[_SYMBOLS + table[_FIRSTS + length] + code])
    return np.int64(_NO_STEP)


@inline
def read_dc(stream: Pointer, at: int, table: Pointer) -> tuple[int, int]:
    """The position after a block's DC, and its difference."""
    word = peek(stream, at)
    step = _step(table, word, 0)
    if step == _NO_STEP:
        return BAD, 0
    bits, size = step & 0xFF, step >> 8 & 0xFF
    value, whole = leading(word, bits) & (1 << size) - 1, (1 << size) - 1
    return at + bits, value - whole * (2 * value <= whole)


@inline
def write_dc(stream: Pointer, at: int, table: Pointer, difference: int) -> int:
    """Write a difference of fewer than `DC_SIZES` bits, and return the position after it."""
    size = 0
    while abs(difference) >> size:
        size += 1
    value, code = (difference - (difference < 0)) & (1 << size) - 1, table[_CODES + size]
    return put(stream, at, code >> 8 << size | value, (code & 0xFF) + size)


@inline
def skip_ac(stream: Pointer, at: int, table: Pointer) -> int:
    """The position after a block's other coefficients. It reads under 256 bytes."""
    passed = 1
    while passed < 64:
        word, used = peek(stream, at), 0
        for _ in range(4):
            step = _step(table, word, passed)
            word <<= np.uint64(step & 63)
            used, passed = used + (step & 0xFF), passed + (step >> 8 & 0xFF)
            if passed >= 64 or used > 41:  # The next code might not lie within the word.
                break
        at += used
    return at if passed < 128 else BAD
