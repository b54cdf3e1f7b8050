"""Columns as Arrow arrays and back.

A fixed shape is nested fixed-size lists, a ragged column is a list of those, text is a string.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, cast

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import Column, Kind, Ragged, Traits, Values


def to_arrow(values: Any) -> pa.Array:
    """A NumPy array of any shape, a `Ragged`, a list or an Arrow array, as an Arrow array."""
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, Ragged):
        return pa.LargeListArray.from_arrays(to_arrow(values.offsets), to_arrow(values.values))
    # `pa.array` imports pandas, which takes longer than most jobs. So the usual kinds avoid it.
    if isinstance(values, list) and set(map(type, values)) == {str}:
        return _strings(values)
    if not isinstance(values, np.ndarray):
        return pa.array(values)
    flat = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    if flat.dtype.kind in "iuf":
        kind = pa.from_numpy_dtype(flat.dtype)
        array = pa.Array.from_buffers(kind, len(flat), [None, pa.py_buffer(flat)])
    else:
        array = pa.array(flat)
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def record_batch(columns: Mapping[str, Any]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([to_arrow(v) for v in columns.values()], list(columns))


def from_arrow(array: pa.Array) -> Values:
    """The values to store: strings as ragged bytes. A missing float is NaN, missing text empty."""
    if is_text(array.type):
        values, offsets = _text_buffers(array)
        return Ragged(values, np.subtract(offsets, offsets[0], dtype=np.int64))
    if is_ragged(array.type):
        offsets = _numbers(array.offsets).astype(np.int64)
        return Ragged(_fixed(array.flatten()), offsets - offsets[0])
    return _fixed(array)


def joined(column: pa.ChunkedArray) -> Values:
    """`from_arrow` for chunks. NumPy joins them in huge pages, which cost less to fill."""
    parts: list[Any] = [from_arrow(chunk) for chunk in column.chunks]
    if len(parts) == 1:
        return cast(Values, parts[0])
    if not isinstance(parts[0], Ragged):
        return np.concatenate(parts)
    offsets, at = np.zeros(len(column) + 1, np.int64), 0
    for part in parts:
        np.add(part.offsets, offsets[at], out=offsets[at : at + len(part) + 1])
        at += len(part)
    return Ragged(np.concatenate([part.values for part in parts]), offsets)


def coded(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The different values in order of appearance, null too, and each cell's place among them."""
    if is_text(array.type) and len(array):
        text, offsets = _text_buffers(array)
        # Labels are often one character each, which needs no hashing.
        if len(text) == len(array) and (offsets[1:] > offsets[:-1]).all():
            codes = _numbers(to_arrow(text).dictionary_encode().indices)
            return array.take(to_arrow(first_rows(codes))), codes
    encoded = array.dictionary_encode("encode")
    return encoded.dictionary, _numbers(encoded.indices)


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each of the codes that `coded` gives first appears."""
    count = int(codes.max(initial=-1)) + 1
    top = codes[: (codes == count - 1).argmax() + 1] if count else codes
    return np.maximum.accumulate(top).searchsorted(np.arange(count, dtype=codes.dtype))


def describe(name: str, kind: pa.DataType, traits: Traits) -> Column:
    """The column that stores an Arrow type."""
    if is_text(kind):
        return Column(kind="string", dtype="uint8", **asdict(traits))
    layout: Kind = "ragged" if is_ragged(kind) else "fixed"
    item, shape = kind.value_type if is_ragged(kind) else kind, []
    while pa.types.is_fixed_size_list(item) and item.list_size:
        shape.append(item.list_size)
        item = item.value_type
    if not (pa.types.is_integer(item) or pa.types.is_floating(item) or pa.types.is_boolean(item)):
        raise ShardmillError(
            f"Column {name!r} holds {kind}. Shards hold numbers, arrays of numbers and text: "
            "convert the column or leave it out."
        )
    return Column(kind=layout, dtype=_dtype(item).name, shape=tuple(shape), **asdict(traits))


def without_nulls(texts: pa.Array) -> pa.Array:
    """Missing text as empty text. A Python value to fill in would import pandas."""
    return texts.fill_null(_strings([""]).cast(texts.type)[0]) if texts.null_count else texts


def is_ascii(texts: pa.Array) -> bool:
    return bool(_text_buffers(texts)[0].max(initial=0) < 128)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_ragged(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def list_lengths(lists: pa.Array) -> np.ndarray:
    """The int64 length of each list, in an array with no nulls."""
    if pa.types.is_fixed_size_list(lists.type):
        return np.full(len(lists), lists.type.list_size, np.int64)
    return np.diff(_numbers(lists.offsets)).astype(np.int64)


def row_bytes(array: pa.Array) -> np.ndarray:
    """The stored size of each row."""
    if is_text(array.type):
        return np.diff(_text_buffers(array)[1]) + np.int64(8)
    if is_ragged(array.type):
        return list_lengths(array) * _item_bytes(array.type.value_type) + 8
    return np.full(len(array), _item_bytes(array.type))


def _text_buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of some strings, and their offsets, which need not start at 0."""
    array = without_nulls(array)
    _, offsets, data = array.buffers()
    dtype = np.dtype(np.int32 if pa.types.is_string(array.type) else np.int64)
    offsets = np.frombuffer(offsets, dtype, len(array) + 1, dtype.itemsize * array.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets


def _strings(texts: list[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = pa.py_buffer(np.cumsum([0, *map(len, encoded)], dtype=np.int64))
    array = pa.LargeStringArray.from_buffers(len(texts), offsets, pa.py_buffer(b"".join(encoded)))
    return array.cast(pa.string())


def _item_bytes(kind: pa.DataType) -> int:
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size * _item_bytes(kind.value_type))
    return int(kind.bit_width + 7) // 8 if pa.types.is_primitive(kind) else 8


def _fixed(array: pa.Array) -> np.ndarray:
    shape = [len(array)]
    while pa.types.is_fixed_size_list(array.type):
        shape.append(array.type.list_size)
        array = array.flatten()
    return _numbers(array).reshape(shape)


def _numbers(array: pa.Array) -> np.ndarray:
    """Like `to_numpy`, which imports pandas."""
    if array.type == pa.bool_() and not array.null_count:
        return _numbers(array.cast(pa.uint8())).view(bool)
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        return np.asarray(array.to_numpy(zero_copy_only=False))
    dtype, data = _dtype(array.type), array.buffers()[1]
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    return np.where(_numbers(array.is_null()), np.nan, values) if array.null_count else values


def _dtype(kind: pa.DataType) -> np.dtype:
    if pa.types.is_boolean(kind):
        return np.dtype(bool)
    code = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(f"{code}{kind.byte_width}")
