"""Check a manifest's numbers: readers follow them to raw memory, and a checksum can be forged."""

from math import prod
from pathlib import PurePosixPath
from typing import Any, get_args

import numpy as np

from shardmill.base.sectors import SECTOR
from shardmill.store.columns import Column, Kind, Role, size_column, tiles_column

MOST_BLOCK_BYTES = 2 << 30

SUMS = "sector.sums"
"""A shard's array of sector checksums. No column is stored under a name with a dot."""

_DTYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}

Json = dict[str, Any]


def check_manifest(body: Json, columns: dict[str, Column]) -> None:
    """Raise ValueError, with the reason, unless every read stays within the dataset's files."""
    _require(body["compression"] in ("none", "gzip", "zstd"), "unknown compression")
    _require(isinstance(body["classes"], list | None), "its classes are no list")
    for name, file in body["files"].items():
        path = PurePosixPath(name)
        inside = not path.is_absolute() and ".." not in path.parts and "\0" not in name
        _require(inside, f"{name!r} lies outside the dataset")
        _require(_integers(file["size"]), f"{name!r} has no valid size")
    for name, column in columns.items():
        _require(_is_sound(column, columns), f"column {name!r} is not validly described")
        sound = column.encoded is None or _is_sound_encoded(name, columns)
        _require(sound, f"column {name!r} is not validly encoded")
    if windows := body["attributes"].get("windows"):
        cuts = [(cut["start"], cut["length"], cut["source"]) for cut in windows["cuts"].values()]
        _require(cuts and _integers(windows["stride"], least=1), "its windows have no valid stride")
        for start, length, source in cuts:
            sound = _integers(start) and (length is None or _integers(length, least=1))
            _require(sound and source in columns, "its windows are not validly cut")
    item_bytes = {n: np.dtype(c.dtype).itemsize * prod(c.shape) for n, c in columns.items()}
    for shards in body["splits"].values():
        for shard in shards:
            path, rows = shard["path"], shard["rows"]
            _require(_integers(rows, shard["block_rows"], least=1), f"{path} has no valid rows")
            names = (columns if body["format_version"] == 1 else shards[0]["values"]).keys()
            _require(names and shard["values"].keys() == names, f"{path} lacks columns")
            for name, piece in shard["values"].items():
                place, ragged = f"column {name!r} of {path}", columns[name].kind != "fixed"
                _check_piece(body, piece, item_bytes[name], place)
                if ragged:
                    _check_piece(body, piece := shard["offsets"][name], 8, place)
                _require(piece["length"] == rows + ragged, f"{place} has other rows")


def sums_file(file: str) -> str:
    """The file with the sector checksums of a shard, given any of its files."""
    shard, folder, _ = file.partition("/")
    return f"{shard}/{SUMS}/c.0" if folder else file


def _is_sound(column: Column, columns: dict[str, Column]) -> bool:
    ragged = [name for name, other in columns.items() if other.kind == "ragged"]
    return (
        column.kind in get_args(Kind)
        and column.role in get_args(Role)
        and column.dtype in _DTYPES
        and _integers(*column.shape, least=1)
        and len(column.shape) < 32
        and (column.kind != "string" or (column.dtype, column.shape) == ("uint8", ()))
        and _integers(column.pad, least=-(2**31))
        and all(isinstance(name, str | None) for name in (column.mask, column.group))
        and (column.trim is None or (column.trim in ragged and len(column.shape) == 1))
    )


def _is_sound_encoded(name: str, columns: dict[str, Column]) -> bool:
    layouts = {n: (column.kind, column.dtype, column.shape) for n, column in columns.items()}
    return (
        columns[name].encoded in ("rgb", "grey", "ids")
        and columns[name].background in range(256)
        and layouts[name] == ("ragged", "uint8", ())
        and layouts.get(size_column(name)) == ("fixed", "int32", (2,))
        and layouts.get(tiles_column(name)) == ("ragged", "uint16", (4,))
    )


def _check_piece(body: Json, piece: Json, item_bytes: int, place: str) -> None:
    length, block, offsets, sizes = (piece[key] for key in ("length", "block", "offsets", "sizes"))
    _require(_integers(length, *offsets, *sizes), f"{place} has no place")
    sound = _integers(block, least=1) and block * item_bytes <= MOST_BLOCK_BYTES
    _require(sound, f"{place} has no valid block length")
    blocks, plain = -(-length // block), body["compression"] == "none"
    listed = (min(blocks, 1), 0) if plain else (blocks, blocks)
    _require((len(offsets), len(sizes)) == listed, f"{place} lacks blocks")
    _require(len(bytes.fromhex(piece["checksums"])) == 8 * blocks, f"{place} lacks blocks")
    if blocks:
        _require(piece["file"] in body["files"], f"{place} is in no listed file")
        end = offsets[-1] + (length * item_bytes if plain else sizes[-1])
        _require(end <= body["files"][piece["file"]]["size"], f"{place} ends past its file")
    if (sums := piece.get("sums")) is not None:
        _require(plain and blocks and _integers(sums), f"{place} has no valid sums")
        whole, rest = divmod(length, block)
        count = whole * -(-block * item_bytes // SECTOR) - (-rest * item_bytes // SECTOR)
        room = body["files"][sums_file(piece["file"])]["size"]
        _require(sums + 8 * count <= room, f"the sums of {place} end past their file")


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(what)


def _integers(*numbers: Any, least: int = 0) -> bool:
    return all(type(number) is int and least <= number < 2**48 for number in numbers)
