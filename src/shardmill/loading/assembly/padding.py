"""Pad ragged rows into batches, several batches at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from math import prod
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from shardmill.base.errors import ShardmillError
from shardmill.base.jit import inline, kernel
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
    lengths = np.maximum(lengths, settings.min_length)
    return lengths if multiple == 1 else (lengths + (multiple - 1)) // multiple * multiple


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
    size, counts = prod(item), edges[1:] - edges[:-1]
    channels = np.full(len(counts), size) if kept is None else kept
    starts = np.zeros(len(edges), np.int64)
    (counts * widths * channels).cumsum(out=starts[1:])
    out, filler = allocate((int(starts[-1]),), dtype), np.array([fill]).astype(dtype)

    time_major = frame.layout == "time_major"
    channels_first = frame.layout == "channels_first" and len(item) == 1
    axes: list[Iterable[int]] = [counts.tolist(), widths.tolist()]
    axes += map(repeat, item) if kept is None else [kept.tolist()]
    if time_major:
        axes[:2] = axes[1], axes[0]
    elif channels_first:
        axes[1:] = axes[2], axes[1]
    source = None if steps is None else np.ascontiguousarray(steps).reshape(-1)
    target = out
    if source is not None and source.dtype == out.dtype:
        # Moving bits needs one kernel for each size, and numba has no float16. They are signed
        # because numba would pass a uint64 through float64 where it meets the mask's 1.
        source, target, filler = (x.view(f"i{out.itemsize}") for x in (source, out, filler))
    batches = edges, widths, channels, starts, time_major, channels_first
    _place(source, size, frame.offsets, frame.shifts, *batches, filler[0], target)
    return Packed(out, starts.tolist(), list(zip(*axes, strict=False)))


@kernel
def _place(
    source: np.ndarray | None,
    size: int,
    offsets: np.ndarray,
    shifts: np.ndarray,
    edges: np.ndarray,
    widths: np.ndarray,
    kept: np.ndarray,
    starts: np.ndarray,
    time_major: bool,
    channels_first: bool,
    fill: int,
    out: np.ndarray,
) -> None:
    """Indices are unsigned, so that the loops need no check for negative ones and vectorise."""
    for batch in range(len(edges) - 1):
        start, width, channels = starts[batch], widths[batch], kept[batch]
        by_row, by_step, by_channel = width * channels, channels, 1
        if time_major:
            by_row, by_step = channels, (edges[batch + 1] - edges[batch]) * channels
        elif channels_first:
            by_step, by_channel = 1, width
        adjoining = by_channel == 1 and by_step == channels == size
        # Rows that are copied in one piece need only the gaps between them filled.
        written = start
        if not adjoining:
            _fill(out, start, starts[batch + 1], fill)
        for row in range(edges[batch], edges[batch + 1]):
            at = start + (row - edges[batch]) * by_row + shifts[row] * by_step
            if adjoining:
                _fill(out, written, at, fill)
                written = at + (offsets[row + 1] - offsets[row]) * size
                to, origin = np.uint64(at), np.uint64(offsets[row] * size)
                for i in range(np.uint64(written - at)):
                    out[to + i] = 1 if source is None else source[origin + i]
                continue
            for step in range(offsets[row], offsets[row + 1]):
                for channel in range(channels):
                    value = 1 if source is None else source[np.uint64(step * size + channel)]
                    out[np.uint64(at + channel * by_channel)] = value
                at += by_step
        if adjoining:
            _fill(out, written, starts[batch + 1], fill)


@inline
def _fill(out: np.ndarray, start: int, stop: int, fill: int) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        out[i] = fill
