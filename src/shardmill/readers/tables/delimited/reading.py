"""CSV and TSV as `Cells`, a block of whole records at a time.

The kernels are imported late, because numba is slow to import and other formats need none.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.readers.stretches import Cuts, Part, Stretch, count_lines, mapped, stretches
from shardmill.readers.tables import lines
from shardmill.readers.tables.blocks import Blocks, open_blocks
from shardmill.readers.tables.cells import Cells
from shardmill.readers.tables.delimited.borders import record_end
from shardmill.readers.tables.layout import Dialect, Layout, Needs, read_layout

if TYPE_CHECKING:
    from shardmill.readers.tables.delimited.data_rows import Records

_TITLE_ROWS = "rows skipped: titles and units"


def read_delimited(
    part: Part, dialect: Dialect, needs: Needs, counts: Counter[str], mapper: Callable[..., Any]
) -> Iterator[Cells]:
    """The rows of a file or a stretch. `mapper` is `map`, or its like with threads."""

    def parsed(records: "Records") -> tuple[Cells, Counter[str]]:
        skipped = Counter[str]()
        return records.cells(needs, skipped), skipped

    with open_blocks(part, dialect.encoding) as blocks:
        stretch = part.stretch or _below_header(blocks, part.name, dialect, needs)
        if stretch.line == stretch.context.lines + 1:
            counts[_TITLE_ROWS] += stretch.context.titles
        for cells, skipped in mapper(parsed, _records(blocks, part.name, stretch)):
            counts.update(skipped)
            yield cells


def read_bodies(
    files: Sequence[str],
    bodies: Sequence[bytes],
    layout: Layout,
    needs: Needs,
    counts: Counter[str],
) -> Cells:
    """The rows of files with one layout, from what is below their headers. Lines end with LF."""
    from shardmill.readers.tables.delimited.data_rows import Records
    from shardmill.readers.tables.delimited.fields import split

    fields, top = split(bodies, layout), layout.lines + 1
    starts = np.cumsum([0, *(body.count(b"\n") for body in bodies[:-1])])
    if fields.bad_quote is not None:
        owner = starts.searchsorted(fields.bad_quote, "right") - 1
        raise _bad_quote(files[int(owner)], fields.bad_quote - starts[owner] + top)
    firsts = fields.lines.searchsorted(starts)
    if (inside := fields.lines[firsts] != starts).any():  # The next file closed the quote.
        owner = inside.argmax() - 1
        line = fields.lines[firsts[owner + 1] - 1]
        raise _bad_quote(files[int(owner)], line - starts[owner] + top)
    owners = np.arange(len(files)).repeat(np.diff(firsts, append=len(fields.lines) - 1))
    places = Cells({}, files, owners, fields.lines[:-1] - starts[owners] + top)
    counts[_TITLE_ROWS] += layout.titles * len(files)
    return Records(fields, layout, places, ends_files=True).cells(needs, counts)


def cut_delimited(part: Part, dialect: Dialect, needs: Needs, unit_size: int) -> Cuts:
    if (data := mapped(part.path, dialect.encoding)) is None:
        return []
    blocks = Blocks(part.name, data)
    try:
        blocks.skip_byte_order_mark()
        first = _below_header(blocks, part.name, dialect, needs)
    except (UnicodeError, ShardmillError):  # Reading it whole will skip it, or explain the fault.
        return []
    end, count = partial(record_end, first.context), partial(count_lines, doubled=True)
    return stretches(data, unit_size, end, blocks.position, first, count)


def _below_header(blocks: Blocks, file: str, dialect: Dialect, needs: Needs) -> Stretch:
    """Move to the first row."""
    layout, ahead = read_layout(blocks, file, dialect, needs)
    blocks.position -= len(ahead.encode())
    return Stretch(layout.lines + 1, context=layout)


def _records(blocks: Blocks, file: str, stretch: Stretch) -> Iterator["Records"]:
    from shardmill.readers.tables.delimited.data_rows import Records
    from shardmill.readers.tables.delimited.fields import split

    layout, line = stretch.context, stretch.line
    size = usual = lines.block_size(len(layout.names))
    last = False
    while not last:
        data, last = blocks.ahead(size)
        fields = split([data], layout, last)
        stuck = not fields.size and size > lines.MOST_ROW_CHARACTERS
        if fields.bad_quote is not None and (last or stuck):
            raise _bad_quote(file, line + fields.bad_quote)
        if stuck and not last:
            raise lines.too_long(file)
        owners = np.zeros(len(fields.lines) - 1, np.int32)
        places = Cells({}, [file], owners, line + fields.lines[:-1])
        if fields.size:
            yield Records(fields, layout, places, last and stretch.ends_file)
        blocks.position, line = blocks.position + fields.size, line + int(fields.lines[-1])
        size = usual if fields.size else min(4 * size, lines.MOST_ROW_CHARACTERS + 4)


def _bad_quote(file: str, line: int | np.integer) -> ShardmillError:
    return ShardmillError(
        f"{file}, line {line} has a field that starts with a quote and does not end with one. "
        "Close it and double the quotes inside it, or set `quotes: false` if quotes are ordinary "
        "text here."
    )
