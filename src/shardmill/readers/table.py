"""Tables of text: CSV, TSV, JSON Lines, JSON and Parquet."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import is_ragged, list_lengths, to_arrow
from shardmill.readers.source import CLASS, LABEL, TARGET, Source
from shardmill.readers.tabular.cells import Cells, blank, flags, folded, listed, matches
from shardmill.readers.tabular.features import Column, Columns, check_label
from shardmill.readers.tabular.files import TableFiles, read_tables
from shardmill.readers.tabular.labels import class_labels, is_labelled, stored_labels, targets
from shardmill.readers.tabular.precision import narrowed
from shardmill.readers.tabular.rows import Rows, with_kept_columns
from shardmill.readers.tabular.typed import as_text, single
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
    source = Source([])
    source.batches = with_kept_columns(_rows(path, options, source), options.keep)
    if options.label is not None:
        source.traits[LABEL] = TARGET if options.regression else CLASS
    if options.label is not None and options.regression:
        source.batches = narrowed(source.batches, [LABEL], "auto", source.counts)
    return source


def _rows(path: Path, options: Options, source: Source) -> Iterator[Rows]:
    texts, labels, names = listed(options.text), listed(options.label), list[str]()
    wanted, only = texts + listed(options.keep), options.keep is not None
    for split, cells in read_tables(path, options, wanted, labels, source.counts, only=only):
        if not names:
            names = [x if isinstance(x, str) else cells.name(x) for x in texts]
            options.check_names(names)
            source.traits |= dict.fromkeys(names, Traits(served=True))
            for text in texts:
                _refuse_ids(cells, text)
        if has_words := len(texts) == 1 and is_ragged(cells[texts[0]].type):
            columns = {names[0]: _words(cells, cells.name(texts[0]))}
        else:
            columns = {x: _text(cells, text, source) for x, text in zip(names, texts, strict=True)}
        if options.label is not None and is_labelled(split, cells, labels):
            if options.regression:
                columns[LABEL] = targets(cells, options.label)
            elif has_words and is_ragged(cells[labels[0]].type):
                columns[LABEL] = _word_labels(cells, cells.name(labels[0]))
            else:
                columns[LABEL] = stored_labels(cells, labels[0], source)
        yield Rows(split, columns, cells, texts + labels)


def _refuse_ids(cells: Cells, column: Column) -> None:
    """Token ids, as lists or as a CSV file spells lists, would be tokenized digit by digit."""
    top = as_text(cells[column][:200]).drop_null()
    if matches(top, r"\[[\d\s,.-]*\]").all() and matches(top, r"(?s).*\d.*").any():
        raise ShardmillError(
            f"{cells.place(0)} has a list of numbers in {cells.name(column)!r}, which is not text. "
            "Set `text` to the column that they were made from."
        )


def _text(cells: Cells, name: Column, source: Source) -> pa.Array:
    array = as_text(single(cells, name, "texts"))
    source.counts["texts left empty: null or absent"] += array.null_count
    return array.fill_null("") if array.null_count else array


def _words(cells: Cells, name: str) -> pa.Array:
    items, offsets = _items(cells, name)
    words = as_text(single(items, name, "lists or objects"))
    if words.null_count:
        place = items.place(int(flags(words.is_null()).argmax()))
        raise ShardmillError(f"{place} has a null among the words in {name!r}. Remove it.")
    return pa.ListArray.from_arrays(offsets, words)


def _word_labels(cells: Cells, name: str) -> pa.Array:
    items, offsets = _items(cells, name)
    return pa.ListArray.from_arrays(offsets, class_labels(items, name))


def _items(cells: Cells, name: str) -> tuple[Cells, pa.Array]:
    """The items of a column of lists, each with its row's place, and where each list starts."""
    lists = cells[name]
    if lists.null_count:
        place = cells.place(int(blank(lists).argmax()))
        raise ShardmillError(f"{place} has no list in {name!r}. Give it one, or remove the row.")
    lengths = list_lengths(lists)
    places = replace(cells, columns={}).take(np.arange(len(cells)).repeat(lengths))
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    return replace(places, columns={name: lists.flatten()}), to_arrow(offsets)
