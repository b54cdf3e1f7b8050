"""A hash of each row's values, which stays the same when a dataset is built again with more."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from shardmill.base.jit import inline, instruction, lean_kernel, load_word
from shardmill.base.keys import GAMMA, mix
from shardmill.store.columns import LABEL_ROLES, TEXT_KEY, Column, Ragged, Values
from shardmill.store.table import Table

_BYTES_AT_ONCE = 16 << 20
_ODD = np.uint64(0xD6E8FEB86659FD93)
_NO_OFFSETS = np.empty(0, np.int64)


def input_columns(columns: Mapping[str, Column]) -> list[str]:
    """The columns that tell a model's inputs apart. A refitted vocabulary changes none of them."""
    if TEXT_KEY in columns:
        return [TEXT_KEY]
    served = [name for name, column in columns.items() if column.served]
    inputs = [name for name in served if columns[name].role in ("image", "features")]
    inputs += [name for name, c in columns.items() if c.role == "category" and not c.served]
    labels = [name for name in served if columns[name].role in LABEL_ROLES]
    return inputs or [name for name in served if name not in (*labels, "labels")]


def row_hashes(table: Table, names: Sequence[str]) -> np.ndarray:
    """64 bits for each row of these columns. They ignore how wide a type the numbers have."""
    hashes = np.zeros(table.rows, np.uint64)
    step = max(1, int(_BYTES_AT_ONCE / max(table.row_bytes, 1)))
    for start in range(0, table.rows, step):
        rows = np.arange(start, min(start + step, table.rows))
        pages = table.pages(private=True)
        for name in names:
            values = _of_one_type(table.gather(name, rows, pages), table.column(name))
            absorb(hashes[start : start + step], values)
    return hashes


def absorb(hashes: np.ndarray, values: Values) -> None:
    """Mix each row's bytes into its uint64 hash. Ragged rows hash as equal fixed ones do."""
    rows = values if isinstance(values, Ragged) else Ragged(values, _NO_OFFSETS)
    items = rows.values + 0 if rows.values.dtype.kind == "f" else rows.values  # -0 is 0.
    data = np.ascontiguousarray(items).reshape(-1).view(np.uint8)
    _absorb(data, items[:1].nbytes, rows.offsets, hashes)


def _of_one_type(values: Values, column: Column) -> Values:
    if isinstance(values, Ragged):
        return Ragged(np.asarray(_of_one_type(values.values, column)), values.offsets)
    if column.role in ("features", "target") or values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return values.astype(np.float32)
    return values if column.kind == "string" or column.role == "image" else values.astype(np.int64)


@instruction(lambda *_: types.uint64(types.uint64, types.uint64))
def _fold(builder: Any, left: Any, right: Any) -> Any:
    """The two halves of the 128-bit product, in one."""
    wide, word = ir.IntType(128), ir.IntType(64)
    product = builder.mul(builder.zext(left, wide), builder.zext(right, wide))
    return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), word)


@inline
def _pair(state: np.uint64, first: int, second: int) -> np.uint64:
    left, right = np.uint64(load_word(first)), np.uint64(load_word(second))
    return np.uint64(_fold(left ^ _ODD, right ^ state) + state + GAMMA)


@lean_kernel
def _absorb(data: np.ndarray, item: int, offsets: np.ndarray, hashes: np.ndarray) -> None:
    address = np.int64(data.ctypes.data)
    for row in range(len(hashes)):
        start, stop = (offsets[row], offsets[row + 1]) if len(offsets) else (row, row + 1)
        start, stop = start * item, stop * item
        state = mix(hashes[row] + GAMMA) + np.uint64(stop - start) * _ODD
        if stop - start >= 8:
            while stop - start > 16:
                state = _pair(state, address + start, address + start + 8)
                start += 16
            state = _pair(state, address + min(start, stop - 8), address + stop - 8)
        else:
            for place in range(stop - start):
                state ^= np.uint64(data[start + place]) << np.uint64(8 * place)
        hashes[row] = mix(state)
