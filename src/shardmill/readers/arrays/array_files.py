"""The arrays in a `.npy` file, an HDF5 file or a Zarr folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import reading
from shardmill.ingest.splits import CLUTTER, MOST_DEPTH

NPY = ".npy"
_SUFFIXES = (NPY, ".h5", ".hdf5", ".hdf", ".he5")
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


def found_in(path: Path, depth: int = 0) -> Iterator[Path]:
    """Those at or below `path`, in order. A Zarr folder's many files are not listed."""
    if depth > MOST_DEPTH:
        raise ShardmillError(f"{path} is nested over {MOST_DEPTH} deep. Remove any loop of links.")
    if not path.exists():
        raise ShardmillError(f"{path} does not exist. Check `input`, and the links in it.")
    if not path.is_dir():
        if not depth or path.suffix.lower() in _SUFFIXES:
            yield path
    elif any((path / mark).exists() for mark in _ZARR_MARKS):
        yield path
    else:
        for entry in sorted(path.iterdir()):
            if not CLUTTER.fullmatch(entry.name):
                yield from found_in(entry, depth + 1)


@contextmanager
def arrays_in(path: Path) -> Iterator[dict[str, Any]]:
    """By key, arrays that read their rows when sliced. One that is alone has the key ''."""
    with reading(path, Exception):  # Each library raises many types on a damaged file.
        if path.is_dir():
            yield _zarr_arrays(path)
        elif path.suffix.lower() == NPY:
            yield {"": np.lib.format.open_memmap(path, "r")}
        else:
            from shardmill.readers import hdf5_files

            with hdf5_files.opened(path) as file:
                yield dict(_hdf5_arrays(file, path))


def rows_of(array: Any, start: int, stop: int) -> np.ndarray:
    """In one stretch of memory, with text as Unicode."""
    rows = np.asarray(array[start:stop])
    if rows.dtype.kind in "OST":
        texts = [text.decode() if isinstance(text, bytes) else text for text in rows.flat]
        if all(isinstance(text, str) for text in texts):
            return np.array(texts, str).reshape(rows.shape)
    return np.array(rows, order="C", copy=isinstance(array, np.memmap) or None)


def _hdf5_arrays(group: Any, path: Path, depth: int = 0) -> Iterator[tuple[str, Any]]:
    from shardmill.readers import hdf5_files

    for key in group:
        found = hdf5_files.member(group, key)
        if found is None or depth > MOST_DEPTH:
            raise ShardmillError(
                f"{path}: {key!r} is a link or lies in another file, whose changes DVC would not "
                "see. Store it in this file."
            )
        if hasattr(found, "keys"):
            yield from _hdf5_arrays(found, path, depth + 1)
        elif hasattr(found, "shape"):
            if found.size and not found.id.get_storage_size():
                raise ShardmillError(f"{path}: {key!r} was never written. Fill it, or remove it.")
            yield found.name.lstrip("/"), found


def _zarr_arrays(path: Path) -> dict[str, Any]:
    import zarr

    root = zarr.open(path, mode="r")
    members = [("", root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
    arrays = {key: found for key, found in members if isinstance(found, zarr.Array)}
    if any("Pickle" in repr((array.filters, array.compressors)) for array in arrays.values()):
        raise ValueError("it holds pickles, and loading those can run code")
    return dict(sorted(arrays.items()))
