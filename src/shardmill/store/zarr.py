"""Write one shard as a Zarr v3 group."""

from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import ZstdCodec

Extents = list[tuple[int, int]]


def write(
    path: Path, arrays: dict[str, tuple[np.ndarray, int]], compress: bool
) -> dict[str, tuple[Path, Extents]]:
    """Store each (values, block length), and give its file and its blocks' (offset, size).

    Zarr's sharding codec puts all chunks of an array in one file, with an index at its end.
    """
    group = zarr.create_group(path, zarr_format=3, overwrite=True)
    places = {}
    for key, (values, block) in arrays.items():
        blocks = -(-len(values) // block)
        array = group.create_array(
            key,
            shape=values.shape,
            dtype=values.dtype,
            chunks=(block, *values.shape[1:]),
            shards=(block * max(blocks, 1), *values.shape[1:]),
            compressors=ZstdCodec(level=3) if compress else None,
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
        )
        file = path / key / ("c" + ".0" * values.ndim)
        extents: Extents = []
        if blocks:
            array[...] = values
            # The index is an (offset, size) pair for each chunk, then a CRC of four bytes.
            start = file.stat().st_size - 16 * blocks - 4
            index = np.fromfile(file, "<u8", 2 * blocks, offset=start).reshape(-1, 2).tolist()
            if not compress:
                index[-1][1] = values[(blocks - 1) * block :].nbytes
            extents = [(offset, size) for offset, size in index]
        places[key] = file, extents
    return places


def read(path: Path, key: str) -> np.ndarray:
    """One array, unchecked."""
    return np.asarray(zarr.open_array(path / key, mode="r")[...])
