"""Facts about each file of a folder, from a table beside them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.readers.sequences.patterns import Example
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    Columns,
    as_text,
    concatenated,
    folded,
    listed,
)
from shardmill.readers.tables.files import read_cells
from shardmill.readers.tables.layout import Dialect


@dataclass(frozen=True, kw_only=True)
class SideTable(Dialect):
    """A table with a row for each sequence or subject. Its other columns are stored too."""

    file: str
    """The table's path within the input."""
    key: Column
    """The column with a file's path, name, stem or number; or the value of `{key}` in its name."""
    label: Column | Columns | None = None
    """The column with the sequence's label."""


def rows_for(
    examples: Sequence[Example], root: Path, table: SideTable, counts: Counter[str]
) -> Cells:
    """The table's row for each example."""
    wanted = listed(table.key, table.label)
    cells = concatenated(list(read_cells(root / table.file, table.file, table, wanted, counts)))
    rows: dict[str, int] = {}
    for row, text in enumerate(as_text(cells[table.key]).to_pylist()):
        if (first := rows.setdefault(_key(text or ""), row)) != row:
            raise ShardmillError(
                f"{cells.place(row)} repeats the key {text!r} of line {cells.lines[first]}. Keep "
                "one of the two rows."
            )
    by_number = {_number(key): row for key, row in rows.items()}
    if len(by_number) < len(rows):  # The table tells 007 from 7.
        by_number = {}
    picks = np.empty(len(examples), np.int64)
    for at, example in enumerate(examples):
        keys = _keys(example, table.key)
        fits = (rows.get(key, by_number.get(_number(key))) for key in map(_key, keys))
        found = next((row for row in fits if row is not None), None)
        if found is None and (example.split == "train" or table.label is None):
            raise ShardmillError(
                f"{table.file} has no row for {example.file}: column {table.key!r} should hold "
                f"{' or '.join(map(repr, dict.fromkeys(keys)))}. Add the row, or remove the file."
            )
        picks[at] = len(cells) + at if found is None else found
    if table.key not in examples[0].fields and np.bincount(picks).max() > 1:
        first, second = np.flatnonzero(picks == np.bincount(picks).argmax())[:2]
        raise ShardmillError(
            f"{cells.place(picks[first])} fits both {examples[first].file} and "
            f"{examples[second].file}. Give each a row, with its whole path as the key."
        )
    absent = picks >= len(cells)
    counts["side table rows that match no file"] += len(cells) - len(np.unique(picks[~absent]))
    if absent.any():  # A split with no labels need not be in the table.
        files = [example.file for example in examples]
        firsts = np.ones(len(files), np.int64)
        cells = concatenated([cells, Cells({}, files, np.arange(len(files)), firsts)])
    return cells.take(picks)


def _key(text: str) -> str:
    return folded(text).replace("\\", "/").removeprefix("./")


def _number(key: str) -> str:
    """A spreadsheet drops the zeros of 007, and pandas writes 7.0."""
    return re.sub(r"^0*(\d+)(?:\.0+)?$", r"\1", key)


def _keys(example: Example, key: Column) -> list[str]:
    if key in example.fields:
        return [example.fields[str(key)]]
    name = example.file.rpartition("/")[2]
    stems = [example.file.rpartition(".")[0] or name, name, name.rpartition(".")[0] or name]
    return [example.file, *stems, *([] if example.number is None else [str(example.number)])]
