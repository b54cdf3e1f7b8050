"""Write a unit's rows as shards at once, and mend those that the other units prove wrong.

A draft numbers its classes by a guess. Most guesses hold, and then the draft is the final shard.
Otherwise it is read back and written again, which gives the bytes that a right guess would have.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import ByteSize, Field

from shardmill.base.errors import ShardmillError
from shardmill.ingest import arrow
from shardmill.ingest.classes import Numbering, guess_ids
from shardmill.ingest.source import LABEL, TraitsOf
from shardmill.ingest.units import Batches, cut_at
from shardmill.store import statistics
from shardmill.store.columns import INDEX, Column, Ragged, Traits, Values
from shardmill.store.manifest import Compression, File, Format, Shard
from shardmill.store.writer import stored_name, write_shard

_CODECS = {"hdf5": "gzip", "zarr": "zstd"}


@dataclass(frozen=True, kw_only=True)
class Storage:
    """How to store rows."""

    format: Format = "hdf5"
    """The file format of the shards."""
    compression: Compression = "none"
    """`gzip` for HDF5, `zstd` for Zarr. Uncompressed shards load fastest."""
    shard_size: Annotated[ByteSize, Field(gt=0, le=1 << 30)] = ByteSize(128 << 20)
    """The uncompressed size at which a shard ends, unless its unit ends first; at most `1GiB`."""

    def __post_init__(self) -> None:
        if self.compression not in ("none", codec := _CODECS[self.format]):
            raise ShardmillError(f"With `format: {self.format}`, use `compression: {codec}`.")


@dataclass(frozen=True)
class Draft:
    """One shard in the unit cache."""

    split: str
    shard: Shard
    files: dict[str, File]
    columns: dict[str, Column]
    moments: dict[str, np.ndarray]
    ids: dict[Any, int]
    """The id that each of its class labels was stored as."""
    last_ids: np.ndarray | None
    """What its rows end with, if they have token ids."""


@dataclass(frozen=True)
class Drafting:
    """The action that writes a unit's shards. A split that has no rows gets an empty list."""

    storage: Storage
    traits_of: TraitsOf
    numbers_classes: bool
    expected: Sequence[Any] = field(default=())
    """The classes that the input declares. They only help the guess, so a new one keeps drafts."""

    @property
    def fingerprint(self) -> object:
        return self.storage, self.traits_of, self.numbers_classes

    def __call__(self, batches: Batches, folder: Path) -> dict[str, list[Draft]]:
        drafts: dict[str, list[Draft]] = {}
        for split, parts in _shards(batches, self.storage.shard_size):
            written = drafts.setdefault(split, [])
            if parts:
                stem = f"{stored_name(split)}-{len(written)}"
                written.append(self._write(split, pa.Table.from_batches(parts), folder, stem))
        return drafts

    def _write(self, split: str, table: pa.Table, folder: Path, stem: str) -> Draft:
        values, columns, ids = {}, {}, dict[Any, int]()
        _check_names(table.column_names)
        traits = self.traits_of(table.schema)
        for name in table.column_names:
            column = table[name]
            if name == LABEL and self.numbers_classes:
                numbered, ids = guess_ids(arrow.to_arrow(column), self.expected)
                column = pa.chunked_array([numbered])
            columns[name] = arrow.describe(name, column.type, traits.get(name, Traits()))
            values[name] = arrow.joined(column)
        return _stored(split, values, columns, ids, self.storage, folder, stem)


Contents = tuple[dict[str, Values], dict[str, Column], dict[Any, int]]
"""A shard's values, its columns, and the id of each of its class labels."""
Mend = Callable[[Draft, dict[str, Values]], Contents]
"""From a draft and its values to what it should have been. It goes to `digest`."""


def revision(draft: Draft, columns: dict[str, Column], numbering: Numbering | None) -> Mend | None:
    """What gives a draft these columns and class ids. None if it has them."""
    ids = {label: numbering.ids[label] for label in draft.ids} if numbering else {}
    stored = [(name, column.dtype) for name, column in draft.columns.items()]
    wanted = [(name, column.dtype) for name, column in columns.items()]
    return None if stored == wanted and ids == draft.ids else partial(_revised, columns, ids)


