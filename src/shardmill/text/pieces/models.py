"""The models of `tokenizers`, as kernels that give the ids of one piece."""

from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import part
from shardmill.text.pieces import lookup
from shardmill.text.pieces.lookup import MISSING, child, get

BPE, WORD_PIECE, UNIGRAM, WORD_LEVEL = range(4)
_UNKNOWN_PENALTY = 10.0
"""How far Unigram scores an unknown character below its rarest token."""
_SHORT = 48
"""Up to this many bytes, a look at every pair is faster than a heap."""
_LOW = 0xFFFFFFFF
_NOTHING = np.zeros(0, np.int64)


class Model(NamedTuple):
    kind: int
    tokens: lookup.Trie
    """The id of each spelling. BPE has only those that it takes whole, with no merging."""
    prefix: np.ndarray
    """WordPiece's mark of a token inside a word; for the others, what goes before each piece."""
    unknown: int = MISSING
    longest: int = 0
    """The characters of WordPiece's longest word."""
    scores: np.ndarray = np.zeros(0)
    """Unigram's, by id, and then that of an unknown character."""
    letters: np.ndarray = _NOTHING
    """BPE's id of each byte, or `MISSING`."""
    merges: np.ndarray = lookup.empty(0)
    """From a pair of ids to the rank and the id of their merge."""


def read(state: dict[str, Any], byte_level: bool, prefix: str) -> Model | None:
    """A model from its part of `tokenizer.json`, or None if no kernel does what it does."""
    kind, vocabulary = state["type"], state["vocab"]
    if byte_level:
        affixes = state.get("continuing_subword_prefix") or state.get("end_of_word_suffix")
        return _byte_pairs(state) if kind == "BPE" and not affixes else None
    if kind == "Unigram" and state["unk_id"] is not None and not state["byte_fallback"]:
        tokens = {token.encode(): number for number, (token, _) in enumerate(vocabulary)}
        scores = np.array([score for _, score in vocabulary], np.float64)
        scores = np.append(scores, scores.min() - _UNKNOWN_PENALTY)
        return Model(UNIGRAM, lookup.trie(tokens), _bytes(prefix), state["unk_id"], scores=scores)
    if kind not in ("WordPiece", "WordLevel") or prefix or state["unk_token"] not in vocabulary:
        return None
    return Model(
        WORD_PIECE if kind == "WordPiece" else WORD_LEVEL,
        lookup.trie({token.encode(): number for token, number in vocabulary.items()}),
        _bytes(state.get("continuing_subword_prefix", "")),
        vocabulary[state["unk_token"]],
        min(state.get("max_input_chars_per_word", 0), 2**62),
    )


def _byte_pairs(state: dict[str, Any]) -> Model:
    # A byte is spelt as itself if it is visible in Latin-1, or else as the next free character.
    hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    spelling = {byte: chr(byte) for byte in range(256)}
    spelling |= {byte: chr(256 + number) for number, byte in enumerate(hidden)}
    vocabulary, whole = state["vocab"], {}
    if state["ignore_merges"]:
        byte_of = {letter: byte for byte, letter in spelling.items()}
        spelt = (token for token in vocabulary if byte_of.keys() >= set(token))
        whole = {bytes(map(byte_of.__getitem__, token)): vocabulary[token] for token in spelt}
    merges = [(vocabulary[a], vocabulary[b], vocabulary[a + b]) for a, b in state["merges"]]
    left, right, made = np.array(merges, np.int64).reshape(-1, 3).T
    return Model(
        BPE,
        lookup.trie(whole),
        _bytes(""),
        letters=np.array([vocabulary.get(spelling[byte], MISSING) for byte in range(256)]),
        merges=lookup.table(left << 32 | right, np.arange(len(made)) << 32 | made),
    )


def _bytes(text: str) -> np.ndarray:
    return np.array(list(text.encode()), np.uint8)


def scratch(size: int) -> np.ndarray:
    """Memory for `encode` to work in. Only as much is touched as the longest piece needs."""
    return np.empty(7 * (size + 8), np.int64)


@part
def encode(model: Model, piece: np.ndarray, ids: np.ndarray, room: np.ndarray) -> int:
    """Write a piece's ids, and give their number: at most one more than its bytes.

    `room` is a `scratch` for pieces of its size.
    """
    if model.kind == WORD_PIECE:
        return _word_piece(model, piece, ids)
    if model.kind == UNIGRAM:
        return _unigram(model, piece, ids, room)
    whole = _whole(model.tokens, piece, model.unknown)
    if whole == MISSING:
        return _merged(model.letters, model.merges, piece, ids, room)
    ids[0] = whole
    return 1


@part
def _node(edges: np.ndarray, piece: np.ndarray) -> int:
    node = at = 0
    while at < len(piece) and node != MISSING:
        node, at = child(edges, node, piece[at]), at + 1
    return node


@part
def _whole(tokens: lookup.Trie, piece: np.ndarray, otherwise: int) -> Any:
    node = _node(tokens.edges, piece)
    return otherwise if node == MISSING or tokens.values[node] == MISSING else tokens.values[node]


