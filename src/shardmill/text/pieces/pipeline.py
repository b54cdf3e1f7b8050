"""Which tokenizers give a text the ids of its stretches, end to end.

A stretch ends only before a blank that stands alone between two visible characters and is a
grapheme of its own. `read` admits the pipelines in which no step reaches across such a cut.
"""

import json
from dataclasses import dataclass
from typing import Any

from shardmill.text.pieces import models
from shardmill.text.pieces.patterns import GPT2, LLAMA, QWEN, WORDS

# Each of these maps a character or a grapheme at a time, or reorders marks within a grapheme.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Lowercase", "StripAccents", "Precompiled"}
_LOCAL_NORMALIZERS |= {"NFC", "NFD", "NFKC", "NFKD"}
_SPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_PLAIN_MODELS = {"BPE", "Unigram", "WordLevel", "WordPiece"}
_AROUND = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?%s[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPLITS = {
    _AROUND % r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+": (LLAMA, "\u017f"),
    _AROUND % r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+": (QWEN, "\u017f"),
    _AROUND % r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+": (QWEN, "[\u017f\\p{M}]"),
}
"""The patterns of Llama 3, Qwen 2 and Qwen 3.5, with the characters that the kernel would get
wrong. The long s is one, as it matches `s` where case is ignored."""


@dataclass(frozen=True)
class Pipeline:
    pattern: int
    model: models.Model | None
    """None where only `tokenizers` can encode a stretch."""
    normalizers: frozenset[str]
    odd: str | None
    """A regular expression for the normalized characters that the pattern's kernel cannot take."""
    prefix_space: bool
    """Whether a text gets a blank before it."""


def read(backend: Any) -> Pipeline | None:
    """What a `tokenizers.Tokenizer` does, or None if it must be given whole texts."""
    normalizers = [step["type"] for step in _steps(backend.normalizer, "normalizers")]
    splitters = _steps(backend.pre_tokenizer, "pretokenizers")
    random = getattr(backend.model, "dropout", None) or getattr(backend.model, "alpha", None)
    if random or type(backend.model).__name__ not in _PLAIN_MODELS or not splitters:
        return None
    first, *later = splitters
    normalize = backend.normalizer.normalize_str if normalizers else str
    prefix, byte_level = "", _byte_level(first, later)
    if byte_level and set(normalizers) <= {"NFC"}:
        pattern, odd = byte_level
    elif _drops_spaces(first, later, normalizers) and normalize(" ") == " ":
        pattern, odd = WORDS, f"\\U{ord(later[0]['replacement']):08x}" if later else None
        prefix = "".join(s["replacement"] for s in later if s["prepend_scheme"] == "always")
    else:
        return None
    # Added tokens are found before anything else: none may hold or swallow the next blank.
    for token in backend.get_added_tokens_decoder().values():
        spelling = normalize(token.content) if token.normalized else token.content
        # A run of white space is never found at a lone blank, if nothing removes its neighbours.
        run = byte_level and token.content.isspace() and token.content != " "
        if token.rstrip or not spelling or (any(map(str.isspace, spelling)) and not run):
            return None
    model = models.read(json.loads(backend.model.__getstate__()), bool(byte_level), prefix)
    return Pipeline(
        pattern, model, frozenset(normalizers), odd, bool(first.get("add_prefix_space"))
    )


def _byte_level(first: dict[str, Any], later: list[Any]) -> tuple[int, str | None] | None:
    """No match of these patterns holds a blank after a visible character, or looks back."""
    if first["type"] == "ByteLevel":
        return (GPT2, None) if first["use_regex"] and not later else None
    rest = [(step["type"], step.get("use_regex"), step.get("add_prefix_space")) for step in later]
    isolates = (first["type"], first.get("behavior"), first.get("invert"))
    if isolates == ("Split", "Isolated", False) and rest == [("ByteLevel", False, False)]:
        return SPLITS.get(first["pattern"].get("Regex"))
    return None


def _drops_spaces(first: dict[str, Any], later: list[Any], normalizers: list[str]) -> bool:
    return (
        first["type"] in _SPACE_DROPPERS
        and set(normalizers) <= _LOCAL_NORMALIZERS
        # A later step would see the blank next to whatever the step before left of its neighbours.
        and "Precompiled" not in normalizers[1:]
        and len(later) <= 1
        and all(step["type"] == "Metaspace" and step["prepend_scheme"] != "first" for step in later)
    )


def _steps(component: Any, key: str) -> list[dict[str, Any]]:
    state = json.loads(component.__getstate__()) if component is not None else None
    return [] if state is None else state[key] if state["type"] == "Sequence" else [state]
