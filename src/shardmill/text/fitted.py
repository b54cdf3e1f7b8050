"""Word and character tokenizers, whose vocabularies come from the train split.

Both are saved as `tokenizers` files, so a dataset's tokenizer is always a transformers one.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from shardmill.ingest.arrow import from_arrow
from shardmill.ingest.executor import thread_map
from shardmill.store.checksums import describe_file
from shardmill.store.columns import Ragged
from shardmill.text.options import Fitted
from shardmill.text.pieces.encoder import encoder, whole_texts
from shardmill.text.spans import take
from shardmill.text.template import Template
from shardmill.text.tokenizer import Tokenizer

PAD, UNKNOWN, SEPARATOR = "<pad>", "<unk>", "<sep>"
_MOST_UNITS = 200_000


@dataclass(frozen=True)
class Splitter:
    """How text falls into tokens."""

    characters: bool
    lowercase: bool
    punctuation: bool

    def backend(self, tokens: Iterable[str] = ()) -> Any:
        vocabulary = {token: number for number, token in enumerate(tokens)}
        backend = tokenizers.Tokenizer(models.WordLevel(vocabulary, UNKNOWN))
        # A word is one word whether its accents are composed or, as macOS writes them, apart.
        steps: list[Any] = [] if self.characters else [normalizers.NFC()]
        steps += [normalizers.Lowercase()] if self.lowercase else []
        if steps:
            backend.normalizer = normalizers.Sequence(steps)
        if self.characters:
            backend.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex(r"[\s\S]"), "isolated")
            backend.decoder = decoders.Fuse()
        elif self.punctuation:
            backend.pre_tokenizer = pre_tokenizers.Whitespace()
        else:
            backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return backend

    def count_units(self, texts: pa.Array) -> dict[str, int]:
        """How often each run between spaces, or each character, occurs. No token crosses one."""
        if self.characters:
            return _count_characters(_code_points(texts).values)
        units, counts = pc.ascii_split_whitespace(texts).flatten().value_counts().flatten()
        return dict(zip(units.to_pylist(), counts.to_pylist(), strict=True))

    def count(self, columns: Iterable[pa.Array]) -> Counter[str]:
        """How often each token occurs."""
        backend, tokens, units = self.backend(), Counter[str](), Counter[str]()
        normalize = backend.normalizer.normalize_str if backend.normalizer is not None else str
        split = backend.pre_tokenizer.pre_tokenize_str

        def settle() -> None:
            for unit, count in units.items():
                for token, _ in split(normalize(unit)):
                    tokens[token] += count
            units.clear()

        for counted in thread_map(self.count_units, columns):
            units.update(counted)
            if len(units) > _MOST_UNITS:
                settle()
        settle()
        return tokens


def fit(
    splitter: Splitter, counts: Counter[str], options: Fitted, joins: bool, folder: Path
) -> Tokenizer:
    """Make a vocabulary of train's `counts`, and save it in `folder`.

    It has a separator if it `joins` texts.
    """
    specials = [PAD, UNKNOWN, SEPARATOR] if joins else [PAD, UNKNOWN]
    if options.alphabet:
        tokens = [*options.alphabet, *specials]
    else:
        kept = [t for t, n in counts.items() if n >= options.min_count and t not in specials]
        tokens = specials + sorted(kept, key=lambda token: (-counts[token], token))
        tokens = tokens[: options.max_size]
    folder.mkdir(parents=True)
    backend = splitter.backend(tokens)
    if joins:
        backend.post_processor = processors.TemplateProcessing(
            "$A", f"$A {SEPARATOR} $B:0", [(SEPARATOR, tokens.index(SEPARATOR))]
        )
    backend.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **dict(zip(["pad_token", "unk_token", "sep_token"], specials, strict=False)),
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1) + "\n")
    file = folder / "tokenizer.json"
    return _open(splitter, joins, file, describe_file(file))


@lru_cache(maxsize=2)
def _open(splitter: Splitter, joins: bool, file: Path, version: object) -> Tokenizer:
    backend: Any = tokenizers.Tokenizer.from_file(str(file))
    size = backend.get_vocab_size()
    separator = backend.token_to_id(SEPARATOR) if joins else None
    dtype = np.min_scalar_type(size - 1)
    texts = partial(_spelled, backend, dtype) if splitter.characters else encoder(backend, dtype)
    return Tokenizer(
        texts=texts,
        words=texts,
        template=partial(Template.plain, separator=separator),
        target_template=partial(Template.plain, 1),
        tokens=lambda: [backend.id_to_token(number) for number in range(size)],
        size=size,
        pad=backend.token_to_id(PAD),
        unknown=backend.token_to_id(UNKNOWN),
        separator=separator,
        reopen=(_open, (splitter, joins, file, version)),
    )


def _code_points(texts: pa.Array) -> Ragged:
    text = cast(Ragged, from_arrow(texts))
    if text.values.max(initial=0) < 0x80:
        return text
    codes = np.frombuffer(str(text.values.data, "utf-8").encode("utf-32-le"), "<u4")
    return Ragged.from_lengths(codes, np.asarray(pc.utf8_length(texts).fill_null(0)))


def _count_characters(codes: np.ndarray) -> dict[str, int]:
    counts, step = np.zeros(int(codes.max(initial=0)) + 1, np.int64), 1 << 20
    for start in range(0, len(codes), step):  # `bincount` widens its input to 8 bytes.
        counts += np.bincount(codes[start : start + step], minlength=len(counts))
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts)}


def _spelled(backend: Any, dtype: np.dtype, texts: pa.Array) -> Ragged:
    """The ids of texts, from those of their distinct characters."""
    codes = _code_points(texts)
    distinct = list(_count_characters(codes.values))
    ids, points = whole_texts(backend, distinct, dtype), list(map(ord, distinct))
    single = (ids.lengths == 1).all()  # In lower case, İ is two characters.
    table = np.zeros(max(points, default=0) + 1, dtype if single else np.int32)
    table[points] = ids.values if single else np.arange(len(points))
    if single:
        return Ragged(table[codes.values], codes.offsets)
    ids = take(ids, table[codes.values])
    return Ragged(ids.values, ids.offsets[codes.offsets])
