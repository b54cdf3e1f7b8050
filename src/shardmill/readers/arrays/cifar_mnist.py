"""MNIST and CIFAR-10 as one data set of 20 classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import from_arrow, record_batch
from shardmill.ingest.source import LABEL, Source
from shardmill.ingest.units import Facts
from shardmill.readers.arrays import cifar, idx

_DIGITS = 10


@dataclass(frozen=True, kw_only=True)
class Options:
    """A folder with MNIST's IDX files and the unpacked CIFAR-10."""


def read(path: Path, options: Options) -> Source:
    digits, photos = idx.read(path, idx.Options()), cifar.read(path, cifar.Options())

    def batches() -> Iterator[tuple[str, pa.RecordBatch]]:
        for split, batch in digits.batches:
            images, label = np.asarray(from_arrow(batch["image"])), _label(batch, 0)
            if images.shape[1:] != (1, 28, 28) or np.max(label.get(LABEL, 0)) >= _DIGITS:
                raise ShardmillError(f"The IDX files in {path} are not MNIST's. Replace them.")
            padded = np.zeros((len(images), 3, 32, 32), images.dtype)
            padded[:, :, 2:-2, 2:-2] = images
            yield split, record_batch({"image": padded, **label})
        for split, batch in (part for unit in photos.plan(1) for part in unit.read(Facts())):
            yield split, record_batch({"image": batch["image"], **_label(batch, _DIGITS)})

    assert isinstance(photos.classes, list)
    return Source(batches(), traits=photos.traits, classes=[*range(_DIGITS), *photos.classes])


def _label(batch: pa.RecordBatch, first_id: int) -> dict[str, np.ndarray]:
    if LABEL not in batch.schema.names:
        return {}
    labels = np.asarray(from_arrow(batch[LABEL]), np.int64)
    return {LABEL: np.where(labels < 0, labels, labels + first_id)}
