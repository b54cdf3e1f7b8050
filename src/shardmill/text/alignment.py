"""Words as pieces, and the place of each word among them."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import from_arrow
from shardmill.store.columns import Ragged
from shardmill.text.spans import side_by_side
from shardmill.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Alignment:
    """Words and pieces are numbered through all rows of a batch. Every word has a piece."""

    pieces: Ragged
    """The ids of each row."""
    first_words: np.ndarray
    """The first word of each row, then the number of words."""
    first_pieces: np.ndarray
    """The first piece of each word, then the number of pieces."""

    def owners(self, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The word that each piece belongs to, and whether the piece is its first."""
        sizes = np.diff(self.first_pieces)
        words = np.repeat(np.arange(len(sizes)), sizes)[pieces]
        return words, self.first_pieces[words] == pieces


def align(tokenizer: Tokenizer, rows: pa.Array) -> Alignment:
    """Encode lists of words. A word that gives no piece becomes the unknown token."""
    pieces = tokenizer.words(rows.flatten())
    if (empty := pieces.lengths == 0).any():
        if tokenizer.unknown is None:
            word = rows.flatten()[empty.argmax()].as_py()
            raise ShardmillError(
                f"The word {word!r} gives no token, and the tokenizer has no unknown token to "
                "carry its label. Remove the word, or choose another tokenizer."
            )
        fillers = Ragged.from_lengths(np.full(empty.sum(), tokenizer.unknown), empty)
        pieces = side_by_side([pieces, fillers], len(pieces), tokenizer.dtype)
    first_words = cast(np.ndarray, from_arrow(rows.offsets)).astype(np.int64)
    first_words -= first_words[0]
    return Alignment(
        Ragged(pieces.values, pieces.offsets[first_words]), first_words, pieces.offsets
    )
