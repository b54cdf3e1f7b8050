"""The values of one column, from what Python or Arrow holds to NumPy."""

from collections.abc import Callable
from os import PathLike, fspath
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest import arrow
from shardmill.store.columns import Ragged, Values

Place = Callable[[int], str]
"""Where the row of some number in the batch came from, for a message."""


def plain(values: Any) -> Any:
    """A list, or an array of a type that shards have."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "biuf":
            return values
        values = values.astype(str) if values.dtype.kind in "SM" else values
        return values.tolist()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    values = arrow.to_arrow(values)
    if isinstance(values.type, pa.FixedShapeTensorType):
        return values.to_numpy_ndarray()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_temporal(values.type) or pa.types.is_string_view(values.type):
        return values.cast(pa.string())
    return values


def as_numpy(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        # What lies under the mask, such as netCDF's fill value, is no data.
        missing: Any = np.nan if value.dtype.kind == "f" else None
        value = np.where(value.mask, missing, value.data)
    return np.asarray(value)


def from_python(values: list[Any], place: Place, name: str) -> Values | pa.Array:
    kinds = set(map(type, values))
    if kinds == {str}:
        return arrow.to_arrow(values)
    if kinds in ({int}, {float}, {bool}) and (numbers := np.array(values)).dtype == type(values[0]):
        return numbers
    if all(issubclass(kind, PathLike) for kind in kinds):
        return arrow.to_arrow(list(map(fspath, values)))
    first = next((v[0] for v in values if isinstance(v, list | tuple) and v), None)
    arrays = any(hasattr(kind, "__array__") for kind in (*kinds, type(first)))
    if not arrays or kinds & {type(None), str} or isinstance(first, str):
        if type(None) in kinds and arrays:
            values = [v if v is None else as_numpy(v).tolist() for v in values]
        return plain(pa.array(values))
    rows = values if kinds == {np.ndarray} else list(map(as_numpy, values))
    if rows[0].dtype.kind not in "biuf":
        return pa.array([row.tolist() for row in rows])
    if len({row.shape for row in rows}) == 1:
        return np.array(rows)
    filled = [row for row in rows if row.size] or rows[:1]
    for number, row in enumerate(rows):
        if not row.ndim or (row.size and row.shape[1:] != filled[0].shape[1:]):
            raise ShardmillError(
                f"{place(number)} has {name!r} of shape {row.shape}, and another row "
                f"{filled[0].shape}. Only the first axis may differ: move it there, or pad."
            )
    lengths = np.array([len(row) if row.size else 0 for row in rows])
    return Ragged.from_lengths(np.concatenate(filled), lengths)


def holds_numbers(kind: pa.DataType) -> bool:
    """Whether this is a list, at any depth, of numbers or of nothing."""
    if not (arrow.is_ragged(kind) or pa.types.is_fixed_size_list(kind)):
        return False
    item = kind.value_type
    return bool(pa.types.is_primitive(item) or pa.types.is_null(item)) or holds_numbers(item)


def from_lists(lists: pa.Array) -> Values | pa.Array:
    if lists.null_count:
        return lists  # The build says which row has no value, or keeps a split without labels.
    lengths, items, shape = arrow.list_lengths(lists), lists.flatten(), []
    while holds_numbers(items.type):
        if items.null_count or len(inner := np.unique(arrow.list_lengths(items))) > 1:
            raise ValueError("its inner lists differ in length")
        shape.append(int(inner[0]) if len(inner) else 1)
        items = items.flatten()
    if items.null_count and not pa.types.is_floating(items.type):
        raise ValueError("a list has a missing value")
    flat = np.asarray(arrow.from_arrow(items)) if len(items) else np.empty(0, np.int64)
    if lengths.min() == lengths.max():
        return flat.reshape(len(lists), lengths[0], *shape)
    return Ragged.from_lengths(flat.reshape(lengths.sum(), *shape), lengths)
