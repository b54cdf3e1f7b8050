"""Find how a delimited file is laid out: separator, quoting, title rows, header, decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, StrictBool

from shardmill.errors import ShardmillError
from shardmill.readers.tabular.cells import NoRowsError, folded
from shardmill.readers.tabular.header import Row, above_numbers, above_text, first_full, has_units
from shardmill.readers.tabular.numbers import decimal_shown, is_missing, is_number
from shardmill.readers.text_files import Encoded

MOST_COLUMNS = 100_000
SAMPLE_ROWS = 120
"""The header must lie within this many rows of the top, or of `skip_lines`."""

SPACES, NO_SEPARATOR = " ", "\x1f"
UNNAMED = "unnamed_"

_SEPARATORS = "\t;|,"  # The comma is last, because it may be a decimal mark among the others.


@dataclass(frozen=True, kw_only=True)
class Dialect(Encoded):
    """How a delimited file is written. What is left out is found from the file."""

    delimiter: Annotated[str, Field(pattern=r"^(\\t|[\t !#-~])$")] | None = None
    """The character between fields. A space stands for any run of spaces and tabs."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for numbers such as 1,234 that could be read two ways."""
    quotes: bool | None = None
    """Whether `"` encloses fields. By default it does, except in TSV that shows no sign of it."""
    skip_lines: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    """Lines to skip at the top of each file, before any header."""
    header: StrictBool | Annotated[int, Field(ge=0, le=20)] | None = None
    """Whether a row names the columns; or the number of header rows, the first with the names."""
    names: list[str] | None = None
    """Names for the columns of files that have no header."""


@dataclass(frozen=True)
class Layout:
    separator: str
    quotes: bool | None
    """None: quotes are text, unless they enclose a whole field that has doubled quotes in it."""
    padded: bool
    """Whether a space follows each separator."""
    names: tuple[str, ...]
    """One for each field. An empty name is for a field that holds nothing."""
    decimal: str | None
    likely_decimal: str | None

    @property
    def numbered(self) -> bool:
        """Whether the columns are known by their numbers alone."""
        return self.names[0] == "0"


@dataclass(frozen=True)
class Needs:
    """What a reader looks for in a file."""

    names: Sequence[str] = ()
    """The columns that it asks for by name."""
    optional: Sequence[str] = ()
    """The label columns, where the file may lack them."""
    numeric: bool = False
    """Whether the table is mostly numbers."""
    by_number: bool = False
    """Whether it asks for columns by number alone, so that a table of text may have no header."""
    only: bool = False
    """Whether other columns than `names` may be left out."""

    @property
    def required(self) -> list[str]:
        optional = set(map(folded, self.optional))
        return [name for name in self.names if folded(name) not in optional]


class Top(NamedTuple):
    """What comes before a file's rows."""

    layout: Layout
    lines: int
    titles: int
    """The lines among these that are neither empty, the header, nor asked to be skipped."""
    header: int
    """The line on which the header starts; 0 without one."""


