"""Write one shard as an HDF5 file."""

import re
import zlib
from pathlib import Path

import h5py
import numpy as np

_GZIP_LEVEL = 4

Extents = list[tuple[int, int]]


def write(
    path: Path, arrays: dict[str, tuple[np.ndarray, int]], compress: bool
) -> dict[str, tuple[Path, Extents]]:
    """Store each (values, block length), and give its file and its blocks' (offset, size)."""
    places = {}
    try:
        with h5py.File(
            path, "w", alignment_threshold=1 << 16, alignment_interval=4096, locking=False
        ) as file:
            for key, (values, block) in arrays.items():
                store = _compressed if compress and len(values) else _contiguous
                places[key] = path, store(file, key, values, block)
    except RuntimeError as error:  # That is how h5py tells of a full disk when it closes a file.
        if number := re.search(r"errno = (\d+)", str(error)):
            raise OSError(int(number[1]), str(error)) from error
        raise
    return places


def read(path: Path, key: str) -> np.ndarray:
    """One array, unchecked."""
    with h5py.File(path, locking=False) as file:
        return np.asarray(file[key][...])


def _contiguous(file: h5py.File, key: str, values: np.ndarray, block: int) -> Extents:
    dataset = file.create_dataset(key, data=values, track_times=False)
    start, item = dataset.id.get_offset(), values[:1].nbytes
    return [
        (start + first * item, min(block, len(values) - first) * item)
        for first in range(0, len(values), block)
    ]


def _compressed(file: h5py.File, key: str, values: np.ndarray, block: int) -> Extents:
    dataset = file.create_dataset(
        key,
        values.shape,
        values.dtype,
        chunks=(block, *values.shape[1:]),
        compression="gzip",
        compression_opts=_GZIP_LEVEL,
        track_times=False,
    )
    for first in range(0, len(values), block):
        # Compressing here, not in HDF5, keeps h5py's global lock free for other shards.
        chunk = values[first : first + block].tobytes().ljust(values[:block].nbytes, b"\0")
        corner = (first,) + (0,) * (values.ndim - 1)
        dataset.id.write_direct_chunk(corner, zlib.compress(chunk, _GZIP_LEVEL))
    chunks: list[h5py.h5d.StoreInfo] = []
    dataset.id.chunk_iter(chunks.append)
    return [(chunk.byte_offset, chunk.size) for chunk in sorted(chunks)]
