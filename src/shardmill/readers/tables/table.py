"""Tables of text: CSV, TSV, JSON Lines, JSON and Parquet."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ragged, list_lengths, to_arrow
from shardmill.ingest.source import LABEL, Source
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    Columns,
    as_text,
    blank,
    flags,
    folded,
    listed,
    matches,
)
from shardmill.readers.tables.column_types import Rows
from shardmill.readers.tables.files import TableFiles, Tables
from shardmill.readers.tables.labels import check_label, class_labels, is_unlabelled, row_labels
from shardmill.readers.tables.layout import Needs
from shardmill.store.columns import Traits


@dataclass(frozen=True, kw_only=True)
class Options(TableFiles):
    """A table with text in some of its columns."""

    text: Column | Columns
    """The column of text, by name or number from 0, or several. A lone one may hold word lists."""
    label: Column | Columns | None = None
    """The column of labels. With `regression`, several columns make one target."""
    regression: bool = False
    """Whether the label is a number to predict, and not a class."""
    keep: list[Column] | None = None
    """The other columns to store. By default, all of them."""

    def __post_init__(self) -> None:
        check_label(self.label, self.regression, "`label`")
        self.check_names([str(column) for column in listed(self.text)])

    def check_names(self, texts: list[str]) -> None:
        if len(set(map(folded, texts))) < len(texts):
            raise ShardmillError("`text` names a column twice. Name each once.")
        if self.label is not None and LABEL in texts:
            raise ShardmillError(f"A column of text cannot be named {LABEL!r}. Rename it.")


def read(path: Path, options: Options) -> Source:
    source, texts = Source(), listed(options.text)
    needs = Needs(only=options.keep is not None)
    tables = Tables(
        path, options, source, listed(texts, options.keep), listed(options.label), needs
    )
    names = [x if isinstance(x, str) else tables.head.name(x) for x in texts]
    options.check_names(names)
    source.traits |= dict.fromkeys(names, Traits(served=True))
    for text in texts:
        _refuse_ids(tables.head, text)
    tables.read_apart(partial(_rows, options, names), not options.regression)
    return source


def _rows(
    options: Options, names: list[str], split: str, blocks: Iterable[Cells], counts: Counter[str]
) -> Iterator[Rows]:
    texts, labels = listed(options.text), listed(options.label)
    for cells in blocks:
        if has_words := len(texts) == 1 and is_ragged(cells[texts[0]].type):
            made = {names[0]: _words(cells, texts[0])}
        else:
            made = {x: _text(cells, text, counts) for x, text in zip(names, texts, strict=True)}
        if not (has_words and labels and is_ragged(cells[labels[0]].type)) or options.regression:
            made.setdefault(LABEL, row_labels(split, cells, options.label, options.regression))
        elif not is_unlabelled(split, cells, labels):
            items, offsets = _items(cells, labels[0])
            made[LABEL] = pa.ListArray.from_arrays(offsets, class_labels(items, 0))
        kept = cells.without(texts + labels) if options.keep is None else cells.select(options.keep)
        yield Rows(split, made, kept)


def _refuse_ids(cells: Cells, column: Column) -> None:
    """Token ids, as lists or as a CSV file spells lists, would be tokenized digit by digit."""
    top = as_text(cells[column][:200]).drop_null()
    if matches(top, r"\[[\d\s,.-]*\]").all() and matches(top, r"(?s).*\d.*").any():
        raise ShardmillError(
            f"{cells.place(0)} has a list of numbers in {cells.name(column)!r}, which is not text. "
            "Set `text` to the column that they were made from."
        )


def _text(cells: Cells, name: Column, counts: Counter[str]) -> pa.Array:
    array = as_text(cells.single(name, "texts"))
    counts["texts left empty: null or absent"] += array.null_count
    return array.fill_null("") if array.null_count else array


def _words(cells: Cells, column: Column) -> pa.Array:
    items, offsets = _items(cells, column)
    words = as_text(items.single(0, "lists or objects"))
    items.refuse(flags(words.is_null()), f"has a null among the words in {column!r}. Remove it.")
    return pa.ListArray.from_arrays(offsets, words)


def _items(cells: Cells, column: Column) -> tuple[Cells, pa.Array]:
    """The items of a column of lists, each with its row's place, and where each list starts."""
    lists = cells[column]
    cells.refuse(blank(lists), f"has no list in {column!r}. Give it one, or remove the row.")
    lengths = list_lengths(lists)
    places = cells.select([]).take(np.arange(len(cells)).repeat(lengths))
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    return replace(places, columns={cells.name(column): lists.flatten()}), to_arrow(offsets)