def find_layout(lines: Sequence[str], file: str, dialect: Dialect, needs: Needs) -> Top:
    """The layout that a file's first lines, after `skip_lines`, show.

    A row with all the `wanted` names is the header. Failing that, a `numeric` file has a header if
    words stand above its numbers, and any other file starts with one.
    """
    wanted, numeric = needs.names, needs.numeric
    separators = dialect.delimiter.replace("\\t", "\t") if dialect.delimiter else ""
    if declared := re.fullmatch(r'"?sep=([\t;|,:])"?\W*', "".join(lines[:1]), re.IGNORECASE):
        separators, lines = separators or declared[1], ["", *lines[1:]]
    readings = {mark: _read(lines, mark, dialect.quotes) for mark in separators or _SEPARATORS}
    if not separators:
        if _parted_by_spaces(lines, numeric):
            readings = {SPACES: _read(lines, SPACES, dialect.quotes)} | readings
        readings[NO_SEPARATOR] = _read(lines, NO_SEPARATOR, dialect.quotes)
    header_rows = 0 if dialect.names and dialect.header is None else dialect.header
    separator, header = _choose(readings, [] if header_rows == 0 else wanted)
    if header is None and header_rows != 0 and needs.optional:
        separator, header = _choose(readings, needs.required)
    rows, quotes = readings[separator]
    if not rows:
        raise NoRowsError(f"{file} is empty. Remove it, or give it its rows.")
    if max(len(row.cells) for row in rows) > MOST_COLUMNS:
        raise ShardmillError(f"{file} has over {MOST_COLUMNS:,} columns. Check `delimiter`.")
    width = _usual_width(rows[header or 0 :])
    first = 0
    if header is None and header_rows != 0:
        if numeric and header_rows is None:
            by_comma = separator == "," and not separators
            header, first = above_numbers(rows, width, file, dialect.skip_lines, by_comma)
        elif needs.by_number and header_rows is None:
            header, first = above_text(rows, width, file, dialect.skip_lines)
        else:
            header = first_full(rows, width)
    if header is not None:
        first = header + int(header_rows or 1)
        if header_rows is None and rows[first + 1 :] and has_units(rows[first:]):
            keys = set(map(folded, wanted))
            under = zip(map(folded, rows[header].cells), rows[first].cells, strict=False)
            # A row of text may look like units, but not with both its text and its label left out.
            bare = sum(key in keys and cell in ("", "-") for key, cell in under)
            first += numeric or bare >= min(len(keys), 2) > 0
    top = rows[min(first, len(rows)) - 1].stop if first else int(bool(declared))
    if header is None and first:  # Empty rows below a title are no rows of data.
        top = rows[first].start
    given = dialect.names or (None if header is None else rows[header].cells)
    if dialect.names and width < len(dialect.names):
        optional = set(map(folded, needs.optional))
        given = [name for name in dialect.names if folded(name) not in optional]
    body = [row.cells for row in rows[first:]]
    model = rows[min(first, len(rows) - 1) if header is None else header].cells
    layout = Layout(
        separator=separator,
        quotes=quotes,
        padded=separator != SPACES and _is_padded(lines, rows, model, separator),
        names=_names(given, body, _usual_width(rows[first:] or rows[-1:])),
        decimal=dialect.decimal,
        likely_decimal=decimal_shown(cell for cells in body for cell in cells[:200]),
    )
    if header is None:
        return Top(layout, top, first, 0)
    return Top(layout, top, first - int(header_rows or 1), rows[header].start)


def _read(lines: Sequence[str], mark: str, quotes: bool | None) -> tuple[list[Row], bool | None]:
    """The rows that hold something, and the quoting that they were read with."""
    if quotes is not None or mark != "\t":
        return _rows(lines, mark, quotes is not False), quotes is not False
    plain = _rows(lines, mark, False)
    if not any('"' in line for line in lines):
        return plain, None
    quoted = _rows(lines, mark, True)
    top = plain[first_full(plain, _usual_width(plain))].cells if plain else []
    enclosed = all(re.fullmatch(r'(".*")?', cell) for cell in top)
    mended = quoted and quoted[-1].stop >= len(lines) / 2 and _evenness(quoted) > _evenness(plain)
    return (quoted, True) if enclosed or (mended and _evenness(quoted) == 1) else (plain, None)


def _rows(lines: Sequence[str], mark: str, quotes: bool) -> list[Row]:
    if mark == SPACES:
        lines = [line.replace("\t", " ").strip().removeprefix("# ") for line in lines]
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    # The csv module refuses long fields, and their length says nothing about the layout.
    run = re.compile(f'[^"\r\n{re.escape(mark)}]{{1,999}}+([^"\r\n{re.escape(mark)}]*+)')
    short = (run.sub(lambda x: "text" if x[1] else x[0], x) if x[100_000:] else x for x in lines)
    reader = csv.reader(short, delimiter=mark, quoting=quoting, skipinitialspace=True)
    rows, start = [], 0
    with suppress(csv.Error):  # The parser will meet the fault too, and give its line.
        for fields in reader:
            if any(cells := [field.strip() for field in fields]):
                rows.append(Row(start, reader.line_num, cells))
            start = reader.line_num
    return rows


