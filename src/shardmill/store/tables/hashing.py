"""A hash of each row's values, which stays the same when a dataset is built again with more."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardmill.base.jit import kernel
from shardmill.base.keys import GAMMA, mix
from shardmill.store.columns import LABEL_ROLES, TEXT_KEY, Column, Ragged, Values
from shardmill.store.table import Table

_BYTES_AT_ONCE = 16 << 20


def input_columns(columns: Mapping[str, Column]) -> list[str]:
    """The columns that tell a model's inputs apart. A refitted vocabulary changes none of them."""
    if TEXT_KEY in columns:
        return [TEXT_KEY]
    served = [name for name, column in columns.items() if column.served]
    inputs = [name for name in served if columns[name].role in ("image", "features")]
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
            data, offsets = _row_bytes(table.gather(name, rows, pages), table.column(name))
            _absorb(data, offsets, hashes[start : start + step])
    return hashes


def _row_bytes(values: Values, column: Column) -> tuple[np.ndarray, np.ndarray]:
    rows = values if isinstance(values, Ragged) else Ragged(values, np.arange(len(values) + 1))
    items = rows.values
    if column.role in ("features", "target") or items.dtype.kind == "f":
        with np.errstate(over="ignore"):
            items = items.astype(np.float32) + np.float32(0)  # -0 is 0.
    elif column.kind != "string" and column.role != "image":
        items = items.astype(np.int64)
    data = np.ascontiguousarray(items).reshape(-1).view(np.uint8)
    return data, rows.offsets * items[:1].nbytes


@kernel
def _absorb(data: np.ndarray, offsets: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(hashes)):
        own = data[offsets[row] : offsets[row + 1]]
        state, whole = mix(hashes[row] + np.uint64(len(own)) + GAMMA), len(own) // 8 * 8
        for word in own[:whole].view(np.uint64):
            state = mix(state ^ word) + GAMMA
        for byte in own[whole:]:
            state = mix(state ^ np.uint64(byte)) + GAMMA
        hashes[row] = state
