"""Tokenize each distinct word once, where that provably gives the ids of the whole text.

Text is cut only before a space that stands alone between two visible characters and is a
grapheme of its own. `is_exact` admits the pipelines in which no step reaches across such a cut.
Where `cutter` finds it safe, text is also cut before punctuation and Chinese characters.
"""

import json
import string
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
import regex

from shardmill.ingest.arrow import from_arrow
from shardmill.store.columns import Ragged
from shardmill.text.memory import Encode

# Each of these maps a character or a grapheme at a time, or reorders marks within a grapheme.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "StripAccents", "Precompiled"}
_LOCAL_NORMALIZERS |= {"NFC", "NFD", "NFKC", "NFKD"}
# Those of Llama 3, Qwen 2 and Qwen 3.5. As with GPT-2's, no match holds a space after a visible
# character, or looks back.
_PATTERNS = {
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{word}[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for word in (
        r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+",
        r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+",
        r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+",
    )
}
_SPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_PLAIN_MODELS = {"BPE", "Unigram", "WordLevel", "WordPiece"}


def is_exact(backend: Any) -> bool:
    """Whether a `tokenizers.Tokenizer` encodes a text as it does the text's chunks."""
    normalizers = _steps(backend.normalizer, "normalizers")
    splitters = _steps(backend.pre_tokenizer, "pretokenizers")
    normalize = backend.normalizer.normalize_str if normalizers else str
    random = getattr(backend.model, "dropout", None) or getattr(backend.model, "alpha", None)
    if random or type(backend.model).__name__ not in _PLAIN_MODELS or not splitters:
        return False
    first, *later = splitters
    keeps_spaces = _splits_like_gpt(first, later)
    # Added tokens are found before anything else: none may hold or swallow the next space.
    for token in backend.get_added_tokens_decoder().values():
        spelling = token.content + (normalize(token.content) if token.normalized else "")
        # A run of white space is never found at a lone space, if nothing removes its neighbours.
        run = keeps_spaces and token.content.isspace() and token.content != " "
        if token.rstrip or (any(map(str.isspace, spelling)) and not run):
            return False
    if keeps_spaces:
        return all(step["type"] == "NFC" for step in normalizers)
    return (
        first["type"] in _SPACE_DROPPERS
        and all(step["type"] in _LOCAL_NORMALIZERS for step in normalizers)
        # A later step would see the space next to whatever the step before left of its neighbours.
        and all(step["type"] != "Precompiled" for step in normalizers[1:])
        and normalize(" ") == " "
        and all(step["type"] == "Metaspace" and step["prepend_scheme"] != "first" for step in later)
    )


def _splits_like_gpt(first: dict[str, Any], later: list[dict[str, Any]]) -> bool:
    if first["type"] == "ByteLevel":
        return first["use_regex"] and not later
    return (
        first["type"] == "Split"
        and first["pattern"].get("Regex") in _PATTERNS
        and (first["behavior"], first["invert"]) == ("Isolated", False)
        and [step["type"] for step in later] == ["ByteLevel"]
    )


def cutter(backend: Any) -> Callable[[pa.Array], tuple[pa.Array, np.ndarray]]:
    """`chunks` with all the cuts that are safe in a backend that `is_exact`.

    More cuts leave far fewer distinct chunks.
    """
    first, *later = _steps(backend.pre_tokenizer, "pretokenizers")
    normalizers = _steps(backend.normalizer, "normalizers")
    added = backend.get_added_tokens_decoder().values()
    if (
        first["type"] == "WhitespaceSplit"
        or first.get("add_prefix_space")
        or (later and first["type"] != "Split")
        or any(step["type"] == "Precompiled" for step in normalizers)
        or any(token.single_word or not token.content.isascii() for token in added)
    ):
        return chunks
    marks = "".join(mark for mark in ',.;:!?)"' if not any(mark in t.content for t in added))
    # BERT's normalizer puts spaces around each Chinese character.
    han = any(step.get("handle_chinese_chars") for step in normalizers)
    return partial(chunks, marks=marks, han=han)


def with_whole_words(backend: Any, encode: Encode) -> Encode:
    """`encode`, but BERT's plain words are looked up: WordPiece tries the whole word first."""
    parts = [
        type(part).__name__ for part in (backend.normalizer, backend.pre_tokenizer, backend.model)
    ]
    added = backend.get_added_tokens_decoder().values()
    if parts != ["BertNormalizer", "BertPreTokenizer", "WordPiece"] or not all(
        set(token.content) & set(string.punctuation) for token in added
    ):
        return encode
    fold = str.lower if backend.normalizer.lowercase else str
    ids = {
        token: [number]
        for token, number in backend.get_vocab(with_added_tokens=False).items()
        if token.isalnum() and len(token) <= backend.model.max_input_chars_per_word
    }

    def looked_up(words: list[str]) -> Iterable[list[int]]:
        found = [word.isascii() and ids.get(fold(word).lstrip(" ")) for word in words]
        others = iter(encode([word for word, hit in zip(words, found, strict=True) if not hit]))
        return [hit or next(others) for hit in found]

    return looked_up


def chunks(texts: pa.Array, marks: str = "", han: bool = False) -> tuple[pa.Array, np.ndarray]:
    """The chunks of all texts, and the first chunk of each text followed by their number.

    Each of `marks` starts a chunk after an ASCII letter or digit, and with `han` so does every
    character from U+4E00 to U+9FFF.
    """
    text = cast(Ragged, from_arrow(texts))
    data = text.values
    spaces = np.flatnonzero(data[1:-1] == ord(" ")) + 1
    cut = np.zeros(len(data) + 1, bool)
    cut[spaces[_may_end(data, spaces - 1) & _may_start(data, spaces + 1)]] = True
    cut[text.offsets - 1] = False  # What follows a text's last space is another text.
    if marks:
        places = np.flatnonzero(_among(marks).take(data[1:])) + 1
        cut[places[_among(string.ascii_letters + string.digits)[data[places - 1]]]] = True
    if han:
        places = np.flatnonzero(data - np.uint8(0xE4) <= 5)
        cut[places[(data[places] > 0xE4) | (data[places + 1] >= 0xB8)]] = True
    cut[text.offsets] = True
    edges = np.flatnonzero(cut)
    found = pa.LargeStringArray.from_buffers(len(edges) - 1, *map(pa.py_buffer, (edges, data)))
    return found, edges.searchsorted(text.offsets)


def _steps(component: Any, key: str) -> list[dict[str, Any]]:
    state = json.loads(component.__getstate__()) if component is not None else None
    return [] if state is None else state[key] if state["type"] == "Sequence" else [state]


@cache
def _among(characters: str) -> np.ndarray:
    return np.isin(np.arange(256), list(characters.encode()))


def _may_end(data: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Whether the character whose last byte is at each place may stand before a cut."""
    for _ in range(2):
        lasts = lasts - (data[lasts] & 0xC0 == 0x80)
    return _matches(data, lasts, r"[^\s\p{C}\p{GCB=Prepend}]")


def _may_start(data: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    return _matches(data, firsts, r"[^\s\p{C}\p{M}\p{GCB=Extend}\p{GCB=SpacingMark}]")


def _matches(data: np.ndarray, firsts: np.ndarray, pattern: str) -> np.ndarray:
    """Whether the UTF-8 character at each place is below U+10000 and matches `pattern`."""
    leads = data[firsts]
    found = (leads > 0x20) & (leads < 0x7F)
    wide = np.flatnonzero((leads >= 0xC0) & (leads < 0xF0))
    if len(wide):
        a, b, c = (data.take(firsts[wide] + n, mode="clip").astype(np.int32) for n in range(3))
        two = (a & 0x1F) << 6 | b & 0x3F
        found[wide] = _table(pattern)[np.where(a < 0xE0, two, two << 6 | c & 0x3F)]
    return found


@cache
def _table(pattern: str) -> np.ndarray:
    table = np.zeros(0x10000, bool)
    for run in regex.finditer(f"{pattern}+", "".join(map(chr, range(0x10000)))):
        table[run.start() : run.end()] = True
    return table