def _usual_width(rows: Sequence[Row]) -> int:
    """The commonest width in the lower half, which titles do not reach."""
    widths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _evenness(rows: Sequence[Row]) -> float:
    """The share of rows with the usual width, from the first of them on."""
    width = _usual_width(rows)
    even = [len(row.cells) == width for row in rows]
    return sum(even) / (len(even) - even.index(True)) if even else 0


def _choose(
    readings: dict[str, tuple[list[Row], bool | None]], wanted: Sequence[str]
) -> tuple[str, int | None]:
    """The separator, and the row with the wanted names if there is one."""
    keys = {folded(name) for name in wanted}
    headers = [
        (mark, number, len(row.cells) > 1 and _evenness(rows[number:]) > 0.5)
        for mark, (rows, _) in readings.items()
        for number, row in enumerate(rows if keys else [])
        if len(row.cells) >= len(keys)
        and max(keys) in folded(" ".join(row.cells))
        and keys <= set(map(folded, row.cells))
    ]
    if headers:
        mark, number, _ = max(
            headers, key=lambda found: (found[2], -found[1], found[0] == NO_SEPARATOR)
        )
        return mark, number
    for mark, (rows, _) in readings.items():
        if _usual_width(rows) > 1 and _evenness(rows) > 0.5:
            return mark, None
    widest = max(readings, key=lambda mark: _usual_width(readings[mark][0]))
    return (widest if _usual_width(readings[widest][0]) > 1 else list(readings)[-1]), None


def _parted_by_spaces(lines: Sequence[str], numeric: bool) -> bool:
    """Whether spaces part the fields, and are not just the gaps between the words of one."""
    last = next((line.strip() for line in reversed(lines) if line.strip()), "")
    last = re.sub(r'(?<!\S)"[^"]*"(?!\S)', "text", last)
    words = [word for word in last.split() if not is_number(word) and not is_missing(word)]
    numbers = len(last.split()) - len(words)
    if re.search("[,;|]", "".join(words)):
        return False
    if "\t" in last and not re.search(r"\d\.?  +-?\.?\d", last):
        return False
    if numeric and numbers >= 2 and len(words) <= 1:
        return True
    enough = numbers >= 1 if "  " in last else numeric and numbers >= 2
    return enough and _evenness(_rows(lines, SPACES, True)) > 0.9


def _is_padded(lines: Sequence[str], rows: Sequence[Row], model: list[str], mark: str) -> bool:
    line = lines[next(row.start for row in rows if row.cells is model)]
    return len(model) > 1 and line.count(f"{mark} ") >= sum(map(bool, model[1:])) > 0


def _names(given: list[str] | None, body: list[list[str]], width: int) -> tuple[str, ...]:
    used = [any(at < len(cells) and cells[at] for cells in body) for at in range(width)]
    if given is None:
        last = max((at for at in range(width) if used[at]), default=width)
        return tuple(str(at) if at <= last else "" for at in range(width))
    if any(given[width:]) or any(used[len(given) :]):
        return tuple(given)  # The rows do not fit: the parser will name the first.
    names, seen, taken = [], Counter[str](), set(given)
    last = max((at for at, name in enumerate(given) if name), default=0)
    for at in range(width):
        name = plain = given[at] if at < len(given) else ""
        if not name and (used[at] or at < last):
            name = plain = f"{UNNAMED}{at}"
            seen[plain] += plain in taken
        seen[plain] += 1
        if plain and seen[plain] > 1:
            while (name := f"{plain}_{seen[plain]}") in taken:
                seen[plain] += 1
        taken.add(name)
        names.append(name)
    return tuple(names)
