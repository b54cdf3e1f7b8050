"""Class labels and regression targets from a table's cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import from_arrow, is_ragged, record_batch, to_arrow
from shardmill.readers.classes import LabelCensus, canonical
from shardmill.readers.parquet_classes import class_names, named_labels
from shardmill.readers.source import LABEL, Source
from shardmill.readers.tabular.cells import (
    Cells,
    ColumnRef,
    blank,
    distinct,
    file_names,
    flags,
    listed,
    matches,
)
from shardmill.readers.tabular.gaps import Missing
from shardmill.readers.tabular.numbers import numbers, tidied
from shardmill.readers.tabular.typed import as_text, single
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE, Ragged

LabelPer = Literal["step", "sequence", "last"]

_NO_LABEL = r"(?i)\s*(\?|nan|\[\])?\s*"


@dataclass(frozen=True)
class LabelColumns:
    """Where the train split has its labels, to tell whether a file of another split lacks them."""

    columns: list[str]
    labels: list[str]
    by_name: bool

    @classmethod
    def of(cls, cells: Cells, labels: Sequence[ColumnRef]) -> "LabelColumns":
        by_name = all(isinstance(label, str) for label in labels)
        return cls(list(cells.columns), list(map(cells.name, labels)), by_name)

    def completed(self, cells: Cells) -> Cells:
        """Cells that lack the labels get nulls in their place, so columns keep their numbers."""
        names, arrays = list(cells.columns), list(cells.columns.values())
        narrower = len(names) == len(self.columns) - len(self.labels)
        numbered = not self.by_name and names == [str(at) for at in range(len(names))]
        named = (self.by_name or narrower) and not any(map(cells.has, self.labels))
        if not (narrower if numbered else named):
            return cells
        for at, label in sorted((self.columns.index(label), label) for label in self.labels):
            names.insert(at, label)
            arrays.insert(at, pa.nulls(len(cells), pa.string()))
        names = self.columns if numbered else names
        return replace(cells, columns=dict(zip(names, arrays, strict=True)))


def is_labelled(split: str, cells: Cells, columns: ColumnRef | Sequence[ColumnRef] | None) -> bool:
    """Whether rows must have labels. Outside train, they may be blank, `?` or NaN throughout."""
    if split == "train":
        return columns is not None
    tops = (cells[column][:stop] for stop in (1, len(cells)) for column in listed(columns))
    return not all(matches(as_text(top).fill_null(""), _NO_LABEL).all() for top in tops)


def stored_labels(cells: Cells, column: ColumnRef, source: Source) -> pa.Array:
    """`class_labels`, with the names that a Parquet file gives its classes."""
    if cells.metadata and (names := class_names(cells.metadata, cells.name(column))):
        return named_labels(source, names, single(cells, column, "labels"), cells.files[0])
    return class_labels(cells, column)


def class_labels(cells: Cells, column: ColumnRef | Sequence[ColumnRef]) -> pa.Array:
    """Labels as text, so that files of any format agree. The stage numbers them."""
    name = cells.name(listed(column)[0])
    labels = as_text(single(cells, name, "labels"))
    if (absent := blank(labels)).any():
        raise ShardmillError(
            f"{cells.place(int(absent.argmax()))} has no label in column {name!r}. Give it one, or "
            "remove the row."
        )
    if not flags(pc.string_is_ascii(labels)).all():
        labels = pc.if_else(matches(labels, r"\s*−?[\d０-９.,]+\s*"), tidied(labels), labels)
    if "," in (cells.decimal, cells.likely_decimal):
        labels = pc.replace_substring_regex(labels, r"^(\s*-?\d+),(\d[\deE+-]*\s*)$", r"\1.\2")
    return labels


def targets(
    cells: Cells, columns: ColumnRef | Sequence[ColumnRef], masked: bool = False
) -> np.ndarray:
    """Float64: `[rows]` for a column and `[rows, k]` for a list. Only `masked` ones may be NaN."""
    names = [cells.name(column) for column in listed(columns)]
    values = numbers(cells, names, "For classes, drop `regression`.")
    if not masked and (gaps := np.argwhere(np.isnan(values))).size:
        row, at = gaps[0]
        raise ShardmillError(
            f"{cells.place(row)} has no value in the target column {names[at]!r}. Targets are "
            "never filled in: give it one, or remove the row."
        )
    return values[:, 0] if isinstance(columns, int | str) else values


def sequence_labels(
    cells: Cells,
    columns: ColumnRef | Sequence[ColumnRef],
    offsets: np.ndarray,
    per: LabelPer,
    regression: bool,
    missing: Missing,
) -> tuple[pa.Array, Cells]:
    """The labels of the sequences that start at `offsets`, and the rows that they came from.

    A target for each step is `[step, k]`. One label for a sequence may stand on any of its rows.
    """
    if per == "step":
        if regression:
            values = targets(cells, listed(columns), missing == "mask")
            return to_arrow(Ragged(values, offsets)), cells
        return pa.LargeListArray.from_arrays(to_arrow(offsets), class_labels(cells, columns)), cells
    rows = np.flatnonzero(~np.logical_and.reduce([blank(cells[x]) for x in listed(columns)]))
    edges = rows.searchsorted(offsets)
    if (bare := np.diff(edges) == 0).any():
        place = cells.place(offsets[bare.argmax()])
        raise ShardmillError(f"{place} starts a sequence that has no label. Give it one.")
    lasts = edges[1:] - 1
    if per == "last":
        rows, lasts = rows[lasts], np.arange(len(lasts))
    given = cells.take(rows)
    labels = to_arrow(targets(given, columns)) if regression else class_labels(given, columns)
    if per == "sequence":
        keys = np.asarray(from_arrow(labels)) if regression else _same_ids(labels)
        differs = (keys != np.repeat(keys[lasts], np.diff(edges), 0)).reshape(len(keys), -1).any(1)
        if differs.any():
            raise ShardmillError(
                f"{given.place(int(differs.argmax()))} has another label than the end of its "
                "sequence. Set `label_per: step` to keep them all, or `label_per: last`."
            )
    return labels.take(to_arrow(lasts)), given.take(lasts)


def _same_ids(labels: pa.Array) -> np.ndarray:
    """Numbers that are equal where labels are, such as 1 and 1.0."""
    (spellings, codes), ids = distinct(labels), dict[object, int]()
    return np.array([ids.setdefault(canonical(x), len(ids)) for x in spellings.to_pylist()])[codes]


def count_labels(census: LabelCensus, labels: pa.Array, cells: Cells, split: str) -> None:
    """Add each label with its own line. The stage knows only its sequence's first."""
    flat = labels.flatten() if is_ragged(labels.type) else labels
    # Only the stage can tell whether -1 means that a split has no labels.
    if split == "train" or canonical(flat[0].as_py()) != -1:
        files = pa.DictionaryArray.from_arrays(to_arrow(cells.owners), file_names(cells.files))
        places = {LABEL: flat, SOURCE_FILE: files, SOURCE_LINE: cells.lines}
        census.add(record_batch(places), LABEL, "", 0)
