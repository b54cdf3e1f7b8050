"""Classes, several classes and regression targets from a table's cells."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ascii, is_ragged, list_lengths, to_arrow
from shardmill.ingest.source import CLASS, LABEL, TARGET, Source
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
from shardmill.store.columns import Traits

LabelPer = Literal["step", "sequence", "last"]


MULTILABEL = Traits(role="multilabel", served=True)

_NO_LABEL = r"(?i)\s*(\?|nan|\[\])?\s*"
_LIST = r"(?s)\s*(?:\[.*\]|\(.*\)|\{.*\})\s*"
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s'"][^,]*)""")


@dataclass(frozen=True, kw_only=True)
class LabelColumns:
    """Where the rows of a table have their labels."""

    label: Column | Columns | None = None
    """The column of labels; -1 is the last. With `regression` or `multilabel`, it may be a list."""
    regression: bool = False
    """Whether the label is a number to predict, and not a class."""
    multilabel: bool = False
    """Whether a row has any number of classes: as a list, or as 1 in some columns of `label`."""
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    """With `multilabel`: what parts the classes in one cell, such as `"|"` or `" "`."""

    def __post_init__(self) -> None:
        columns = isinstance(self.label, list)
        if self.label_separator and (columns or not self.multilabel):
            raise ShardmillError("`label_separator` needs `multilabel: true` and one `label`.")
        if self.multilabel and (self.regression or self.label is None):
            raise ShardmillError("`multilabel` needs `label`, and cannot go with `regression`.")
        if columns and not (self.regression or self.multilabel):
            raise ShardmillError(
                "A class comes from one column. For several, set `multilabel: true` if they hold "
                "0 and 1, or `regression: true`."
            )
        check_label(None if self.label is None else LABEL, self.regression, "`label`")

    def declare(self, source: Source, head: Cells) -> None:
        """Tell `source` what kind of labels these are, given some rows of train."""
        if self.label is not None:
            kind = MULTILABEL if self.multilabel else TARGET if self.regression else CLASS
            source.traits[LABEL] = kind
        if self.multilabel and isinstance(self.label, list):
            source.classes = _class_names(head, self.label)

    def labels_of(self, split: str, cells: Cells) -> pa.Array | np.ndarray | None:
        """Each row's class, list of classes or target, or None if the rows have no labels."""
        if not self.multilabel or self.label is None:
            return row_labels(split, cells, self.label, self.regression)
        if isinstance(self.label, list):
            return _marked_classes(cells, self.label)
        return _listed_classes(cells, self.label, self.label_separator)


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
    return split != "train" and all(matches(as_text(x.drop_null()), _NO_LABEL).all() for x in parts)


def class_labels(cells: Cells, column: Column) -> pa.Array:
    """Labels as text, so that files of any format agree. The stage numbers them."""
    labels = as_text(cells.single(column, "labels", "Give it one, or set `multilabel: true`."))
    commas = "," in (cells.decimal, cells.likely_decimal)
    if not commas and is_ascii(labels):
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


def list_items(cells: Cells, column: Column) -> tuple[Cells, pa.Array]:
    """The items of a column of lists, each with its row's place, and where each list starts."""
    lists = cells[column]
    lengths = np.where(flags(lists.is_null()), 0, list_lengths(lists))
    places = cells.select([]).take(np.arange(len(cells)).repeat(lengths))
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    return replace(places, columns={cells.name(column): lists.flatten()}), to_arrow(offsets)


def _class_names(cells: Cells, columns: list[Column]) -> list[str]:
    return [column if isinstance(column, str) else cells.name(column) for column in columns]


def _marked_classes(cells: Cells, columns: list[Column]) -> pa.Array:
    """The names of the columns that hold 1. A row with only gaps or -1 has no label."""
    marks = numbers(cells, columns, "With `multilabel`, these columns hold 0 or 1.")
    unknown = (np.isnan(marks) | (marks == -1)).all(1)
    for column, values in zip(columns, marks.T, strict=True):
        cells.refuse(
            (values != 0) & (values != 1) & ~unknown,
            f"has neither 0 nor 1 in the label column {cells.name(column)!r}. Correct it, or set "
            "`regression: true` for shares.",
        )
    rows, ids = np.nonzero(marks == 1)
    offsets = to_arrow(rows.searchsorted(np.arange(len(cells) + 1)).astype(np.int32))
    names = to_arrow(_class_names(cells, columns)).take(to_arrow(ids))
    return _lists(offsets, names, unknown)


def _listed_classes(cells: Cells, column: Column, separator: str | None) -> pa.Array:
    """An empty list or cell is a row with no class, and null a row with no label."""
    array = cells[column]
    if pa.types.is_fixed_size_list(array.type):
        array = array.cast(pa.list_(array.type.value_type))
    if is_ragged(array.type):
        items, offsets = list_items(replace(cells, columns={cells.name(column): array}), 0)
        labels = as_text(items.single(0, "lists or objects"))
        return _lists(offsets, labels, flags(array.is_null()))
    spellings, codes = distinct(as_text(array))
    written = matches(spellings, _LIST)
    unknown = flags(spellings.is_null()) | matches(spellings, r"(?i)\s*(\?|nan|-1)\s*")
    if not separator:
        cells.refuse(
            ~(written | unknown | matches(spellings, r"\s*"))[codes],
            f"has no list in the label column {cells.name(column)!r}. Set `label_separator` to "
            'what parts its classes, such as "|", or list columns of 0 and 1 in `label`.',
        )
    lists = []
    for text, is_list in zip(spellings.to_pylist(), written, strict=True):
        if is_list and (separator or ",").strip() == ",":
            parts = ["".join(item) for item in _ITEM.findall(text.strip()[1:-1])]
        else:
            parts = (text or "").split((separator or ",").strip() or None)
        lists.append([part.strip() for part in parts if part.strip()])
    offsets = to_arrow(np.cumsum([0, *map(len, lists)], dtype=np.int32))
    names = to_arrow([name for row in lists for name in row]).cast(pa.string())
    return _lists(offsets, names, unknown).take(to_arrow(codes))


def _lists(offsets: pa.Array, items: pa.Array, unknown: np.ndarray) -> pa.Array:
    mask = to_arrow(unknown.view(np.uint8)).cast(pa.bool_()) if unknown.any() else None
    return pa.ListArray.from_arrays(offsets, items, mask=mask)
