"""Take other clients' words out of what is stored beside a silo's rows.

An id that the client's rows do not use keeps its place, with a placeholder for its token and zeros
for its vector and its characters. So every silo fits one model.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Sequence
from pathlib import Path

import h5py
import numpy as np

from shardmill.api.dataset import Dataset
from shardmill.ingest.source import LABEL, Source
from shardmill.readers.text import nli_layout
from shardmill.readers.text.nli_layout import (
    CHAR_DICT,
    CHAR_TABLE,
    FULL_DICT,
    WORD_DICT,
    WORD_VECTORS,
)
from shardmill.text.fitted import PAD, SEPARATOR, UNKNOWN
from shardmill.text.steps import INPUT_IDS
from shardmill.text.streams import RESERVED
from shardmill.text.tokenizer import TOKENIZER
from shardmill.text.vectors import VECTORS

_TOKENS = "tokenizer.json"


def keep_own_tokens(
    source: Source, data: Dataset, count_ids: Callable[[Collection[str]], Counter[int]]
) -> None:
    """Rewrite what `source` has copied from `data`. `count_ids` reads the client's columns."""
    facts, assets = data.attributes, source.assets

    def used(stream: str) -> Counter[int]:
        names = [INPUT_IDS if stream == "ids" else stream]
        names += [LABEL] if "windows" in facts else []
        return count_ids(names + [f"{text}_{stream}" for text in facts.get("texts", ())])

    if "rules" in facts:  # They are numbered from 1.
        source.attributes["rules"] = hidden(facts["rules"], {n - 1 for n in count_ids(["rule"])})
    assets.pop(nli_layout.LABEL_DICT, None)  # It counts all clients' labels.
    tokenized = TOKENIZER in assets
    if tokenized:
        token_ids = used("ids")
        _prune_tokenizer(source, data, token_ids)

    kept = {}
    for stream, name in (("word_ids", WORD_DICT), ("full_ids", FULL_DICT)):
        counts = used(stream) if name in assets or stream in facts.get("stream_sizes", ()) else {}
        kept[stream] = set(counts)
        if name in assets:
            tokens = nli_layout.read_dictionary(data.asset(name))
            if tokenized:  # The stream may not be stored.
                spellings = data.tokenizer.convert_ids_to_tokens(list(token_ids))
                own = Counter(dict(zip(spellings, token_ids.values(), strict=True)))
                counts = {n: own[token] for n, token in enumerate(tokens) if own[token]}
            kept[stream] = {*counts, *(n for n, token in enumerate(tokens) if token in RESERVED)}
            times = [counts.get(number, 0) for number in range(len(tokens))]
            assets[name] = nli_layout.dictionary_file(hidden(tokens, kept[stream]), times)
    if VECTORS in assets and "word_ids" in facts.get("stream_sizes", ()):
        assets[VECTORS] = _vector_file(data.asset(VECTORS), kept["word_ids"])
    if WORD_VECTORS in assets:
        assets[WORD_VECTORS] = _table_file(data.asset(WORD_VECTORS), "word_vecs", kept["word_ids"])
    if CHAR_TABLE in assets:
        assets[CHAR_TABLE] = _table_file(data.asset(CHAR_TABLE), "char_idx", kept["full_ids"])
    if CHAR_DICT in assets:
        chars = {0, 1, *used("chars")}  # Padding, and the unknown character.
        if isinstance(table := assets.get(CHAR_TABLE), bytes):
            with h5py.File(io.BytesIO(table)) as file:
                chars.update(np.unique(file["char_idx"]).tolist())
        assets[CHAR_DICT] = _character_file(data.asset(CHAR_DICT), chars)


def _prune_tokenizer(source: Source, data: Dataset, used: Collection[int]) -> None:
    """Only a fitted vocabulary comes from the rows: not a pretrained one, nor an `alphabet`."""
    folder = data.asset(TOKENIZER)
    if not (folder / _TOKENS).exists():
        return
    content = json.loads((folder / _TOKENS).read_bytes())
    ids = content["model"].get("vocab")
    if content["model"].get("type") != "WordLevel" or ids.get(PAD, 0) > 0:
        return
    specials = [PAD, UNKNOWN, SEPARATOR, content["model"]["unk_token"]]
    specials += [token["content"] for token in content["added_tokens"] if token["special"]]
    kept = {*used, *(ids[token] for token in specials if token in ids)}
    tokens = hidden(sorted(ids, key=ids.get), kept)
    content["model"]["vocab"] = {token: number for number, token in enumerate(tokens)}
    del source.assets[TOKENIZER]
    source.assets |= {f"{TOKENIZER}/{file.name}": file for file in folder.iterdir()}
    source.assets[f"{TOKENIZER}/{_TOKENS}"] = json.dumps(content, ensure_ascii=False).encode()
    if data.classes and "windows" in data.attributes:  # The next character is a window's class.
        source.classes = tokens
    if VECTORS in source.assets and "word_ids" not in data.attributes.get("stream_sizes", ()):
        source.assets[VECTORS] = _vector_file(data.asset(VECTORS), kept)


def _placeholder(number: int) -> str:
    return f"<unused{number}>"


def hidden(tokens: Sequence[str], kept: Container[int]) -> list[str]:
    return [token if n in kept else _placeholder(n) for n, token in enumerate(tokens)]


def _zeroed(rows: np.ndarray, kept: Collection[int]) -> np.ndarray:
    rows[~np.isin(np.arange(len(rows)), list(kept))] = 0
    return rows


def _vector_file(path: Path, kept: Collection[int]) -> bytes:
    np.save(content := io.BytesIO(), _zeroed(np.load(path), kept))
    return content.getvalue()


def _table_file(path: Path, key: str, kept: Collection[int]) -> bytes:
    content = io.BytesIO()
    with nli_layout.Arrays.open(path) as arrays, h5py.File(content, "w") as file:
        rows = arrays.dataset(key, 2, "iuf")[:]
        file.create_dataset(key, data=_zeroed(rows, kept), track_times=False)
    return content.getvalue()


def _character_file(path: Path, kept: Container[int]) -> bytes:
    """Its entries are a character, a tab or a space, and an id, each ending a line."""
    entries = re.findall(rb"(.+?)[ \t]([0-9]+)\r?(?:\n|\Z)", path.read_bytes(), re.DOTALL)
    return b"".join(
        b"%s\t%s\n" % (char if int(n) in kept else _placeholder(int(n)).encode(), n)
        for char, n in entries
    )
