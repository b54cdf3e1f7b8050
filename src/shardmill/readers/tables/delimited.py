"""CSV and TSV: cut into stretches of whole records, each of which is parsed by itself.

Arrow parses a stretch straight into its types. Only one that it cannot read, or might misread,
goes through Python's `csv` module, which skips the rows that are no data or explains the fault.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import from_arrow, to_arrow
from shardmill.readers.tables.cells import Cells, flags, matches
from shardmill.readers.tables.header import records
from shardmill.readers.tables.layout import SPACES, Dialect, Layout, Needs, read_layout
from shardmill.readers.tables.lines import (
    MOST_ROW_CHARACTERS,
    block_size,
    line_count,
    read_line,
    with_line_feeds,
)
from shardmill.readers.tables.numbers import USUAL_GAPS, decimal_shown, is_number
from shardmill.readers.text_files import open_text

EMPTY_ROWS = "rows skipped: empty"
TITLE_ROWS = "rows skipped: titles and units"

_OPEN_FIELD = r'"(?:[^"]++|"")*+'
_TOTAL = r"(?i:(?:grand )?totals?:?)"


class Stretch(NamedTuple):
    """Whole records of one file, with a line end after the last."""

    file: str
    line: int
    text: str
    ends_file: bool = True


def read_delimited(
    path: Path, file: str, dialect: Dialect, needs: Needs, counts: Counter[str]
) -> Iterator[Cells]:
    """The rows of one file. `file` is its name in messages."""
    with open_text(path, newline="", encoding=dialect.encoding) as stream:
        layout, ahead = read_layout(stream, file, dialect, needs)
        counts[TITLE_ROWS] += layout.titles
        line, size = layout.lines + 1, block_size(len(layout.names))
        ahead += stream.read(size)
        while text := ahead + read_line(stream, file):
            pieces, size_left = [text], MOST_ROW_CHARACTERS
            in_field = _ends_in_field(text, layout)
            while in_field and size_left > 0 and (more := read_line(stream, file)):
                pieces.append(more)
                size_left -= len(more)
                in_field = '"' not in more or _ends_in_field(f'"{more}', layout)
            text, ahead = _tidied("".join(pieces), layout), stream.read(size)
            yield parse([Stretch(file, line, text, not ahead)], layout, needs, counts)
            line += line_count(text)


def parse(parts: Sequence[Stretch], layout: Layout, needs: Needs, counts: Counter[str]) -> Cells:
    """The rows of stretches that have one layout. What is skipped is added to `counts`."""
    text = _tidied("".join(part.text for part in parts), layout)
    likely = layout.likely_decimal
    if not likely and layout.separator == ";" and "," in text and "." in text:
        likely = decimal_shown([text.replace(";", "\n")])
    starts = np.cumsum([0, *(line_count(part.text) for part in parts[:-1])])
    if parsed := _typed(text, layout, needs, layout.decimal or likely or ".", counts):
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
    if layout.quotes is None and '"' in text:
        columns = {name: _unwrapped(array) for name, array in columns.items()}
    return Cells(
        columns, [part.file for part in parts], owners, lines, False, layout.decimal, likely
    )


def _tidied(text: str, layout: Layout) -> str:
    """Lines with line feeds and bare separators, as far as that can change no quoted field."""
    if layout.separator == SPACES:
        text = text.replace("\t", " ")
    if layout.quotes and '"' in text:
        return text if text.endswith("\n") else text + "\n"
    text = with_line_feeds(text)
    if layout.separator != SPACES:
        return text.replace(f"{layout.separator} ", layout.separator) if layout.padded else text
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").removeprefix(" ")


def _typed(
    text: str, layout: Layout, needs: Needs, decimal: str, counts: Counter[str]
) -> tuple[list[pa.Array], np.ndarray] | None:
    """The columns, and each row's line from 0. None if anything in the text is out of order."""
    # With the line end in front, Arrow keeps a byte-order mark that starts a field.
    data = f"\n{text}".encode()
    codes, quoted = np.frombuffer(data, np.uint8), layout.quotes and '"' in text
    ends = np.flatnonzero(codes == ord("\n"))
    borders = np.arange(len(ends))
    if quoted:
        quotes = _enclosing_quotes(data, layout.separator)
        lone_returns = b"\r" in data and data.count(b"\r") > data.count(b"\r\n")
        if quotes is None or lone_returns or layout.padded or layout.separator == SPACES:
            return None
        borders = borders[quotes.searchsorted(ends) % 2 == 0]
    sizes = np.diff(ends[borders]) - (codes[ends[borders[1:]] - 1] == ord("\r"))
    lines, blanks = borders[:-1][sizes > 1], int((sizes <= 1).sum())
    if blanks and len(layout.names) == 1 and needs.empty_rows != "skip":
        return None
    if _may_hold_other_rows(data, codes[ends[lines] + 1], layout):
        return None
    block = max(len(data) // (1 if quoted else 4), 2 * int(sizes.max()), 1 << 18) + 1
    # Numbers that are not plain, or that a float would round, are left as text for `numbers`.
    for floats in dict.fromkeys([needs.floats, frozenset[str]()]):
        kinds = dict.fromkeys(floats, pa.float64()) | {"": pa.null()}
        types = {str(at): kinds.get(name, pa.string()) for at, name in enumerate(layout.names)}
        with suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=list(types), block_size=block),
                csv.ParseOptions(delimiter=layout.separator, quote_char='"' if quoted else False),
                csv.ConvertOptions(
                    column_types=types, null_values=USUAL_GAPS, decimal_point=decimal
                ),
            )
            arrays = [x.chunk(0) if x.num_chunks == 1 else to_arrow(x) for x in table.columns]
            values = (np.asarray(from_arrow(x)) for x in arrays if x.type == pa.float64())
            if not any((np.abs(column) >= 2**53).any() for column in values):
                counts[EMPTY_ROWS] += blanks
                return arrays, lines
    return None


