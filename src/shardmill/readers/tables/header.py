"""Tell a file's header from the titles above it and the data below it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from shardmill.base.errors import ShardmillError
from shardmill.readers.tables.numbers import is_missing, is_number

SPACES = " "
"""The separator that stands for any run of spaces and tabs."""

_UNIT = re.compile(
    r"|-|[(\[].{0,20}[)\]]|(?i:(?!n/a$))[^\W\d]{0,4}[%°/²³µ$€£][\w/^²³]{0,6}"
    r"|[kcmnu]?(?:s|m|g|l|L|V|A|W|N|J|T|Hz|Pa|Wh)|sec|min|h|K|C|hPa|bar|rad|deg|rpm|bpm|ppm|dB"
    r"|mmHg|USD|EUR|GBP"
)


USUAL_NAME = re.compile(r"(?i)labels?|class(es)?|targets?|category|text|sentence\d?|id")


class Row(NamedTuple):
    """A row, and the lines that it takes, from 0."""

    start: int
    stop: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def records(
    lines: Iterable[str], separator: str, quotes: bool | None, padded: bool
) -> Iterator[Row]:
    """The rows of some lines, empty ones included. If `padded`, spaces before a field are cut."""
    csv.field_size_limit(2**31 - 1)
    if separator == SPACES:
        lines, padded = (line.replace("\t", " ").strip() for line in lines), True
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=padded)
    start = 0
    for fields in reader:
        yield Row(start, reader.line_num, fields)
        start = reader.line_num


def _is_units(row: Row) -> bool:
    return all(map(_UNIT.fullmatch, row.cells)) and set(row.cells) != {"-"}


def has_units(rows: Sequence[Row]) -> bool:
    """Whether the first row has units. `N` or `m` above words is a label."""
    if not _is_units(rows[0]):
        return False
    numeric = _numeric_columns(rows[1:], len(rows[0].cells))
    units = {at: cell for at, cell in enumerate(rows[0].cells) if cell not in ("", "-")}
    return not units or any(at in numeric or cell[0] in "([" for at, cell in units.items())


def first_full(rows: Sequence[Row], width: int) -> int:
    """The first row that is too well filled to be a title."""
    enough = min(max((row.filled for row in rows[len(rows) // 2 :]), default=0), width) / 2
    fits = (n for n, row in enumerate(rows) if row.filled > enough and len(row.cells) >= width - 1)
    return next(fits, 0)


def above_numbers(
    rows: Sequence[Row], width: int, file: str, comma_guessed: bool
) -> tuple[int | None, int]:
    """The header of a file of numbers, if it has one, and the first row of data."""
    lower = [row.cells for row in rows[len(rows) // 2 :] if len(row.cells) == width]
    numeric = sorted(_numeric_columns(rows[len(rows) // 2 :], width))

    def under_numbers(row: Row) -> list[str]:
        return [row.cells[at] for at in numeric if at < len(row.cells)]

    def is_clean(row: Row) -> bool:
        cells = under_numbers(row)
        return any(cells) and all(is_number(cell) or is_missing(cell) for cell in cells)

    def has_bad_cell(row: Row) -> bool:
        """`Rate,100,,` is a title. A row of data with a word in it must reach the parser."""
        return any(map(is_number, under_numbers(row))) and 2 * row.filled > width <= len(row.cells)

    if not numeric:
        return None, 0
    clean = (number for number, row in enumerate(rows) if is_clean(row))
    first = next(clean, len(rows) - 1)
    while first and has_bad_cell(rows[first - 1]):
        first -= 1
    if _counts_columns(rows[first]) and not rows[first].cells[0]:
        return first, first + 1
    if _looks_like_names(rows[first], rows[first + 1 :], numeric):
        raise _unclear(file, rows[first], "counts upwards, so it")
    least = max(len(numeric) - 1, min(sum(map(bool, lower[-1])), 2))
    full = [
        number
        for number, row in enumerate(rows[:first])
        # pandas gives its row numbers no name.
        if (row.filled >= least or (not row.cells[0] and all(row.cells[1:])))
        and len(row.cells) >= width - 1
        and any(under_numbers(row))
    ]
    if full and not (width == 1 and rows[full[-1]].cells[0].startswith("#")):
        return _upper_or_lower(rows, full, width), first
    words = any(x[:1].isalpha() for x in under_numbers(rows[first])) and not is_clean(rows[first])
    if words and has_bad_cell(rows[first]) and rows[first + 1 :]:
        raise _unclear(file, rows[first], "has words and numbers above numbers, so it")
    if not first or (above := rows[first - 1]).stop != rows[first].start:
        return None, first
    if len(above.cells) == width and not any(under_numbers(above)):
        raise ShardmillError(
            f"{file}, line {above.start + 1} may be a title, or a row whose numbers are missing. "
            "Set `skip_lines` or `header: false`."
        )
    if comma_guessed and all(re.fullmatch(r"-?\d+,\d+", ",".join(cells)) for cells in lower):
        raise ShardmillError(
            f"{file} may have one column with decimal commas, or a title above two columns. Set "
            '`delimiter: ";"` for the first, or `skip_lines` for the second.'
        )
    return None, first


def above_text(rows: Sequence[Row], width: int, file: str) -> tuple[int | None, int]:
    """The same for a file of text. Where no column holds numbers, a header looks like a row."""
    top = first_full(rows, width)
    lower = [row.cells for row in rows[max(top + 1, len(rows) // 2) :] if len(row.cells) == width]
    numeric = [at for at in range(width) if lower and all(is_number(cells[at]) for cells in lower)]
    tops = [cell for at, cell in enumerate(rows[top].cells) if at in numeric or not lower]
    if any(map(is_number, tops)):
        return None, 0
    if (numeric and any(tops)) or all(map(USUAL_NAME.fullmatch, rows[top].cells)):
        return top, top + 1
    raise _unclear(file, rows[top], "has only words, so it")


def _unclear(file: str, row: Row, cause: str) -> ShardmillError:
    return ShardmillError(
        f"{file}, line {row.start + 1} {cause} may be a header or data. Set `header: true` or "
        "`header: false`."
    )


def _numeric_columns(rows: Sequence[Row], width: int) -> set[int]:
    full = [row.cells for row in rows if len(row.cells) == width]
    return {at for at in range(width) if any(is_number(cells[at]) for cells in full)}


def _looks_like_names(row: Row, below: Sequence[Row], numeric: list[int]) -> bool:
    """Whether rising whole numbers, such as years or wavelengths, stand above fractions."""
    tops = [row.cells[at] for at in numeric if at < len(row.cells)]
    if not below or not all(re.fullmatch("[0-9]{1,9}", cell) for cell in tops):
        return False
    fractions = sum(
        2 * sum(bool(re.search("[.,]", "".join(x.cells[at : at + 1]))) for x in below) > len(below)
        for at in numeric[:20]
    )
    if _counts_columns(row):
        return fractions >= min(2, len(tops))
    return fractions >= 3 and len(below) >= 8 and all(int(a) < int(b) for a, b in pairwise(tops))


def _counts_columns(row: Row) -> bool:
    """Whether a row is 0, 1, 2 and so on, which pandas writes for columns without names."""
    cells = [cell for cell in row.cells if cell]
    return len(cells) > 1 and cells == [str(number) for number in range(len(cells))]


def _upper_or_lower(rows: Sequence[Row], full: list[int], width: int) -> int:
    """Of two rows of words, the upper names the columns unless it only groups the lower's names."""
    lower = full[-1]
    if lower - 1 not in full or rows[lower - 1].stop != rows[lower].start:
        return lower
    upper = rows[lower - 1]
    distinct = len(set(upper.cells) - {""}) == upper.filled >= rows[lower].filled
    named = distinct and not any(map(is_number, upper.cells))
    return lower - 1 if named and (_is_units(rows[lower]) or width > 2) else lower
