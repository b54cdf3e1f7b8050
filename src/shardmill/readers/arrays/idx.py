"""IDX files, the format of MNIST and its relatives."""

import filecmp
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.source import CLASS, IMAGE, LABEL, Source, rows_per_batch
from shardmill.ingest.splits import NamedSplits, by_split, visible_files
from shardmill.readers.arrays.pixels import channels_first
from shardmill.readers.text_files import COMPRESSED_SUFFIXES, open_bytes

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


@dataclass(frozen=True, kw_only=True)
class Options(NamedSplits):
    """Pairs of `…images…` and `…labels…` IDX files, plain or compressed, as MNIST has them."""


def read(path: Path, options: Options) -> Source:
    files = [file for file in visible_files(path) if re.search("idx|ubyte", file.name, re.I)]
    # torchvision keeps each file beside its compressed original.
    unpacked = set(files)
    files = [
        file
        for file in files
        if file.suffix not in COMPRESSED_SUFFIXES or file.with_suffix("") not in unpacked
    ]
    if not files:
        raise ShardmillError(
            f"{path} has no IDX files. They have names such as train-images-idx3-ubyte.gz."
        )
    splits = by_split(path, files, options.splits_from)
    pairs = {split: _pair(split, group) for split, group in splits.items()}
    batches = ((split, batch) for split, pair in pairs.items() for batch in _batches(*pair))
    return Source(batches, traits={"image": IMAGE, LABEL: CLASS})


def _pair(split: str, files: list[Path]) -> tuple[Path, Path | None]:
    labels = [file for file in files if re.search("label|idx1", file.name, re.I)]
    images = [file for file in files if file not in labels]
    if not (_one_file(images) and (_one_file(labels) if labels else split != "train")):
        raise ShardmillError(
            f"The {split} split needs one file of images and one of labels, and has "
            f"{', '.join(map(str, files))}. Add the missing file or move the extra ones away."
        )
    return images[0], labels[0] if labels else None


def _one_file(files: list[Path]) -> bool:
    """Kaggle's MNIST has each file twice."""
    return bool(files) and all(filecmp.cmp(files[0], file, shallow=False) for file in files[1:])


def _batches(image_file: Path, label_file: Path | None) -> Iterator[pa.RecordBatch]:
    slabs = (channels_first(s, str(image_file)) for s in _slabs(image_file, "images", (3, 4)))
    if not label_file:
        yield from (record_batch({"image": images}) for images in slabs)
        return
    labels = np.concatenate([np.empty(0, np.uint8), *_slabs(label_file, "labels", (1,))])
    done = 0
    for images in slabs:
        done += len(images)
        if done <= len(labels):
            yield record_batch({"image": images, LABEL: labels[done - len(images) : done]})
    if done != len(labels):
        raise ShardmillError(
            f"{image_file} has {done:,} images and {label_file} has {len(labels):,} labels. "
            "Use files that belong together."
        )


def _slabs(file: Path, what: str, ranks: tuple[int, ...]) -> Iterator[np.ndarray]:
    """The file's array, some rows at a time."""
    with open_bytes(file) as stream:

        def exactly(size: int, place: str) -> bytes:
            data: bytes = stream.read(size)
            if len(data) < size:
                raise ShardmillError(f"{file} is cut off in {place}. Get a whole copy of it.")
            return data

        zero, code, rank = struct.unpack(">HBB", exactly(4, "its header"))
        if zero or code not in _TYPES or rank not in ranks:
            raise ShardmillError(
                f"{file} does not start as an IDX file of {what} does. Check its name: a "
                "compressed file needs its suffix, such as .gz."
            )
        rows, *shape = struct.unpack(f">{rank}I", exactly(4 * rank, "its header"))
        dtype = np.dtype(_TYPES[code])
        size = prod(shape) * dtype.itemsize
        step = rows_per_batch(size, str(file))
        for start in range(0, rows, step):
            count = min(step, rows - start)
            data = exactly(count * size, f"rows {start:,} to {start + count - 1:,} of {rows:,}")
            yield np.frombuffer(data, dtype).reshape(count, *shape)
        if stream.read(1):
            raise ShardmillError(
                f"{file} goes on after the {rows:,} rows that its header declares. "
                "Correct the header, or get a sound copy."
            )
