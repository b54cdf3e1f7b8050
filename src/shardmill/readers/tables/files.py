"""Tables in any format: which files an input holds, and their rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.executor import thread_map
from shardmill.ingest.source import Source
from shardmill.ingest.splits import NamedSplits, by_split, visible_files
from shardmill.ingest.units import Facts
from shardmill.readers.parquet_classes import class_names, declare_classes, labels_named
from shardmill.readers.stretches import Cuts, Part, PartsUnit, file_units
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    NoRowsError,
    names_among,
)
from shardmill.readers.tables.column_types import Precision, Rows, read_in_units, typed_rows
from shardmill.readers.tables.delimited.reading import cut_delimited, read_delimited
from shardmill.readers.tables.json_rows import cut_json, read_json
from shardmill.readers.tables.layout import Dialect, Needs
from shardmill.readers.tables.numbers import holds_words
from shardmill.readers.tables.parquet_rows import cut_parquet, read_parquet
from shardmill.readers.text_files import COMPRESSED_SUFFIXES

_JSON, _PARQUET = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq")
_TABLES = (".csv", ".tsv", ".tab", *_JSON, *_PARQUET)
_LOOSE = (".txt", ".data", ".dat")
_CLASSES = "named classes"
_SMALL_BYTES = 1 << 20
_NOT_DATA = ("readme", "license", "licence", "dataset_info", "dataset_infos", "dataset_dict")


@dataclass(frozen=True, kw_only=True)
class TableFiles(Dialect, NamedSplits):
    """Which files of the input are tables, and how they are written."""

    files: str | dict[str, str] | None = None
    """A pattern such as `*.csv`, or one for each split. By default, every table in the input."""


Convert = Callable[[str, Iterable[Cells], Counter[str]], Iterable[Rows]]
"""From a split, some blocks of its files and the counts to a reader's rows. It goes to `digest`."""


class Tables:
    """The tables of an input, with train first, of which a reader wants `columns` and `labels`."""

    def __init__(
        self,
        path: Path,
        options: TableFiles,
        source: Source,
        columns: list[Column],
        labels: list[Column],
        needs: Needs,
    ) -> None:
        self._path, self._options, self._source, self._labels = path, options, source, labels
        splits = _table_files(path, options, source.counts)
        self._splits = {x: splits[x] for x in sorted(splits, key=lambda split: split != "train")}
        names = names_among(columns, labels)
        only = needs.only and names == columns + labels
        self._needs = replace(needs, names=names, by_number=not names, only=only)
        self._head_split, self.head = self._first_rows()
        """The first rows, from which to settle what the columns are."""

    def read_apart(
        self,
        convert: Convert,
        classes: bool,
        floats: Sequence[str] = (),
        precision: Precision = "auto",
        whole_files: bool = False,
    ) -> None:
        """Give the source its units. The columns `floats` are wanted just as numbers.

        Outside train, a file that lacks the labels gets them as nulls. Where they are `classes`, a
        Parquet file may give their names.
        """
        readings = {split: self._reading(split, classes, floats) for split in self._splits}

        def plan(unit_size: int) -> Iterator[PartsUnit]:
            for split, files in self._splits.items():
                reading = readings[split]
                cut = partial(reading.cut, self._path, whole_files)
                rows = partial(_converted, reading, convert)
                yield from file_units(typed_rows, self._path, files, unit_size, rows, cut)

        named = readings[self._head_split].named(self.head, facts := Facts())
        self._declare([facts])
        (first,) = convert(self._head_split, [named], Counter())
        read_in_units(self._source, first, precision, plan, self._declare)

    def rows(self, classes: bool, floats: Sequence[str] = ()) -> Iterator[tuple[str, Cells]]:
        """(split, rows) of all files in this process, for a reader that must see them all."""
        for split, files in self._splits.items():
            facts = Facts(counts=self._source.counts)
            parts = (Part(file, relative(file, self._path)) for file in files)
            for cells in self._reading(split, classes, floats).cells(parts, facts):
                self._declare([facts])
                yield split, cells

    def _reading(self, split: str, classes: bool, floats: Sequence[str]) -> "_Reading":
        needs = replace(self._needs, floats=tuple(floats))
        if split != "train" and self._head_split == "train":
            needs = needs.beside_train(self.head, self._labels)
        return _Reading(split, self._options, needs, self._labels if classes else [])

    def _declare(self, facts: Sequence[Facts]) -> None:
        for unit in facts:
            for file, names in unit.notes.get(_CLASSES, {}).items():
                declare_classes(self._source, names, file)

    def _first_rows(self) -> tuple[str, Cells]:
        faults = []
        for split, files in self._splits.items():
            for file in files:
                part = Part(file, relative(file, self._path))
                try:
                    return split, next(_read(part, self._options, self._needs, Counter()))
                except NoRowsError as fault:
                    faults.append(fault)
        raise faults[0]


