"""What a tokenizer does with each character, asked of the tokenizer when the character first comes.

So the kernels follow its version of Unicode, and not Python's. A character is odd if its fate may
depend on its neighbours, as that of an accent does.
"""

from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import regex
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from shardmill.base.jit import inline, kernel
from shardmill.text.pieces.lookup import MISSING
from shardmill.text.pieces.patterns import ALONE, DIGIT, LETTER, OTHER, SPACE, WORDS
from shardmill.text.pieces.pipeline import Pipeline

KNOWN, ODD, MAY_END, MAY_START = 1, 2, 4, 8
"""Flags. The last two say that a character may stand before, and after, the blank of a cut."""

_ROOM = 15
FLAGS, _SIZE, _BYTES, _KINDS = 0, 1, 2, 2 + _ROOM
"""A row of the table has a character's flags, and the bytes that it is normalized to."""

_MAY_END = regex.compile(r"[^\s\p{C}\p{GCB=Prepend}]")
_MAY_START = regex.compile(r"[^\s\p{C}\p{M}\p{GCB=Extend}\p{GCB=SpacingMark}]")
_JOINS = regex.compile(
    r"[\p{M}\p{Cf}\p{Cn}\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=Prepend}\p{GCB=V}\p{GCB=T}]"
)
_MOVES = regex.compile(r"[\P{ccc=0}\p{Cn}]")
_COMPOSING = {"NFC", "NFKC", "Precompiled"}


class Normalized(NamedTuple):
    text: np.ndarray
    kinds: np.ndarray
    """The kind of character that each byte of `text` belongs to."""
    places: np.ndarray
    """For each byte of the original and for its end, where its character starts in `text`."""
    odd: np.ndarray
    """Whether each byte of the original starts an odd character."""


class Characters:
    """Safe to share among threads."""

    def __init__(self, backend: Any, pipeline: Pipeline) -> None:
        self.table = np.zeros((0x110000, _KINDS + _ROOM), np.uint8)
        self.normalize_str = backend.normalizer.normalize_str if pipeline.normalizers else str
        self._pipeline, self._lock = pipeline, Lock()
        self._split = backend.pre_tokenizer.pre_tokenize_str
        self._decompose = normalizers.NFKD().normalize_str
        self._removers = {
            kind: pre_tokenizers.Split(tokenizers.Regex(pattern), "removed").pre_tokenize_str
            for kind, pattern in {LETTER: r"\p{L}", DIGIT: r"\p{N}", SPACE: r"\s"}.items()
        }
        for code in range(128):
            self._learn(code)

    def normalized(self, data: np.ndarray) -> Normalized:
        """UTF-8 bytes, with each character normalized by itself."""
        wide = np.flatnonzero(data >= 0xC0)
        with self._lock:
            for code in np.unique(_unknown(self.table, data, wide)).tolist():
                self._learn(code)
        room = len(data) + _ROOM * len(wide) + 8
        made = Normalized(
            np.empty(room, np.uint8),
            np.empty(room, np.uint8),
            np.empty(len(data) + 1, np.uint32 if room < 2**32 else np.int64),
            np.zeros(len(data), np.bool_),
        )
        _normalize(self.table, data, *made)
        return made

    def _learn(self, code: int) -> None:
        character, row = chr(code), self.table[code]
        normal = self.normalize_str(character)
        spelt = normal.encode()
        flags = KNOWN | MAY_END * bool(_MAY_END.match(character))
        flags |= MAY_START * bool(_MAY_START.match(character))
        if len(spelt) > (1 if code < 128 else _ROOM) or self._is_odd(character, normal):
            flags |= ODD
        else:
            kinds = [kind for each in normal for kind in [self._kind(each)] * len(each.encode())]
            row[_SIZE] = len(spelt)
            row[_BYTES : _BYTES + len(spelt)], row[_KINDS : _KINDS + len(spelt)] = [*spelt], kinds
        row[FLAGS] = flags

    def _is_odd(self, character: str, normal: str) -> bool:
        pipeline, model = self._pipeline, self._pipeline.model
        if model is None or (pipeline.odd and regex.search(pipeline.odd, normal)):
            return True
        if len(model.letters) and MISSING in model.letters[list(normal.encode())]:
            return True
        if not pipeline.normalizers:
            return False
        if character == "\r":  # With a line feed it is one grapheme, which may be mapped as one.
            both, feed = self.normalize_str("\r\n"), self.normalize_str("\n")
            return both != normal + feed and not {both, normal, feed} <= {" ", "\r", "\n"}
        first = self._decompose(character)[:1]
        if pipeline.normalizers & _COMPOSING:
            return bool(_JOINS.search(character + first))
        return bool(_MOVES.search(character + first) or (not normal and _JOINS.match(character)))

    def _kind(self, character: str) -> int:
        if self._pipeline.pattern != WORDS:
            return next((k for k, rest in self._removers.items() if not rest(character)), OTHER)
        if (pieces := len(self._split(character * 2))) != 1:
            return ALONE if pieces else SPACE
        return LETTER if len(self._split("a" + character)) == 1 else OTHER


@inline
def decode(data: np.ndarray, at: int) -> tuple[int, int]:
    """The code and the size of the character that starts at a byte."""
    lead: Any = np.int64(data[at])
    size = 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)
    size = min(size, len(data) - at)  # Broken UTF-8 must not lead out of an array.
    code = lead if size == 1 else lead & 0xFF >> size + 1
    for later in range(at + 1, at + size):
        code = code << 6 | data[later] & 0x3F
    return min(code, 0x10FFFF), size


@kernel
def _unknown(table: np.ndarray, data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    codes, count = np.empty(len(starts), np.int64), 0
    for at in starts:
        codes[count] = decode(data, at)[0]
        count += not table[codes[count], FLAGS]
    return codes[:count]


@kernel
def _normalize(table: Any, data: Any, text: Any, kinds: Any, places: Any, odd: Any) -> None:
    at = end = np.uint64(0)  # Unsigned, so that no index is checked for its sign.
    while at < len(data):
        code = data[at]
        if code < 0xC0:
            text[end], kinds[end], places[at] = table[code, _BYTES], table[code, _KINDS], end
            odd[at] = table[code, FLAGS] & ODD
            at, end = at + np.uint64(1), end + (table[code, _SIZE] if code < 0x80 else np.uint8(0))
            continue
        wide, size = decode(data, np.int64(at))
        odd[at] = table[wide, FLAGS] & ODD
        for _ in range(size):
            places[at], at = end, at + np.uint64(1)
        for byte in range(table[wide, _SIZE]):
            text[end], kinds[end] = table[wide, _BYTES + byte], table[wide, _KINDS + byte]
            end += np.uint64(1)
    places[at] = end
