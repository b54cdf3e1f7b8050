"""Class labels and regression targets from a table's cells."""

import re
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import to_arrow
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    Columns,
    as_text,
    distinct,
    flags,
    listed,
    matches,
)
from shardmill.readers.tables.numbers import numbers, tidied

LabelPer = Literal["step", "sequence", "last"]


def check_label(label: Any, regression: bool, option: str) -> None:
    if isinstance(label, list) and not regression:
        raise ShardmillError("A class comes from one column. For several, set `regression: true`.")
    if label is None and regression:
        raise ShardmillError(f"`regression` needs a target: set {option}.")


def row_labels(
    split: str, cells: Cells, columns: Column | Columns | None, regression: bool
) -> pa.Array | np.ndarray | None:
    """Each row's class or target, or None if the rows have no labels."""
    if columns is None or is_unlabelled(split, cells, columns):
        return None
    return targets(cells, columns) if regression else class_labels(cells, listed(columns)[0])


def is_unlabelled(split: str, cells: Cells, columns: Column | Columns) -> bool:
    """Outside train, the label columns may be blank, `?` or NaN throughout."""
    # The first row nearly always settles it.
    parts = (cells[column][:stop] for stop in (1, len(cells)) for column in listed(columns))
    marks = r"(?i)\s*(\?|nan|\[\])?\s*"
    return split != "train" and all(matches(as_text(x.drop_null()), marks).all() for x in parts)


def class_labels(cells: Cells, column: Column) -> pa.Array:
    """Labels as text, so that files of any format agree. The stage numbers them."""
    labels = as_text(cells.single(column, "labels"))
    commas = "," in (cells.decimal, cells.likely_decimal)
    if not commas and flags(pc.string_is_ascii(labels)).all():
        return labels
    spellings, codes = distinct(labels)
    plain = [_plain_label(label or "", commas) for label in spellings.to_pylist()]
    return to_arrow(plain).cast(pa.string()).take(to_arrow(codes))


def _plain_label(label: str, commas: bool) -> str:
    """A label that is a number gets ASCII digits and a decimal point."""
    label = tidied(label) if re.fullmatch(r"\s*−?[0-9０-９.,]+\s*", label) else label
    return re.sub(r"^(\s*-?\d+),(\d[\deE+-]*\s*)$", r"\1.\2", label) if commas else label


def targets(cells: Cells, columns: Column | Columns, masked: bool = False) -> np.ndarray:
    """Float64: `[rows]` for a column and `[rows, k]` for a list. Only `masked` ones may be NaN."""
    values = numbers(cells, listed(columns), "For classes, drop `regression`.")
    for column, gaps in zip([] if masked else listed(columns), np.isnan(values.T), strict=False):
        cells.refuse(
            gaps,
            f"has no value in the target column {cells.name(column)!r}. Targets are never filled "
            "in: give it one, or remove the row.",
        )
    return values if isinstance(columns, list) else values[:, 0]
