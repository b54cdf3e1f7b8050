"""Tables in any format: which files an input holds, and their rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import Source
from shardmill.ingest.splits import NamedSplits, by_split, visible_files
from shardmill.readers.parquet_classes import class_names, named_labels
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    NoRowsError,
    folded,
    names_among,
    typed_cells,
)
from shardmill.readers.tables.delimited import read_delimited
from shardmill.readers.tables.json_rows import read_json
from shardmill.readers.tables.layout import Dialect, Needs
from shardmill.readers.tables.lines import block_size
from shardmill.readers.tables.numbers import holds_words
from shardmill.readers.text_files import COMPRESSED_SUFFIXES

_JSON, _PARQUET = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq")
_TABLES = (".csv", ".tsv", ".tab", *_JSON, *_PARQUET)
_LOOSE = (".txt", ".data", ".dat")
_NOT_DATA = ("readme", "license", "licence", "dataset_info", "dataset_infos", "dataset_dict")


@dataclass(frozen=True, kw_only=True)
class TableFiles(Dialect, NamedSplits):
    """Which files of the input are tables, and how they are written."""

    files: str | dict[str, str] | None = None
    """A pattern such as `*.csv`, or one for each split. By default, every table in the input."""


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
        self._splits = _table_files(path, options, source.counts)
        names = names_among(columns, labels)
        only = needs.only and names == columns + labels
        self._needs = replace(needs, names=names, by_number=not names, only=only)

    def head(self) -> Cells:
        """The first rows, from which to settle what the columns are."""
        return next(self._rows(self._needs, Counter()))[1]

    def rows(self, classes: bool, floats: Iterable[str] = ()) -> Iterator[tuple[str, Cells]]:
        """(split, rows), each read by a thread while the ones before are in use.

        Outside train, a file that lacks the labels gets them as nulls. Where they are `classes`, a
        Parquet file may give their names.
        """
        blocks = self._rows(replace(self._needs, floats=frozenset(floats)), self._source.counts)
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(next, blocks, None)
            while block := coming.result():
                coming = thread.submit(next, blocks, None)
                split, cells = block
                for name in map(cells.name, self._labels if classes and cells.metadata else []):
                    if names := class_names(cells.metadata, name):
                        named = named_labels(self._source, names, cells[name], cells.files[0])
                        cells = replace(cells, columns=cells.columns | {name: named})
                yield split, cells

    def _rows(self, needs: Needs, counts: Counter[str]) -> Iterator[tuple[str, Cells]]:
        elsewhere, faults = needs, []
        for split in sorted(self._splits, key=lambda split: split != "train"):
            asked = needs if split == "train" else elsewhere
            for file in self._splits[split]:
                name = relative(file, self._path)
                try:
                    for cells in _read(file, name, self._options, asked, counts):
                        if split == "train" and elsewhere is needs:
                            elsewhere = needs.beside_train(cells, self._labels)
                        yield split, asked.with_labels(cells)
                except NoRowsError as fault:
                    counts["files skipped: no rows"] += 1
                    faults.append(fault)
        if len(faults) == sum(map(len, self._splits.values())):
            raise faults[0]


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
    return _read(path, file, dialect, needs, counts)


def _read(
    path: Path, file: str, dialect: Dialect, needs: Needs, counts: Counter[str]
) -> Iterator[Cells]:
    if path.is_file() and not path.stat().st_size:
        raise NoRowsError(f"{file} is empty. Remove it, or give it its rows.")
    if (suffix := format_suffix(path.name)) in _PARQUET:
        blocks = _read_parquet(path, file, needs.names if needs.only else None)
    elif suffix in _JSON:
        blocks = read_json(path, file, needs, dialect.encoding)
    elif suffix in (".xlsx", ".xls", ".ods", ".zip", ".xz"):
        raise ShardmillError(f"{file} cannot be read as it is. Save or unpack it as CSV.")
    else:
        blocks = read_delimited(path, file, dialect, needs, counts)
    found = False
    for cells in filter(len, blocks):
        if found and cells.typed:  # Sparse JSON may lack a key for a whole block.
            absent = {name: pa.nulls(len(cells)) for name in needs.names if not cells.has(name)}
            cells = replace(cells, columns=cells.columns | absent)
        if found := found or not (needs.numeric and _is_just_a_header(cells)):
            yield replace(cells, decimal=dialect.decimal)
    if not found:
        raise NoRowsError(f"{file} has no rows. Remove it, or give it its rows.")


def _read_parquet(path: Path, file: str, only: Sequence[str] | None) -> Iterator[Cells]:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as table:
            facts, names = table.metadata, table.schema_arrow.names
            if only is not None:
                keys = {folded(key) for name in only for key in (name, name.partition(".")[0])}
                picked = [name for name in names if folded(name) in keys]
                names = picked if len(picked) >= len(set(only)) else names
            size = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
            share = 2 * block_size(len(names)) * facts.num_rows // max(size, 1)
            rows = min(1 << 16, 1 + share)
            line = 1
            for batch in table.iter_batches(rows, columns=names):
                batch.validate(full=True)
                lines = np.arange(line, line := line + len(batch))
                cells = typed_cells(pa.Table.from_batches([batch]), file, lines)
                yield replace(cells, metadata=table.schema_arrow)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ShardmillError(
            f"Cannot read {file} as Parquet: {error}. Check that the file is whole."
        ) from error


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