@part
def _word_piece(model: Model, piece: np.ndarray, ids: np.ndarray) -> int:
    """The longest token that fits, again and again. If none does, the whole word is unknown."""
    edges, values = model.tokens
    start = count = characters = root = 0
    for byte in piece:
        characters += byte & 0xC0 != 0x80
    while start < len(piece):
        node, at, end = root, start, start
        while at < len(piece) and node != MISSING:
            node, at = child(edges, node, piece[at]), at + 1
            if node != MISSING and values[node] != MISSING:
                ids[count], end = values[node], at
        if end == start or characters > model.longest:
            ids[0] = model.unknown
            return 1
        root = root or _node(edges, model.prefix)
        start, count = end, count + 1
    return count


@part
def _unigram(model: Model, piece: np.ndarray, ids: np.ndarray, room: np.ndarray) -> int:
    """The tokens with the best sum of scores. Of equal sums, the first that was found stays."""
    edges, values = model.tokens
    scores, size = model.scores, len(model.prefix) + len(piece)
    # For each byte, the best sum that ends before it, and the size and id of that sum's last token.
    best, spans, tokens = room.view(np.float64), room[size + 1 :], room[2 * size + 2 :]
    word, best[0] = room[3 * size + 3 :], 0.0
    for at in range(size):
        word[at] = model.prefix[at] if at < len(model.prefix) else piece[at - len(model.prefix)]
        spans[at + 1] = 0
    start = 0
    while start < size:
        after = start + 1
        while after < size and word[after] & 0xC0 == 0x80:
            after += 1
        node, end, known = 0, start, False
        while end < size and node != MISSING:
            node, end = child(edges, node, word[end]), end + 1
            if node != MISSING and values[node] != MISSING:
                score, known = best[start] + scores[values[node]], known or end == after
                if not spans[end] or score > best[end]:
                    best[end], spans[end], tokens[end] = score, end - start, values[node]
        score = best[start] + scores[-1]
        if not known and (not spans[after] or score > best[after]):
            best[after], spans[after], tokens[after] = score, after - start, model.unknown
        start = after
    end, count = size, 0
    while end:
        start, token = end - spans[end], tokens[end]
        if token == model.unknown:  # A run of unknown characters is one token.
            while start and tokens[start] == token:
                start -= spans[start]
            token = _whole(model.tokens, word[start:end], token)
        ids[count], count, end = token, count + 1, start
    for at in range(count // 2):
        ids[at], ids[count - 1 - at] = ids[count - 1 - at], ids[at]
    return count


@part
def _merged(letters: np.ndarray, merges: np.ndarray, piece: np.ndarray, ids: Any, room: Any) -> int:
    """Merge the pair of the lowest rank, and of those the leftmost, until none is left."""
    size = len(piece)
    # A token is kept at its first byte, with its neighbours and its merge with the next.
    token, before, after, merge = room, room[size:], room[2 * size :], room[3 * size :]
    heap, waiting, long = room[4 * size :], 0, size > _SHORT
    for at in range(size):
        token[at], before[at], after[at] = letters[piece[at]], at - 1, at + 1
    merge[size - 1] = MISSING
    for at in range(size - 1):
        merge[at] = get(merges, token[at] << 32 | token[at + 1])
        waiting = _push(heap, waiting, merge[at] if long else MISSING, at)
    while True:
        first = heap[0] if waiting else _lowest(merge, size)
        if first < 0:
            break
        if waiting:
            waiting -= 1
            _sink(heap, waiting)
        at = first & _LOW
        if merge[at] >> 32 != first >> 32:
            continue  # One of the two has been merged with another since.
        gone = after[at]
        token[at], after[at] = merge[at] & _LOW, after[gone]
        merge[at] = merge[gone] = MISSING
        if after[at] < size:
            before[after[at]] = at
            merge[at] = get(merges, token[at] << 32 | token[after[at]])
            waiting = _push(heap, waiting, merge[at] if long else MISSING, at)
        left = before[at]
        if left >= 0:
            merge[left] = get(merges, token[left] << 32 | token[at])
            waiting = _push(heap, waiting, merge[left] if long else MISSING, left)
    at = count = 0
    while at < size:
        ids[count], count, at = token[at], count + 1, after[at]
    return count


@part
def _lowest(merge: np.ndarray, size: int) -> Any:
    """What would be at the top of the heap. `MISSING`, taken as unsigned, comes last."""
    lowest = np.uint64(MISSING)
    for at in range(size):
        lowest = min(lowest, np.uint64(merge[at] & ~_LOW | at))
    return np.int64(lowest)


@part
def _push(heap: np.ndarray, size: int, merge: int, at: int) -> int:
    if merge != MISSING:
        item, place = merge & ~_LOW | at, size
        while place and heap[(place - 1) >> 1] > item:
            heap[place], place = heap[(place - 1) >> 1], (place - 1) >> 1
        heap[place] = item
    return size + (merge != MISSING)


@part
def _sink(heap: np.ndarray, size: int) -> None:
    """Fill the top of a heap with the item that lies just past its end."""
    item, place, below = heap[size], 0, 1
    while below < size:
        below += heap[below + 1] < heap[below]
        if heap[below] >= item:
            break
        heap[place], place, below = heap[below], below, 2 * below + 1
    heap[place] = item
