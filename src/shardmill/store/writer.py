"""Write one shard in either format, and describe it for the manifest."""

import re
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import numpy as np

from shardmill.store.checksums import checksum, describe_file
from shardmill.store.columns import Ragged, Values
from shardmill.store.manifest import File, Format, Piece, Shard

BLOCK_BYTES = 1 << 20
"""The size of a block of rows over all columns: the unit of checking and of windowed reads."""

_FEW_ROWS = 64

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
    # Every array has about as many blocks, so a block of rows costs each column the same share.
    blocked = {
        key: (np.ascontiguousarray(array), max(1, -(-len(array) * block_rows // rows)))
        for key, array in arrays.values()
    }

    if block_rows < min(rows, _FEW_ROWS):
        # Long ragged rows do not end where blocks do, so a block of rows would touch two blocks
        # of its own size. Of smaller ones it wastes less.
        for key, array in arrays.values():
            if key.endswith("/values") and array.nbytes > size // 2:
                blocked[key] = blocked[key][0], -(-blocked[key][1] // 8)

    path = folder / (stem + SUFFIXES[format])
    places = import_module(f"shardmill.store.{format}").write(path, blocked, compress)
    pieces: dict[str, dict[str, Piece]] = {"values": {}, "offsets": {}}
    for (part, name), (key, array) in arrays.items():
        file, extents = places[key]
        pieces[part][name] = _piece(folder, file, len(array), blocked[key][1], extents, compress)
    shard = Shard(path.name, rows, block_rows, pieces["values"], pieces["offsets"])
    return shard, describe_files(folder, path)


def describe_files(folder: Path, path: Path) -> dict[str, File]:
    """The size and checksum of the file `path`, or of all below it, by name within `folder`."""
    files = [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")))
    return {file.relative_to(folder).as_posix(): describe_file(file) for file in files}


def _piece(
    folder: Path, file: Path, length: int, block: int, extents: list[tuple[int, int]], packed: bool
) -> Piece:
    if not packed and any(a + size != b for (a, size), (b, _) in pairwise(extents)):
        raise RuntimeError(f"The storage library did not write the blocks of {file} in order.")
    stored = np.memmap(file, mode="r") if extents else np.empty(0)
    return Piece(
        file=file.relative_to(folder).as_posix(),
        length=length,
        block=block,
        offsets=[offset for offset, _ in (extents if packed else extents[:1])],
        sizes=[size for _, size in extents] if packed else [],
        checksums="".join(checksum(stored[offset : offset + size]) for offset, size in extents),
    )
