"""A kernel that reads plainly written numbers, each to the nearest float64 as Python does."""

from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from shardmill.base.jit import instruction, lean_kernel, load_word, part, prefetch, trailing_zeros
from shardmill.readers.tables.delimited.fields import Fields, content
from shardmill.readers.tables.numbers import USUAL_GAPS

_MINUS, _PLUS, _SPACE, _E = b"-+ e"
_EACH_BYTE = 0x0101010101010101
_EXACT = 2**53
"""Below it, every whole number is a float."""
_LEAST_POWER, _MOST_POWER = -280, 22
_ROWS_IN_CACHE = 64

_GAPS = np.array([int.from_bytes(gap.encode() + b"\1", "little") for gap in USUAL_GAPS])
_TENS = np.array([10**power for power in range(20)], np.uint64)
_FLOAT_TENS = np.array([float(10**power) for power in range(_MOST_POWER + 1)])


def _binary(power: int) -> tuple[int, int, float]:
    """A power of ten as the two words of its first 128 bits, and the power of two above it."""
    exponent = (10**power).bit_length() if power >= 0 else 1 - (10**-power).bit_length()
    bits = int(Fraction(10) ** power * Fraction(2) ** (128 - exponent))
    return bits >> 64, bits % 2**64, 2.0**exponent


_POWERS = [_binary(power) for power in range(_LEAST_POWER, _MOST_POWER + 1)]
_WORDS = np.array([power[:2] for power in _POWERS], np.uint64)
_WORTHS = np.array([power[2] for power in _POWERS])


def floats(
    fields: Fields, rows: np.ndarray, columns: list[int], decimal: str
) -> tuple[np.ndarray, np.ndarray]:
    """Float64 `[column, row]` with NaN for the usual gaps, and which columns that holds for.

    The others have a cell that is written in another way, or so large that it may be rounded.
    `rows` gives each row's first field.
    """
    values, plain = np.empty((len(columns), len(rows))), np.ones(len(columns), bool)
    places, room = np.array(columns, np.int64), tuple(np.empty((5, _ROWS_IN_CACHE), np.int64))
    text = fields.codes, fields.spans, fields.quotes
    _read(*text, rows, places, ord(decimal), values, plain, room)
    return values, plain


@instruction(lambda *_: types.uint64(types.uint64, types.uint64))
def _high_product(builder: Any, first: Any, second: Any) -> Any:
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(first, wide), builder.zext(second, wide))
    return builder.trunc(builder.lshr(product, wide(64)), first.type)


@instruction(lambda word: types.uint64(types.uint64))
def _leading_zeros(builder: Any, word: Any) -> Any:
    return builder.ctlz(word, ir.IntType(1)(0))


@part
def _value(digits: int) -> int:
    """The number that 8 bytes of 0 to 9 spell, the lowest byte being the first digit."""
    pairs = ((digits * (10 << 8 | 1)) >> 8) & 0x00FF00FF00FF00FF
    fours = ((pairs * (100 << 16 | 1)) >> 16) & 0x0000FFFF0000FFFF
    return (fours * (10_000 << 32 | 1)) >> 32


@part
def _others(word: int) -> np.int64:
    """From bytes less the code of 0, a bit in the first that is no digit, and maybe later ones."""
    raised = np.int64(np.uint64(word) + np.uint64(0x76 * _EACH_BYTE))
    return (raised | word) & ~(0x7F * _EACH_BYTE)


@part
def _short(word: int, size: int, decimal: int) -> float:
    """The first `size` bytes of a word as digits and a decimal mark, or else infinity.

    It has no branch and no table, so that a loop can do several at once.
    """
    word = (word ^ (0x30 * _EACH_BYTE)) << ((64 - 8 * size) & 63)
    mark = trailing_zeros(_others(word)) & 56  # The lowest bit of its byte.
    marked = ((word >> mark) & 0xFF) == decimal ^ 0x30
    after = -1 << mark
    digits = ((word & ~after) << 8) | (word & (after << 8)) if marked else word
    places = 7 - (mark >> 3) if marked else 0
    tens = (1e1 if places & 1 else 1) * (1e2 if places & 2 else 1) * (1e4 if places & 4 else 1)
    sound = (_others(digits) == 0) & (size > marked) & (size <= 8)
    return float(np.int32(_value(digits)) / tens) if sound else np.inf


@part
def _last_digits(stop: int, size: int) -> int:
    """The bytes before `stop` less the code of 0, of which all but the last `size` are cleared."""
    half = 32 - 4 * min(max(size, 0), 8)  # One shift cannot be by all 64 bits.
    return (load_word(stop - 8) ^ (0x30 * _EACH_BYTE)) & (-1 << half << half)


@part
def _long(start: int, size: int, decimal: int) -> tuple[np.int64, int]:
    """Up to 7 digits, a decimal mark, more digits and maybe an exponent such as e-05, as a whole
    number and a power of ten. Anything else gets a power that `_scaled` refuses."""
    exponent, end = 0, load_word(start + size - 8) >> 32
    if (end & 0xFF) | 0x20 == _E and (end >> 8) & 0xFF in (_PLUS, _MINUS):
        digits = _last_digits(start + size, 2)
        if not _others(digits):
            sign = -1 if (end >> 8) & 0xFF == _MINUS else 1
            exponent, size = sign * _value(digits), size - 4
    head, stop = load_word(start) ^ (0x30 * _EACH_BYTE), start + size
    mark = trailing_zeros(_others(head)) & 56
    places = min(max(size - 1 - (mark >> 3), 0), 19)
    low, middle = _last_digits(stop, places), _last_digits(stop - 8, places - 8)
    high, whole = _last_digits(stop - 16, places - 16), _value(head << 1 << (63 - mark))
    number = np.uint64(whole) * _TENS[places] + np.uint64(_value(high)) * _TENS[16]
    number += np.uint64(_value(middle) * 10**8 + _value(low))
    sound = ((head >> mark) & 0xFF == decimal ^ 0x30) & (size == (mark >> 3) + 1 + places)
    sound &= (_others(low) | _others(middle) | _others(high) == 0) & (places > 0)
    sound &= np.uint64(whole) < _TENS[19 - places]
    return np.int64(number), exponent - places if sound else _MOST_POWER + 1


