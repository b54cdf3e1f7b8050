"""Find how a delimited file is laid out: separator, quoting, title rows, header, decimal mark."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import Field, StrictBool

from shardmill.base.errors import ShardmillError
from shardmill.readers.tables.cells import Cells, Column, NoRowsError, folded
from shardmill.readers.tables.header import (
    SPACES,
    Row,
    above_numbers,
    above_text,
    first_full,
    has_units,
    records,
)
from shardmill.readers.tables.lines import HasLines, read_line
from shardmill.readers.tables.numbers import decimal_shown, is_missing, is_number
from shardmill.readers.text_files import Encoded

MOST_COLUMNS = 100_000
SAMPLE_ROWS = 120
"""The header must lie within this many rows of the top, or of `skip_lines`."""

_SAMPLE_CHARACTERS = 32 << 10

NO_SEPARATOR = "\x1f"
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
    header: int | None
    """The line on which the header starts, from 0."""
    lines: int = field(compare=False)
    """The number of lines above the first row."""
    titles: int = field(compare=False)
    """The lines among these that are neither empty, the header, nor asked to be skipped."""


@dataclass(frozen=True)
class Needs:
    """What a reader looks for in a file."""

    names: Sequence[str] = ()
    """The columns that it asks for by name."""
    numeric: bool = False
    """Whether the table is mostly numbers."""
    by_number: bool = False
    """Whether it asks for columns by number alone, so that a table of text may have no header."""
    only: bool = False
    """Whether other columns than `names` may be left out."""
    chats: Sequence[str] = ()
    """The columns that may hold messages, which keep all their keys and their calls' spelling."""
    floats: tuple[str, ...] = ()
    """The columns that it wants just as numbers, whose spelling may be lost."""
    empty_rows: Literal["skip", "keep", "error"] = "skip"
    """What to do with empty rows that may be time steps."""
    train_columns: Sequence[str] = ()
    labels: Sequence[str] = ()
    """Those of `train_columns` that a file of another split may lack."""

    def beside_train(self, train: Cells, labels: Sequence[Column]) -> "Needs":
        """The needs in the other splits, given some rows of train."""
        return replace(self, train_columns=[*train.columns], labels=[*map(train.name, labels)])

    def with_labels(self, cells: Cells) -> Cells:
        """Cells that lack the labels get nulls in their place, so columns keep their numbers."""
        renamed = not self.names and len(cells.columns) >= len(self.train_columns)
        if renamed or any(map(cells.has, self.labels)):
            return cells
        columns = list(cells.columns.items())
        for at, label in sorted((self.train_columns.index(x), x) for x in self.labels):
            columns.insert(at, (label, pa.nulls(len(cells), pa.string())))
        return replace(cells, columns=dict(columns))


def read_layout(stream: HasLines, file: str, dialect: Dialect, needs: Needs) -> tuple[Layout, str]:
    """A file's layout, and the rows that were read from `stream` to find it."""
    lines: list[str] = []
    size = short = 0
    for line in islice(iter(lambda: read_line(stream, file), ""), dialect.skip_lines, None):
        if line == "\r\n" and lines and lines[-1].endswith("\r"):  # CR CR LF is one line end.
            line = lines.pop() + line
        lines.append(line)
        size += len(line)
        short += size < _SAMPLE_CHARACTERS
        # Fewer lines do for a wide table, so long as half of them lie below any titles.
        enough = len(lines) >= min(SAMPLE_ROWS, 2 * short + 9)
        if len(lines) > SAMPLE_ROWS or (enough and line[-1] != "\r"):
            break
    lines = [""] * dialect.skip_lines + lines
    layout = _layout(lines, file, dialect, needs)
    return layout, "".join(lines[layout.lines :])


