"""Check a manifest's numbers: readers follow them to raw memory, and a checksum can be forged."""

from math import prod
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from shardmill.store.columns import Column, Kind, Role

if TYPE_CHECKING:
    from shardmill.store.manifest import Manifest, Piece

MOST_BLOCK_BYTES = 2 << 30

_DTYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


def check_manifest(manifest: "Manifest") -> None:
    """Raise ValueError, with the reason, unless every read stays within the dataset's files."""
    _require(manifest.compression in ("none", "gzip", "zstd"), "unknown compression")
    _require(isinstance(manifest.classes, list | None), "its classes are no list")
    for name, file in manifest.files.items():
        path = PurePosixPath(name)
        inside = not path.is_absolute() and ".." not in path.parts and "\0" not in name
        _require(inside, f"{name!r} lies outside the dataset")
        _require(_whole(file.size), f"{name!r} has no valid size")
    for name, column in manifest.columns.items():
        _require(_is_sound(column, manifest.columns), f"column {name!r} is not validly described")
    if windows := manifest.attributes.get("windows"):
        cuts = [(cut["start"], cut["length"], cut["source"]) for cut in windows["cuts"].values()]
        _require(cuts and _whole(windows["stride"], least=1), "its windows have no valid stride")
        for start, length, source in cuts:
            sound = _whole(start) and (length is None or _whole(length, least=1))
            _require(sound and source in manifest.columns, "its windows are not validly cut")
    item_bytes = {
        n: np.dtype(c.dtype).itemsize * prod(c.shape) for n, c in manifest.columns.items()
    }
    for split, shard in ((name, s) for name, shards in manifest.splits.items() for s in shards):
        _require(_whole(shard.rows, shard.block_rows, least=1), f"{shard.path} has no valid rows")
        columns = manifest.columns_of(split)
        _require(columns and shard.values.keys() == columns.keys(), f"{shard.path} lacks columns")
        for name, column in columns.items():
            place, piece = f"column {name!r} of {shard.path}", shard.values[name]
            _check_piece(manifest, piece, item_bytes[name], place)
            if ragged := column.kind != "fixed":
                _check_piece(manifest, piece := shard.offsets[name], 8, place)
            _require(piece.length == shard.rows + ragged, f"{place} has other rows")


def _is_sound(column: Column, columns: dict[str, Column]) -> bool:
    ragged = [name for name, other in columns.items() if other.kind == "ragged"]
    return (
        column.kind in get_args(Kind)
        and column.role in get_args(Role)
        and column.dtype in _DTYPES
        and _whole(*column.shape, least=1)
        and len(column.shape) < 32
        and (column.kind != "string" or (column.dtype, column.shape) == ("uint8", ()))
        and _whole(column.pad, least=-(2**31))
        and all(isinstance(name, str | None) for name in (column.mask, column.group))
        and (column.trim is None or (column.trim in ragged and len(column.shape) == 1))
    )


def _check_piece(manifest: "Manifest", piece: "Piece", item_bytes: int, place: str) -> None:
    _require(_whole(piece.length, *piece.offsets, *piece.sizes), f"{place} has no place")
    sound = _whole(piece.block, least=1) and piece.block * item_bytes <= MOST_BLOCK_BYTES
    _require(sound, f"{place} has no valid block length")
    blocks, plain = -(-piece.length // piece.block), manifest.compression == "none"
    listed = (min(blocks, 1), 0) if plain else (blocks, blocks)
    _require((len(piece.offsets), len(piece.sizes)) == listed, f"{place} lacks blocks")
    _require(len(bytes.fromhex(piece.checksums)) == 8 * blocks, f"{place} lacks blocks")
    if blocks:
        _require(piece.file in manifest.files, f"{place} is in no listed file")
        end = piece.offsets[-1] + (piece.length * item_bytes if plain else piece.sizes[-1])
        _require(end <= manifest.files[piece.file].size, f"{place} ends past its file")


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(what)


def _whole(*numbers: Any, least: int = 0) -> bool:
    return all(type(number) is int and least <= number < 2**48 for number in numbers)
