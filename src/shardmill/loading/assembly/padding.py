"""Pad ragged rows into batches, several batches at a time."""

from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from shardmill.base.errors import ShardmillError
from shardmill.base.jit import kernel
from shardmill.loading.settings import Settings
from shardmill.store.buffers import allocate

Layout = Literal["batch_first", "channels_first", "time_major"]

MOST_STEPS = 1 << 28
"""Of padding that is asked for. Far more would overflow a batch's size."""


@dataclass(slots=True)
class Packed:
    """One column of several batches in one array, so that they can travel in one copy."""

    values: np.ndarray
    edges: list[int]
    """Where each batch starts along the first axis, then the axis's length."""
    shapes: list[tuple[int, ...]] | None = None
    """The shape of each batch, if `values` is flat."""


def padded_length(lengths: np.ndarray, settings: Settings) -> np.ndarray:
    multiple = settings.pad_multiple
    if max(multiple, settings.min_length) > MOST_STEPS:
        raise ShardmillError(f"min_length and pad_multiple may be at most {MOST_STEPS:,}.")
    return (np.maximum(lengths, settings.min_length) + (multiple - 1)) // multiple * multiple


class Frame(NamedTuple):
    """Where the steps of ragged rows go."""

    offsets: np.ndarray
    """Where each row starts among the steps, then their number."""
    shifts: np.ndarray
    """The padding before each row."""
    edges: np.ndarray
    """The first row of each batch, then the number of rows."""
    widths: np.ndarray
    """The length of each batch's time axis."""
    layout: Layout


def pad(
    steps: np.ndarray | None,
    frame: Frame,
    dtype: DTypeLike,
    fill: int = 0,
    kept: np.ndarray | None = None,
) -> Packed:
    """Batches of `steps` as `dtype`, or for None their masks. Batch `b` has `kept[b]` channels."""
    edges, widths, item = frame.edges, frame.widths, () if steps is None else steps.shape[1:]
    counts = edges[1:] - edges[:-1]
    channels = np.full(len(counts), prod(item)) if kept is None else kept
    starts = np.zeros(len(edges), np.int64)
    np.cumsum(counts * widths * channels, out=starts[1:])
    out, filler = allocate((int(starts[-1]),), dtype), np.array([fill]).astype(dtype)

    sizes = zip(counts.tolist(), widths.tolist(), channels.tolist(), strict=True)
    if frame.layout == "time_major":
        shapes = [(t, n, *(item if kept is None else (c,))) for n, t, c in sizes]
        strides = channels, counts * channels, np.ones_like(counts)
    elif frame.layout == "channels_first" and len(item) == 1:
        shapes = [(n, c, t) for n, t, c in sizes]
        strides = widths * channels, np.ones_like(counts), widths
    else:
        shapes = [(n, t, *(item if kept is None else (c,))) for n, t, c in sizes]
        strides = widths * channels, channels, np.ones_like(counts)
    places = np.array([starts[:-1], starts[1:], *strides, channels])
    source = None if steps is None else np.ascontiguousarray(steps).reshape(-1)
    target = out
    if source is not None and source.dtype == out.dtype:
        # Moving bits needs one kernel for each size, and numba has no float16. They are signed
        # because numba would pass a uint64 through float64 where it meets the mask's 1.
        source, target, filler = (x.view(f"i{out.itemsize}") for x in (source, out, filler))
    _place(source, prod(item), frame.offsets, frame.shifts, edges, places, filler[0], target)
    return Packed(out, starts.tolist(), shapes)


@kernel
def _place(
    source: np.ndarray | None,
    size: int,
    offsets: np.ndarray,
    shifts: np.ndarray,
    edges: np.ndarray,
    places: np.ndarray,
    fill: int,
    out: np.ndarray,
) -> None:
    """Indices are unsigned, so that the loops need no check for negative ones and vectorise."""
    for batch in range(len(edges) - 1):
        start, by_row, by_step = places[0, batch], places[2, batch], places[3, batch]
        by_channel, channels = places[4, batch], places[5, batch]
        for i in range(np.uint64(start), np.uint64(places[1, batch])):
            out[i] = fill
        adjoining = by_channel == 1 and by_step == channels == size
        for row in range(edges[batch], edges[batch + 1]):
            at = start + (row - edges[batch]) * by_row + shifts[row] * by_step
            if adjoining:
                to, origin = np.uint64(at), np.uint64(offsets[row] * size)
                for i in range(np.uint64((offsets[row + 1] - offsets[row]) * size)):
                    out[to + i] = 1 if source is None else source[origin + i]
                continue
            for step in range(offsets[row], offsets[row + 1]):
                for channel in range(channels):
                    value = 1 if source is None else source[np.uint64(step * size + channel)]
                    out[np.uint64(at + channel * by_channel)] = value
                at += by_step
