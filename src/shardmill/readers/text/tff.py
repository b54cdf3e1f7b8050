"""TensorFlow Federated's HDF5 files, which have a group of arrays for each client."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.source import CLASS, IMAGE, LABEL, Source, rows_per_batch
from shardmill.ingest.splits import NamedSplits, by_split, files_ending
from shardmill.ingest.units import Facts
from shardmill.readers import hdf5_files
from shardmill.readers.arrays.pixels import channels_first
from shardmill.readers.stretches import Part
from shardmill.readers.text import planning
from shardmill.readers.text.leaf import CLIENT

_COLUMNS = {"pixels": "image", "snippets": "text"}
_SHAKESPEARE_WINDOW = 80


@dataclass(frozen=True, kw_only=True)
class Options(NamedSplits):
    """HDF5 files with `examples/CLIENT/{pixels,label}` or `examples/CLIENT/snippets`."""


def read(path: Path, options: Options) -> Source:
    files = files_ending(path, ".h5", ".hdf5")
    source = Source((), traits={"image": IMAGE, LABEL: CLASS})
    groups = by_split(path, files, options.splits_from).items()
    runs = [planning.Run(split, _batches, [[file] for file in group]) for split, group in groups]
    planning.plan(source, path, files, runs)
    return source


def _batches(parts: Sequence[Part], facts: Facts) -> Iterator[pa.RecordBatch]:
    file = parts[0].path
    with hdf5_files.opened(file) as root:
        examples = _member(root, "examples", h5py.Group, file)
        for client in sorted(examples):
            group = _member(examples, client, h5py.Group, file)
            arrays = {key: _member(group, key, h5py.Dataset, file) for key in sorted(group)}
            if "snippets" in arrays:
                facts.attributes["window"] = _SHAKESPEARE_WINDOW
            if any(array.size for array in arrays.values()):
                yield from _client(client, arrays, f"{file}, client {client!r}")
            else:
                facts.counts["clients with no rows in a file"] += 1


def _member(group: h5py.Group, key: str, kind: type, file: Path) -> Any:
    if not isinstance(member := hdf5_files.member(group, key), kind):
        raise ShardmillError(
            f"{file} does not hold a {kind.__name__.lower()} at {group.name.rstrip('/')}/{key}. "
            "The layout is examples/CLIENT/ARRAY, with no links to other places."
        )
    return member


def _client(client: str, arrays: dict[str, h5py.Dataset], place: str) -> Iterator[pa.RecordBatch]:
    shapes = {key: array.shape for key, array in arrays.items()}
    if not all(shapes.values()) or len({shape[0] for shape in shapes.values()}) > 1:
        raise ShardmillError(f"{place}: the arrays must have equal rows, and have {shapes}.")
    for key, array in arrays.items():
        if not hdf5_files.is_written(array):
            raise ShardmillError(f"{place}: {key!r} was not written whole. Get a sound copy.")
    total = next(iter(shapes.values()))[0]
    size = sum(prod(shapes[key][1:]) * array.dtype.itemsize for key, array in arrays.items())
    step = rows_per_batch(size, place)
    for start in range(0, total, step):
        rows, columns = slice(start, start + step), {}
        for key, array in arrays.items():
            name = _COLUMNS.get(key, key)
            columns[name] = _values(name, array[rows], f"{place}: {key!r}")
        yield record_batch(columns | {CLIENT: [client] * min(step, total - start)})


def _values(name: str, values: np.ndarray, place: str) -> Any:
    if name == LABEL and values.size == len(values):
        values = values.reshape(-1)
    if name != "image" and values.dtype.kind in "OS" and values.ndim == 1:
        return pa.array(values.tolist(), pa.binary()).cast(pa.string())
    if values.dtype.kind not in "biuf" or name == "text" or (name == LABEL and values.ndim > 1):
        raise ShardmillError(f"{place} cannot be {values.dtype} of shape {values.shape[1:]}.")
    return channels_first(values, place) if name == "image" else values
