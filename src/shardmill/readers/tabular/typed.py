"""Columns of JSON and Parquet as text, numbers or lists."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import to_arrow
from shardmill.readers.tabular.cells import Cells, ColumnRef, blank, folded, one_file
from shardmill.readers.tabular.lines import block_size


def read_parquet(path: Path, file: str, only: Sequence[str] | None) -> Iterator[Cells]:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as table:
            facts, names = table.metadata, table.schema_arrow.names
            if only is not None:
                keys = {folded(key) for name in only for key in (name, name.partition(".")[0])}
                picked = [name for name in names if folded(name) in keys]
                names = picked if len(picked) >= len(set(only)) else names
            size = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
            share = 2 * block_size(len(names)) * facts.num_rows // max(size, 1)
            rows = min(1 << 16, 1 + share)
            line = 1
            for batch in table.iter_batches(rows, columns=names):
                batch.validate(full=True)
                columns = plain_columns(pa.Table.from_batches([batch]))
                cells = one_file(columns, file, np.arange(line, line := line + len(batch)))
                yield replace(cells, metadata=table.schema_arrow)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ShardmillError(
            f"Cannot read {file} as Parquet: {error}. Check that the file is whole."
        ) from error


def plain_columns(table: pa.Table) -> dict[str, pa.Array]:
    """A field `b` of an object `a` becomes the column `a.b`."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    arrays = (_plain(to_arrow(column)) for column in table.columns)
    return dict(zip(table.column_names, arrays, strict=True))


def holds_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def single(cells: Cells, column: ColumnRef, things: str) -> pa.Array:
    """A column that must have one value in a cell."""
    array = cells[column]
    if pa.types.is_nested(array.type) and array.null_count < len(array):
        raise ShardmillError(
            f"{cells.place(int(blank(array).argmin()))} has a list of {things} in "
            f"{cells.name(column)!r}. Give it one."
        )
    return array


def as_text(array: pa.Array) -> pa.Array:
    """Any column as text, with lists as JSON. Nulls stay."""
    if not pa.types.is_nested(array.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return array.cast(pa.string())
    return texts(array.to_pylist())


def texts(values: Sequence[Any]) -> pa.Array:
    encode = json.JSONEncoder(ensure_ascii=False, default=_spelled).encode
    spelled = [x if x is None or isinstance(x, str) else encode(x) for x in values]
    return pa.array(spelled, pa.string())


def _spelled(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _plain(array: pa.Array) -> pa.Array:
    kind = array.type
    if holds_numbers(kind) or pa.types.is_nested(kind) or kind in (pa.bool_(), pa.null()):
        return array
    if pa.types.is_dictionary(kind):
        return _plain(array.dictionary_decode())
    return array.cast(pa.float64()) if pa.types.is_decimal(kind) else as_text(array)
