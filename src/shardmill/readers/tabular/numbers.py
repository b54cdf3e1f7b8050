"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import from_arrow, is_text, to_arrow
from shardmill.readers.tabular.cells import Cells, ColumnRef, blank, distinct, flags, matches
from shardmill.store.columns import Ragged

MISSING = r"(?i:|\?|-+|\.|[+-]?nan|n/?a|null|none|missing|<na>|#n/a|#[a-z/0]+[!?])"

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_PLAIN = rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_WRITTEN = {
    mark: rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)(?:[{mark}]\d*)?{_EXPONENT}"
    for mark, group in (".,", ",.")
}
_LOOSE = re.compile(rf"[+\-−]?(?:\d[\d.,'\u00a0\u202f]*(?<!,)|[.,]\d+|[iI]nf){_EXPONENT}")
_QUANTITY = re.compile(
    rf"(?i)(?!\d\d?\.\d\d?\.\d+$|\d+(?:st|nd|rd|th)$)"
    rf"[^\w#]{{0,2}}\d[\d.,'\s]*+{_EXPONENT}\D{{0,4}}|true|false|[+-]?inf"
)
_MISSING = re.compile(MISSING)
_SHOWS = {
    mark: rf"[+\-−]?(?:(?:0?|\d{{4,}}|\d+(?:[{group} ]\d{{3}})+)[{mark}]\d+"
    rf"|\d+[{mark}](?:\d\d?|\d{{4,}})){_EXPONENT}"
    for mark, group in (".,", ",.")
}


