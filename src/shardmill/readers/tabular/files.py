"""Tables in any format: which files an input holds, and their rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.readers.splits import NamedSplits, by_split, visible_files
from shardmill.readers.tabular.cells import Cells, ColumnRef, NoRowsError, names_among
from shardmill.readers.tabular.delimited import read_delimited
from shardmill.readers.tabular.json_rows import read_json
from shardmill.readers.tabular.labels import LabelColumns
from shardmill.readers.tabular.layout import Dialect, Needs
from shardmill.readers.tabular.numbers import holds_words
from shardmill.readers.tabular.replay import one_ahead
from shardmill.readers.tabular.typed import read_parquet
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


def read_tables(
    path: Path,
    options: TableFiles,
    columns: Sequence[ColumnRef],
    labels: Sequence[ColumnRef],
    counts: Counter[str],
    *,
    numeric: bool = False,
    only: bool = False,
) -> Iterator[tuple[str, Cells]]:
    """(split, rows) for each table under `path`, with train first. Empty files are skipped.

    The reader asks for `columns` and `labels`; with `only`, these are enough. Outside train, a
    file that lacks the `labels` gets them as nulls.
    """
    names = names_among(columns, labels)
    only = only and len(names) == len(columns) + len(labels)
    needs = Needs(names, numeric=numeric, by_number=not names, only=only)

    def tables() -> Iterator[tuple[str, Cells]]:
        splits, found, faults = _table_files(path, options, counts), False, []
        train: LabelColumns | None = None
        for split in sorted(splits, key=lambda split: split != "train"):
            lacking = None if split == "train" else train
            asked = replace(needs, optional=lacking.labels) if lacking else needs
            for file in splits[split]:
                try:
                    for cells in _read(file, relative(file, path), options, asked, counts):
                        if split == "train" and not train:
                            train = LabelColumns.of(cells, labels)
                        found = True
                        yield split, lacking.completed(cells) if lacking else cells
                except NoRowsError as fault:
                    counts["files skipped: no rows"] += 1
                    faults.append(fault)
        if not found:
            raise faults[0]

    return one_ahead(tables())


def read_cells(
    path: Path,
    file: str,
    dialect: Dialect,
    wanted: Sequence[ColumnRef],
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
        blocks = read_parquet(path, file, needs.names if needs.only else None)
    elif suffix in _JSON:
        blocks = read_json(path, file, needs.names, needs.only, dialect.encoding)
    elif suffix in (".xlsx", ".xls", ".ods", ".zip", ".xz"):
        raise ShardmillError(f"{file} cannot be read as it is. Save or unpack it as CSV.")
    else:
        blocks = read_delimited(path, file, dialect, needs, counts)
    rows = 0
    for cells in blocks:
        if rows and cells.typed:  # Sparse JSON may lack a key for a whole block.
            absent = {name: pa.nulls(len(cells)) for name in needs.names if not cells.has(name)}
            cells = replace(cells, columns=cells.columns | absent)
        if not rows and needs.numeric and _is_just_a_header(cells):
            continue
        rows += len(cells)
        if len(cells):
            yield replace(cells, decimal=dialect.decimal)
    if not rows:
        raise NoRowsError(f"{file} has no rows. Remove it, or give it its rows.")


def _is_just_a_header(cells: Cells) -> bool:
    """With no numbers below it, the header of a table of numbers is taken for a row."""
    return (
        len(cells) == 1 and "0" in cells.columns and all(map(holds_words, cells.columns.values()))
    )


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
