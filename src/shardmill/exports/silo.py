"""One client's rows as a dataset of their own."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.api.clients import Client
from shardmill.api.split import Split
from shardmill.base.errors import ShardmillError
from shardmill.exports.silo_vocabulary import hidden, keep_own_tokens
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.building import write_source
from shardmill.ingest.drafts import Storage
from shardmill.ingest.source import BATCH_BYTES, Source
from shardmill.store.columns import CATEGORICAL, CATEGORIES, Column, Ragged, Traits
from shardmill.store.manifest import ASSETS


def write_silo(client: Client, out: Path, format: Any = None) -> None:
    """Write what the client's loaders see, with statistics of its own train rows.

    All ids stay as they are. Vocabularies and categories lose the entries that its rows lack.
    """
    if out.is_symlink() or (out.exists() and (not out.is_dir() or any(out.iterdir()))):
        raise ShardmillError(f"{out} exists already. Remove it, or name a new folder.")
    data, plan = client.partition.dataset, client.partition.plan
    uncut = _uncut_columns(client)
    splits = {name: split.without(*uncut) for name, split in client.items()}
    columns = splits["train"].columns
    attributes = {key: value for key, value in data.attributes.items() if key != "windows"}
    if plan.features and "channels" in attributes and columns[plan.features[0]].role == "features":
        attributes["channels"] = [attributes["channels"][i] for i in plan.features[1][client.id]]
    if data.categories:
        attributes[CATEGORIES] = _own_categories(data.categories, splits.values())
    assets = {Path(name).parts[1] for name in data.manifest.files if name.startswith(f"{ASSETS}/")}
    source = Source(
        ((name, _batch(part)) for name, split in splits.items() for part in _parts(split)),
        traits={name: _traits(column) for name, column in columns.items()},
        classes=data.classes,
        encoded=True,
        attributes=attributes,
        assets={name: data.asset(name) for name in sorted(assets)},
    )
    keep_own_tokens(source, data, lambda names: _count_ids(splits.values(), names))
    stored = data.manifest
    same = format in (None, stored.format)
    storage = Storage(
        format=format or stored.format, compression=stored.compression if same else "none"
    )
    write_source(source, out, storage)


def _uncut_columns(client: Client) -> list[str]:
    """The columns with a window's whole sequence, and so with other clients' windows too."""
    data, table = client.partition.dataset, client["train"].table
    if not table.cuts:
        return []
    uncut = [name for name, column in table.columns.items() if column.kind == "ragged"]
    if "tokenizer" in data.attributes:
        # The manifest does not name the text that `keep_text` stores. It has about a byte or more
        # for each token, and a fact about the text, such as its author, has far fewer.
        name, cut = next(iter(table.cuts.items()))
        tokens = table.size(name) // np.dtype(data.columns[cut.source].dtype).itemsize
        texts = [name for name, column in table.columns.items() if column.kind == "string"]
        owner = client.partition.plan.options.get("column")
        uncut += [name for name in texts if name != owner and 2 * table.size(name) >= tokens]
    return uncut


def _traits(column: Column) -> Traits:
    return Traits(**{field.name: getattr(column, field.name) for field in fields(Traits)})


def _parts(split: Split) -> Iterator[Split]:
    """Runs of rows that fit a batch. There is at least one, so that an empty split exists."""
    sizes = np.zeros(len(split), np.int64)
    for name, column in split.columns.items():
        items = 1 if column.kind == "fixed" else split.table.lengths(name, split.rows)
        sizes += items * int(np.prod(column.shape)) * np.dtype(column.dtype).itemsize
    edges = np.flatnonzero(np.diff(np.cumsum(sizes) // BATCH_BYTES)) + 1
    return map(split.subset, np.split(np.arange(len(split)), edges))


def _batch(part: Split) -> pa.RecordBatch:
    return record_batch(
        {
            name: pa.array(part.column(name), pa.large_string())
            if column.kind == "string"
            else part.read(name)
            for name, column in part.columns.items()
        }
    )


def _own_categories(categories: dict[str, Any], splits: Collection[Split]) -> dict[str, Any]:
    """A placeholder stands for each value that these rows lack."""
    used = [{0} for _ in categories]
    for part in (part for split in splits for part in _parts(split)):
        if CATEGORICAL in part.columns:
            values = part.read(CATEGORICAL)
            ids = values.values if isinstance(values, Ragged) else values
            for own, column in zip(used, ids.reshape(-1, len(used)).T, strict=True):
                own.update(np.unique(column).tolist())
    pairs = zip(categories.items(), used, strict=True)
    return {name: hidden(values, own) for (name, values), own in pairs}


def _count_ids(splits: Collection[Split], names: Collection[str]) -> Counter[int]:
    """How often each id occurs in those of these columns that exist."""
    counts: Counter[int] = Counter()
    for part in (part for split in splits for part in _parts(split)):
        for name in part.columns.keys() & names:
            values = part.read(name)
            ids, times = np.unique_counts(values.values if isinstance(values, Ragged) else values)
            counts.update(dict(zip(ids.tolist(), times.tolist(), strict=True)))
    return counts
