"""Take Python rows from users' iterables, a bounded amount at a time."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from shardmill.base.errors import ShardmillError
from shardmill.ingest.own.code import ALONE
from shardmill.ingest.own.conversion import Row
from shardmill.ingest.own.steps import copied
from shardmill.ingest.own.values import Place
from shardmill.ingest.source import LABEL

CHUNK_BYTES = 4 << 20
MOST_ROWS = 4096


def chunks(items: Iterable[Any], place: Place) -> Iterator[list[Row]]:
    """Copies of the items as rows, in lists of about `CHUNK_BYTES`."""
    waiting = enumerate(items)
    while True:
        rows, size = [], 0
        with ALONE:  # A generator may draw random numbers, which steps on other threads seed.
            for number, item in islice(waiting, MOST_ROWS):
                row = copied(item if type(item) is dict else as_row(item, place, number))
                rows.append(row)
                if (size := size + sum(map(memory, row.values()))) >= CHUNK_BYTES:
                    break
        if not rows:
            return
        yield rows


def as_row(item: Any, place: Place, number: int) -> Mapping[str, Any]:
    """A dict, or a pair of an input and its label, its mask or a dict of targets."""
    if isinstance(item, Mapping):
        return item
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    if not (isinstance(item, tuple | list) and len(item) == 2):
        raise ShardmillError(
            f"{place(number)} is {item!r:.80}. A row is a dict, or a pair (image, label)."
        )
    value, target = item
    name = input_name(value)
    if isinstance(target, Mapping):
        return {name: value, **target}
    mask = name == "image" and (isinstance(target, Image.Image) or getattr(target, "ndim", 0) > 1)
    return {name: value, "mask" if mask else LABEL: target}


def input_name(value: Any) -> str:
    """The column for the first of a pair. Two axes of floats are more often a series."""
    axes = getattr(value, "ndim", 0)
    grey = axes == 2 and str(value.dtype).endswith("uint8")
    if isinstance(value, Image.Image | bytes) or axes == 3 or grey:
        return "image"
    return "text" if isinstance(value, str) else "features"


def memory(value: Any) -> int:
    """About the bytes that a value takes."""
    if (kind := type(value)) is int or kind is float:
        return 8
    if kind is np.ndarray:
        return int(value.nbytes)
    if isinstance(value, str | bytes):
        return len(value) + 8
    if isinstance(value, Image.Image):
        return 3 * value.width * value.height
    if isinstance(value, list | tuple):
        return len(value) * memory(value[0]) if value else 8
    if isinstance(value, dict):
        return sum(map(memory, value.values()))
    return int(getattr(value, "nbytes", 8))
