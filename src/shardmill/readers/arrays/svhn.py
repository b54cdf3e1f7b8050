"""The cropped digits of Street View House Numbers, in MATLAB files."""

from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from scipy.io import loadmat, whosmat

from shardmill.ingest.arrow import record_batch
from shardmill.ingest.executor import isolated
from shardmill.ingest.source import CLASS, IMAGE, LABEL, Source, reading, rows_per_batch
from shardmill.ingest.splits import NamedSplits, by_split, files_ending
from shardmill.ingest.units import Batches, Facts, FileUnit

MOST_VALUES = 1 << 31
"""`extra_32x32.mat` has 1.6 billion."""


@dataclass(frozen=True, kw_only=True)
class Options(NamedSplits):
    """`train_32x32.mat` and `test_32x32.mat`; `extra_32x32.mat` becomes the split `extra`."""


def read(path: Path, options: Options) -> Source:
    files = files_ending(path, ".mat")
    by_name = options.splits_from == "names" and path.is_dir()
    extra = [file for file in files if by_name and file.name.lower().startswith("extra")]
    others = [file for file in files if file not in extra]
    splits = by_split(path, others, options.splits_from) | {"extra": extra}
    root = path if path.is_dir() else path.parent
    units = [
        FileUnit(_read, root, [file.relative_to(root).as_posix()], file.stat().st_size, split)
        for split, group in splits.items()
        for file in group
    ]
    return Source(traits={"image": IMAGE, LABEL: CLASS}, classes=10, units=lambda _: units)


def _read(unit: FileUnit, facts: Facts) -> Batches:
    file = unit.root / unit.files[0]
    with reading(file, Exception):  # SciPy raises almost any type on a damaged file, or crashes.
        columns = isolated(_load, file)
    step = rows_per_batch(columns["image"][0].nbytes, str(file))
    for start in range(0, len(columns["image"]), step):
        part = {name: rows[start : start + step] for name, rows in columns.items()}
        yield unit.settings, record_batch(part)


def _load(file: Path) -> dict[str, np.ndarray]:
    for name, shape, kind in whosmat(file):
        numbers = kind in ("double", "single") or "int" in kind
        if name in ("X", "y") and not (numbers and 0 < prod(shape) <= MOST_VALUES):
            raise ValueError(f"{name!r} must hold 1 to {MOST_VALUES:,} numbers")
    found = loadmat(file, variable_names=["X", "y"])
    if np.ndim(found.get("X")) != 4:
        raise ValueError("it has no array of images named 'X'")
    images = found["X"].transpose(3, 2, 0, 1)
    if "y" not in found:
        return {"image": images}
    labels = found["y"].reshape(-1)
    if len(labels) != len(images) or not np.isin(labels, range(-1, 11)).all():
        raise ValueError(f"its labels are not a digit for each of {len(images):,} images")
    return {"image": images, LABEL: np.where(labels == 10, 0, labels).astype(np.int64)}