def _may_hold_other_rows(data: bytes, initials: np.ndarray, layout: Layout) -> bool:
    """Whether a row may be blank, a total or the header again. `initials` start the rows."""
    name = "Total" if layout.header is None else layout.names[0]
    if not np.isin(initials, list(f' \t"{layout.separator}TtGg{name[:1]}'.encode())).any():
        return False
    mark = re.escape(layout.separator)
    rows = rf'\n(?:[ \t"{mark}]++\r?\n|"?(?:{_TOTAL}|{re.escape(name)})"? *{mark})'
    return bool(re.search(rows.encode(), data))


def _repaired(
    part: Stretch, layout: Layout, needs: Needs, counts: Counter[str]
) -> dict[int, list[str]]:
    """The fields of the rows of data, by their lines."""
    text, names = _tidied(part.text, layout), list(layout.names)

    def fault(line: int, message: str) -> ShardmillError:
        return ShardmillError(f"{part.file}, line {line} {message}")

    if layout.quotes and (end := _sound_to(text, layout)) < len(text):
        raise fault(
            part.line + line_count(text[:end]),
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


def _enclosing_quotes(data: bytes, separator: str) -> np.ndarray | None:
    """Where the quotes lie, if all of them enclose fields or are doubled inside one."""
    codes, edges = np.frombuffer(data, np.uint8), np.zeros(256, bool)
    edges[list(f'"\r\n{separator}'.encode())] = True
    quotes = np.flatnonzero(codes == ord('"'))
    outside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    return quotes if len(quotes) % 2 == 0 and edges[codes[outside]].all() else None


def _ends_in_field(text: str, layout: Layout) -> bool:
    if not layout.quotes or '"' not in text:
        return False
    if _enclosing_quotes(f"\n{text}\n".encode(), layout.separator) is not None:
        return False
    return bool(re.fullmatch(_OPEN_FIELD, text[_sound_to(text, layout) :]))


def _sound_to(text: str, layout: Layout) -> int:
    """Where the first badly quoted field starts. Parsers would merge rows there without a word."""
    mark = re.escape(layout.separator)
    inner = rf"[^{mark}\r\n]"
    start = rf"(?:(?<!{inner})|(?<={mark} ))" if layout.padded else rf"(?<!{inner})"
    sound = re.match(rf'(?:[^"]++|{start}{_OPEN_FIELD}" *?(?!{inner})|(?!{start})")*+', text)
    return sound.end() if sound else 0
