"""Lists of row numbers that come from the user, checked before kernels follow them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning.assignment import Seats
from shardmill.store.columns import Ragged


def checked_seats(
    lists: Sequence[Any] | np.ndarray, rows: int, place: str, on_repeat: str | None
) -> Seats:
    """Seats from a list for each client. `on_repeat` is the remedy; None allows repeats."""
    if not len(lists):
        raise ShardmillError(f"{place} has no clients. Give a list of row numbers for each.")
    arrays = (_numbers(found, rows, f"{place}, client {i}") for i, found in enumerate(lists))
    seats = Seats.of(Ragged.from_rows(arrays))
    numbers = seats.row_numbers()
    if on_repeat and len(twice := np.flatnonzero(np.bincount(numbers) > 1)):
        first, second = seats.owners[numbers == twice[0]][:2]
        raise ShardmillError(
            f"{place} repeats {len(twice):,} rows: client {first} has row {twice[0]}, and client "
            f"{second} has it again. {on_repeat}"
        )
    return seats


def _numbers(found: Any, rows: int, place: str) -> np.ndarray:
    if isinstance(found, set | frozenset):
        found = sorted(found)
    # NumPy would widen every item to the longest text, and take `true` for 1.
    plain = not isinstance(found, list) or not {str, bool, list} & set(map(type, found))
    array = np.asarray(found if plain else None)
    if array.ndim != 1 or array.dtype.kind not in "iuf" or (array != np.floor(array)).any():
        raise ShardmillError(f"{place}: expected a list of whole row numbers, not {found!r:.60}.")
    if len(outside := array[(array < 0) | (array >= rows)]):
        raise ShardmillError(
            f"{place}: there is no row {outside[0]}; the split has {rows:,}, numbered from 0. "
            "Check that the numbers were made for this dataset."
        )
    return array.astype(np.int64)
