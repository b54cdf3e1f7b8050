"""Check a manifest's numbers: readers follow them to raw memory, and a checksum can be forged."""

from binascii import a2b_hex
from math import prod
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
        if name.startswith("/") or ".." in name.split("/") or "\0" in name:
            raise ValueError(f"{name!r} lies outside the dataset")
        if not _integers(file["size"]):
            raise ValueError(f"{name!r} has no valid size")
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
            names = (columns if body["format_version"] == 1 else shards[0]["values"]).keys()
            if not _integers(rows, shard["block_rows"], least=1):
                raise ValueError(f"{path} has no valid rows")
            if not names or shard["values"].keys() != names:
                raise ValueError(f"{path} lacks columns")
            for name, piece in shard["values"].items():
                ragged = columns[name].kind != "fixed"
                fault = _fault(body, piece, item_bytes[name])
                if ragged and not fault:
                    fault = _fault(body, piece := shard["offsets"][name], 8)
                if fault or piece["length"] != rows + ragged:
                    raise ValueError(f"column {name!r} of {path} {fault or 'has other rows'}")


def sums_file(file: str) -> str:
    """The file with the sector checksums of a shard, given any of its files."""
    shard, folder, _ = file.partition("/")
    return f"{shard}/{SUMS}/c.0" if folder else file


def _is_sound(column: Column, columns: dict[str, Column]) -> bool:
    ragged = [name for name, other in columns.items() if other.is_padded]
    return (
        column.kind in get_args(Kind)
        and column.role in get_args(Role)
        and column.dtype in _DTYPES
        and _integers(*column.shape, least=1)
        and len(column.shape) < 32
        and (column.kind != "string" or (column.dtype, column.shape) == ("uint8", ()))
        and (column.role != "multilabel" or (column.is_padded and column.shape == ()))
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


def _fault(body: Json, piece: Json, item_bytes: int) -> str | None:
    """What is wrong with a piece, if anything. A terabyte has tens of thousands to look at."""
    length, block, offsets, sizes = (
        piece["length"],
        piece["block"],
        piece["offsets"],
        piece["sizes"],
    )
    sums, files, plain = piece.get("sums"), body["files"], body["compression"] == "none"
    if not _integers(length, block, 0 if sums is None else sums, *offsets, *sizes):
        return "has no place"
    if not 0 < block * item_bytes <= MOST_BLOCK_BYTES:
        return "has no valid block length"
    blocks = -(-length // block)
    listed = (min(blocks, 1), 0) if plain else (blocks, blocks)
    if (len(offsets), len(sizes)) != listed or len(a2b_hex(piece["checksums"])) != 8 * blocks:
        return "lacks blocks"
    if not blocks:
        return None
    if piece["file"] not in files:
        return "is in no listed file"
    if offsets[-1] + (length * item_bytes if plain else sizes[-1]) > files[piece["file"]]["size"]:
        return "ends past its file"
    if sums is not None:
        whole, rest = divmod(length, block)
        count = whole * -(-block * item_bytes // SECTOR) - (-rest * item_bytes // SECTOR)
        if not plain or sums + 8 * count > files[sums_file(piece["file"])]["size"]:
            return "has no valid sums"
    return None


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(what)


def _integers(*numbers: Any, least: int = 0) -> bool:
    for number in numbers:  # noqa: SIM110 - A generator takes three times as long.
        if type(number) is not int or not least <= number < 2**48:
            return False
    return True
