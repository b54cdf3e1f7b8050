"""What the name of an array says: `train_images`, `x_test`, `val/labels`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TypeVar

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import LABEL
from shardmill.ingest.splits import SPLIT_WORDS

_USUAL = {
    **{name: name for name in ("image", "features", LABEL, "target")},
    **{"images": "image", "labels": LABEL, "y": LABEL, "targets": "target"},
}


@dataclass(frozen=True)
class Named:
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def row_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize


Array = TypeVar("Array", bound=Named)


def split_and_name(key: str, find_split: bool) -> tuple[str | None, str]:
    for pattern in (r"(?P<split>[^\W_]+)[_ ./-](?P<name>.+)", r"(?P<name>.+)[_ ./-](?P<split>.+)"):
        match = re.fullmatch(pattern, key)
        if find_split and match and match["split"].lower() in SPLIT_WORDS:
            return SPLIT_WORDS[match["split"].lower()], match["name"]
    return None, key


def usual_column(name: str, array: Named) -> str:
    if name.lower() == "x":  # Keras's name for any input.
        return "image" if len(array.shape) > 2 and array.dtype == np.uint8 else "features"
    return _USUAL.get(name.lower(), name)


def by_split_and_column(
    place: Path, arrays: Iterable[tuple[str | None, str, Array]]
) -> Mapping[str | None, dict[str, Array]]:
    """Arrays that belong together. All name a split or none does, and a split's have equal rows."""
    splits: dict[str | None, dict[str, Array]] = {}
    for split, column, array in arrays:
        if other := splits.setdefault(split, {}).get(column):
            raise ShardmillError(
                f"{place}: {other.key!r} and {array.key!r} mean the same. Remove one."
            )
        splits[split][column] = array
    if None in splits and len(splits) > 1:
        split = next(filter(None, splits))
        key, other_key = (next(iter(splits[s].values())).key for s in (None, split))
        raise ShardmillError(
            f"{place}: the key {key!r} names no split, while {other_key!r} was taken for "
            f"{split}. Rename it, as in 'train_{key}', or set `splits_from: none` if keys do "
            "not mean splits here."
        )
    for members in splits.values():
        rows = {array.key: array.shape[0] for array in members.values()}
        if len(set(rows.values())) > 1:
            raise ShardmillError(f"{place}: arrays of one split must have equal rows: {rows}.")
    return splits
