"""The cropped digits of Street View House Numbers, in MATLAB files."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.readers import matlab
from shardmill.readers.arrow import record_batch
from shardmill.readers.source import CLASS, IMAGE, LABEL, Source, rows_per_batch
from shardmill.readers.splits import NamedSplits, by_split, visible_files

_MOST_ROWS = 10_000_000


@dataclass(frozen=True, kw_only=True)
class Options(NamedSplits):
    """`train_32x32.mat` and `test_32x32.mat`; `extra_32x32.mat` becomes the split `extra`."""


def read(path: Path, options: Options) -> Source:
    files = [file for file in visible_files(path) if file == path or file.suffix.lower() == ".mat"]
    if not files:
        raise ShardmillError(f"{path} has no .mat files, such as train_32x32.mat. Check `input`.")
    by_name = options.splits_from == "names" and path.is_dir()
    extra = [file for file in files if by_name and file.name.lower().startswith("extra")]
    others = [file for file in files if file not in extra]
    splits = by_split(path, others, options.splits_from) | {"extra": extra}

    def batches() -> Iterator[tuple[str, pa.RecordBatch]]:
        for split, group in splits.items():
            for file in group:
                try:
                    with file.open("rb") as stream:
                        yield from ((split, batch) for batch in _batches(stream, file))
                except (OSError, ValueError) as error:
                    raise ShardmillError(
                        f"Cannot read {file}: {error}. Get a sound copy of it."
                    ) from error

    return Source(batches(), traits={"image": IMAGE, LABEL: CLASS}, classes=10)


def _batches(stream: BinaryIO, file: Path) -> Iterator[pa.RecordBatch]:
    digits = _digits(y) if (y := matlab.find(stream, "y")) else None
    x = matlab.find(stream, "X")
    if not x or len(x.shape) != 4:
        raise ValueError("it has no array of images named 'X'")
    if digits is not None and x.shape[0] != len(digits):
        raise ValueError(f"it has {len(digits):,} labels for images of shape {x.shape[::-1]}")
    step = rows_per_batch(prod(x.shape[1:]) * x.dtype.itemsize, str(file))
    for number, images in enumerate(x.slabs(step)):
        label = {} if digits is None else {LABEL: digits[number * step : (number + 1) * step]}
        yield record_batch({"image": images.swapaxes(2, 3), **label})


def _digits(y: matlab.Array) -> np.ndarray:
    if not 0 < prod(y.shape) <= _MOST_ROWS:
        raise ValueError(f"a file may have 1 to {_MOST_ROWS:,} labels")
    labels = np.concatenate(list(y.slabs(y.shape[0]))).reshape(-1)
    if not np.isin(labels, range(-1, 11)).all():
        raise ValueError("its labels are not digits")
    return np.where(labels == 10, 0, labels).astype(np.int64)  # The files write 0 as 10.
