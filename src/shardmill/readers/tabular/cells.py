"""Rows of a table as a file holds them, each with the place that it came from."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ShardmillError, suggest
from shardmill.readers.arrow import from_arrow, is_text, to_arrow
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE

ColumnRef = int | str
"""A column's name, or its number from 0; -1 is the last."""


class NoRowsError(ShardmillError):
    """A file is empty, or is just a header."""


@dataclass(frozen=True)
class Cells:
    """Columns of a delimited file are text. Those of JSON and Parquet are `typed`."""

    columns: dict[str, pa.Array]
    files: Sequence[str]
    owners: np.ndarray
    """Each row's file, as a position in `files`."""
    lines: np.ndarray
    """The line on which each row starts, from 1. In Parquet, the row's number from 1."""
    typed: bool = False
    decimal: str | None = None
    """The decimal mark that the user gave."""
    likely_decimal: str | None = None
    """The decimal mark that the file's first rows show."""
    metadata: pa.Schema | None = None
    """The schema of a Parquet file, which may name the classes."""

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.files[self.owners[row]]}, line {self.lines[row]}"

    def name(self, column: ColumnRef) -> str:
        """The file's spelling of a column that the user named."""
        if column in self.columns:
            return str(column)
        file, count = self.files[0], len(self.columns)
        if isinstance(column, int):
            if not -count <= column < count:
                raise ShardmillError(
                    f"{file} has no column {column}: its {count} columns are numbered from 0."
                )
            return self._spellings[column % count]
        if not self.has(column):
            raise ShardmillError(
                f"{file} has no column {column!r}. {suggest(column, self.columns)}"
            )
        return self._spellings[folded(column)]

    def has(self, name: str) -> bool:
        return name in self.columns or folded(name) in self._spellings

    @cached_property
    def _spellings(self) -> dict[ColumnRef, str]:
        return dict(enumerate(self.columns)) | {folded(x): x for x in reversed(self.columns)}

    def __getitem__(self, column: ColumnRef) -> pa.Array:
        return self.columns[self.name(column)]

    def take(self, rows: np.ndarray) -> "Cells":
        picks = to_arrow(rows)
        columns = {name: array.take(picks) for name, array in self.columns.items()}
        return replace(self, columns=columns, owners=self.owners[rows], lines=self.lines[rows])

    def sources(self) -> dict[str, pa.Array]:
        files = file_names(self.files).take(to_arrow(self.owners))
        return {SOURCE_FILE: files, SOURCE_LINE: to_arrow(self.lines)}


def file_names(names: Iterable[str]) -> pa.Array:
    """Names from the file system, which need not be UTF-8."""
    return to_arrow([name.encode(errors="replace").decode() for name in names])


def one_file(columns: dict[str, pa.Array], file: str, lines: np.ndarray) -> Cells:
    """Typed cells that all come from `file`."""
    return Cells(columns, [file], np.zeros(len(lines), np.int32), lines, typed=True)


def folded(name: str) -> str:
    """One spelling for names that people read as the same."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def listed(columns: ColumnRef | Iterable[ColumnRef] | None) -> list[ColumnRef]:
    """An option that takes no column, one or several, as a list."""
    if columns is None:
        return []
    return [columns] if isinstance(columns, int | str) else list(columns)


def names_among(*options: ColumnRef | Iterable[ColumnRef] | None) -> list[str]:
    return [column for option in options for column in listed(option) if isinstance(column, str)]


def flags(array: pa.Array) -> np.ndarray:
    """Arrow booleans for NumPy. A null is false."""
    numbers = array.cast(pa.uint8())
    return np.asarray(from_arrow(numbers.fill_null(0) if array.null_count else numbers)).view(bool)


def distinct(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The different values in order of appearance, and each cell's position among them."""
    encoded = array.dictionary_encode("encode")
    return encoded.dictionary, np.asarray(from_arrow(encoded.indices)).astype(np.int64)


def matches(array: pa.Array, pattern: str) -> np.ndarray:
    """Which texts are `pattern` from end to end."""
    return flags(pc.match_substring_regex(array, f"^(?:{pattern})$"))


def blank(array: pa.Array) -> np.ndarray:
    """Which cells hold nothing, or only white space."""
    if not is_text(array.type):
        return flags(array.is_null())
    return ~flags(pc.binary_length(array).cast(pa.bool_())) | flags(pc.utf8_is_space(array))
