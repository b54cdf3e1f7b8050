"""Give one form to a column whose shards differ: ragged for arrays, files for images, and floats
where some shards have only missing values, which pass for text."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import describe, to_arrow
from shardmill.ingest.drafts import Contents, Draft, Mend
from shardmill.store.columns import Column, Ragged, Traits, Values

_TIGHTER = {"ragged": "fixed", "fixed": "string"}


def loose_columns(drafts: Iterable[Draft]) -> dict[str, Column]:
    """The form that each column needs whose shards differ in a way that one can hold."""
    forms: dict[str, list[Column]] = {}
    for draft in drafts:
        for name, column in draft.columns.items():
            forms.setdefault(name, []).append(column)
    loose = {}
    for name, columns in forms.items():
        if len({(column.kind, column.shape) for column in columns}) == 1:
            continue
        first = next((column for column in columns if column.kind == "ragged"), columns[0])
        if first.role in ("image", "mask"):
            encoded = first.encoded or ("rgb" if first.role == "image" else "ids")
            loose[name] = replace(first, kind="ragged", dtype="uint8", shape=(), encoded=encoded)
        elif {(c.kind, c.shape) for c in columns} == {("string", ()), ("fixed", ())}:
            if floats := [c for c in columns if np.dtype(c.dtype).kind == "f"]:
                loose[name] = floats[0]
        elif len(items := set(map(_item, columns))) == 1 and (item := items.pop()) is not None:
            loose[name] = replace(first, kind="ragged", shape=item)
    return loose


def _item(column: Column) -> tuple[int, ...] | None:
    if column.kind == "ragged":
        return column.shape
    return column.shape[1:] if column.shape else None


def loosening(loose: Mapping[str, Column], draft: Draft) -> Mend | None:
    """What gives a draft's columns these forms. None if they have them."""
    tight = {
        name: loose[name]
        for name, own in draft.columns.items()
        if name in loose and own.kind == _TIGHTER[loose[name].kind]
    }
    return partial(_loosened, tight) if tight else None


def _loosened(loose: Mapping[str, Column], draft: Draft, stored: dict[str, Values]) -> Contents:
    values, columns = dict[str, Values](), dict[str, Column]()
    for name, column in draft.columns.items():
        rows = stored.pop(name)
        if name not in loose:
            values[name], columns[name] = rows, column
        elif isinstance(rows, Ragged):
            if len(rows.values):
                raise ShardmillError(
                    f"Column {name!r} has text in some rows and numbers in others. Give all "
                    "rows one type."
                )
            values[name], columns[name] = np.full(len(rows), np.nan, loose[name].dtype), loose[name]
        elif loose[name].encoded:
            values |= (files := _as_files(name, column.role, rows))
            columns |= {n: describe(n, to_arrow(v).type, Traits()) for n, v in files.items()}
            columns[name] = loose[name]
        else:
            offsets = np.arange(len(rows) + 1) * rows.shape[1]
            values[name] = Ragged(rows.reshape(-1, *rows.shape[2:]), offsets)
            columns[name] = replace(loose[name], dtype=column.dtype)
    return values, columns, draft.ids


def _as_files(name: str, role: str, rows: np.ndarray) -> dict[str, Values]:
    from shardmill.images import encoded  # numba is slow to import.

    encode = encoded.encode_mask if role == "mask" else encoded.encode_pixels
    return encoded.as_columns(name, list(map(encode, rows)))
