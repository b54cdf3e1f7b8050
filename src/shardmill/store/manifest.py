"""The JSON file that describes a dataset and says where each block of it lies."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import xxhash

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import Column
from shardmill.store.soundness import check_manifest
from shardmill.store.staging import staging_folder

FORMAT_VERSIONS = (1, 2)
MANIFEST = "manifest.json"
ASSETS = "assets"
REMEDY = "Restore it with `dvc checkout --force` or `dvc pull --force`, or build it again."

Format = Literal["hdf5", "zarr"]
Compression = Literal["none", "gzip", "zstd"]


@dataclass(frozen=True, slots=True)
class Piece:
    """One shard's part of an array, cut into blocks of `block` items."""

    file: str
    length: int
    block: int
    offsets: tuple[int, ...]
    """Where each block starts in the file. Uncompressed blocks adjoin: only the first is given."""
    sizes: tuple[int, ...]
    """The stored size of each compressed block."""
    checksums: str
    """The xxh3-64 of each block as stored, 16 hexadecimal digits a block."""
    sums: int | None = None
    """Where the checksums of its sectors start in its shard's `sums_file`, if it has them."""


@dataclass(frozen=True, slots=True)
class Shard:
    path: str
    rows: int
    block_rows: int
    """About this many rows lie in one block of each array."""
    values: dict[str, Piece]
    offsets: dict[str, Piece]


@dataclass(frozen=True)
class File:
    size: int
    checksum: str


@dataclass(frozen=True)
class Stats:
    """Per-channel statistics of the train split. Integer images are scaled to 0..1."""

    mean: list[float]
    std: list[float]
    min: list[float]
    max: list[float]
    count: list[int]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: Format
    compression: Compression
    columns: dict[str, Column]
    classes: list[Any] | None
    stats: dict[str, Stats]
    attributes: dict[str, Any]
    """Facts that the reader knows about the whole dataset."""
    counts: dict[str, int]
    """How many rows or values were dropped, cut or filled, by reason."""
    splits: dict[str, list[Shard]]
    files: dict[str, File]
    checksum: str = ""
    """Covers the rest of the manifest, and so identifies every byte of the dataset."""

    def rows(self, split: str) -> int:
        return sum(shard.rows for shard in self.splits[split])

    def columns_of(self, split: str) -> dict[str, Column]:
        """The columns that a split has. One without labels lacks some of the dataset's."""
        shards = self.splits[split]
        return {n: c for n, c in self.columns.items() if not shards or n in shards[0].values}

    @property
    def has_sums(self) -> bool:
        shards = (shard for split in self.splits.values() for shard in split)
        pieces = (p for shard in shards for p in (*shard.values.values(), *shard.offsets.values()))
        return any(piece.sums is not None for piece in pieces)

    @property
    def format_version(self) -> int:
        """The oldest version of the format that can describe this dataset."""
        labelled = all(self.columns_of(split) == self.columns for split in self.splits)
        roles = "mask", "boxes", "category"
        newer = any(c.encoded or c.role in roles for c in self.columns.values())
        return 1 if labelled and not (newer or self.has_sums) else 2


def write_manifest(manifest: Manifest, folder: Path) -> None:
    body = {"format_version": manifest.format_version, **asdict(manifest, dict_factory=_fields)}
    del body["checksum"]
    for column in body["columns"].values():
        if not column["encoded"]:  # Version 1 has no such keys.
            del column["encoded"], column["background"]
    text = json.dumps({"checksum": _checksum(body), **body}, indent=1, ensure_ascii=False)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in pairs if (name, value) != ("sums", None)}


def read_manifest(folder: Path) -> Manifest:
    """The manifest of the dataset in `folder`, checked against its own checksum."""
    path = folder / MANIFEST
    try:
        return parse_manifest(path.read_bytes(), str(path), REMEDY)
    except (FileNotFoundError, NotADirectoryError):
        raise _missing(folder) from None
    except OSError as error:
        raise ShardmillError(f"Cannot read {path}: {error.strerror}.") from error


@contextmanager
def _no_collections() -> Iterator[None]:
    """Making many objects sets off passes over all of torch's too, which doubles the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_no_collections()
def parse_manifest(text: bytes, place: str, remedy: str) -> Manifest:
    try:
        body = json.loads(text)
        version, checksum = body["format_version"], body.pop("checksum")
        if version not in FORMAT_VERSIONS:
            raise ShardmillError(
                f"{place} has format version {version!r} and this shardmill reads versions up "
                f"to {FORMAT_VERSIONS[-1]}. Upgrade shardmill."
            )
        if checksum != _checksum(body):
            raise ValueError("its checksum does not match")
        manifest = _parse(body, checksum)
        check_manifest(body, manifest.columns)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ShardmillError(f"{place} is damaged: {error}. {remedy}") from error
    return manifest


def _checksum(body: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(
        json.dumps(body, separators=(",", ":"), check_circular=False).encode()
    )


def _missing(folder: Path) -> ShardmillError:
    if staging_folder(folder).exists():
        return ShardmillError(
            f"{folder} is being rebuilt, or its build was stopped. Wait for the build or run it "
            "again; open_dataset(path, rev=…) opens a committed version at any time."
        )
    return ShardmillError(
        f"{folder} is not a dataset: it has no {MANIFEST}. Check the path, or make it with "
        "`shardmill build` or `dvc pull`. While a build runs, open_dataset(path, rev=…) opens a "
        "committed version."
    )


def _parse(body: dict[str, Any], checksum: str) -> Manifest:
    def piece(raw: dict[str, Any]) -> Piece:
        raw["offsets"], raw["sizes"] = tuple(raw["offsets"]), tuple(raw["sizes"])
        return Piece(**raw)

    def shard(raw: dict[str, Any]) -> Shard:
        values = {name: piece(each) for name, each in raw["values"].items()}
        offsets = {name: piece(each) for name, each in raw["offsets"].items()}
        return Shard(raw["path"], raw["rows"], raw["block_rows"], values, offsets)

    return Manifest(
        format=body["format"],
        compression=body["compression"],
        columns={
            name: Column(**raw | {"shape": tuple(raw["shape"])})
            for name, raw in body["columns"].items()
        },
        classes=body["classes"],
        stats={name: Stats(**raw) for name, raw in body["stats"].items()},
        attributes=dict(body["attributes"]),
        counts=dict(body["counts"]),
        splits={name: [shard(raw) for raw in shards] for name, shards in body["splits"].items()},
        files={name: File(**raw) for name, raw in body["files"].items()},
        checksum=checksum,
    )
