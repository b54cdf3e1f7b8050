"""Pretrained word vectors in the text format of GloVe, fastText and word2vec."""

import io
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import Source
from shardmill.readers.text import line_files

VECTORS = "vectors.npy"


def read_vectors(path: Path, encoding: str, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """The first vector of each wanted token that has one."""
    found: dict[str, np.ndarray] = {}
    width = 0
    for number, line in enumerate(line_files.lines(path, encoding, "vectors_encoding"), 1):
        token, _, rest = line.replace("\t", " ", 1).partition(" ")
        if width and (token not in wanted or token in found):
            continue
        fields = rest.split()
        if not line.strip() or (not width and re.fullmatch(r"\d+ \d+", line.strip())):
            continue  # fastText starts with the matrix's size.
        width = width or len(fields)
        if len(fields) > width and _vector(fields[:-width]) is None:
            continue  # GloVe has a few tokens with spaces, such as "at name@domain.com".
        vector = _vector(fields)
        if vector is None or len(fields) != width or not width:
            raise ShardmillError(
                f"{path}, line {number}: expected a token and {width or 'some'} numbers, "
                "parted by spaces. Give vectors in GloVe's text format."
            )
        if token in wanted:
            found[token] = vector
    if not found:
        raise ShardmillError(
            f"{path} has a vector for none of the tokens. Check `vectors` and `lowercase`."
        )
    return found


def save(source: Source, tokens: Sequence[str], found: Mapping[str, np.ndarray], pad: int) -> None:
    """Give `source` an `.npy` file with a row for each token.

    Padding is zero. A token with no vector gets fixed noise of the others' spread.
    """
    known = np.stack(list(found.values()))
    # Unlike `Generator`, this class keeps its streams in every NumPy release.
    noise = np.random.RandomState(0).standard_normal((len(tokens), known.shape[1]))
    rows = (noise * float(f"{known.std(dtype=np.float64):.3g}")).astype("<f4")
    for number, token in enumerate(tokens):
        if token in found:
            rows[number] = found[token]
    rows[pad] = 0
    np.save(file := io.BytesIO(), rows)
    source.assets[VECTORS] = file.getvalue()
    source.counts["tokens with no vector"] = sum(token not in found for token in tokens)


def _vector(fields: list[str]) -> np.ndarray | None:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(fields, np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None
