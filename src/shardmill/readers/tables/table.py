"""Tables of text: CSV, TSV, JSON Lines, JSON and Parquet."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ragged, without_nulls
from shardmill.ingest.source import LABEL, Source
from shardmill.readers.tables import model_text
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    Columns,
    as_text,
    blank,
    flags,
    folded,
    listed,
    names_among,
)
from shardmill.readers.tables.column_types import Rows
from shardmill.readers.tables.files import TableFiles, Tables
from shardmill.readers.tables.labels import LabelColumns, class_labels, is_unlabelled, list_items
from shardmill.readers.tables.layout import Needs
from shardmill.store.columns import Traits

_BESIDE_IDS = ("attention_mask", "token_type_ids", "labels")


@dataclass(frozen=True, kw_only=True)
class Options(TableFiles, LabelColumns):
    """A table with text in some of its columns."""

    text: Column | Columns | None = None
    """The column of text, by name or number from 0, or several. A lone one may hold lists of words,
    or ids that were tokenized elsewhere."""
    chat: Column | Columns | None = None
    """In the place of `text`: a column of messages, or a prompt and a completion. Two columns of
    messages, or a prompt and two answers, give preference pairs."""
    target: Column | None = None
    """The column of text that an encoder-decoder is to write, which becomes `labels`."""
    keep: list[Column] | None = None
    """The other columns to store. By default, all of them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.text is None) == (self.chat is None):
            raise ShardmillError("Name the column to tokenize as either `text` or `chat`.")
        if self.chat is not None and (self.target is not None or len(listed(self.chat)) > 3):
            raise ShardmillError("`chat` takes at most a prompt and two answers, and no `target`.")
        self.check_names([str(column) for column in self.columns])

    @property
    def columns(self) -> list[Column]:
        """All that are tokenized."""
        return listed(self.text, self.chat, self.target)

    def check_names(self, texts: list[str]) -> None:
        if len(set(map(folded, texts))) < len(texts):
            raise ShardmillError("`text`, `chat` or `target` names a column twice. Name each once.")
        if self.label is not None and LABEL in texts:
            raise ShardmillError(f"A column of text cannot be named {LABEL!r}. Rename it.")


def read(path: Path, options: Options) -> Source:
    def opened(only: bool) -> tuple[Source, Tables]:
        source, columns = Source(), listed(options.columns, options.keep)
        needs = Needs(only=only, chats=names_among(options.chat))
        return source, Tables(path, options, source, columns, listed(options.label), needs)

    source, tables = opened(options.keep is not None)
    texts, ids = listed(options.text), list[Column]()
    if len(texts) == 1 and model_text.holds_ids(tables.head, texts[0]):
        source, tables = opened(False)
        others = tables.head.without(listed(options.columns, options.label))
        ids = texts + [x for x in _BESIDE_IDS if others.has(x) and model_text.holds_ids(others, x)]
    names = {x: x if isinstance(x, str) else tables.head.name(x) for x in options.columns + ids}
    options.check_names(list(names.values()))
    for column in listed(texts, options.target):
        if column not in ids:
            _refuse_ids(tables.head, column)
    if options.target is not None:
        source.attributes["target"] = names[options.target]
    if options.chat is not None:
        source.attributes["chat"] = True
        texts = model_text.chat_ends(tables.head, listed(options.chat))
        names = {column: names[column] for column in texts}
    source.traits |= {names[column]: Traits(served=True) for column in texts}
    options.declare(source, tables.head)
    tables.read_apart(partial(_rows, options, list(names.items()), ids), not options.regression)
    return source


def _rows(
    options: Options,
    names: list[tuple[Column, str]],
    ids: list[Column],
    split: str,
    blocks: Iterable[Cells],
    counts: Counter[str],
) -> Iterator[Rows]:
    """`names` are the columns to make, of which `ids` hold token ids."""
    texts, labels = listed(options.text), listed(options.label)
    for cells in blocks:
        made: dict[str, Any] = {}
        has_words = len(texts) == 1 and not ids and is_ragged(cells[texts[0]].type)
        for column, name in names:
            if options.chat is not None:
                prompt = listed(options.chat)[: -len(names)]
                made[name] = model_text.chats(cells, column, *prompt)
            elif column in ids:
                made[name] = model_text.ids(cells, column)
            elif has_words and column in texts:
                made[name] = _words(cells, column)
            else:
                made[name] = _text(cells, column, counts)
        tagged = has_words and labels and is_ragged(cells[labels[0]].type)
        if not tagged or options.regression or options.multilabel:
            made.setdefault(LABEL, options.labels_of(split, cells))
        elif not is_unlabelled(split, cells, labels):
            items, offsets = _items(cells, labels[0])
            made[LABEL] = pa.ListArray.from_arrays(offsets, class_labels(items, 0))
        rest = cells.without(options.columns + ids + labels)
        yield Rows(split, made, rest if options.keep is None else cells.select(options.keep))


def _refuse_ids(cells: Cells, column: Column) -> None:
    """Token ids, as lists or as a CSV file spells lists, would be tokenized digit by digit."""
    if model_text.holds_ids(cells, column):
        raise ShardmillError(
            f"{cells.place(0)} has a list of numbers in {cells.name(column)!r}, which is not text. "
            "Name the column that they were made from, or give ids as the only `text`."
        )


def _text(cells: Cells, name: Column, counts: Counter[str]) -> pa.Array:
    array = as_text(cells.single(name, "texts"))
    counts["texts left empty: null or absent"] += array.null_count
    return without_nulls(array)


def _words(cells: Cells, column: Column) -> pa.Array:
    items, offsets = _items(cells, column)
    words = as_text(items.single(0, "lists or objects", "Name messages as `chat`, or give words."))
    items.refuse(flags(words.is_null()), f"has a null among the words in {column!r}. Remove it.")
    return pa.ListArray.from_arrays(offsets, words)


def _items(cells: Cells, column: Column) -> tuple[Cells, pa.Array]:
    message = f"has no list in {column!r}. Give it one, or remove the row."
    cells.refuse(blank(cells[column]), message)
    return list_items(cells, column)
