"""More views of each token, for models that mix word vectors, characters and subwords.

The vocabularies are those of the `nli-hdf5` layout.
"""

import io
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import xxhash

from shardmill.ingest.batch_steps import extended
from shardmill.ingest.source import Source
from shardmill.readers.text.nli_layout import (
    CHAR_DICT,
    CHAR_TABLE,
    FULL_DICT,
    WORD_DICT,
    dictionary_file,
)
from shardmill.store.columns import Ragged, Traits
from shardmill.text import steps, vectors
from shardmill.text.options import Tokenizing
from shardmill.text.tokenizer import Tokenizer

BUCKETS = 100
RESERVED = ("<blank>", "[CLS]", "[SEP]", *(f"<oov{number}>" for number in range(BUCKETS)))
_NEVER_RARE = 10_000_000


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[str]
    counts: list[int]

    @classmethod
    def fit(
        cls, tokenizer: Tokenizer, seen: np.ndarray, allowed: Collection[str] | None = None
    ) -> "Vocabulary":
        """The `allowed` tokens that were `seen`, most frequent first."""
        spellings, marks = tokenizer.tokens(), (tokenizer.start, tokenizer.separator)
        kept = [
            number
            for number in np.argsort(-seen, kind="stable")[: np.count_nonzero(seen)].tolist()
            if number not in marks
            and spellings[number] not in RESERVED
            and (allowed is None or spellings[number] in allowed)
        ]
        marked = [0 if number is None else int(seen[number]) for number in marks]
        counts = [0, *marked, *[_NEVER_RARE] * BUCKETS, *seen[kept].tolist()]
        return cls([*RESERVED, *(spellings[number] for number in kept)], counts)

    def alphabet(self) -> list[str]:
        """The characters of the tokens in order of id: 0 pads, and 1 is unknown."""
        return ["<blank>", "<unk>", *dict.fromkeys("".join(self.tokens))]


def lookup(tokenizer: Tokenizer, tokens: Sequence[str]) -> np.ndarray:
    """The id among `tokens` of each of the tokenizer's ids. The others share the buckets."""
    known = {token: number for number, token in enumerate(tokens) if token not in RESERVED}
    ids = [
        known.get(token) or 3 + xxhash.xxh3_64_intdigest(token.encode()) % BUCKETS
        for token in tokenizer.tokens()
    ]
    for number, place in ((tokenizer.start, 1), (tokenizer.separator, 2)):
        if number is not None:
            ids[number] = place
    return np.array(ids, np.min_scalar_type(len(tokens) - 1))


def spell(tokens: Sequence[str], alphabet: Sequence[str], width: int) -> np.ndarray:
    """The first `width` characters of each token, as ids in `alphabet`."""
    ids = {char: number for number, char in enumerate(alphabet)}
    table = np.zeros((len(tokens), width), np.min_scalar_type(len(alphabet) - 1))
    for row, token in zip(table, tokens, strict=True):
        row[: len(token)] = [ids.get(char, 1) for char in token[:width]]
    return table


def occurrences(columns: Iterable[np.ndarray], size: int) -> np.ndarray:
    return sum((np.bincount(ids, minlength=size) for ids in columns), np.zeros(size, np.int64))


@dataclass(frozen=True)
class Streams:
    """Looks each id up in tables. `premise_ids` gives `premise_chars`, `input_ids` `chars`."""

    sources: Mapping[str, Traits]
    tables: Mapping[str, np.ndarray]

    @property
    def traits(self) -> dict[str, Traits]:
        return {
            _name(source, stream): replace(traits, pad=0, mask=None)
            for source, traits in self.sources.items()
            for stream in self.tables
        }

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        made = {}
        for source in self.sources:
            ids = steps.ragged(batch, source)
            for stream, table in self.tables.items():
                made[_name(source, stream)] = Ragged(table[ids.values], ids.offsets)
        return extended(batch, made)


def fit(
    tokenizer: Tokenizer,
    seen: np.ndarray,
    sources: Mapping[str, Traits],
    options: Tokenizing,
    vector_file: Path | None,
    source: Source,
) -> Streams:
    """Fit the vocabularies on how often train has each id, and give `source` their files."""
    found = None
    if vector_file and "word_ids" in options.streams:
        spellings = tokenizer.tokens()
        wanted = {spellings[number] for number in np.flatnonzero(seen)}
        found = vectors.read_vectors(vector_file, options.vectors_encoding, wanted)
    words, full = Vocabulary.fit(tokenizer, seen, found), Vocabulary.fit(tokenizer, seen)
    if found:
        vectors.save(source, words.tokens, found, 0)
    source.assets |= dictionaries(words, full, options.token_chars)
    # From the tokenizer's own spelling, so that a token that train lacks keeps its characters.
    chars = spell(tokenizer.tokens(), full.alphabet(), options.token_chars)
    tables = {
        "word_ids": lookup(tokenizer, words.tokens),
        "full_ids": lookup(tokenizer, full.tokens),
        "chars": chars,
    }
    sizes = {"word_ids": words.tokens, "full_ids": full.tokens, "chars": full.alphabet()}
    source.attributes["stream_sizes"] = {name: len(sizes[name]) for name in options.streams}
    return Streams(sources, {name: tables[name] for name in options.streams})


def dictionaries(words: Vocabulary, full: Vocabulary, width: int = 16) -> dict[str, bytes]:
    """The vocabulary files of the `nli-hdf5` layout, by name."""
    alphabet, table = full.alphabet(), io.BytesIO()
    with h5py.File(table, "w") as file:
        chars = spell(["", *full.tokens[1:]], alphabet, width)
        file.create_dataset("char_idx", data=chars.astype(np.int64), track_times=False)
    return {
        WORD_DICT: dictionary_file(words.tokens, words.counts),
        FULL_DICT: dictionary_file(full.tokens, full.counts),
        CHAR_DICT: "".join(f"{char}\t{n}\n" for n, char in enumerate(alphabet)).encode(),
        CHAR_TABLE: table.getvalue(),
    }


def _name(source: str, stream: str) -> str:
    return stream if source == steps.INPUT_IDS else source.removesuffix("ids") + stream
