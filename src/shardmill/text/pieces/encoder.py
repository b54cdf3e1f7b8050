"""Texts as the ids that a `tokenizers.Tokenizer` gives them, with each distinct piece encoded once.

Kernels normalize a text, cut it into the tokenizer's own pieces, and look each up in a memo. Around
an odd character or an added token, a stretch is set aside for `tokenizers` itself.
"""

import threading
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, cast

import numpy as np
import pyarrow as pa

from shardmill.base.jit import copy_bytes, inline, kernel, lean_kernel, prefetch
from shardmill.ingest.arrow import from_arrow, to_arrow
from shardmill.store.columns import Ragged
from shardmill.text.pieces import lookup, memo, models, pipeline
from shardmill.text.pieces.characters import (
    FLAGS,
    MAY_END,
    MAY_START,
    Characters,
    Normalized,
    decode,
)
from shardmill.text.pieces.lookup import MISSING, child
from shardmill.text.pieces.patterns import SPACE, WORDS, piece_end
from shardmill.text.spans import side_by_side, spans, take

_ID = np.dtype(np.uint32)
_BLANK = ord(" ")
_AHEAD = 128
"""The pieces that are cut before any of them is looked up."""


def encoder(backend: Any, dtype: np.dtype) -> Callable[[pa.Array], Ragged]:
    """A function that gives the ids of each text, with no special tokens added."""
    if steps := pipeline.read(backend):
        encode = _Encoder(backend, steps, dtype)
        encode(to_arrow(["a"]))  # Workers that are forked later inherit the machine code.
        return encode
    return lambda texts: whole_texts(backend, texts.fill_null("").to_pylist(), dtype)


def whole_texts(backend: Any, texts: list[str], dtype: np.dtype) -> Ragged:
    """The ids of each text, from `tokenizers` alone."""
    step = 8192  # An `Encoding` takes about 100 bytes a token.
    parts = (texts[start : start + step] for start in range(0, len(texts), step))
    encoded = (backend.encode_batch_fast(part, add_special_tokens=False) for part in parts)
    return ragged_ids((encoding.ids for encoding in chain.from_iterable(encoded)), dtype)


def ragged_ids(rows: Iterable[list[int]], dtype: np.dtype) -> Ragged:
    rows = list(rows)
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return Ragged.from_lengths(np.fromiter(chain.from_iterable(rows), dtype), lengths)


class _Memos(threading.local):
    def __init__(self) -> None:
        self.pieces, self.stretches = memo.empty(), memo.empty()


class _Encoder:
    """Safe to share among threads."""

    def __init__(self, backend: Any, steps: pipeline.Pipeline, dtype: np.dtype) -> None:
        self._backend, self._steps, self._dtype = backend, steps, dtype
        self._characters, self._memos = Characters(backend, steps), _Memos()
        added, normalize = (
            backend.get_added_tokens_decoder().values(),
            self._characters.normalize_str,
        )
        self._raw_tokens = _Finder([token.content for token in added if not token.normalized])
        self._normal_tokens = _Finder([normalize(t.content) for t in added if t.normalized])

    def __call__(self, texts: pa.Array) -> Ragged:
        raw = cast(Ragged, from_arrow(texts))
        data, offsets = raw.values.copy(), raw.offsets  # Read-only arrays need other machine code.
        text, _, places, odd = normal = self._characters.normalized(data)
        odd[self._raw_tokens.starts(data)] = True
        starts = self._normal_tokens.starts(text[: places[-1]])
        odd[places.searchsorted(starts.astype(places.dtype), "right") - 1] = True
        if self._steps.prefix_space:
            odd[offsets[:-1][raw.lengths > 0]] = True
        edges, aside, firsts = _stretches(self._characters.table, data, offsets, odd)
        given = self._by_backend(spans(data, edges[:-1][aside], np.diff(edges)[aside]))
        if self._steps.model is None:
            return Ragged(given.values.astype(self._dtype), given.offsets[firsts])
        ids = np.empty(2 * int(places[-1]) + len(given.values) + 8, _ID)
        ends, edges = np.zeros(len(edges), np.int64), places[edges]
        room = models.scratch(int(np.diff(edges).max(initial=0)))
        _encode(
            self._steps.pattern,
            self._steps.model,
            self._memos.pieces,
            normal,
            (edges, aside),
            (given.values, given.offsets),
            (ids, ends),
            (np.empty((_AHEAD, 3), np.int64), room),
        )
        return Ragged(ids[: ends[-1]].astype(self._dtype), ends[firsts])

    def _by_backend(self, stretches: Ragged) -> Ragged:
        if not len(stretches):
            return Ragged(np.zeros(0, _ID), np.zeros(1, np.int64))
        buffers = map(pa.py_buffer, (stretches.offsets, stretches.values))
        coded = pa.LargeStringArray.from_buffers(len(stretches), *buffers).dictionary_encode()
        distinct, known = cast(Ragged, from_arrow(coded.dictionary)), self._memos.stretches
        text, found = np.pad(distinct.values, (0, 8)), np.empty((2, len(distinct)), np.int64)
        memo.recall_all(known, text, distinct.offsets, found)
        old, new = spans(known.log, *found), np.flatnonzero(found[0] == 0)
        words = coded.dictionary.to_pylist()
        ids = whole_texts(self._backend, [words[row] for row in new.tolist()], _ID)
        memo.keep_all(known, text, distinct.offsets, new, ids.values, ids.offsets)
        lengths = np.zeros(len(distinct), np.int64)
        lengths[new] = ids.lengths
        both = side_by_side([old, Ragged.from_lengths(ids.values, lengths)], len(distinct), _ID)
        return take(both, cast(np.ndarray, from_arrow(coded.indices)))


