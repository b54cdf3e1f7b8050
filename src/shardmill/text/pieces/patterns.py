"""The pre-tokenizers of `tokenizers`, as kernels that find the end of a piece.

Beside the normalized text they take the kind of the character that each byte belongs to.
"""

from typing import Any

import numpy as np

from shardmill.base.jit import inline, load_word, part, trailing_zeros

SPACE, LETTER, DIGIT, OTHER, ALONE = range(5)
"""The kinds of characters. One that is `ALONE` is a piece by itself."""

WORDS, GPT2, QWEN, LLAMA = range(4)
"""The patterns. With `WORDS` a piece is a run of one kind, and spaces are dropped."""

_APOSTROPHE, _BLANK = b"' "
_S, _T, _M, _D, _R, _V, _E, _L = b"stmdrvel"


@inline
def piece_end(pattern: int, text: np.ndarray, kinds: np.ndarray, start: int, stop: int) -> Any:
    end = start
    if pattern != WORDS and text[start] == _APOSTROPHE:
        end = _contraction_end(text, start, stop, 0 if pattern == GPT2 else 0x20)
    if end == start and pattern >= QWEN:
        end = _newer_end(text, kinds, start, stop, 1 if pattern == QWEN else 3)
    if end == start:
        # A blank joins what follows it, and a run of spaces leaves its last to what follows.
        end += (pattern == GPT2) & (text[start] == _BLANK) & (start + 1 < stop)
        kind = kinds[end]
        end = _next(text, end, stop) if kind == ALONE else _run_end(kinds, end, stop)
        if kind == SPACE and pattern != WORDS and end < stop:
            last = end - 1
            while text[last] & 0xC0 == 0x80:
                last -= 1
            end = last if last > start else end
    return end


@inline
def _run_end(kinds: np.ndarray, start: int, stop: int) -> int:
    """It compares 8 kinds at once, so the array needs that many to spare at its end."""
    address, same = np.int64(kinds.ctypes.data), np.int64(kinds[start]) * 0x0101010101010101
    end, step = start, 8
    while step == 8 and end < stop:
        step = trailing_zeros(load_word(address + end) ^ same) >> 3
        end += step
    return min(end, stop)


@inline
def _next(text: np.ndarray, start: int, stop: int) -> int:
    end = start + 1
    while end < stop and text[end] & 0xC0 == 0x80:
        end += 1
    return end


@inline
def _is_break(byte: int) -> bool:
    return byte in (10, 13)


@part
def _contraction_end(text: np.ndarray, start: int, stop: int, fold: int) -> int:
    """The end of 's, 't, 'm, 'd, 're, 've or 'll, or else `start`."""
    first = text[start + 1] | fold if start + 1 < stop else 0
    second = text[start + 2] | fold if start + 2 < stop else 0
    if first in (_S, _T, _M, _D):
        return start + 2
    if (first in (_R, _V) and second == _E) or first == second == _L:
        return start + 3
    return start


@part
def _newer_end(text: np.ndarray, kinds: np.ndarray, start: int, stop: int, digits: int) -> Any:
    """The end of a piece of Llama 3 or Qwen, or `start` at spaces with no line break."""
    end = _next(text, start, stop)
    if kinds[start] == DIGIT:
        for _ in range(digits - 1):
            if end < stop and kinds[end] == DIGIT:
                end = _next(text, end, stop)
        return end
    if end < stop and kinds[end] == LETTER and not _is_break(text[start]):
        return _run_end(kinds, end, stop)
    first = end if text[start] == _BLANK and end < stop and kinds[end] == OTHER else start
    end = _run_end(kinds, first, stop)
    if kinds[first] == OTHER:
        while end < stop and _is_break(text[end]):
            end += 1
    elif kinds[first] == SPACE:
        while end > start and not _is_break(text[end - 1]):
            end -= 1
    return end
