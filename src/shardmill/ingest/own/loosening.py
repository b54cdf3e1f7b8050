"""Give one form to a column whose shards differ: ragged for arrays, files for images, and floats
where some shards have only missing values, which pass for text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import describe, to_arrow
from shardmill.ingest.drafts import Draft, Storage, read_draft, stored_draft
from shardmill.ingest.own import images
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


@dataclass(frozen=True)
class Loosening:
    """Writes a draft again with some of its columns in a looser form."""

    key: str
    draft: Draft
    loose: Mapping[str, Column]
    storage: Storage

    @property
    def tight(self) -> list[str]:
        tighter = {name: _TIGHTER[column.kind] for name, column in self.loose.items()}
        return [name for name, own in self.draft.columns.items() if own.kind == tighter.get(name)]

    @property
    def needed(self) -> bool:
        return bool(self.tight)

    @property
    def fingerprint(self) -> object:
        return self.key, self.draft.shard.path, self.loose

    def write(self, cache: Path, folder: Path) -> Draft:
        draft, values, columns = self.draft, dict[str, Values](), dict[str, Column]()
        for name, rows in read_draft(cache / self.key, draft, self.storage).items():
            column = draft.columns[name]
            if name not in self.tight:
                values[name], columns[name] = rows, column
                continue
            if isinstance(rows, Ragged):
                if len(rows.values):
                    raise ShardmillError(
                        f"Column {name!r} has text in some rows and numbers in others. Give all "
                        "rows one type."
                    )
                columns[name] = self.loose[name]
                values[name] = np.full(len(rows), np.nan, columns[name].dtype)
            elif self.loose[name].encoded:
                values |= (files := _as_files(name, column.role, rows))
                columns |= {n: describe(n, to_arrow(v).type, Traits()) for n, v in files.items()}
                columns[name] = self.loose[name]
            else:
                offsets = np.arange(len(rows) + 1) * rows.shape[1]
                values[name] = Ragged(rows.reshape(-1, *rows.shape[2:]), offsets)
                columns[name] = replace(self.loose[name], dtype=column.dtype)
        return stored_draft(draft.split, values, columns, draft.ids, self.storage, folder, "shard")


def _as_files(name: str, role: str, rows: np.ndarray) -> dict[str, Values]:
    from shardmill.images import encoded  # numba is slow to import.

    if role == "mask":
        return encoded.as_columns(name, [encoded.encode_mask(images.mask_ids(r)) for r in rows])
    return encoded.as_columns(name, [encoded.Stored(images.as_png(r), r.shape[1:]) for r in rows])
