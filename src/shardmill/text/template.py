"""Where a model wants its special tokens, and how its texts share a length limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import Ragged
from shardmill.text.spans import side_by_side, spans


@dataclass(frozen=True)
class Template:
    """The slots of a row in order: each a special token's id, or None for the next text."""

    slots: tuple[int | None, ...]
    types: tuple[int, ...]
    """The token type of each slot."""

    @classmethod
    def plain(cls, texts: int, separator: int | None = None) -> "Template":
        later = (None,) if separator is None else (separator, None)
        slots = (None, *later * (texts - 1))
        return cls(slots, (0,) * len(slots))

    @classmethod
    def learn(cls, tokenizer: Callable[..., Any], texts: int) -> "Template":
        """The template of a transformers tokenizer, read off a sample.

        Texts after the second are joined on as the second is to the first.
        """
        sample = ["a", "b"][:texts]
        row = tokenizer(*sample, return_special_tokens_mask=True, return_token_type_ids=True)
        sizes = [len(tokenizer(text, add_special_tokens=False)["input_ids"]) for text in sample]
        owners = iter([number for number, size in enumerate(sizes) for _ in range(size)])
        keys = [
            -1 - place if special else next(owners)
            for place, special in enumerate(row["special_tokens_mask"])
        ]
        firsts = [next(group)[0] for _, group in groupby(enumerate(keys), lambda pair: pair[1])]
        parts = [
            (row["input_ids"][place] if keys[place] < 0 else None, row["token_type_ids"][place])
            for place in firsts
        ]
        places = [place for place, (slot, _) in enumerate(parts) if slot is None]
        if len(places) != len(sample):
            raise ShardmillError("The tokenizer gives no token for a letter. Choose another.")
        if texts > 2:
            first, second = places
            more = [(slot, parts[second][1]) for slot, _ in parts[first + 1 : second + 1]]
            parts[second + 1 : second + 1] = more * (texts - 2)
        return cls(tuple(slot for slot, _ in parts), tuple(kind for _, kind in parts))

    def room(self, max_length: int | None, option: str = "max_length") -> int | None:
        """The tokens that a limit, set as `option`, leaves for text."""
        texts = self.slots.count(None)
        specials = len(self.slots) - texts
        if max_length is not None and max_length < specials + texts:
            raise ShardmillError(
                f"`{option}: {max_length}` leaves no room for text beside {specials} special "
                f"tokens. Make it {specials + texts} or more."
            )
        return None if max_length is None else max_length - specials

    def join(self, texts: Sequence[Ragged], dtype: np.dtype, filler: int | None = None) -> Ragged:
        """Rows with their special tokens, or with `filler` in the place of each."""
        remaining = iter(texts)
        parts = [
            next(remaining) if slot is None else slot if filler is None else filler
            for slot in self.slots
        ]
        return side_by_side(parts, len(texts[0]), dtype)

    def split(self, rows: Ragged, lengths: np.ndarray) -> list[Ragged]:
        """The texts that `join` was given, from their lengths as [row, text]."""
        widths = self.widths(lengths)
        starts = rows.offsets[:-1, None] + np.cumsum(widths, axis=1) - widths
        places = [place for place, slot in enumerate(self.slots) if slot is None]
        return [spans(rows.values, starts[:, place], widths[:, place]) for place in places]

    def strip(self, rows: Ragged) -> Ragged:
        """Rows of a single text without their special tokens."""
        return self.split(rows, rows.lengths[:, None] - (len(self.slots) - 1))[0]

    def widths(self, lengths: np.ndarray) -> np.ndarray:
        """The tokens in each slot as [row, slot], from the lengths of texts as [row, text]."""
        widths = np.ones((len(lengths), len(self.slots)), np.int64)
        widths[:, [slot is None for slot in self.slots]] = lengths
        return widths

    def token_types(self, lengths: np.ndarray) -> Ragged:
        widths = self.widths(lengths)
        types = np.tile(np.array(self.types, np.uint8), len(widths))
        return Ragged.from_lengths(np.repeat(types, widths.reshape(-1)), widths.sum(axis=1))


def share(lengths: np.ndarray, room: int | None) -> np.ndarray:
    """How much of each text to keep, as [row, text]: the longest is cut first.

    An odd token goes to the longer text, or in a tie to the later one, as in `tokenizers`.
    """
    kept = lengths.copy()
    if room is not None:
        rows = np.flatnonzero(lengths.sum(axis=1) > room)
        left = np.full(len(rows), room)
        for served, texts in enumerate(np.argsort(lengths[rows], axis=1, kind="stable").T):
            kept[rows, texts] = np.minimum(kept[rows, texts], left // (lengths.shape[1] - served))
            left -= kept[rows, texts]
    return kept
