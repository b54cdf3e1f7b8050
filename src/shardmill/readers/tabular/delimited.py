"""CSV and TSV as columns of text, a block at a time, with the line of each row."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import from_arrow, to_arrow
from shardmill.readers.tabular.cells import Cells, blank, flags, matches
from shardmill.readers.tabular.layout import (
    SAMPLE_ROWS,
    SPACES,
    Dialect,
    Layout,
    Needs,
    Top,
    find_layout,
)
from shardmill.readers.tabular.lines import (
    BLOCK,
    MOST_ROW_CHARACTERS,
    block_size,
    line_count,
    read_line,
    with_line_feeds,
)
from shardmill.readers.tabular.numbers import decimal_shown, is_number
from shardmill.readers.text_files import open_text

EMPTY_ROWS = "rows skipped: empty"
TITLE_ROWS = "rows skipped: titles and units"

_INSIDE = r'"(?:[^"]++|"")*+'
_TOTAL = re.compile(r'(?im)^"?(?:grand )?totals?\b:?')
_UNCLOSED = re.compile(rf"{_INSIDE}\Z")


def read_delimited(
    path: Path,
    file: str,
    dialect: Dialect,
    needs: Needs,
    counts: Counter[str],
) -> Iterator[Cells]:
    """The rows of one file, without the empty ones. `file` is its name in messages."""
    with open_text(path, newline="", encoding=dialect.encoding) as stream:
        top, start = read_top(stream, file, dialect, needs)
        counts[TITLE_ROWS] += top.titles
        line = dialect.skip_lines + top.lines + 1
        size = block_size(len(top.layout.names))
        ahead = start + stream.read(size)
        while text := ahead + read_line(stream, file):
            text = tidy(_with_last_row(text, stream, top.layout, file), top.layout)
            if not (ahead := stream.read(size)):
                text = without_total(text, top.layout, needs.numeric, counts)
            cells, line = parse(text, top.layout, [file], np.array([0]), np.array([line]))
            empty = empty_rows(cells)
            counts[EMPTY_ROWS] += int(empty.sum())
            if not top.layout.numbered and (again := _repeats_header(cells)).any():
                counts["rows skipped: the header again"] += int(again.sum())
                empty |= again
            yield cells.take(np.flatnonzero(~empty)) if empty.any() else cells


def read_top(stream: TextIO, file: str, dialect: Dialect, needs: Needs) -> tuple[Top, str]:
    """A file's layout, and the rows that were read from `stream` to find it."""
    lines: list[str] = []
    size = 0
    following = iter(lambda: read_line(stream, file), "")
    for line in islice(following, dialect.skip_lines, None):
        if line == "\r\n" and lines and lines[-1].endswith("\r"):  # CR CR LF is one line end.
            lines[-1] = lines[-1][:-1] + line
            continue
        lines.append(line)
        size += len(line)
        if (len(lines) >= SAMPLE_ROWS or (size > BLOCK and len(lines) > 8)) and line[-1] != "\r":
            break
        if len(lines) > SAMPLE_ROWS:
            break
    if lines and "\0" in lines[0][:4]:  # UTF-16 with no byte-order mark passes for UTF-8.
        raise ShardmillError(
            f"{file}, line 1 is not {dialect.encoding.upper()} text. Set `encoding` to the file's "
            "own, such as `encoding: utf-16-le`."
        )
    top = find_layout(lines, file, dialect, needs)
    return top, "".join(lines[top.lines :])


def tidy(text: str, layout: Layout) -> str:
    """Rows with single separators, and a line end after the last."""
    if '"' not in text or layout.separator == SPACES:
        text = with_line_feeds(text)
    if layout.separator == SPACES and '"' in text and layout.quotes:
        text = re.sub(r'(?m)((?<!\S)"[^"\n]*")|^[ \t]+|[ \t]+$|[ \t]+(?=[ \t])', r"\1", text)
        text = text.replace("\t", " ")
    elif layout.separator == SPACES:
        text = text.replace("\t", " ")
        while "  " in text:
            text = text.replace("  ", " ")
        text = text.replace("\n ", "\n").replace(" \n", "\n").removeprefix(" ")
    elif layout.padded and '"' in text and layout.quotes:
        mark = re.escape(layout.separator)
        text = re.sub(rf'(?:^|(?<=[\r\n])|(?<={mark}) ?)({_INSIDE}")|(?<={mark}) ', r"\1", text)
    elif layout.padded:
        text = text.replace(f"{layout.separator} ", layout.separator)
    return text if text.endswith("\n") else text + "\n"


def without_total(text: str, layout: Layout, numeric: bool, counts: Counter[str]) -> str:
    """A file's rows without a last one that is just the word Total and sums."""
    end = len(text.rstrip(f" \r\n{layout.separator}"))
    start = max(text.rfind("\n", 0, end), text.rfind("\r", 0, end)) + 1
    if not _TOTAL.match(text, start) or _TOTAL.search(text, 0, start):
        return text
    first, *sums = (x.strip('" ') for x in text[start:].splitlines()[0].split(layout.separator))
    if not _TOTAL.fullmatch(first) or not any(sums) or any(x and not is_number(x) for x in sums):
        return text
    if not numeric and all(sums[: sum(map(bool, layout.names)) - 1]):
        return text  # It may be the text "total" with its label.
    counts["rows skipped: totals"] += 1
    return text[:start]


