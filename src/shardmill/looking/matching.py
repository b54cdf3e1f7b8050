"""Find rows with equal hashes, through tables with open addressing.

A slot holds some bits of a key above a row's number plus 1, so most probes read nothing else.
"""

import numpy as np

from shardmill.base.jit import inline, lean_kernel, prefetch

UNPAIRED = -1

_ROW_BITS = np.uint64(40)
_ROW_MASK = np.uint64((1 << 40) - 1)
_AHEAD = 24
_ROWS_A_PASS = 1 << 24
_MOST_PASSES = 16


def row_numbers(rows: int, largest: int) -> np.ndarray:
    """An array of `UNPAIRED`, no wider than numbers up to `largest` need."""
    return np.full(rows, UNPAIRED, np.int32 if largest < 2**31 else np.int64)


def earlier(keys: np.ndarray) -> np.ndarray:
    """For each row whose key an earlier one has, the first such row; or else `UNPAIRED`.

    Many rows take several passes, each for a share of the keys, so that the table stays small.
    """
    found = row_numbers(len(keys), len(keys))
    passes = min(_MOST_PASSES, 1 << (len(keys) // _ROWS_A_PASS).bit_length())
    low = keys.astype(np.uint8) & np.uint8(passes - 1) if passes > 1 else None
    for share in range(passes):
        table = _table(len(keys) if low is None else np.count_nonzero(low == share))
        _earlier(keys, np.uint64(passes - 1), np.uint64(share), table, found)
    return found


class Rows:
    """One version's rows, each with the row of the other version that it has been paired with."""

    def __init__(self, rows: int, others: int) -> None:
        self.keys, self.details = np.zeros(rows, np.uint64), np.zeros(rows, np.uint64)
        self.partners = row_numbers(rows, max(rows, others))


def pair(old: Rows, new: Rows, among: tuple[slice, slice], mask: int) -> None:
    """Pair the unpaired rows of two ranges, in order, where keys and `details & mask` agree."""
    theirs, ours = old.partners[among[0]], new.partners[among[1]]
    if (waiting := np.count_nonzero(theirs == UNPAIRED)) and ours.min(initial=0) == UNPAIRED:
        before = old.keys[among[0]], old.details[among[0]], theirs, among[0].start
        after = new.keys[among[1]], new.details[among[1]], ours, among[1].start
        _pair(before, after, np.uint64(mask), _table(waiting), np.empty_like(theirs))


def pair_abreast(old: Rows, new: Rows, among: tuple[slice, slice]) -> None:
    """Pair the equal rows that lie equally far from the start, or the end, of two ranges.

    It needs no table, and after most edits it leaves few rows for `pair`.
    """
    count = min(place.stop - place.start for place in among)
    before, after = ((rows.keys, rows.details, rows.partners) for rows in (old, new))
    _abreast((*before, among[0].start), (*after, among[1].start), count)
    _abreast((*before, among[0].stop - count), (*after, among[1].stop - count), count)


def _table(rows: int | np.integer) -> np.ndarray:
    return np.zeros(rows + rows // 2 + 1, np.uint64)


@inline
def _home(table: np.ndarray, key: np.uint64) -> int:
    return int(np.int64(key >> np.uint64(12)) * (len(table) / 2.0**52))


@inline
def _slot(
    table: np.ndarray, key: np.uint64, keys: np.ndarray, details: np.ndarray, mask: np.uint64
) -> int:
    """The slot of the row with this key, or the empty one where it belongs."""
    slot, tag = min(_home(table, key), len(table) - 1), key << _ROW_BITS
    while table[slot]:
        if table[slot] & ~_ROW_MASK == tag:
            row = _row(table, slot)
            if keys[row] ^ (details[row] & mask) == key:
                break
        slot = slot + 1 if slot + 1 < len(table) else 0
    return slot


@inline
def _row(table: np.ndarray, slot: int) -> int:
    return int(np.int64(table[slot] & _ROW_MASK)) - 1


@inline
def _fetch(table: np.ndarray, key: np.uint64) -> None:
    prefetch(np.int64(table.ctypes.data) + 8 * _home(table, key), 1)


@lean_kernel
def _earlier(
    keys: np.ndarray, mask: np.uint64, share: np.uint64, table: np.ndarray, found: np.ndarray
) -> None:
    for row in range(len(keys)):
        _fetch(table, keys[min(row + _AHEAD, len(keys) - 1)])
        if keys[row] & mask == share:
            slot = _slot(table, keys[row], keys, keys, np.uint64(0))
            if table[slot]:
                found[row] = _row(table, slot)
            else:
                table[slot] = keys[row] << _ROW_BITS | np.uint64(row + 1)


_Range = tuple[np.ndarray, np.ndarray, np.ndarray, int]


@lean_kernel
def _abreast(old: _Range, new: _Range, count: int) -> None:
    keys, details, partners, start = old
    new_keys, new_details, new_partners, new_start = new
    for step in range(count):
        row, other = start + step, new_start + step
        equal = keys[row] == new_keys[other] and details[row] == new_details[other]
        if equal and partners[row] == UNPAIRED and new_partners[other] == UNPAIRED:
            partners[row], new_partners[other] = other, row


@lean_kernel
def _pair(old: _Range, new: _Range, mask: np.uint64, table: np.ndarray, later: np.ndarray) -> None:
    """A slot holds the first unpaired row with its key, and `later` leads from one to the next."""
    keys, details, partners, start = old
    for row in range(len(keys) - 1, -1, -1):
        if partners[row] == UNPAIRED:
            soon = max(row - _AHEAD, 0)
            _fetch(table, keys[soon] ^ (details[soon] & mask))
            key = keys[row] ^ (details[row] & mask)
            slot = _slot(table, key, keys, details, mask)
            later[row] = _row(table, slot)
            table[slot] = key << _ROW_BITS | np.uint64(row + 1)
    new_keys, new_details, new_partners, new_start = new
    for row in range(len(new_keys)):
        if new_partners[row] == UNPAIRED:
            soon = min(row + _AHEAD, len(new_keys) - 1)
            _fetch(table, new_keys[soon] ^ (new_details[soon] & mask))
            key = new_keys[row] ^ (new_details[row] & mask)
            slot = _slot(table, key, keys, details, mask)
            found = _row(table, slot)
            if found != UNPAIRED and partners[found] == UNPAIRED:
                partners[found], new_partners[row] = new_start + row, start + found
                if later[found] != UNPAIRED:
                    table[slot] = key << _ROW_BITS | np.uint64(later[found] + 1)
