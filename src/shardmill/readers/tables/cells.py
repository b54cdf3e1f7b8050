"""Rows of a table as a file holds them, each with the place that it came from."""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import is_
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, StrictInt

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.arrow import coded, from_arrow, is_ragged, is_text, list_lengths, to_arrow
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE

Column = StrictInt | str
"""A column's name, or its number from 0; -1 is the last."""
Columns = Annotated[list[Column], Field(min_length=1)]


class NoRowsError(ShardmillError):
    """A file is empty, or is just a header."""


@dataclass(frozen=True)
class Cells:
    """Columns of JSON and Parquet are `typed`. Those of a delimited file are text or floats."""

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
    plain: tuple[list[pa.Array], np.ndarray] | None = None
    """Columns that were parsed as floats, none large or infinite, and their `[column, row]`."""

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int | np.integer) -> str:
        return f"{self.files[self.owners[row]]}, line {self.lines[row]}"

    def refuse(self, rows: np.ndarray, message: str) -> None:
        """Raise `message` after the place of the first row that the mask `rows` marks, if any."""
        if rows.any():
            raise ShardmillError(f"{self.place(rows.argmax())} {message}")

    def name(self, column: Column) -> str:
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
    def _spellings(self) -> dict[Column, str]:
        return dict(enumerate(self.columns)) | {folded(x): x for x in reversed(self.columns)}

    def __getitem__(self, column: Column) -> pa.Array:
        return self.columns[self.name(column)]

    def single(self, column: Column, things: str, remedy: str = "Give it one.") -> pa.Array:
        """A column that must have one value in a cell."""
        if pa.types.is_nested((array := self[column]).type):
            message = f"has a list of {things} in {self.name(column)!r}. {remedy}"
            self.refuse(~blank(array), message)
        return array

    def plain_numbers(self, columns: Sequence[Column]) -> np.ndarray | None:
        """Float64 `[row, column]` with no copy, if these columns are the `plain` ones."""
        if self.plain and len(columns) == len(self.plain[0]):
            same = all(map(is_, map(self.__getitem__, columns), self.plain[0]))
            return self.plain[1].T if same else None
        return None

    def select(self, columns: Iterable[Column]) -> "Cells":
        return replace(self, columns={self.name(column): self[column] for column in columns})

    def without(self, columns: Iterable[Column]) -> "Cells":
        names = set(map(self.name, columns))
        return replace(self, columns={x: y for x, y in self.columns.items() if x not in names})

    def take(self, rows: np.ndarray) -> "Cells":
        picks = to_arrow(rows)
        columns = {name: array.take(picks) for name, array in self.columns.items()}
        owners, lines = self.owners[rows], self.lines[rows]
        return replace(self, columns=columns, owners=owners, lines=lines, plain=None)

    def sources(self) -> dict[str, pa.Array]:
        files = file_names(self.files).take(to_arrow(self.owners))
        return {SOURCE_FILE: files, SOURCE_LINE: to_arrow(self.lines)}


def typed_cells(
    table: pa.Table, file: str, lines: np.ndarray, metadata: pa.Schema | None = None
) -> Cells:
    """Text, numbers and lists. A field `b` of an object `a` becomes the column `a.b`."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    columns = dict(zip(table.column_names, map(_plain, map(to_arrow, table.columns)), strict=True))
    return Cells(
        columns, [file], np.zeros(len(lines), np.int32), lines, typed=True, metadata=metadata
    )


def _plain(array: pa.Array) -> pa.Array:
    kind = array.type
    if holds_numbers(kind) or pa.types.is_nested(kind) or kind in (pa.bool_(), pa.null()):
        return array
    if pa.types.is_dictionary(kind):
        return _plain(array.dictionary_decode())
    return array.cast(pa.float64()) if pa.types.is_decimal(kind) else as_text(array)


def concatenated(blocks: Sequence[Cells]) -> Cells:
    """All rows as one block. A column whose type differs between blocks becomes text."""
    columns = {}
    for name in dict.fromkeys(name for cells in blocks for name in cells.columns):
        parts = [cells.columns.get(name, pa.nulls(len(cells))) for cells in blocks]
        if len({part.type for part in parts}) > 1:
            parts = list(map(as_text, parts))
        if is_text(parts[0].type) and sum(part.nbytes for part in parts) >= 2**31:
            parts = [part.cast(pa.large_string()) for part in parts]
        columns[name] = pa.concat_arrays(parts)
    firsts = np.cumsum([0, *(len(cells.files) for cells in blocks[:-1])])
    return replace(
        blocks[0],
        columns=columns,
        files=[file for cells in blocks for file in cells.files],
        owners=np.concatenate([x.owners + n for x, n in zip(blocks, firsts, strict=True)]),
        lines=np.concatenate([cells.lines for cells in blocks]),
    )


def file_names(names: Iterable[str]) -> pa.Array:
    """Names from the file system, which need not be UTF-8."""
    return to_arrow([name.encode(errors="replace").decode() for name in names])


def folded(name: str) -> str:
    """One spelling for names that people read as the same."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def listed(*options: Column | Iterable[Column] | None) -> list[Column]:
    """Options that each take no column, one or several, as one list."""
    given = (option for option in options if option is not None)
    return [column for x in given for column in ([x] if isinstance(x, int | str) else x)]


def names_among(*options: Column | Iterable[Column] | None) -> list[str]:
    return [column for column in listed(*options) if isinstance(column, str)]


def flags(array: pa.Array) -> np.ndarray:
    """Arrow booleans for NumPy. A null is false."""
    known = pc.and_kleene(array, array.is_valid()) if array.null_count else array
    return np.asarray(from_arrow(known))


def distinct(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The different values in order of appearance, and each cell's position among them."""
    values, codes = coded(array)
    return values, codes.astype(np.int64)


def matches(array: pa.Array, pattern: str) -> np.ndarray:
    """Which texts are `pattern` from end to end."""
    return flags(pc.match_substring_regex(array, f"^(?:{pattern})$"))


def blank(array: pa.Array) -> np.ndarray:
    """Which cells hold nothing, or only white space."""
    if not is_text(array.type):
        return flags(array.is_null())
    return ~flags(pc.binary_length(array).cast(pa.bool_())) | flags(pc.utf8_is_space(array))


def holds_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def as_text(array: pa.Array) -> pa.Array:
    """Any column as text, with lists as JSON. Nulls stay."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return array.cast(pa.string())
    if is_ragged(array.type) and array.type.value_type == pa.string():
        words, (top, between, end, bare) = array.flatten(), to_arrow(['["', '", "', '"]', ""])
        escaped = pc.match_substring_regex(words, r'["\\\x00-\x1f]').true_count
        if not escaped and not words.null_count and list_lengths(array).all():
            return pc.binary_join_element_wise(top, pc.binary_join(array, between), end, bare)
    return texts(array.to_pylist())


def texts(values: Sequence[Any]) -> pa.Array:
    def spelled(value: Any) -> str:
        return value.hex() if isinstance(value, bytes) else str(value)

    encode = json.JSONEncoder(ensure_ascii=False, default=spelled).encode
    return pa.array([x if x is None or type(x) is str else encode(x) for x in values], pa.string())