def _layout(lines: list[str], file: str, dialect: Dialect, needs: Needs) -> Layout:
    """A row with all the needed names is the header.

    Failing that, a file of numbers has one if words stand above its numbers, and a file of text
    starts with one.
    """
    separators, top = (dialect.delimiter or "").replace("\\t", "\t"), dialect.skip_lines
    if declared := re.fullmatch(r'(?i)"?sep=([\t;|,:])"?\W*', "".join(lines[top : top + 1])):
        separators, lines[top], top = separators or declared[1], "", top + 1
    spaces = SPACES if _parted_by_spaces(lines, needs.numeric) else ""
    seen = "".join(mark for mark in _SEPARATORS if any(mark in line for line in lines))
    marks = separators or spaces + seen + NO_SEPARATOR
    readings = {mark: _read(lines, mark, dialect.quotes) for mark in marks}
    header_rows = 0 if dialect.names and dialect.header is None else dialect.header
    wanted = set() if header_rows == 0 else set(map(folded, needs.names))
    separator, header = _choose(readings, wanted)
    if header is None and needs.labels:
        separator, header = _choose(readings, wanted - set(map(folded, needs.labels)))
    rows, quotes = readings[separator]
    if not rows:
        raise NoRowsError(f"{file} is empty. Remove it, or give it its rows.")
    if max(len(row.cells) for row in rows) > MOST_COLUMNS:
        raise ShardmillError(f"{file} has over {MOST_COLUMNS:,} columns. Check `delimiter`.")

    width, first = _usual_width(rows[header or 0 :]), 0
    if header is None and header_rows is None and needs.numeric:
        header, first = above_numbers(rows, width, file, separator == "," and not separators)
    elif header is None and header_rows is None and needs.by_number:
        header, first = above_text(rows, width, file)
    elif header is None and header_rows != 0:
        header = first_full(rows, width)
    if header is None:
        model, titles = rows[first], first
        top = model.start if first else top  # Empty rows below a title are no rows of data.
    else:
        model, titles, first = rows[header], header, header + int(header_rows or 1)
        if header_rows is None and rows[first + 1 :] and has_units(rows[first:]):
            under = zip(map(folded, model.cells), rows[first].cells, strict=False)
            # A row of text may look like units, but not with both its text and its label left out.
            bare = sum(key in wanted and cell in ("", "-") for key, cell in under)
            if needs.numeric or bare >= min(len(wanted), 2) > 0:
                titles, first = titles + 1, first + 1
        top = rows[:first][-1].stop

    body, width = [row.cells for row in rows[first:]], _usual_width(rows[first:] or rows[-1:])
    given = dialect.names or (None if header is None else model.cells)
    if header is None and needs.labels and width == len(needs.train_columns) - len(needs.labels):
        given = [name for name in needs.train_columns if name not in needs.labels]
    pads = lines[model.start].count(f"{separator} ")
    return Layout(
        separator=separator,
        quotes=quotes,
        padded=separator != SPACES and pads >= sum(map(bool, model.cells[1:])) > 0,
        names=_names(given, body, width),
        decimal=dialect.decimal,
        likely_decimal=decimal_shown(cell for cells in body for cell in cells[:200]),
        header=None if header is None else model.start,
        lines=top,
        titles=titles,
    )


def _read(lines: Sequence[str], mark: str, quotes: bool | None) -> tuple[list[Row], bool | None]:
    """The rows that hold something, and the quoting that they were read with."""
    if quotes is not None or mark != "\t":
        return _rows(lines, mark, quotes is not False), quotes is not False
    plain = _rows(lines, mark, False)
    if not any('"' in line for line in lines):
        return plain, None
    quoted = _rows(lines, mark, True)
    top = plain[first_full(plain, _usual_width(plain))]
    enclosed = all(re.fullmatch(r'(".*")?', cell) for cell in top.cells)
    reaches = quoted and quoted[-1].stop >= (plain[0].start + len(lines)) / 2
    mended = reaches and _evenness(quoted) == 1 > _evenness(plain)
    return (quoted, True) if enclosed or mended else (plain, None)


def _rows(lines: Sequence[str], mark: str, quotes: bool) -> list[Row]:
    if mark == SPACES:  # NumPy writes its header as a comment.
        lines = [line.strip().removeprefix("# ") for line in lines]
    rows = records(lines, mark, quotes, padded=True)
    stripped = (Row(start, stop, list(map(str.strip, cells))) for start, stop, cells in rows)
    return [row for row in stripped if any(row.cells)]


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
    readings: dict[str, tuple[list[Row], bool | None]], keys: set[str]
) -> tuple[str, int | None]:
    """The separator, and the row with the wanted names if there is one."""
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
