"""CIFAR-10 and CIFAR-100, in the layout of their "python version"."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.source import CLASS, IMAGE, LABEL, Source
from shardmill.ingest.splits import visible_files
from shardmill.ingest.units import Batches, Facts, FileUnit, readable
from shardmill.readers.arrays import pickles

_SHAPE = (3, 32, 32)
_CIFAR10 = {"train": [f"data_batch_{n}" for n in range(1, 6)], "test": ["test_batch"]}
_CIFAR100 = {"train": ["train"], "test": ["test"]}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The unpacked "python version" of CIFAR-10 or CIFAR-100."""

    label: Literal["fine", "coarse"] = "fine"
    """CIFAR-100's labels to serve. The others are kept as `coarse_label` or `fine_label`."""


def read(path: Path, options: Options) -> Source:
    metas = [f for f in visible_files(path) if re.fullmatch(r"(batches\.)?meta", f.name)]
    if len(metas) != 1:
        raise ShardmillError(
            f"{path} has {len(metas)} files named `batches.meta` or `meta`. Give the folder of one "
            'unpacked "python version", such as cifar-10-batches-py or cifar-100-python.'
        )
    meta, other = metas[0], "coarse" if options.label == "fine" else "fine"
    if meta.name == "meta":
        files, names = _CIFAR100, f"{options.label}_label_names"
        labels = {LABEL: f"{options.label}_labels", f"{other}_label": f"{other}_labels"}
    elif options.label == "coarse":
        raise ShardmillError(f"{path} is CIFAR-10, which has no coarse labels. Remove `label`.")
    else:
        files, names, labels = _CIFAR10, "label_names", {LABEL: "labels"}
    classes = _load(meta).get(names)
    if not isinstance(classes, list) or not all(map(_is_name, classes)):
        raise ShardmillError(f"{meta} does not list {names!r}. Get a sound copy of it.")
    classes = list(map(pickles.text, classes))

    units = [
        FileUnit(_read, meta.parent, [name], _size(meta.with_name(name)), (split, labels))
        for split, group in files.items()
        for name in group
    ]
    return Source(traits={"image": IMAGE, LABEL: CLASS}, classes=classes, units=lambda _: units)


def _size(file: Path) -> int:
    if not file.is_file():
        raise ShardmillError(f"Cannot read {file}: there is no such file. Unpack all files.")
    return file.stat().st_size


def _is_name(value: Any) -> bool:
    return isinstance(value, str | bytes) and len(value) <= 256


def _read(unit: FileUnit, facts: Facts) -> Batches:
    (split, labels), file = unit.settings, unit.root / unit.files[0]
    content = _load(file)
    data = content.get("data")
    if not isinstance(data, np.ndarray) or data.dtype != np.uint8 or data.shape[1:] != (3072,):
        raise ShardmillError(f"{file} does not hold rows of 3,072 bytes. Get a sound copy of it.")
    columns = {"image": data.reshape(-1, *_SHAPE)}
    if split != "train" and labels[LABEL] not in content:
        labels = {}
    for column, key in labels.items():
        values = content.get(key)
        values = values.tolist() if isinstance(values, np.ndarray) else values
        sound = isinstance(values, list) and len(values) == len(data)
        if not sound or not all(isinstance(v, int) and -1 <= v < 2**31 for v in values or ()):
            raise ShardmillError(
                f"{file} does not hold a class id in {key!r} for each of its {len(data):,} "
                "images. Get a sound copy of it."
            )
        columns[column] = np.array(values, np.int64)
    yield split, record_batch(columns)


def _load(file: Path) -> dict[str, Any]:
    try:
        with readable():
            return pickles.load(file.read_bytes())
    except ValueError as error:
        raise ShardmillError(
            f"{file} is not a CIFAR file: {str(error)[:200]}. Get a sound copy of it."
        ) from error
