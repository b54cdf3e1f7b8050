"""HDF5 files that others wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from shardmill.ingest.source import reading


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """The file to read. Faults in reading it name the file."""
    faults = KeyError, RuntimeError, TypeError
    with reading(path, *faults), h5py.File(path, "r", locking=False) as file:
        yield file


def member(group: h5py.Group, key: str) -> Any:
    """The group or dataset at `key`, or None unless it lies in this file.

    Links and external storage lead to files whose changes DVC would not see.
    """
    if not isinstance(group.get(key, getlink=True), h5py.HardLink):
        return None
    found = group[key]
    elsewhere = isinstance(found, h5py.Dataset) and (found.external or found.is_virtual)
    return None if elsewhere else found


def is_written(array: h5py.Dataset) -> bool:
    """HDF5 would make up rows for an array that was declared and never written."""
    return bool(array.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED)