def _revised(
    columns: dict[str, Column], ids: dict[Any, int], draft: Draft, stored: dict[str, Values]
) -> Contents:
    values: dict[str, Values] = {}
    for name, column in columns.items():
        rows = stored.pop(name)
        items = rows.values if isinstance(rows, Ragged) else rows
        if name == LABEL and ids:
            pairs = sorted((old, ids[label]) for label, old in draft.ids.items())
            old, new = np.array(pairs, np.int64).T
            items = new[old.searchsorted(items)]
        elif items.dtype != column.dtype:
            widened = items.astype(column.dtype)
            if items.dtype.kind in "iu" and (widened.astype(items.dtype) != items).any():
                raise ShardmillError(
                    f"Column {name!r} has whole numbers in some rows and fractions in others, and "
                    f"{widened.dtype} cannot hold both exactly. Give all rows one type."
                )
            items = widened
        values[name] = Ragged(items, rows.offsets) if isinstance(rows, Ragged) else items
    return values, columns, ids


def write_again(entry: Path, draft: Draft, mend: Mend, storage: Storage, folder: Path) -> Draft:
    """Read a draft from its entry of the unit cache, and write it mended into `folder`."""
    read = import_module(f"shardmill.store.{storage.format}").read
    path, values = entry / draft.shard.path, dict[str, Values]()
    for name, column in draft.columns.items():
        key = stored_name(name)
        if column.kind == "fixed":
            values[name] = read(path, key)
        else:
            values[name] = Ragged(read(path, f"{key}/values"), read(path, f"{key}/offsets"))
    return _stored(draft.split, *mend(draft, values), storage, folder, "shard")


def _shards(batches: Batches, size: int) -> Iterator[tuple[str, list[pa.RecordBatch]]]:
    """The rows of each shard. One ends with the row that brings it to `size` bytes, however the
    rows came batched, or where their columns change."""
    held: dict[str, list[pa.RecordBatch]] = {}
    filled: dict[str, int] = {}
    for split, batch in batches:
        parts = held.setdefault(split, [])
        if not len(batch):
            continue
        if parts and not batch.schema.equals(parts[0].schema):
            yield split, parts
            held[split], filled[split] = [], 0
        for part, part_bytes in cut_at(batch, size - filled.get(split, 0), size):
            held[split].append(part)
            filled[split] = filled.get(split, 0) + part_bytes
            if filled[split] >= size:
                yield split, held[split]
                held[split], filled[split] = [], 0
    yield from held.items()


def _stored(
    split: str,
    values: dict[str, Values],
    columns: dict[str, Column],
    ids: dict[Any, int],
    storage: Storage,
    folder: Path,
    stem: str,
) -> Draft:
    moments = {
        name: _measure(name, columns[name], values)
        for name in values
        if split == "train" and columns[name].role in statistics.MEASURED_ROLES
    }
    shard, files = write_shard(folder, stem, values, storage.format, storage.compression != "none")
    tokens, lasts = values.get("input_ids"), None
    if isinstance(tokens, Ragged) and tokens.values.ndim == 1 and tokens.values.dtype.kind in "iu":
        lasts = statistics.last_ids(tokens)
    return Draft(split, shard, files, columns, moments, ids, lasts)


def _measure(name: str, column: Column, values: dict[str, Values]) -> np.ndarray:
    if column.encoded:
        from shardmill.images import encoded  # numba is slow to import.

        return encoded.measure(name, column, values)
    rows = values[name]
    return statistics.measure(column, rows.values if isinstance(rows, Ragged) else rows)


def _check_names(names: Sequence[str]) -> None:
    taken = {""}
    for name in names:
        if name == INDEX or name.casefold() in taken:
            raise ShardmillError(
                f"A column cannot be named {name!r}: names must differ by more than case, "
                f"and {INDEX!r} is the row's number. Rename it."
            )
        taken.add(name.casefold())
