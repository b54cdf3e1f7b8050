"""A column of times as numbers: dates become seconds since 1970."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import from_arrow, is_text
from shardmill.ingest.holdout import DateOrder
from shardmill.readers.tables.cells import Cells, Column, distinct, matches
from shardmill.readers.tables.numbers import holds_words, numbers

_TWO_WAYS = r"(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b"
_OVER_12 = r"(?:1[3-9]|[23]\d)"
_EPOCH = datetime(1970, 1, 1)


def times(cells: Cells, column: Column, order: DateOrder | None) -> np.ndarray:
    """Int64 for whole numbers, which stay exact, and float64 otherwise. No zone means UTC."""
    array = cells[column]
    if is_text(array.type) and holds_words(array):
        text = pc.utf8_trim_whitespace(array.fill_null(""))
        values = _seconds(cells, text, order or order_shown(cells, column))
    else:
        if not array.null_count and not pa.types.is_floating(array.type):
            with suppress(pa.ArrowException):
                return np.asarray(from_arrow(array.cast(pa.int64())))
        values = numbers(cells, [column])[:, 0]
    if (bad := np.isnan(values)).any():
        row = int(bad.argmax())
        raise ShardmillError(
            f"{cells.place(row)}, column {cells.name(column)!r}: {repr(array[row].as_py())[:60]} "
            "is not a time. Write a number, or a date such as 2024-01-31 08:30:00."
        )
    return values


def _seconds(cells: Cells, text: pa.Array, order: DateOrder | None) -> np.ndarray:
    if (values := _iso(text)) is not None:
        return values
    if not order and (unclear := matches(text, f"{_TWO_WAYS}.*")).any():
        cells.refuse(
            unclear,
            f"has the date {text[unclear.argmax()].as_py()!r}, which can be read two ways. Set "
            "`dates: day-first`, `dates: month-first` or `dates: year-first`.",
        )
    swapped = r"\3-\2-\1" if order == "day-first" else r"\3-\1-\2"
    iso = pc.replace_substring_regex(text, r"^(\d\d?)[./-](\d\d?)[./-](\d{4})\b", swapped)
    iso = pc.replace_substring_regex(iso, r"^(\d{4})[./](\d\d?)[./](\d\d?)\b", r"\1-\2-\3")
    padded = iso
    for start in (r"\d{4}-", r"\d{4}-\d\d-", r"\d{4}-\d\d-\d\d "):
        padded = pc.replace_substring_regex(padded, rf"^({start})(\d)\b", r"\10\2")
    if (values := _iso(padded)) is not None:
        return values
    dates, codes = distinct(iso)
    return np.array([_parsed(date, order) for date in dates.to_pylist()])[codes]


def _iso(text: pa.Array) -> np.ndarray | None:
    for unit, scale in (("us", 1e6), ("ns", 1e9)):
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                text[:1].cast(pa.timestamp(unit, zone))  # A failing cast of it all is slow.
                ticks = text.cast(pa.timestamp(unit, zone)).cast(pa.int64())
                return np.asarray(from_arrow(ticks)) / scale
    return None


def order_shown(cells: Cells, column: Column) -> DateOrder | None:
    """How to read dates such as 01/02/2024, if the column shows it."""
    if not is_text(cells[column].type) or not holds_words(cells[column]):
        return None
    if _iso(pc.utf8_trim_whitespace(cells[column][:1000])) is not None:
        return None
    text = pc.utf8_trim_whitespace(distinct(cells[column])[0])
    if matches(text, r"\d\d-\d\d-\d\d\b.*").any():
        return None
    day_first = matches(text, rf"(?:{_OVER_12}[./-]|\d\d?\.\d\d?\.).*").any()
    month_first = matches(text, rf"\d\d?[./-]{_OVER_12}[./-].*").any()
    return None if day_first == month_first else "day-first" if day_first else "month-first"


def _parsed(date: str, order: DateOrder | None) -> float:
    from dateutil import parser

    # dateutil makes a date of nearly anything, and swaps a day and a month that do not fit.
    if len(date) > 60 or not re.search(rf"\d:\d\d|\b\d{{4}}\b|{_TWO_WAYS}|\d-\w{{3}}-\d", date):
        return np.nan
    if re.match(r"\d{4}-(1[3-9]|[2-9]\d)", date):
        return np.nan
    first = order if re.match(_TWO_WAYS, date) else None
    day, year = first == "day-first", first == "year-first"
    try:
        time = parser.parse(date, default=_EPOCH, dayfirst=day, yearfirst=year, tzinfos=_zone)
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    except (ValueError, ArithmeticError):
        return np.nan


def _zone(name: str | None, offset: int | None) -> int | None:
    """Refuse a zone known only by name: dateutil would look at this machine's own."""
    if name and offset is None:
        raise ValueError(name)
    return offset