class _Finder:
    """Finds every place at which one of some tokens starts."""

    def __init__(self, tokens: list[str]) -> None:
        spellings = [token.encode() for token in tokens]
        self._trie = lookup.trie(dict.fromkeys(spellings, 0))
        self._leads = np.isin(np.arange(256), [spelling[0] for spelling in spellings])

    def starts(self, text: np.ndarray) -> Any:
        return _starts(self._trie, self._leads, text if self._leads.any() else text[:0])


@kernel
def _starts(tokens: lookup.Trie, leads: np.ndarray, text: np.ndarray) -> np.ndarray:
    edges, values = tokens
    found, count = np.empty(len(text), np.int64), 0
    for start in range(len(text)):
        if leads[text[start]]:
            node, at = 0, start
            while at < len(text) and node != MISSING and values[node] == MISSING:
                node, at = child(edges, node, text[at]), at + 1
            if node != MISSING and values[node] != MISSING:
                found[count], count = start, count + 1
    return found[:count]


@inline
def _is_cut(table: np.ndarray, data: np.ndarray, at: int, start: int, stop: int) -> Any:
    safe = data[at] == _BLANK and start < at < stop - 1
    if safe:
        before = at - 1
        while before > start and data[before] & 0xC0 == 0x80:
            before -= 1
        left, right = decode(data, before)[0], decode(data, at + 1)[0]
        safe = table[left, FLAGS] & MAY_END != 0 and table[right, FLAGS] & MAY_START != 0
    return safe


@kernel
def _stretches(table: Any, data: Any, offsets: Any, odd: Any) -> tuple[Any, Any, Any]:
    """The edges of the stretches, whether each has an odd byte, and each text's first stretch.

    A stretch with an odd byte is as short as the cuts allow. None is empty.
    """
    edges, aside = np.empty(len(data) + 1, np.int64), np.empty(len(data), np.bool_)
    firsts, count = np.empty(len(offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        firsts[row], done, stop = count, offsets[row], offsets[row + 1]
        while done < stop:
            start = done
            while start < stop and not odd[np.uint64(start)]:
                start += 1
            end = start + 1
            while done < start < stop and not _is_cut(table, data, start, done, stop):
                start -= 1
            while end < stop and not _is_cut(table, data, end, done, stop):
                end += 1
            if done < start:
                edges[count], aside[count], count = done, False, count + 1
            if start < stop:
                edges[count], aside[count], count = start, True, count + 1
            done = end
    edges[count], firsts[-1] = len(data), count
    return edges[: count + 1], aside[:count], firsts


@lean_kernel
def _encode(
    pattern: int,
    model: models.Model,
    known: memo.Memo,
    normal: Normalized,
    stretches: tuple[np.ndarray, np.ndarray],
    given: tuple[np.ndarray, np.ndarray],
    made: tuple[np.ndarray, np.ndarray],
    scratch: tuple[np.ndarray, np.ndarray],
) -> None:
    """Make the ids of all stretches, and their offsets. Those of the ones set aside are `given`."""
    (edges, aside), (given_ids, given_ends), (ids, ends) = stretches, given, made
    ahead, room = scratch
    text, log, address = normal.text, known.log, np.int64(normal.text.ctypes.data)
    count = taken = 0
    for stretch in range(len(aside)):
        done, stop = np.int64(edges[stretch]), np.int64(edges[stretch + 1])
        if aside[stretch]:
            for at in range(given_ends[taken], given_ends[taken + 1]):
                ids[count], count = given_ids[at], count + 1
            done, taken = stop, taken + 1
        while done < stop:
            pieces, done = _cut(pattern, normal, known, done, stop, ahead)
            for piece in range(pieces):
                start, end, slot = ahead[piece, 0], ahead[piece, 1], ahead[piece, 2]
                first, size = memo.recall(known, slot, address + start, end - start)
                if first:  # Few have over four ids, and a copy of fixed size needs no branch.
                    source = np.int64(log.ctypes.data) + 4 * first
                    copy_bytes(np.int64(ids.ctypes.data) + 4 * count, source, 16)
                    if size > 4:
                        copy_bytes(np.int64(ids.ctypes.data) + 4 * count, source, 4 * size)
                else:
                    size = models.encode(model, text[start:end], ids[count:], room)
                    memo.keep(known, address + start, end - start, ids[count : count + size])
                count += size
        ends[stretch + 1] = count


@inline
def _cut(pattern: int, normal: Any, known: Any, start: int, stop: int, ahead: Any) -> Any:
    """Fill `ahead` with the next pieces' starts, ends and slots, and have their entries fetched.

    Gives their number, and where the rest starts.
    """
    text, kinds, pieces = normal.text, normal.kinds, 0
    while start < stop and pieces < len(ahead):
        end = piece_end(pattern, text, kinds, start, stop)
        slot = memo.slot_of(known, np.int64(text.ctypes.data) + start, end - start)
        prefetch(np.int64(known.slots.ctypes.data) + 4 * slot, 1)
        ahead[pieces, 0], ahead[pieces, 1], ahead[pieces, 2] = start, end, slot
        pieces, start = pieces + ((pattern != WORDS) | (kinds[start] != SPACE)), end
    for piece in range(pieces):
        prefetch(np.int64(known.log.ctypes.data) + 4 * np.int64(known.slots[ahead[piece, 2]]), 1)
    return pieces, start
