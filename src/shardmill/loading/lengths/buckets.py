"""Batches of rows with like lengths.

The batches' sizes follow from the lengths alone, so every epoch has the same number of steps, as
trainers assume. Which rows of a bucket share a batch, and the order of the batches, change.
"""

from functools import cached_property

import numpy as np
import xxhash

from shardmill.base.errors import ShardmillError
from shardmill.base.jit import kernel
from shardmill.base.keys import key, uniform
from shardmill.loading.assembly.padding import padded_length
from shardmill.loading.settings import Settings

_BUCKET_BITS = 6
"""Lengths that agree in this many leading bits share a bucket: they differ by 3% at most."""

_NO_LIMIT = 1 << 62


class Buckets:
    def __init__(
        self,
        lengths: np.ndarray,
        settings: Settings,
        indices: np.ndarray,
        weights: np.ndarray | None,
    ) -> None:
        """`lengths` is `[row, stream]`, for the streams that are padded apart."""
        self._settings = settings
        self._limits = (settings.batch_size or _NO_LIMIT, settings.max_tokens or _NO_LIMIT)
        self._exact = settings.batching == "exact"
        widths = padded_length(lengths, settings)
        if (costs := widths.sum(1)).max(initial=0) > self._limits[1]:
            raise ShardmillError(
                f"Row {indices[costs.argmax()]} needs {costs.max():,} tokens, and max_tokens is "
                f"{settings.max_tokens:,}. Raise max_tokens, or build with a smaller max_length."
            )
        # With several streams, rounding each could put a bucket's longest over the budget.
        if not self._exact and not (settings.max_tokens and lengths.shape[1] > 1):
            spare = np.maximum(np.frexp(lengths)[1] - _BUCKET_BITS, 0)
            lengths = lengths >> spare << spare
        buckets = np.zeros(len(lengths), np.int64)
        for stream in lengths.T:
            buckets = _numbered(buckets * (stream.max(initial=0) + 1) + stream)
        self._widths = np.zeros((buckets.max(initial=-1) + 1, lengths.shape[1]), np.int64)
        for longest, stream in zip(self._widths.T, widths.T, strict=True):
            np.maximum.at(longest, buckets, stream)
        self._buckets = buckets.astype(np.min_scalar_type(len(self._widths)))  # To sort by radix.
        self._batches = None
        """The number of batches, where it would else change with the rows that are drawn."""
        if weights is not None and settings.sizes_vary and len(weights):
            self._batches = self._most_batches(weights)

    @cached_property
    def by_length(self) -> np.ndarray:
        """All places, bucket by bucket."""
        return np.argsort(self._buckets, kind="stable")

    def arrange(self, places: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """`places` batch by batch, and the batches' edges. Rows stay near their first position."""
        if self._settings.drop_last and not self._settings.sizes_vary:
            places = places[: len(places) - len(places) % self._limits[0]]
        buckets = self._buckets[places]
        by_length = np.argsort(buckets, kind="stable")
        edges = _cut(buckets[by_length].astype(np.int64), self._widths, *self._limits, self._exact)
        while self._batches and (lacking := self._batches + 1 - len(edges)) > 0:
            largest = np.argsort(-np.diff(edges), kind="stable")[:lacking]
            edges = np.union1d(edges, (edges[largest] + edges[largest + 1]) // 2)
        sizes = np.diff(edges)
        chosen = uniform(seed, len(sizes)) if self._settings.shuffled else 0
        order = np.argsort(by_length[edges[:-1] + (chosen * sizes).astype(np.int64)])
        moved = np.concatenate([[0], np.cumsum(sizes[order])])
        taken = np.arange(len(places)) + np.repeat(edges[order] - moved[:-1], sizes[order])
        return places[by_length[taken]], moved

    def count(self) -> int:
        """The number of batches that `arrange` makes of all places, if sizes vary."""
        buckets = np.repeat(np.arange(len(self._widths)), np.bincount(self._buckets))
        return len(_cut(buckets, self._widths, *self._limits, self._exact)) - 1

    @cached_property
    def fingerprint(self) -> int:
        arrays = xxhash.xxh3_64_intdigest(self._buckets.tobytes() + self._widths.tobytes())
        parts = [arrays, self._limits, self._exact, self._settings.drop_last]
        return key(*parts, *([self._batches] if self._batches else []))

    def _most_batches(self, weights: np.ndarray) -> int:
        """Enough batches for any draw along `by_length`: fewer rows never need more batches."""
        shares = np.bincount(self._buckets, weights) / weights.sum() * len(weights)
        ends, slack = np.cumsum(shares), 1e-3  # The draw sums the weights in another order.
        most = (np.ceil(ends + slack) - np.floor(ends - shares - slack)).astype(np.int64)
        buckets = np.repeat(np.arange(len(shares)), most * (shares > 0))
        return min(len(_cut(buckets, self._widths, *self._limits, self._exact)) - 1, len(weights))


def _numbered(values: np.ndarray) -> np.ndarray:
    """Each value's number among the distinct values, from 0 for the least."""
    if values.max(initial=0) > 4 * len(values):
        return np.unique(values, return_inverse=True)[1]
    return (np.cumsum(np.bincount(values) > 0) - 1)[values]


@kernel
def _cut(
    buckets: np.ndarray, widths: np.ndarray, most_rows: int, most_tokens: int, exact: bool
) -> np.ndarray:
    """The edges of the batches of rows sorted by bucket: each takes rows while they fit."""
    edges, count = np.zeros(len(buckets) + 1, np.int64), 0
    longest = np.zeros(widths.shape[1], np.int64)
    for row in range(len(buckets)):
        own, width, rows = buckets[row], 0, row - edges[count] + 1
        for stream in range(len(longest)):
            longest[stream] = max(longest[stream], widths[own, stream])
            width += longest[stream]
        mixed = exact and own != buckets[edges[count]]
        if rows > 1 and (mixed or rows > most_rows or rows * width > most_tokens):
            count += 1
            edges[count] = row
            for stream in range(len(longest)):
                longest[stream] = widths[own, stream]
    edges[min(count + 1, len(buckets))] = len(buckets)
    return edges[: count + 2]
