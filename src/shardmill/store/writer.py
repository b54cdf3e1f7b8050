"""Write one shard in either format, and describe it for the manifest."""

import re
from importlib import import_module
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from shardmill.base.sectors import SECTOR, sector_sums
from shardmill.store.checksums import checksum, describe_file
from shardmill.store.columns import Ragged, Values
from shardmill.store.manifest import File, Format, Piece, Shard
from shardmill.store.soundness import SUMS

BLOCK_BYTES = 1 << 20
"""The size of a block of rows over all columns: the unit of checking and of windowed reads."""

_FEW_ROWS = 64
_SUMMED_BYTES = 128 << 10
"""A smaller array is always read in whole blocks."""

SUFFIXES = {"hdf5": ".h5", "zarr": ".zarr"}


def stored_name(name: str) -> str:
    """`name` as a key that is valid in HDF5, in Zarr and as a file name."""
    return re.sub(r"^_(?=_)|[^\w -]", lambda match: f"%{ord(match[0]):02X}", name)


def write_shard(
    folder: Path, stem: str, columns: dict[str, Values], format: Format, compress: bool
) -> tuple[Shard, dict[str, File]]:
    """Write rows under `folder`. The bytes depend on the arguments alone."""
    arrays: dict[tuple[str, str], tuple[str, np.ndarray]] = {}
    for name, values in columns.items():
        key = stored_name(name)
        if isinstance(values, Ragged):
            arrays["values", name] = f"{key}/values", values.values
            arrays["offsets", name] = f"{key}/offsets", values.offsets
        else:
            arrays["values", name] = key, values
    rows = len(next(iter(columns.values())))
    size = sum(array.nbytes for _, array in arrays.values())
    block_rows = min(rows, max(1, BLOCK_BYTES * rows // size))
    blocked = {}
    for key, array in arrays.values():
        # Every array has about as many blocks, so a block of rows costs each the same share.
        block = -(-len(array) * block_rows // rows)
        long_rows = block_rows < min(rows, _FEW_ROWS) and array.nbytes > size // 2
        if compress and long_rows and key.endswith("/values"):
            # Ragged rows do not end where blocks do, so a block of rows would touch two blocks of
            # its own size. Of smaller ones it wastes less.
            block = -(-block // 8)
        elif len(array):  # Each block costs an entry in the manifest, and a file in the cache.
            block = max(block, min(BLOCK_BYTES // 32 // array[:1].nbytes, len(array)))
        blocked[key] = np.ascontiguousarray(array), max(1, block)

    checksums, sums = {}, {}
    for key, (array, block) in {} if compress else blocked.items():
        data = [array[at : at + block].ravel().view(np.uint8) for at in range(0, len(array), block)]
        checksums[key] = list(map(checksum, data))
        if array.nbytes > _SUMMED_BYTES and len(data[0]) > SECTOR:
            salts = (int(salt, 16) for salt in checksums[key])
            sums[key] = np.concatenate(list(map(sector_sums, data, salts)))
    if sums:
        blocked[SUMS] = (joined := np.concatenate(list(sums.values()))), len(joined)

    path = folder / (stem + SUFFIXES[format])
    places = import_module(f"shardmill.store.{format}").write(path, blocked, compress)
    first = places[SUMS][1][0][0] if sums else 0
    edges = accumulate((own.nbytes for own in sums.values()), initial=first)
    starts = dict(zip(sums, edges, strict=False))
    pieces: dict[str, dict[str, Piece]] = {"values": {}, "offsets": {}}
    for (part, name), (key, array) in arrays.items():
        file, extents = places[key]
        if not compress and any(a + size != b for (a, size), (b, _) in pairwise(extents)):
            raise RuntimeError(f"The storage library did not write the blocks of {file} in order.")
        pieces[part][name] = Piece(
            file=file.relative_to(folder).as_posix(),
            length=len(array),
            block=blocked[key][1],
            offsets=tuple(offset for offset, _ in (extents if compress else extents[:1])),
            sizes=tuple(size for _, size in extents) if compress else (),
            checksums="".join(_as_stored(file, extents) if compress else checksums[key]),
            sums=starts.get(key),
        )
    shard = Shard(path.name, rows, block_rows, pieces["values"], pieces["offsets"])
    return shard, describe_files(folder, path)


def describe_files(folder: Path, path: Path) -> dict[str, File]:
    """The size and checksum of the file `path`, or of all below it, by name within `folder`."""
    files = [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))
    return {file.relative_to(folder).as_posix(): describe_file(file) for file in files}


def _as_stored(file: Path, extents: list[tuple[int, int]]) -> list[str]:
    stored = np.memmap(file, mode="r") if extents else np.empty(0)
    return [checksum(stored[offset : offset + size]) for offset, size in extents]
