"""Kernels that find items in blocks and copy them out.

`first[b]` is the number of page b's first item, with the end of the last page after them.
`addresses[b]` is where the page lies in memory, or 0 until it has been loaded and checked.
"""

import numpy as np

from shardmill.base.jit import copy_bytes, inline, kernel, prefetch

AHEAD = 4
"""How many rows before its use a row is prefetched."""


@inline
def block_of(first: np.ndarray, item: int) -> int:
    """A binary search without branches, which shuffled rows would mispredict."""
    low, size = 0, len(first) - 1
    while size > 1:
        half = size >> 1
        low += half * (first[low + half] <= item)
        size -= half
    return low


@kernel
def look_up(
    first: np.ndarray,
    ends: np.ndarray,
    addresses: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The spans that reach outside the pages, and the pages that hold any and are not loaded."""
    outside, absent = np.zeros(len(starts), np.bool_), np.zeros(len(addresses), np.bool_)
    for i in range(len(starts)):
        item, page = starts[i], block_of(first, starts[i])
        while item < stops[i]:
            if page == len(ends) or not first[page] <= item < ends[page]:
                outside[i] = True
                break
            absent[page] = addresses[page] == 0
            item, page = min(ends[page], first[page + 1]), page + 1
    return np.nonzero(outside)[0], np.nonzero(absent)[0]


@kernel
def merge_near(starts: np.ndarray, stops: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Fewer spans that hold these. Most that start within one stretch of `width` become one."""
    lows, highs, count = np.empty_like(starts), np.empty_like(starts), 0
    stretches, places = np.full(1 << 16, -1), np.empty(1 << 16, np.int64)
    shift = int(np.log2(width))
    for i in range(len(starts)):
        if starts[i] < stops[i]:
            stretch = starts[i] >> shift
            slot = stretch & 0xFFFF
            if stretches[slot] != stretch:
                stretches[slot], places[slot] = stretch, count
                lows[count], highs[count] = starts[i], stops[i]
                count += 1
            at = places[slot]
            lows[at], highs[at] = min(lows[at], starts[i]), max(highs[at], stops[i])
    return lows[:count].copy(), highs[:count].copy()


@kernel
def locate(
    first: np.ndarray, addresses: np.ndarray, item_bytes: int, items: np.ndarray
) -> np.ndarray:
    """The address of each item."""
    found = np.empty(len(items), np.int64)
    for i in range(len(items)):
        block = block_of(first, items[i])
        found[i] = addresses[block] + (items[i] - first[block]) * item_bytes
    return found


@kernel
def copy_items(
    first: np.ndarray, addresses: np.ndarray, item_bytes: int, items: np.ndarray, out: np.ndarray
) -> None:
    """Copy items into the bytes of `out`."""
    sources, target = locate(first, addresses, item_bytes, items), out.ctypes.data
    for i in range(len(sources)):
        prefetch(sources[min(i + AHEAD, len(sources) - 1)], item_bytes)
        if item_bytes == 8:  # A label or an offset: one move instead of a call.
            copy_bytes(target + i * 8, sources[i], 8)
        else:
            copy_bytes(target + i * item_bytes, sources[i], item_bytes)


@kernel
def read_spans(
    first: np.ndarray,
    addresses: np.ndarray,
    entries: np.ndarray,
    shards: np.ndarray,
    bounds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The offsets at and after `entries`, from each one's shard on, and whether they are spans."""
    lows, highs = np.empty_like(entries), np.empty_like(entries)
    for i in range(len(entries)):
        block = block_of(first, entries[i])
        lows[i] = addresses[block] + (entries[i] - first[block]) * 8
        highs[i] = lows[i] + 8 if entries[i] + 1 < first[block + 1] else addresses[block + 1]
    starts, stops, sound = np.empty_like(lows), np.empty_like(lows), True
    for i in range(len(entries)):
        copy_bytes(starts.ctypes.data + 8 * i, lows[i], 8)
        copy_bytes(stops.ctypes.data + 8 * i, highs[i], 8)
    for i in range(len(entries)):
        starts[i] += bounds[shards[i]]
        stops[i] += bounds[shards[i]]
        sound &= 0 <= starts[i] <= stops[i] <= bounds[-1]
    return starts, stops, sound


@kernel
def copy_spans(
    first: np.ndarray,
    addresses: np.ndarray,
    item_bytes: int,
    starts: np.ndarray,
    stops: np.ndarray,
    out: np.ndarray,
) -> None:
    """Copy spans of items, which may cross blocks, end to end into the bytes of `out`."""
    blocks = np.empty(len(starts), np.int64)
    for i in range(len(starts)):
        blocks[i] = block_of(first, starts[i])
    target = np.int64(out.ctypes.data)
    for i in range(len(starts)):
        soon = min(i + 2 * AHEAD, len(starts) - 1)
        ahead = addresses[blocks[soon]] + (starts[soon] - first[blocks[soon]]) * item_bytes
        prefetch(ahead, (stops[soon] - starts[soon]) * item_bytes)
        block, item = blocks[i], starts[i]
        while item < stops[i]:
            count = min(stops[i], first[block + 1]) - item
            source = addresses[block] + (item - first[block]) * item_bytes
            copy_bytes(target, source, count * item_bytes)
            target += count * item_bytes
            item += count
            block += 1