@dataclass(frozen=True)
class _Reading:
    """How the files of one split are read."""

    split: str
    dialect: Dialect
    needs: Needs
    classes: list[Column]
    """The columns whose classes a Parquet file may name."""

    def cut(self, path: Path, whole_files: bool, file: Path, unit_size: int) -> Cuts:
        part, suffix = Part(file, relative(file, path)), format_suffix(file.name)
        if whole_files:
            return []
        if suffix in _PARQUET:
            return cut_parquet(part, unit_size)
        if suffix in _JSON:
            return cut_json(part, self.dialect.encoding, unit_size)
        return cut_delimited(part, self.dialect, self.needs, unit_size)

    def cells(self, parts: Iterable[Part], facts: Facts) -> Iterator[Cells]:
        for part in parts:
            small = part.data is not None and len(part.data) < _SMALL_BYTES
            blocks = _read(
                part, self.dialect, self.needs, facts.counts, map if small else thread_map
            )
            try:
                for cells in blocks:
                    yield self.named(self.needs.with_labels(cells), facts)
            except NoRowsError:
                facts.counts["files skipped: no rows"] += 1

    def named(self, cells: Cells, facts: Facts) -> Cells:
        for name in map(cells.name, self.classes if cells.metadata else []):
            if names := class_names(cells.metadata, name):
                facts.notes.setdefault(_CLASSES, {})[cells.files[0]] = names
                labels = labels_named(names, cells[name], cells.files[0])
                cells = replace(cells, columns=cells.columns | {name: labels})
        return cells


def _converted(
    reading: _Reading, convert: Convert, unit: PartsUnit, facts: Facts
) -> Iterable[Rows]:
    return convert(reading.split, reading.cells(unit.parts(), facts), facts.counts)


def read_cells(
    path: Path,
    file: str,
    dialect: Dialect,
    wanted: Sequence[Column],
    counts: Counter[str],
    only: bool = False,
) -> Iterator[Cells]:
    """The rows of one table, which has some. `file` is its name in messages and `source_file`."""
    names = names_among(wanted)
    needs = Needs(names, by_number=bool(wanted) and not names, only=only)
    return _read(Part(path, file), dialect, needs, counts)


def _read(
    part: Part,
    dialect: Dialect,
    needs: Needs,
    counts: Counter[str],
    mapper: Callable[..., Any] = map,
) -> Iterator[Cells]:
    file, path = part.name, part.path
    if not part.data and not part.stretch and path.is_file() and not path.stat().st_size:
        raise NoRowsError(f"{file} is empty. Remove it, or give it its rows.")
    if (suffix := format_suffix(path.name)) in _PARQUET:
        blocks = read_parquet(part, needs.names if needs.only else None)
    elif suffix in _JSON:
        blocks = read_json(part, needs, dialect.encoding, mapper)
    elif suffix in (".xlsx", ".xls", ".ods", ".zip", ".xz"):
        raise ShardmillError(f"{file} cannot be read as it is. Save or unpack it as CSV.")
    else:
        blocks = read_delimited(part, dialect, needs, counts, mapper)
    found = part.stretch is not None and (part.stretch.line > 1 or suffix not in _JSON)
    for cells in filter(len, blocks):
        if found and suffix in _JSON:  # Sparse JSON may lack a key for a whole block.
            absent = {name: pa.nulls(len(cells)) for name in needs.names if not cells.has(name)}
            cells = replace(cells, columns=cells.columns | absent)
        if found := found or not (needs.numeric and _is_just_a_header(cells)):
            yield replace(cells, decimal=dialect.decimal)
    if not found:
        raise NoRowsError(f"{file} has no rows. Remove it, or give it its rows.")


def _is_just_a_header(cells: Cells) -> bool:
    """With no numbers below it, the header of a table of numbers is taken for a row."""
    numbered = not cells.typed and len(cells) == 1 and "0" in cells.columns
    return numbered and all(map(holds_words, cells.columns.values()))


def relative(file: Path, root: Path) -> str:
    """A file's name from the input, which is the same on every machine."""
    name = file.name if file == root else file.relative_to(root).as_posix()
    return name.encode(errors="replace").decode()


def format_suffix(name: str) -> str:
    """The suffix that tells a file's format, in lower case."""
    path = PurePosixPath(name.lower())
    return path.with_suffix("").suffix if path.suffix in COMPRESSED_SUFFIXES else path.suffix


def _table_files(path: Path, options: TableFiles, counts: Counter[str]) -> dict[str, list[Path]]:
    files, patterns = visible_files(path), options.files

    def matching(pattern: str) -> list[Path]:
        found = [x for x in files if pattern and PurePosixPath(relative(x, path)).match(pattern)]
        if not found:
            raise ShardmillError(f"No file in {path} matches {pattern!r}. Check `files`.")
        return found

    if isinstance(patterns, dict):
        splits = {split: matching(pattern) for split, pattern in patterns.items()}
        for file, uses in Counter(x for group in splits.values() for x in group).items():
            if uses > 1:
                raise ShardmillError(f"{file} matches the patterns of two splits. Check `files`.")
        return splits
    if patterns is not None or path.is_file():
        return by_split(
            path, files if patterns is None else matching(patterns), options.splits_from
        )
    data = [file for file in files if file.name.partition(".")[0].lower() not in _NOT_DATA]
    for suffixes in (_TABLES, _LOOSE):
        if tables := [file for file in data if format_suffix(file.name) in suffixes]:
            counts["files skipped: not tables"] += len(data) - len(tables)
            return by_split(path, tables, options.splits_from)
    raise ShardmillError(
        f"{path} holds no CSV, TSV, JSON or Parquet file. Check `input`, or name them in `files`."
    )
