"""Write generated rows as a dataset, with only NumPy and the format's own library."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from shardmill.store.columns import Column, Ragged, Values
from shardmill.store.manifest import Format, Manifest, write_manifest
from shardmill.store.writer import write_shard

_TRAITS = {
    "image": {"role": "image"},
    "features": {"role": "features"},
    "label": {"role": "class"},
    "input_ids": {"role": "ids", "mask": "attention_mask"},
}


def write_train(
    folder: Path,
    shards: Iterable[dict[str, Values]],
    format: Format = "hdf5",
    compress: bool = False,
    described: dict[str, Column] | None = None,
) -> Path:
    """A dataset with a train split of these shards, ten classes and no statistics."""
    folder.mkdir(parents=True)
    written, files, columns = [], {}, {}
    for number, values in enumerate(shards):
        shard, own = write_shard(folder, f"train-{number:05}", values, format, compress)
        written.append(shard)
        files |= own
        columns = {name: _column(name, column) for name, column in values.items()} | (
            described or {}
        )
    manifest = Manifest(
        format=format,
        compression={"hdf5": "gzip", "zarr": "zstd"}[format] if compress else "none",
        columns=columns,
        classes=list(range(10)),
        stats={},
        attributes={},
        counts={},
        splits={"train": written},
        files=files,
    )
    write_manifest(manifest, folder)
    return folder


def images(rows: int, shape: tuple[int, ...], seed: int = 0) -> dict[str, Values]:
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 256, (rows, *shape), np.uint8)
    return {"image": pixels, "label": random.integers(0, 10, rows)}


def _column(name: str, values: Values) -> Column:
    kind, items = ("ragged", values.values) if isinstance(values, Ragged) else ("fixed", values)
    traits = _TRAITS[name] | {"served": True} if name in _TRAITS else {}
    return Column(kind=kind, dtype=items.dtype.name, shape=items.shape[1:], **traits)