@part
def _digits(address: int, number: np.uint64) -> tuple[int, np.uint64]:
    """Where a run of digits ends, and `number` with them added. Past 19 digits, it ends early."""
    while True:
        word = load_word(address) ^ (0x30 * _EACH_BYTE)
        count = trailing_zeros(_others(word)) >> 3
        if count == 0 or number >= _TENS[19 - count]:
            return address, number
        number = number * _TENS[count] + np.uint64(_value(word << (64 - 8 * count)))
        address += count
        if count < 8:
            return address, number


@part
def _scaled(number: np.uint64, power: int) -> float:
    """The float nearest to `number` times ten to `power`, or infinity where that is in doubt."""
    if number < _TENS[14] and abs(power) <= _MOST_POWER:  # One operation on exact floats.
        return float(number / _FLOAT_TENS[-power] if power < 0 else number * _FLOAT_TENS[power])
    if not _LEAST_POWER <= power <= _MOST_POWER or number == 0:
        return np.inf
    # The product's first 128 bits, which fall short of the truth by less than 2. If both ends of
    # that range round to one float, so does the truth.
    at, shift, one = power - _LEAST_POWER, _leading_zeros(number), np.uint64(1)
    number <<= shift
    carried = _high_product(number, _WORDS[at, 1])
    low = number * _WORDS[at, 0] + carried
    high = _high_product(number, _WORDS[at, 0]) + np.uint64(low < carried)
    least = np.float64(high | np.uint64(low != 0))
    most = np.float64((high + np.uint64(low >= ~one)) | one)
    return float(least * _WORTHS[at] / (one << shift)) if least == most else np.inf


@part
def _any(codes: np.ndarray, start: int, stop: int, decimal: int) -> float:
    """A number with spaces, a sign, many digits or an exponent. NaN for a gap, else infinity."""
    base = np.int64(codes.ctypes.data)
    while start < stop and codes[start] == _SPACE:
        start += 1
    while start < stop and codes[stop - 1] == _SPACE:
        stop -= 1
    first = base + start + ((codes[start] == _MINUS) | (codes[start] == _PLUS))
    at, number = _digits(first, np.uint64(0))
    count, power = at - first, 0
    if codes[at - base] == decimal:
        end, number = _digits(at + 1, number)
        count, power, at = count + end - at - 1, at + 1 - end, end
    if codes[at - base] | 0x20 == _E:
        sign = codes[at - base + 1]
        first = at + 1 + ((sign == _MINUS) | (sign == _PLUS))
        end, exponent = _digits(first, np.uint64(0))
        if 0 < end - first < 4:
            at, power = end, power + int(np.int64(exponent)) * (-1 if sign == _MINUS else 1)
    if count and at == base + stop:
        value = _scaled(number, power)
        return value * (1 - 2 * (codes[start] == _MINUS)) if value < _EXACT else np.inf
    if stop - start < 8:
        end = 1 << 8 * (stop - start)
        for gap in _GAPS:
            if gap == (load_word(base + start) & (end - 1)) | end:
                return np.nan
    return np.inf


@lean_kernel
def _read(
    codes: np.ndarray,
    spans: np.ndarray,
    quotes: bool,
    rows: np.ndarray,
    columns: np.ndarray,
    decimal: int,
    values: np.ndarray,
    plain: np.ndarray,
    room: tuple[np.ndarray, ...],
) -> None:
    """Each cell goes to the quickest of `_short`, `_long` and `_any` that can read it. Small loops
    that each do one thing let the processor work on many cells at once."""
    base, (starts, sizes, signs, words, powers) = np.int64(codes.ctypes.data), room
    for top in range(0, len(rows), len(words)):
        some = rows[top : top + len(words)]
        for number in range(len(columns)):
            if not plain[number]:
                continue
            column, out, others, long = columns[number], values[number, top:], 0, 0
            for row in range(len(some)):
                start, stop = content(codes, spans, quotes, some[row] + column)
                minus = codes[np.uint64(start)] == _MINUS
                starts[row], sizes[row] = base + start + minus, stop - start - minus
                signs[row], words[row] = minus, load_word(base + start + minus)
                if len(columns) > 50:  # The processor does not foresee such long strides.
                    prefetch(base + start + 64, 1)
                    prefetch(np.int64(spans.ctypes.data) + 8 * (some[row] + column) + 64, 1)
            for row in range(len(some)):
                value = _short(words[row], sizes[row], decimal) * (1 - 2 * signs[row])
                out[row] = value if sizes[row] else np.nan
                others += (abs(value) == np.inf) & (sizes[row] != 0)
                long += sizes[row] > 8
            if 4 * long > len(some):
                for row in range(len(some)):
                    words[row], powers[row] = _long(starts[row], sizes[row], decimal)
                for row in range(len(some)):
                    if sizes[row] > 8:
                        value = _scaled(np.uint64(words[row]), powers[row])
                        out[row] = value * (1 - 2 * signs[row]) if value < _EXACT else np.inf
            for row in range(len(some) if others else 0):
                if np.isinf(out[row]):
                    start, stop = content(codes, spans, quotes, some[row] + column)
                    out[row] = _any(codes, start, stop, decimal)
                    plain[number] &= out[row] != np.inf
