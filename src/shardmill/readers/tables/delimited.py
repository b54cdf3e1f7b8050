"""CSV and TSV: cut into blocks of whole records, each of which is parsed by itself.

Arrow parses a block straight into its types. Only one that it cannot read, or might misread,
goes through Python's `csv` module, which skips the rows that are no data or explains the fault.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import from_arrow, to_arrow
from shardmill.readers.stretches import Bytes, Cuts, Part, Stretch, count_lines, mapped, stretches
from shardmill.readers.tables.blocks import Blocks, open_blocks
from shardmill.readers.tables.cells import Cells, flags, matches
from shardmill.readers.tables.header import records
from shardmill.readers.tables.layout import SPACES, Dialect, Layout, Needs, read_layout
from shardmill.readers.tables.lines import block_size
from shardmill.readers.tables.numbers import USUAL_GAPS, decimal_shown, is_number, may_be_rounded
from shardmill.readers.tables.quoting import enclosing_quotes, record_end, sound_to

EMPTY_ROWS = "rows skipped: empty"
TITLE_ROWS = "rows skipped: titles and units"

_TOTAL = r"(?i:(?:grand )?totals?:?)"


class Block(NamedTuple):
    """Whole records of one file, in UTF-8."""

    file: str
    line: int
    data: bytes
    ends_file: bool = True


def read_delimited(
    part: Part, dialect: Dialect, needs: Needs, counts: Counter[str], mapper: Callable[..., Any]
) -> Iterator[Cells]:
    """The rows of a file or a stretch. `mapper` is `map`, or its like with threads."""
    with open_blocks(part, dialect.encoding) as blocks:
        stretch = part.stretch or _below_header(blocks, part.name, dialect, needs)
        layout: Layout = stretch.context
        if stretch.line == layout.lines + 1:
            counts[TITLE_ROWS] += layout.titles

        def numbered(line: int) -> Iterator[Block]:
            size = block_size(len(layout.names))
            for data, last in blocks.cut(size, partial(record_end, layout)):
                yield Block(part.name, line, data, last and stretch.ends_file)
                line += 0 if last else _lines_in(layout, data, 0, len(data))

        def parsed(block: Block) -> tuple[Cells, Counter[str]]:
            skipped = Counter[str]()
            return parse([block], layout, needs, skipped), skipped

        for cells, skipped in mapper(parsed, numbered(stretch.line)):
            counts.update(skipped)
            yield cells


def cut_delimited(part: Part, dialect: Dialect, needs: Needs, unit_size: int) -> Cuts:
    if (data := mapped(part.path, dialect.encoding)) is None:
        return []
    blocks = Blocks(part.name, data)
    try:
        blocks.skip_byte_order_mark()
        first = _below_header(blocks, part.name, dialect, needs)
    except (UnicodeError, ShardmillError):  # Reading it whole will skip it, or explain the fault.
        return []
    end, count = partial(record_end, first.context), partial(_lines_in, first.context)
    return stretches(data, unit_size, end, blocks.position, first, count)


def _below_header(blocks: Blocks, file: str, dialect: Dialect, needs: Needs) -> Stretch:
    """Move to the first row."""
    layout, ahead = read_layout(blocks, file, dialect, needs)
    blocks.position -= len(ahead.encode())
    return Stretch(layout.lines + 1, context=layout)


def _lines_in(layout: Layout, data: Bytes, start: int, stop: int) -> int:
    quoted = layout.quotes and data.find(b'"', start, stop) >= 0
    return count_lines(data, start, stop, doubled=not quoted)


def parse(parts: Sequence[Block], layout: Layout, needs: Needs, counts: Counter[str]) -> Cells:
    """The rows of blocks that have one layout. What is skipped is added to `counts`."""
    data = _tidied(b"".join([part.data for part in parts]), layout)
    likely = layout.likely_decimal
    if not likely and layout.separator == ";" and b"," in data and b"." in data:
        likely = decimal_shown([data.decode().replace(";", "\n")])
    # Several blocks are small files, whose lines all end with a line feed.
    starts = np.cumsum([0, *(part.data.count(b"\n") for part in parts[:-1])])
    if parsed := _typed(data, layout, needs, layout.decimal or likely or ".", counts):
        arrays, lines = parsed
        owners = starts.searchsorted(lines, "right") - 1
        lines = lines + (np.array([part.line for part in parts]) - starts)[owners]
    else:
        found = [_repaired(part, layout, needs, counts) for part in parts]
        owners = np.arange(len(parts)).repeat([len(rows) for rows in found])
        lines = np.array([line for rows in found for line in rows], np.int64)
        fields = zip(*(row for rows in found for row in rows.values()), strict=True)
        arrays = [to_arrow(list(column)) for column in fields]
    columns = {name: array for name, array in zip(layout.names, arrays, strict=False) if name}
    if layout.quotes is None and b'"' in data:
        columns = {name: _unwrapped(array) for name, array in columns.items()}
    return Cells(
        columns, [part.file for part in parts], owners, lines, False, layout.decimal, likely
    )


def _tidied(data: bytes, layout: Layout) -> bytes:
    """Lines with line feeds and bare separators, as far as that can change no quoted field."""
    mark = layout.separator.encode()
    if layout.separator == SPACES:
        data = data.replace(b"\t", b" ")
    if not data.endswith(b"\n"):
        data += b"\n"
    if layout.quotes and b'"' in data:
        return data
    if _has_lone_returns(data):
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.replace(b"\r", b"")
    if layout.separator != SPACES:
        return data.replace(mark + b" ", mark) if layout.padded else data
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")


def _typed(
    data: bytes, layout: Layout, needs: Needs, decimal: str, counts: Counter[str]
) -> tuple[list[pa.Array], np.ndarray] | None:
    """The columns, and each row's line from 0. None if anything in the data is out of order."""
    # With the line end in front, Arrow keeps a byte-order mark that starts a field.
    data = b"\n" + data
    codes, quoted = np.frombuffer(data, np.uint8), layout.quotes and b'"' in data
    ends = np.flatnonzero(codes == ord("\n"))
    borders = np.arange(len(ends))
    if quoted:
        quotes = enclosing_quotes(codes, layout.separator)
        if quotes is None or _has_lone_returns(data) or layout.padded or layout.separator == SPACES:
            return None
        borders = borders[quotes.searchsorted(ends) % 2 == 0]
    sizes = np.diff(ends[borders]) - (codes[ends[borders[1:]] - 1] == ord("\r"))
    lines, blanks = borders[:-1][sizes > 1], int((sizes <= 1).sum())
    if blanks and len(layout.names) == 1 and needs.empty_rows != "skip":
        return None
    if _may_hold_other_rows(data, ends[borders] + 1, layout):
        return None
    # Numbers that are not plain, or that a float would round, are left as text for `numbers`.
    for floats in dict.fromkeys([needs.floats, ()]):
        kinds = dict.fromkeys(floats, pa.float64()) | {"": pa.null()}
        types = {str(at): kinds.get(name, pa.string()) for at, name in enumerate(layout.names)}
        with suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(
                    column_names=list(types), block_size=len(data) + 1, use_threads=False
                ),
                csv.ParseOptions(delimiter=layout.separator, quote_char='"' if quoted else False),
                csv.ConvertOptions(
                    column_types=types, null_values=USUAL_GAPS, decimal_point=decimal
                ),
            )
            arrays = [x.chunk(0) if x.num_chunks == 1 else to_arrow(x) for x in table.columns]
            values = (np.asarray(from_arrow(x)) for x in arrays if x.type == pa.float64())
            if not any(map(may_be_rounded, values)):
                counts[EMPTY_ROWS] += blanks
                return arrays, lines
    return None