_STRAY = 0xFF
_TO_POINTS = {
    mark: bytes(
        ord(".") if chr(byte) == mark else byte if chr(byte) in "0123456789+-eE" else _STRAY
        for byte in range(256)
    )
    for mark in ".,"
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
    with suppress(pa.ArrowInvalid):
        _floats(array[:200])
        return False
    cells = [x.strip() for x in array[:200].to_pylist() if x and not is_missing(x.strip())]
    words = sum(not _QUANTITY.fullmatch(cell) for cell in cells)
    return 2 * words > len(cells) or (words > 0 and not any(map(is_number, cells)))


def decimal_shown(cells: Iterable[str]) -> str | None:
    """The decimal mark that some cell settles: 12,5 does and 1,234 does not."""
    text = "\n".join(cells)
    shown = (m for m in ",." if m in text and re.search(f"^{_SHOWS[m]}$", text, re.MULTILINE))
    return next(shown, None)


def numbers(cells: Cells, columns: Sequence[ColumnRef], remedy: str = "") -> np.ndarray:
    """Float64 `[row, column]`, with NaN where a value is missing. Anything else is an error."""
    names = [cells.name(column) for column in columns]
    values, bad = try_numbers(cells, names)
    if not bad.any():
        return values.T
    row, at = divmod(int(bad.T.argmax()), len(names))
    cell = cells.columns[names[at]][row].as_py()
    where = f"{cells.place(row)}, column {names[at]!r}: {repr(cell)[:60]}"
    if re.fullmatch(_EITHER_WAY, str(cell).strip().replace("−", "-")):
        raise ShardmillError(f'{where} can be read two ways. Set `decimal: ","` or `decimal: "."`.')
    if row == 0 and not bad[:, 1:].any() and not cells.typed:
        remedy = f"{remedy} If the row belongs to the header, set `header: 2`."
    raise ShardmillError(f"{where} is not a finite number. Correct it. {remedy.strip()}".strip())


def try_numbers(cells: Cells, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Float64 `[column, row]`, and which cells are neither a finite number nor missing.

    Columns of one type are read as one, so that a wide table costs what a long one does.
    """
    arrays = [cells.columns[name] for name in names]
    values = np.full((len(arrays), len(arrays[0])), np.nan)
    bad = np.zeros(values.shape, bool)
    kinds = np.array([array.type.id for array in arrays])
    for kind in set(kinds.tolist()):
        places = np.flatnonzero(kinds == kind)
        alike, shape = [arrays[at] for at in places.tolist()], (len(places), values.shape[1])
        if pa.types.is_nested(alike[0].type):
            bad[places] = [~blank(array) for array in alike]
        elif is_text(alike[0].type):
            read, odd = _plain(pa.concat_arrays(alike), cells.decimal or cells.likely_decimal)
            values[places] = read.reshape(shape)
            for at in places[odd.reshape(shape).any(1)]:
                values[at], bad[at] = _untidy(arrays[at], cells.decimal, cells.likely_decimal)
        else:
            values[places] = _floats(pa.concat_arrays(alike)).reshape(shape)
    if bad.any() and _only_commas(cells):
        return try_numbers(replace(cells, decimal=","), names)
    return values, bad | np.isinf(values)


def _plain(text: pa.Array, mark: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The values of cells with just digits, `mark` and an exponent, and which others hold any."""
    odd = np.zeros(len(text), bool)
    if mark != ",":
        with suppress(pa.ArrowInvalid):
            _floats(text[:1000])  # A failing cast of it all is slow.
            return _floats(text), odd
    stored = cast(Ragged, from_arrow(text))
    data = np.frombuffer(stored.values.tobytes().translate(_TO_POINTS[mark or "."]) + b"0", "u1")
    odd = (stored.lengths == 0) | (data[stored.offsets[1:] - 1] < ord("0"))
    odd[stored.offsets.searchsorted(np.flatnonzero(data == _STRAY), "right") - 1] = True
    buffers = map(pa.py_buffer, (stored.offsets, data, np.packbits(~odd, bitorder="little")))
    try:
        values = _floats(pa.LargeStringArray.from_buffers(len(text), *buffers))
    except pa.ArrowInvalid:
        return np.full(len(text), np.nan), np.ones(len(text), bool)
    spellings, codes = distinct(text.take(to_arrow(np.flatnonzero(odd))))
    odd[odd] = ~(blank(spellings) | matches(spellings, MISSING))[codes]
    return values, odd


def _untidy(
    array: pa.Array, decimal: str | None, likely_decimal: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """A column with grouped digits, other signs or words. Its own cells may settle the mark."""
    text = tidied(pc.ascii_trim_whitespace(array.fill_null("")))
    shown = (mark for mark in ",." if matches(text, _SHOWS[mark]).any())
    mark = decimal or next(shown, likely_decimal)
    values, odd = _plain(text, mark)
    rest = text.take(to_arrow(np.flatnonzero(odd)))
    values, bad = values.copy(), np.zeros(len(text), bool)
    values[odd], bad[odd] = _written(rest, mark, decimal is not None)
    return values, bad


def _only_commas(cells: Cells) -> bool:
    """Whether one file shows decimal commas and no decimal point, so that 1.200 is 1200."""
    if cells.decimal or cells.likely_decimal != "," or len(cells.files) > 1:
        return False
    texts = (array for array in cells.columns.values() if is_text(array.type))
    return not any(matches(array, rf"\s*{_SHOWS['.']}\s*").any() for array in texts)


def tidied(text: pa.Array) -> pa.Array:
    """Numbers in ASCII, with their signs in front."""
    if not flags(pc.string_is_ascii(text)).all():
        text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC"))
        text = pc.replace_substring(pc.replace_substring(text, "−", "-"), "’", "'")
    if matches(text, r"\(.*|.+-|(?i:true|false)").any():
        text = pc.replace_substring_regex(text, r"^\(([\d., ']+)\)$|^([\d., ']+)-$", r"-\1\2")
        text = pc.replace_substring_regex(text, "^(?i:true)$", "1")
        text = pc.replace_substring_regex(text, "^(?i:false)$", "0")
    return text


def _written(text: pa.Array, mark: str | None, given: bool) -> tuple[np.ndarray, np.ndarray]:
    grouping = "." if mark == "," else ","
    fits = matches(text, _WRITTEN[mark or "."])
    doubtful = np.zeros(len(text), bool)
    if not given and mark != ".":
        doubtful = matches(text, _EITHER_WAY.replace(".,", grouping))
    bare = text
    if matches(text, f".*[{grouping} '].*").any():
        bare = pc.if_else(fits, pc.replace_substring_regex(text, f"[{grouping} ']", ""), text)
    if mark == ",":
        bare = pc.if_else(fits, pc.replace_substring(bare, ",", "."), bare)
    good = matches(bare, _PLAIN) & ~doubtful & (fits | (not given))
    values = np.full(len(text), np.nan)
    values[good] = _floats(bare.filter(good))
    return values, ~good & ~matches(text, MISSING)


def _floats(array: pa.Array) -> np.ndarray:
    return np.asarray(from_arrow(array.cast(pa.float64(), safe=False)))