def parse(
    text: str, layout: Layout, files: Sequence[str], starts: np.ndarray, first_lines: np.ndarray
) -> tuple[Cells, int]:
    """The rows of tidy text, empty ones included, and the number of the line that comes next.

    The text may join files: `files[i]` is its lines from `starts[i]`, numbered `first_lines[i]` on.
    """
    likely_decimal = layout.likely_decimal
    if not likely_decimal and layout.separator == ";" and "," in text and "." in text:
        likely_decimal = decimal_shown([text.replace(";", "\n")])

    def located(lines: np.ndarray, columns: dict[str, pa.Array]) -> Cells:
        owners = (starts.searchsorted(lines, "right") - 1).astype(np.int32)
        lines = lines + (first_lines - starts)[owners]
        return Cells(columns, files, owners, lines, False, layout.decimal, likely_decimal)

    def fault(line: int, message: str) -> ShardmillError:
        return ShardmillError(f"{located(np.array([line]), {}).place(0)} {message}")

    quoted = '"' in text
    if quoted and layout.quotes and (end := _sound_to(text, layout, False)) < len(text):
        raise fault(
            line_count(text[:end]),
            "has a field that starts with a quote and does not end with one. Close it and double "
            "the quotes inside it, or set `quotes: false` if quotes are ordinary text here.",
        )
    width = len(layout.names)
    if width > 20 and line_count(text) * width > len(text) + MOST_ROW_CHARACTERS:
        raise fault(0, "starts a part with too many blank lines for so wide a table. Remove them.")
    arrays, odd = _arrow_parse(text, layout)
    spans = np.ones(len(arrays[0]) + len(odd), np.int64)
    kept = np.ones(len(spans), bool)
    kept[[row.number - 1 for row in odd]] = False
    if quoted and layout.quotes and line_count(text) != len(spans):
        for array in arrays:
            spans[kept] += np.asarray(from_arrow(pc.count_substring_regex(array, r"\r\n?|\n")))
    lines = np.cumsum(spans) - spans
    for row in odd:
        if row.text.replace(layout.separator, "").strip():
            cure = "`quotes: true`" if layout.quotes is None and quoted else "`delimiter`"
            raise fault(
                lines[row.number - 1],
                f"has {row.actual_columns} fields, where {row.expected_columns} are expected: "
                f"{row.text[:60]!r}. Correct the line, or set {cure} or `skip_lines`.",
            )
    lines = lines[kept]
    columns = {}
    for name, array in zip(layout.names, arrays, strict=True):
        if name:
            columns[name] = _unwrapped(array) if quoted and layout.quotes is None else array
        elif not (empty := blank(array)).all():
            raise fault(lines[empty.argmin()], "has a value past the last column. Name its column.")
    return located(lines, columns), int(first_lines[0] + spans.sum())


def empty_rows(cells: Cells) -> np.ndarray:
    empty = np.ones(len(cells), bool)
    for array in cells.columns.values():
        if not (empty := empty & blank(array)).any():
            break
    return empty


def _repeats_header(cells: Cells) -> np.ndarray:
    """Files that were joined with `cat` keep their headers."""
    same = np.full(len(cells), len(cells.columns) > 1)
    for name, array in cells.columns.items():
        if not (same := same & flags(pc.equal(array, to_arrow([name])[0]))).any():
            break
    return same


def _arrow_parse(text: str, layout: Layout) -> tuple[list[pa.Array], list[csv.InvalidRow]]:
    odd: list[csv.InvalidRow] = []

    def note(row: csv.InvalidRow) -> str:
        odd.append(row)
        return "skip"

    # Arrow would drop a byte-order mark that starts a block, though it is part of a field there.
    data = ("\ufeff" + text if text.startswith("\ufeff") else text or "\n").encode()
    names = [str(at) for at in range(len(layout.names))]
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=layout.separator,
            quote_char='"' if layout.quotes else False,
            newlines_in_values=bool(layout.quotes),
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return [one.chunk(0) if one.num_chunks == 1 else to_arrow(one) for one in table.columns], odd


def _unwrapped(array: pa.Array) -> pa.Array:
    if not flags(pc.starts_with(array, '"')).any():
        return array
    wrapped = matches(array, r'"[^"]*(?:""[^"]*)+"')
    inner = pc.replace_substring(pc.utf8_slice_codeunits(array, 1, -1), '""', '"')
    return pc.if_else(wrapped, inner, array)


def _with_last_row(text: str, stream: TextIO, layout: Layout, file: str) -> str:
    """Whole lines, with as many more as it takes to close a quoted field that they end in."""

    def is_open(piece: str) -> bool:
        return bool(_UNCLOSED.match(piece, _sound_to(piece, layout, layout.padded)))

    pieces, size, more = [text], 0, layout.quotes and '"' in text and is_open(text)
    while more and size < MOST_ROW_CHARACTERS and (line := read_line(stream, file)):
        pieces.append(line)
        size += len(line)
        more = '"' not in line or is_open(f'"{line}')
    return "".join(pieces)


def _sound_to(text: str, layout: Layout, padded: bool) -> int:
    """Where the first badly quoted field starts. Arrow would merge rows there without a word."""
    data = np.frombuffer(f"\n{text}\n".encode(), np.uint8)
    quotes, edges = np.flatnonzero(data == ord('"')), np.zeros(256, bool)
    edges[list(f'"\r\n{layout.separator}'.encode())] = True
    # Where quotes just enclose fields or are doubled, each one's outer neighbour is an edge.
    if len(quotes) % 2 == 0 and edges[data[quotes.reshape(-1, 2) + np.array([-1, 1])]].all():
        return len(text)
    sound = _sound(layout.separator, padded).match(text)
    return sound.end() if sound else 0


@cache
def _sound(separator: str, padded: bool) -> re.Pattern[str]:
    edge = rf"[^{re.escape(separator)}\r\n]"
    start = rf"(?:(?<!{edge})|(?<={re.escape(separator)} ))" if padded else rf"(?<!{edge})"
    return re.compile(rf'(?:[^"]++|{start}{_INSIDE}" *?(?!{edge})|(?!{start})")*+')