def _has_lone_returns(data: bytes) -> bool:
    """Whether a carriage return is not the start of CR LF."""
    codes = np.frombuffer(data, np.uint8)
    return b"\r" in data and bool(((codes[:-1] == ord("\r")) & (codes[1:] != ord("\n"))).any())


def _may_hold_other_rows(data: bytes, offsets: np.ndarray, layout: Layout) -> bool:
    """Whether a row between `offsets` may be blank, a total or the header again."""
    name, initials = "Total" if layout.header is None else layout.names[0], np.zeros(256, bool)
    initials[list(f' \t"{layout.separator}TtGg{name[:1]}'.encode())] = True
    if not initials[np.frombuffer(data, np.uint8)[offsets[:-1]]].any():
        return False
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    rows = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    mark = re.escape(layout.separator)
    others = rf'^(?:[ \t"{mark}][\s"{mark}]*$|"?(?:{_TOTAL}|{re.escape(name)})"? *{mark})'
    return bool(pc.match_substring_regex(rows, others).true_count)


def _repaired(
    part: Block, layout: Layout, needs: Needs, counts: Counter[str]
) -> dict[int, list[str]]:
    """The fields of the rows of data, by their lines."""
    text, names = _tidied(part.data, layout).decode(), list(layout.names)

    def fault(line: int, message: str) -> ShardmillError:
        return ShardmillError(f"{part.file}, line {line} {message}")

    if layout.quotes and (end := sound_to(text, layout)) < len(text):
        raise fault(
            part.line + count_lines(text[:end].encode()),
            "has a field that starts with a quote and does not end with one. Close it and double "
            "the quotes inside it, or set `quotes: false` if quotes are ordinary text here.",
        )
    read = records(io.StringIO(text, newline=""), layout.separator, layout.quotes, layout.padded)
    rows = {part.line + start: fields for start, _, fields in read}
    filled = {line: fields for line, fields in rows.items() if "".join(fields).strip()}
    if part.ends_file and _ends_with_total(list(filled.values()), layout, needs):
        del rows[filled.popitem()[0]]
        counts["rows skipped: totals"] += 1
    data, first, last = {}, min(filled, default=0), max(filled, default=0)
    for line, fields in rows.items():
        if line not in filled:
            # Bare separators may be a step, and so may a blank line within a single column.
            step = line < last and (len(fields) > 1 or (len(names) == 1 and line > first))
            if not step or needs.empty_rows == "skip":
                counts[EMPTY_ROWS] += 1
            elif needs.empty_rows == "keep":
                data[line] = [""] * len(names)
            else:
                raise fault(
                    line,
                    "is an empty row, which may be a time step with no values or just a gap in "
                    "the file. Set `missing` for the first, or `skip_empty_rows: true` for the "
                    "second.",
                )
        elif fields == names and len(names) > 1 and layout.header is not None:
            counts["rows skipped: the header again"] += 1
        elif len(fields) != len(names):
            cure = "`quotes: true`" if layout.quotes is None and '"' in text else "`delimiter`"
            raise fault(
                line,
                f"has {len(fields)} fields, where {len(names)} are expected: "
                f"{layout.separator.join(fields)[:60]!r}. Correct the line, or set {cure} or "
                "`skip_lines`.",
            )
        elif not names[-1] and "".join(fields[names.index("") :]).strip():
            raise fault(line, "has a value past the last column. Name its column.")
        else:
            data[line] = fields
    return data


def _ends_with_total(rows: list[list[str]], layout: Layout, needs: Needs) -> bool:
    """Whether the last row, and no other, is just the word Total and sums."""
    if not rows or not re.fullmatch(_TOTAL, rows[-1][0].strip()):
        return False
    sums = [field.strip() for field in rows[-1][1:]]
    if not any(sums) or not all(map(is_number, filter(None, sums))):
        return False
    if not needs.numeric and all(sums[: sum(map(bool, layout.names)) - 1]):
        return False  # It may be the text "total" with its label.
    return not any(re.match(rf"{_TOTAL}\b", fields[0]) for fields in rows[:-1])


def _unwrapped(array: pa.Array) -> pa.Array:
    if array.type != pa.string() or not flags(pc.starts_with(array, '"')).any():
        return array
    inner = pc.replace_substring(pc.utf8_slice_codeunits(array, 1, -1), '""', '"')
    return pc.if_else(matches(array, r'"[^"]*(?:""[^"]*)+"'), inner, array)
