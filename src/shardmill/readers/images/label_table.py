"""Labels, captions and other columns for images, from tables that name them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.source import LABEL, Source
from shardmill.readers.images.naming import Finder
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    Columns,
    as_text,
    blank,
    concatenated,
    folded,
    listed,
)
from shardmill.readers.tables.column_types import Rows, stored
from shardmill.readers.tables.files import read_cells
from shardmill.readers.tables.labels import LabelColumns
from shardmill.readers.tables.layout import Dialect
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE, Traits

_FILE_NAME = "file_name"
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


@dataclass(frozen=True, kw_only=True)
class LabelTable(LabelColumns, Dialect):
    """A table with a row for each image. Its `label` is by default the column of that name."""

    table: str | dict[str, str] | None = None
    """The table's path within the input, a pattern, or one for each split. By default, any
    `metadata.csv` or `metadata.jsonl` that has a column `file_name`."""
    file: Column = _FILE_NAME
    """The column with each image's path or name, with or without its suffix."""
    text: Column | None = None
    """The column of captions, which batches then hold, and which `tokenize` makes ids of."""
    keep: list[Column] | None = None
    """The other columns to store. By default, all of them."""

    def __post_init__(self) -> None:
        self.with_label(LABEL if self.label is None else self.label)

    def with_label(self, label: Column | Columns | None) -> LabelColumns:
        given = {x.name: getattr(self, x.name) for x in fields(LabelColumns)}
        given["label"] = label
        return LabelColumns(**given)

    def options_given(self) -> list[str]:
        return [x.name for x in fields(LabelTable) if getattr(self, x.name) != x.default]


def metadata_files(root: Path, files: Sequence[str], options: LabelTable) -> list[str]:
    """The tables that follow Hugging Face's convention."""
    named = [file for file in files if file.rpartition("/")[2].lower() in _METADATA]
    if options.options_given():
        return named
    heads = (next(read_cells(root / x, x, options, [_FILE_NAME], Counter())) for x in named)
    return [file for file, head in zip(named, heads, strict=True) if head.has(_FILE_NAME)]


def table_rows(
    root: Path,
    tables: Sequence[tuple[str, str]],
    options: LabelTable,
    finder: Finder,
    source: Source,
    *,
    labelled: bool,
    taken: set[str],
) -> Iterator[tuple[str, list[str], pa.RecordBatch]]:
    """Runs of rows with their split and their images, from (split, table).

    No column gets one of the names that are `taken`, and the label is left out unless `labelled`.
    """
    wanted = listed(options.file, options.label, options.text, options.keep)
    blocks, images = [], []
    firsts: dict[str, tuple[str, Cells, int]] = {}
    for split, table in tables:
        cells = concatenated(list(read_cells(root / table, table, options, wanted, source.counts)))
        labels = _labels(cells, options, split) if labelled else LabelColumns()
        labels.declare(source, cells)
        files = _files(cells, options.file, finder, table[: table.rfind("/") + 1], split)
        splits = [split if isinstance(options.table, dict) else finder.split_of[x] for x in files]
        for row, file in enumerate(files):
            first = firsts.setdefault(file, this := (splits[row], cells, row))
            several = first[0] == splits[row] and (labels.label is None or options.text is not None)
            if first is not this and not several:
                raise ShardmillError(
                    f"{cells.place(row)} names the image {file}, as does {first[1].place(first[2])}"
                    ". Keep one of the two rows. Only captions can share an image, in one split."
                )
        for name in dict.fromkeys(splits):
            rows = np.flatnonzero(np.array(splits) == name)
            blocks.append(_rows(name, cells.take(rows), labels, options, taken, source))
            images.append([files[row] for row in rows.tolist()])
    for files, (split, batch) in zip(images, stored(blocks, source, "auto"), strict=True):
        # With the lines, one more row in the table would change all rows below it.
        yield split, files, batch.drop_columns([SOURCE_FILE, SOURCE_LINE])


def _labels(cells: Cells, options: LabelTable, split: str) -> LabelColumns:
    """A table of another split than train may lack the labels."""
    usual = next(filter(cells.has, (LABEL, "labels")), None)
    label = usual if options.label is None else options.label
    present = any(isinstance(x, int) or cells.has(x) for x in listed(label))
    return options.with_label(label) if present or split == "train" else LabelColumns()


def _files(cells: Cells, column: Column, finder: Finder, folder: str, split: str) -> list[str]:
    if isinstance(column, str) and not cells.has(column):
        raise ShardmillError(
            f"{cells.files[0]} has no column {column!r}. Set `file` to the column that names the "
            f"images. {suggest(column, cells.columns)}"
        )
    names = as_text(cells.single(column, "images"))
    cells.refuse(blank(names), f"names no image in {cells.name(column)!r}. Remove the row.")
    return [
        finder.find(name, folder, split, partial(cells.place, row))
        for row, name in enumerate(names.to_pylist())
    ]


def _rows(
    split: str,
    cells: Cells,
    labels: LabelColumns,
    options: LabelTable,
    taken: set[str],
    source: Source,
) -> Rows:
    made = {LABEL: labels.labels_of(split, cells)}
    if isinstance(made[LABEL], pa.Array):  # Later, a row's place is its image and not its line.
        cells.refuse(blank(made[LABEL]), "has no label. Give it one, or remove the row.")
    if options.text is not None:
        name = options.text if isinstance(options.text, str) else cells.name(options.text)
        if folded(name) in {*taken, LABEL}:
            raise ShardmillError(f"A column of text cannot be named {name!r}. Rename it.")
        texts = as_text(cells.single(options.text, "texts"))
        source.counts["texts left empty: null or absent"] += texts.null_count
        made[name], source.traits[name] = texts.fill_null(""), Traits(served=True)
    used = listed(options.file, labels.label, options.text)
    kept = cells.without(used) if options.keep is None else cells.select(options.keep)
    columns = {name + "_" * (folded(name) in taken): x for name, x in kept.columns.items()}
    return Rows(split, made, replace(kept, columns=columns))
