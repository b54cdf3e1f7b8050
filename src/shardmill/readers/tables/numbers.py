"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import from_arrow, is_text, to_arrow
from shardmill.readers.tables.cells import Cells, Column, blank, distinct, matches

USUAL_GAPS = ["", " ", "?", "-", ".", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A"]
"""The commonest spellings of a missing value, which are found without a pattern."""

_MISSING = re.compile(r"(?i)|\?|-+|\.|[+-]?nan|n/?a|null|none|missing|<na>|#n/a|#[a-z/0]+[!?]")
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_PLAIN = re.compile(rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LOOSE = re.compile(rf"[+\-−]?(?:\d[\d.,'\u00a0\u202f]*(?<!,)|[.,]\d+|[iI]nf){_EXPONENT}")
_QUANTITY = re.compile(
    rf"(?i)(?!\d\d?\.\d\d?\.\d+$|\d+(?:st|nd|rd|th)$)"
    rf"[^\w#]{{0,2}}\d[\d.,'\s]*+{_EXPONENT}\D{{0,4}}|true|false|[+-]?inf"
)
_GROUPING = {".": ",", ",": "."}
_WRITTEN = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{mark}]\d*)?{_EXPONENT}")
    for mark, group in _GROUPING.items()
}
_SHOWS = {
    mark: rf"[+\-−]?(?:(?:0?|\d{{4,}}|\d+(?:[{group} ]\d{{3}})+)[{mark}]\d+"
    rf"|\d+[{mark}](?:\d\d?|\d{{4,}})){_EXPONENT}"
    for mark, group in _GROUPING.items()
}


def is_number(cell: str) -> bool:
    return bool(_LOOSE.fullmatch(unicodedata.normalize("NFKC", cell) if cell > "~" else cell))


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def holds_words(array: pa.Array) -> bool:
    """Whether a column starts with words, and not with numbers that have a slip or a unit.

    `3M` beside `Ford` is a word. `$5` or `12 kg` throughout, or `oops` among numbers, is not.
    """
    if not is_text(array.type):
        return bool(pa.types.is_nested(array.type))
    if _cast(array[:200]) is not None:
        return False
    cells = [x.strip() for x in array[:200].to_pylist() if x and not is_missing(x.strip())]
    words = sum(not _QUANTITY.fullmatch(cell) for cell in cells)
    return 2 * words > len(cells) or (words > 0 and not any(map(is_number, cells)))


def decimal_shown(cells: Iterable[str]) -> str | None:
    """The decimal mark that some cell settles: 12,5 does and 1,234 does not."""
    text = "\n".join(cells)
    shown = (m for m in ",." if m in text and re.search(f"^{_SHOWS[m]}$", text, re.MULTILINE))
    return next(shown, None)


def numbers(cells: Cells, columns: Sequence[Column], remedy: str = "") -> np.ndarray:
    """Float64 `[row, column]`, with NaN where a value is missing. Anything else is an error."""
    values = np.stack([try_numbers(cells, column) for column in columns]).T
    if not (bad := np.isinf(values)).any():
        return values
    row, at = np.argwhere(bad)[0].tolist()
    cell = str(cells[columns[at]][row].as_py())
    where = f"{cells.place(row)}, column {cells.name(columns[at])!r}: {cell[:60]!r}"
    if _EITHER_WAY.fullmatch(tidied(cell)):
        raise ShardmillError(f'{where} can be read two ways. Set `decimal: ","` or `decimal: "."`.')
    if row == 0 and not bad[1:].any() and not cells.typed:
        remedy = f"{remedy} If the row belongs to the header, set `header: 2`."
    raise ShardmillError(f"{where} is not a finite number. Correct it. {remedy.strip()}".strip())


def may_be_rounded(values: np.ndarray) -> bool:
    """Whether some floats are so large that not every whole number has one."""
    greatest, least = (
        np.fmax.reduce(values, None, initial=0),
        np.fmin.reduce(values, None, initial=0),
    )
    return bool(max(greatest, -least) >= 2**53)


def try_numbers(cells: Cells, column: Column) -> np.ndarray:
    """Float64, with NaN where a value is missing, and infinity where a cell holds no number."""
    array, mark = cells[column], cells.decimal or cells.likely_decimal
    if pa.types.is_nested(array.type):
        return np.where(blank(array), np.nan, np.inf)
    if not is_text(array.type):
        return np.asarray(from_arrow(array.cast(pa.float64(), safe=False)))
    if mark != "," and (values := _cast(array)) is not None:
        return values
    gaps = pc.is_in(array, to_arrow(USUAL_GAPS))
    plain = pc.if_else(gaps, pa.nulls(len(array), array.type), pc.ascii_trim_whitespace(array))
    if mark == ",":  # A point is no plain number here, so it must make the cast fail.
        plain = pc.replace_substring(pc.replace_substring(plain, ".", "x"), ",", ".")
    if (values := _cast(plain)) is not None:
        return values
    spellings, codes = distinct(array)
    tidy = [tidied(cell or "") for cell in spellings.to_pylist()]
    mark = cells.decimal or decimal_shown(tidy) or cells.likely_decimal
    values = np.array([_number(cell, mark, bool(cells.decimal)) for cell in tidy])[codes]
    if np.isinf(values).any() and _only_commas(cells):
        return try_numbers(replace(cells, decimal=","), column)
    return values


def tidied(cell: str) -> str:
    """A number in ASCII, with its sign in front."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("’", "'")
    cell = cell.strip()
    if cell.endswith((")", "-")):
        return re.sub(r"^\(([\d., ']+)\)$|^([\d., ']+)-$", r"-\1\2", cell)
    return {"true": "1", "false": "0"}.get(cell.lower(), cell)


def _number(cell: str, mark: str | None, given: bool) -> float:
    """`mark` is the decimal one. Unless it was `given`, a lone point may be one too."""
    grouping = _GROUPING[mark or "."]
    if not given and mark != "." and grouping in cell and _EITHER_WAY.fullmatch(cell):
        return math.inf
    bare = "" if given else cell
    if _WRITTEN[mark or "."].fullmatch(cell):
        bare = cell.replace(grouping, "").replace(" ", "").replace("'", "").replace(",", ".")
    return float(bare) if _PLAIN.fullmatch(bare) else math.nan if is_missing(cell) else math.inf


def _only_commas(cells: Cells) -> bool:
    """Whether one file shows decimal commas and no decimal point, so that 1.200 is 1200."""
    if cells.decimal or cells.likely_decimal != "," or len(cells.files) > 1:
        return False
    texts = (array for array in cells.columns.values() if is_text(array.type))
    return not any(matches(array, rf"\s*{_SHOWS['.']}\s*").any() for array in texts)


def _cast(text: pa.Array) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        if len(text) > 1000:
            text[:1000].cast(pa.float64())  # A failing cast of it all is slow.
        return np.asarray(from_arrow(text.cast(pa.float64())))
    return None
