"""NumPy `.npz` archives with keys `SPLIT_COLUMN`."""

import io
import lzma
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.source import CLASS, FEATURES, IMAGE, LABEL, TARGET, Source, rows_per_batch
from shardmill.ingest.splits import NamedSplits, by_split, files_ending
from shardmill.ingest.units import Batches, Facts, FileUnit, Unit, held_units
from shardmill.readers.arrays.keys import Named, by_split_and_column, split_and_name, usual_column
from shardmill.readers.arrays.pixels import channels_first
from shardmill.store.columns import Traits

MOST_AXES = 16

# NumPy evaluates a header as a Python literal, so a damaged one raises many types.
_DAMAGE = (
    *(BadZipFile, EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error),
    *(IndexError, OverflowError, SyntaxError, TokenError, TypeError, ValueError),
)
_TRAITS = {"image": IMAGE, "features": FEATURES, LABEL: CLASS, "target": TARGET}


@dataclass(frozen=True, kw_only=True)
class Options(NamedSplits):
    """An `.npz` file, or a folder of them, with keys such as `train_images` or `x_test`."""

    regression: bool = False
    """Keep the labels as numbers to predict instead of numbering them as classes."""


def read(path: Path, options: Options) -> Source:
    root, files = path if path.is_dir() else path.parent, files_ending(path, ".npz")
    splits = by_split(path, files, options.splits_from)

    def units(unit_size: int) -> Iterator[Unit]:
        for split, group in splits.items():
            for file in group:
                with _archive(file) as archive:
                    size = sum(member.file_size for member in archive.infolist())
                if size > 2 * unit_size:  # Its checksums and compression span whole arrays.
                    yield from held_units(_batches(file, file, split, options), unit_size)
                else:
                    name = file.relative_to(root).as_posix()
                    yield FileUnit(_read, root, [name], size, (split, options))

    traits = _TRAITS | ({LABEL: TARGET} if options.regression else {})
    with _archive(files[0]) as archive:
        for members in _members(files[0], archive, options).values():
            # An array of another name is the model's input only where no usual one is.
            other = Traits(served={"image", "features"}.isdisjoint(members))
            traits = dict.fromkeys(members, other) | traits
    return Source(traits=traits, units=units)


def _read(unit: FileUnit, facts: Facts) -> Batches:
    return _batches(unit.root / unit.files[0], io.BytesIO(b"".join(unit.contents)), *unit.settings)


@dataclass(frozen=True)
class _Member(Named):
    """An array in an archive, read from its first row to its last."""

    stream: IO[bytes]
    mapped: np.ndarray | None = None

    def take(self, start: int, count: int) -> np.ndarray:
        if self.mapped is not None:
            return self.mapped[start : start + count]
        data = self.stream.read(count * self.row_bytes)
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


def _batches(file: Path, content: Path | IO[bytes], file_split: str, options: Options) -> Batches:
    with _archive(file, content) as archive:
        for split, members in _members(file, archive, options).items():
            total = max(member.shape[0] for member in members.values())
            step = min(rows_per_batch(m.row_bytes, f"{file}: {m.key!r}") for m in members.values())
            for start in range(0, total, step):
                columns = {
                    name: _shaped(name, m.take(start, min(step, total - start)), file, m, options)
                    for name, m in sorted(members.items())
                }
                yield split or file_split, record_batch(columns)


def _members(
    file: Path, archive: ZipFile, options: Options
) -> Mapping[str | None, dict[str, _Member]]:
    found = [_open(file, archive, name) for name in sorted(archive.namelist())]
    keys = [(*split_and_name(m.key, options.splits_from == "names"), m) for m in found]
    return by_split_and_column(file, ((s, usual_column(name, m), m) for s, name, m in keys))


@contextmanager
def _archive(file: Path, content: Path | IO[bytes] | None = None) -> Iterator[ZipFile]:
    try:
        with ZipFile(content or file) as archive:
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
    mapped = None
    if fortran:  # Its rows are spread over the whole member.
        with TemporaryFile() as unpacked:
            shutil.copyfileobj(stream, unpacked)
            unpacked.flush()
            mapped = np.memmap(unpacked, dtype, "r", shape=shape, order="F")
    return _Member(key, shape, dtype, stream, mapped)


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
