"""The ids of recent words."""

from array import array
from collections.abc import Callable, Iterable
from threading import Lock
from typing import cast

import numpy as np
import pyarrow as pa

from shardmill.ingest.arrow import from_arrow
from shardmill.store.columns import Ragged
from shardmill.text.spans import take

Encode = Callable[[list[str]], Iterable[list[int]]]

MOST_REMEMBERED = 200_000
LONGEST_REMEMBERED = 64


class Memory:
    """Remembers the ids of recent words, in bounded space. Safe to share among threads."""

    def __init__(self, encode: Encode) -> None:
        self._encode = encode
        self._known: dict[str, bytes] = {}
        self._lock = Lock()

    def words(self, words: pa.Array, dtype: np.dtype) -> Ragged:
        """The ids of each word."""
        coded = words.dictionary_encode()
        distinct = coded.dictionary.to_pylist()
        with self._lock:  # Or threads would all encode the same frequent words.
            known = self._known
            if len(known) > MOST_REMEMBERED:
                known.clear()
            new = [word for word in distinct if word not in known]
            encoded = (array("I", ids).tobytes() for ids in self._encode(new)) if new else ()
            known.update(zip(new, encoded, strict=True))
            found = list(map(known.__getitem__, distinct))
            for word in new:
                if len(word) > LONGEST_REMEMBERED:
                    del known[word]
        table = Ragged.from_lengths(
            np.frombuffer(b"".join(found), np.uint32).astype(dtype),
            np.fromiter(map(len, found), np.int64, len(found)) // 4,
        )
        return take(table, cast(np.ndarray, from_arrow(coded.indices)))

    def texts(self, words: pa.Array, firsts: np.ndarray, dtype: np.dtype) -> Ragged:
        """The ids of each text, from its `chunks`."""
        ids = self.words(words, dtype)
        return Ragged(ids.values, ids.offsets[firsts])
