"""Cut a stream of record batches into one Arrow file for each future shard."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import row_bytes
from shardmill.store.writer import stored_name


@dataclass
class _Split:
    schema: pa.Schema
    files: list[Path] = field(default_factory=list)
    sink: pa.OSFile | None = None
    writer: pa.ipc.RecordBatchStreamWriter | None = None
    room: int = 0

    def close(self) -> None:
        if self.sink and self.writer:
            self.writer.close()
            self.sink.close()
        self.sink = self.writer = None


def spool(
    batches: Iterable[tuple[str, pa.RecordBatch]], folder: Path, size: int
) -> tuple[pa.Schema | None, dict[str, list[Path]]]:
    """Write each split's rows to files `SPLIT-00000.arrow` and on, and list them by split.

    A file ends with the row that brings it to `size` bytes, however the rows came batched.
    A split may lack columns that others have: the schema is that of the widest.
    """
    schema, splits = None, dict[str, _Split]()
    try:
        for name, batch in batches:
            split = splits.setdefault(name, _Split(batch.schema))
            if not batch.schema.equals(split.schema):
                raise mismatch(name, split.schema, batch.schema)
            if not split.files:
                schema = _wider(name, schema or batch.schema, batch.schema)
            ends = np.cumsum(sum(row_bytes(column) for column in batch.columns))
            start = 0
            while start < len(batch):
                if not split.writer:
                    file = folder / f"{stored_name(name)}-{len(split.files):05}.arrow"
                    split.files.append(file)
                    split.sink, split.room = pa.OSFile(str(file), "wb"), size
                    split.writer = pa.ipc.new_stream(split.sink, split.schema)
                before = ends[start - 1] if start else 0
                stop = min(len(batch), int(ends.searchsorted(before + split.room)) + 1)
                # Arrow pads a slice with the bytes that follow it, which added rows would change.
                part = (
                    batch if stop - start == len(batch) else pa.concat_batches([batch[start:stop]])
                )
                split.writer.write_batch(part)
                split.room -= ends[stop - 1] - before
                if split.room <= 0:
                    split.close()
                start = stop
    finally:
        for split in splits.values():
            split.close()
    return schema, {name: split.files for name, split in splits.items()}


def read_spooled(file: Path) -> pa.Table:
    """The rows of one spooled file, mapped into memory."""
    with pa.memory_map(str(file)) as source:
        return pa.ipc.open_stream(source).read_all()


def _wider(split: str, first: pa.Schema, later: pa.Schema) -> pa.Schema:
    wide, narrow = (later, first) if len(later) > len(first) else (first, later)
    if [field for field in wide if field.name in narrow.names] != list(narrow):
        raise mismatch(split, first, later)
    return wide


def mismatch(split: str, first: pa.Schema, later: pa.Schema) -> ShardmillError:
    def odd(these: pa.Schema, those: pa.Schema) -> str:
        fields = [f"{field.name} ({field.type})" for field in these if field not in list(those)]
        return ", ".join(fields) or f"the columns {these.names}"

    return ShardmillError(
        f"Rows of the {split} split have {odd(later, first)}, where earlier rows have "
        f"{odd(first, later)}. Give all files the same columns, types and shapes."
    )
