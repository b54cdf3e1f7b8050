"""Where rows came from, and what they are labelled."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from shardmill.looking.meaning import Meaning
from shardmill.looking.reading import Row
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE, Ragged
from shardmill.store.files import Files
from shardmill.store.tables.stored import StoredTable

Origin = dict[str, Any]
"""A row's `split` and `row`, and any of `file`, `line` and `label` that it has."""


def rows_of(files: Files, split: str, name: str, rows: Sequence[int]) -> list[Any]:
    """A few rows of a column: arrays, or strings."""
    table = StoredTable([(files, split)])
    values = table.gather(name, np.array(rows, np.int64), table.pages(private=True))
    text = isinstance(values, Ragged) and table.columns[name].kind == "string"
    return cast(Ragged, values).strings() if text else list(values)


def origins(files: Files, rows: Iterable[Row]) -> dict[Row, Origin]:
    found: dict[Row, Origin] = {row: {"split": row[0], "row": row[1]} for row in rows}
    meaning = Meaning.of(files.manifest)
    for split in {split for split, _ in found}:
        numbers = [number for own, number in found if own == split]
        columns = files.manifest.columns_of(split)
        whole = [
            name
            for name in meaning.labels
            if name in columns
            and (columns[name].role == "multilabel" or columns[name].kind == "fixed")
            and not columns[name].shape
        ]
        wanted = {"file": SOURCE_FILE, "line": SOURCE_LINE, "label": next(iter(whole), "")}
        for key, name in wanted.items():
            values = rows_of(files, split, name, numbers) if name in columns else []
            for number, value in zip(numbers, values, strict=False):
                plain: Any = value if isinstance(value, str) else value.tolist()
                if name == meaning.class_column:
                    plain = _named(plain, meaning.classes)
                found[split, number][key] = None if plain != plain else plain  # JSON has no NaN.
    return found


def spelt(origin: Origin) -> str:
    """As in `reviews.csv, line 7`, or by its number for a row whose reader notes no file."""
    if "file" not in origin:
        return f"row {origin['row']}"
    return f"{origin['file']}, line {origin['line']}" if "line" in origin else str(origin["file"])


def _named(ids: int | list[int], classes: dict[int, str]) -> Any:
    return [classes.get(n) for n in ids] if isinstance(ids, list) else classes.get(ids)
