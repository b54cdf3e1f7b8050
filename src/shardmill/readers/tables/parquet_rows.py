"""Parquet files, which are read apart by their row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.readers.stretches import Cuts, Part, Stretch
from shardmill.readers.tables.cells import Cells, folded, typed_cells
from shardmill.readers.tables.lines import block_size


def read_parquet(part: Part, only: Sequence[str] | None) -> Iterator[Cells]:
    """The rows, with all columns or at least `only` these."""
    with _opened(part) as table:
        facts, names = table.metadata, table.schema_arrow.names
        if only is not None:
            keys = {folded(key) for name in only for key in (name, name.partition(".")[0])}
            picked = [name for name in names if folded(name) in keys]
            names = picked if len(picked) >= len(set(only)) else names
        line, numbers = 1, range(facts.num_row_groups)
        if part.stretch:
            line, numbers = part.stretch.line, part.stretch.context[0]
        chosen = [facts.row_group(number) for number in numbers]
        size = max(1, sum(group.total_byte_size for group in chosen))
        share = 2 * block_size(len(names)) * sum(group.num_rows for group in chosen) // size
        rows = min(1 << 16, 1 + share)
        for batch in table.iter_batches(rows, numbers, names, use_threads=False):
            batch.validate(full=True)
            lines = np.arange(line, line := line + len(batch))
            yield typed_cells(pa.Table.from_batches([batch]), part.name, lines, table.schema_arrow)


def cut_parquet(part: Part, unit_size: int) -> Cuts:
    """Runs of the row groups that start, unpacked, within one multiple of `unit_size`."""
    with _opened(part) as table:
        schema, found = table.schema_arrow, table.metadata
        row_groups = [found.row_group(number) for number in range(found.num_row_groups)]
    # The rest of the footer changes with every row that is added.
    footer = schema.remove_metadata(), (schema.metadata or {}).get(b"huggingface")
    starts = list(accumulate((group.total_byte_size for group in row_groups), initial=0))
    lines = list(accumulate((group.num_rows for group in row_groups), initial=1))
    filled, cuts = (number for number, group in enumerate(row_groups) if group.num_rows), Cuts()
    for _, run in groupby(filled, lambda number: starts[number] // unit_size):
        numbers = list(run)
        spans = [span for number in numbers for span in _spans(row_groups[number])]
        span = min(start for start, _ in spans), max(stop for _, stop in spans)
        cuts.append((span, Stretch(lines[numbers[0]], context=(numbers, footer), loaded=False)))
    return cuts


def _spans(row_group: Any) -> Iterator[tuple[int, int]]:
    for column in map(row_group.column, range(row_group.num_columns)):
        start = column.dictionary_page_offset or column.data_page_offset
        yield start, start + column.total_compressed_size


@contextmanager
def _opened(part: Part) -> Iterator[Any]:
    from pyarrow import parquet

    file = part.path if part.data is None else pa.BufferReader(part.data)
    try:
        with parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table:
            yield table
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ShardmillError(
            f"Cannot read {part.name} as Parquet: {error}. Check that the file is whole."
        ) from error
