"""NumPy `.npz` archives with keys `SPLIT_COLUMN`."""

import lzma
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.source import CLASS, FEATURES, IMAGE, LABEL, TARGET, Source, rows_per_batch
from shardmill.ingest.splits import SPLIT_WORDS, NamedSplits, by_split, files_ending
from shardmill.readers.arrays.pixels import channels_first
from shardmill.store.columns import Traits

MOST_AXES = 16

# NumPy evaluates a header as a Python literal, so a damaged one raises many types.
_DAMAGE = (
    *(BadZipFile, EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error),
    *(IndexError, OverflowError, SyntaxError, TokenError, TypeError, ValueError),
)
_COLUMNS = {"images": "image", "labels": LABEL, "y": LABEL, "targets": "target"}
_TRAITS = {"image": IMAGE, "features": FEATURES, LABEL: CLASS, "target": TARGET}


@dataclass(frozen=True, kw_only=True)
class Options(NamedSplits):
    """An `.npz` file, or a folder of them, with keys such as `train_images` or `x_test`."""

    regression: bool = False
    """Keep the labels as numbers to predict instead of numbering them as classes."""


def read(path: Path, options: Options) -> Source:
    files = files_ending(path, ".npz")
    traits = _TRAITS | ({LABEL: TARGET} if options.regression else {})

    def batches() -> Iterator[tuple[str, pa.RecordBatch]]:
        for file_split, group in by_split(path, files, options.splits_from).items():
            for file in group:
                for split, batch in _batches(file, file_split, options):
                    for name in batch.schema.names:
                        traits.setdefault(name, Traits(served=not _is_side(batch, name)))
                    yield split, batch

    return Source(batches(), traits=traits)


def _is_side(batch: pa.RecordBatch, name: str) -> bool:
    """An array of another name is the model's input only where no usual one is."""
    return name != LABEL and bool({"image", "features"} & set(batch.schema.names))


@dataclass
class _Member:
    """An array in an archive, read from its first row to its last."""

    key: str
    stream: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype
    mapped: np.ndarray | None = None

    @property
    def row_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize

    def take(self, start: int, count: int) -> np.ndarray:
        if self.mapped is not None:
            return self.mapped[start : start + count]
        data = self.stream.read(count * self.row_bytes)
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


def _batches(file: Path, file_split: str, options: Options) -> Iterator[tuple[str, pa.RecordBatch]]:
    with _archive(file) as archive:
        splits: dict[str | None, dict[str, _Member]] = {}
        for name in sorted(archive.namelist()):
            member = _open(file, archive, name)
            split, column = _parse_key(member, options.splits_from == "names")
            if other := splits.setdefault(split, {}).get(column):
                raise ShardmillError(
                    f"{file}: {other.key!r} and {member.key!r} mean the same. Remove one."
                )
            splits[split][column] = member
        if None in splits and len(splits) > 1:
            split = next(filter(None, splits))
            key, other_key = (next(iter(splits[s].values())).key for s in (None, split))
            raise ShardmillError(
                f"{file}: the key {key!r} names no split, while {other_key!r} was taken for "
                f"{split}. Rename it, as in 'train_{key}', or set `splits_from: none` if keys do "
                "not mean splits here."
            )
        for split, members in splits.items():
            rows = {member.key: member.shape[0] for member in members.values()}
            if len(set(rows.values())) > 1:
                raise ShardmillError(f"{file}: arrays of one split must have equal rows: {rows}.")
            total = max(rows.values())
            step = min(rows_per_batch(m.row_bytes, f"{file}: {m.key!r}") for m in members.values())
            for start in range(0, total, step):
                columns = {
                    name: _shaped(name, m.take(start, min(step, total - start)), file, m, options)
                    for name, m in sorted(members.items())
                }
                yield split or file_split, record_batch(columns)


@contextmanager
def _archive(file: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(file) as archive:
            yield archive
    except _DAMAGE as error:
        raise ShardmillError(
            f"{file} is not a sound .npz file: {error}. Save it again with numpy.savez."
        ) from error


def _open(file: Path, archive: ZipFile, name: str) -> _Member:
    stream, key = archive.open(name), name.removesuffix(".npy")
    first_version = npy.read_magic(stream) == (1, 0)
    header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, fortran, dtype = header(stream)
    if not shape or dtype.kind not in "biufUS":
        raise ShardmillError(
            f"{file}: {key!r} holds {dtype} of shape {shape}. Save rows of numbers or text; "
            "Python objects are not read, because loading them can run code."
        )
    if len(shape) > MOST_AXES:
        raise ShardmillError(f"{file}: {key!r} has over {MOST_AXES} axes. Reshape it.")
    size = archive.getinfo(name).file_size - stream.tell()
    if min(shape) < 0 or prod(shape) * dtype.itemsize != size:
        raise ValueError(f"the size of {key!r} does not fit its shape")
    member = _Member(key, stream, shape, dtype)
    if fortran:  # Its rows are spread over the whole member.
        with TemporaryFile() as unpacked:
            shutil.copyfileobj(stream, unpacked)
            unpacked.flush()
            member.mapped = np.memmap(unpacked, dtype, "r", shape=shape, order="F")
    return member


def _parse_key(member: _Member, find_split: bool) -> tuple[str | None, str]:
    split, column = None, member.key
    for pattern in (
        r"(?P<split>[^\W_]+)[_ .-](?P<column>.+)",
        r"(?P<column>.+)[_ .-](?P<split>.+)",
    ):
        match = re.fullmatch(pattern, column)
        if find_split and match and match["split"].lower() in SPLIT_WORDS:
            split, column = SPLIT_WORDS[match["split"].lower()], match["column"]
            break
    if column.lower() == "x":  # Keras's name for any input.
        picture = len(member.shape) > 2 and member.dtype == np.uint8
        return split, "image" if picture else "features"
    known = _COLUMNS.get(column.lower(), column.lower())
    return split, known if known in _TRAITS else column


def _shaped(
    name: str, values: np.ndarray, file: Path, member: _Member, options: Options
) -> np.ndarray:
    place = f"{file}: {member.key!r}"
    if values.dtype.kind in "US":
        if name in ("image", "features", "target") or values.size != len(values):
            raise ShardmillError(f"{place} holds text. Save it as numbers.")
        values = values.reshape(-1)
        values = np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values
    if name == "image":
        return channels_first(values, place)
    if name == LABEL and not options.regression:
        fractions = values.dtype.kind == "f" and (np.nan_to_num(values) % 1).any()
        if values.size != len(values) or fractions:
            raise ShardmillError(
                f"{place} does not hold one class for each row. Save class ids, or set "
                "`regression: true` to keep the values as they are."
            )
        return values.reshape(-1)
    return values
