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
            # A step is the bits to pass, and for DC the size or for AC the coefficients passed.
            passed = size if dc else zeros + 1 if size or zeros == 15 else 64
            table[_SYMBOLS + count] = step = (length + size) | passed << 8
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


@inline
def _step(table: Pointer, word: np.uint64) -> int:
    step = table[leading(word, _QUICK_BITS)]
    return step if step else _long_step(table, word)


@part
def _long_step(table: Pointer, word: np.uint64) -> int:
    for length in range(_QUICK_BITS + 1, 17):
        code = leading(word, length)
        if code < table[_LIMITS + length]:
            return np.int64(table[_SYMBOLS + table[_FIRSTS + length] + code])
    return BAD


@inline
def read_dc(stream: Pointer, at: int, table: Pointer) -> tuple[int, int]:
    """The position after a block's DC, and its difference."""
    word = peek(stream, at)
    step = _step(table, word)
    if step == BAD:
        return BAD, 0
    bits, size = step & 0xFF, step >> 8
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
            step = _step(table, word)
            word <<= np.uint64(step & 63)
            used, passed = used + (step & 0xFF), passed + (step >> 8)
            if passed >= 64 or used > 41:  # The next code might not lie within the word.
                break
        at += used
    return at if passed < 128 else BAD
