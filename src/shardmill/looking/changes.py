"""Pair two versions' rows, and say what that means for each split."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from shardmill.looking.matching import UNPAIRED, Rows, pair, pair_abreast

LABEL_BITS = 0xFFFFFFFF << 32
"""The half of a row's details that stands for its labels."""
ROWS_AT_ONCE = 1 << 16


class Version(Rows):
    """The rows that are compared, split after split."""

    def __init__(self, sizes: dict[str, int], others: int) -> None:
        super().__init__(sum(sizes.values()), others)
        edges = [0, *accumulate(sizes.values())]
        self.places = dict(zip(sizes, (slice(*ends) for ends in pairwise(edges)), strict=True))
        self.whole = slice(0, edges[-1])
        self.contents = self.details
        """The hashes of each row's labels and of its other columns."""


def pair_all(old: Version, new: Version) -> None:
    """Pair rows with equal keys so that as few as possible move, and then as few change."""
    splits = [(old.places[split], new.places[split]) for split in new.places]
    for among in splits:
        pair_abreast(old, new, among)
    used = int(np.bitwise_or.reduce(old.details) | np.bitwise_or.reduce(new.details))
    for among in [*splits, (old.whole, new.whole)]:
        for mask in dict.fromkeys([used, used & LABEL_BITS, 0]):
            pair(old, new, among, mask)


def changes(old: Version, new: Version, split: str) -> Iterator[tuple[str, Version, np.ndarray]]:
    """Each kind of change, with the version whose rows of the split have it, and which do.

    A row that has moved is neither added nor removed.
    """
    before, after = old.places[split], new.places[split]
    sources, targets = new.partners[after], old.partners[before]
    kept = sources != UNPAIRED
    yield "added", new, ~kept
    yield "removed", old, targets == UNPAIRED
    changed, relabelled = _unequal(old.contents, new.contents[after], sources) & kept
    yield "changed", new, changed
    yield "relabelled", new, relabelled
    yield "moved_in", new, _outside(sources, before)
    yield "moved_out", old, _outside(targets, after)
    if new.contents is not new.details:
        yield "moved_clients", new, _unequal(old.details, new.details[after], sources)[0] & kept


def _outside(partners: np.ndarray, place: slice) -> np.ndarray:
    return np.asarray(
        (partners != UNPAIRED) & ((partners < place.start) | (partners >= place.stop))
    )


def _unequal(old: np.ndarray, new: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Whether each row differs from its source: at all, and in `LABEL_BITS`."""
    found = np.zeros((2, len(new)), bool)
    for start in range(0, len(new) if len(old) else 0, ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        bits = old.take(sources[part]) ^ new[part]
        found[0, part], found[1, part] = bits != 0, bits >= 1 << 32
    return found
