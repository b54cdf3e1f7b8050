"""Packed batches, each written only when it is taken.

A batch has up to twelve times the bytes of its stored tokens. Written ahead, it would travel to the
main memory and back. Written late, it gets memory that the CPU's cache has from an earlier batch.
"""

from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from torch import from_numpy

from shardmill.loading.view import View
from shardmill.store.pages import Pages
from shardmill.store.table import POSITION_IDS


def fill_late(
    view: View, places: np.ndarray, edges: np.ndarray, pages: Pages
) -> Iterator[tuple[Any, ...]]:
    """Read the tokens at once, and give the batches between `edges` of some places in a view."""
    fill = view.table.filler(view.rows_at(places), np.arange(len(places)), pages)
    (length,) = view.columns[POSITION_IDS].shape

    def batch(start: int, stop: int) -> tuple[Any, ...]:
        shape = stop - start, length
        ids, labels = np.empty(shape, np.int64), np.empty(shape, np.int64)
        positions = np.empty(shape, np.int64)
        fill(start, ids, labels, positions)
        return from_numpy(ids), from_numpy(labels), from_numpy(positions), False

    return starmap(batch, pairwise(edges.tolist()))
