"""Python rows and columns as Arrow batches. Steps, own readers and `write_dataset` all use this.

A batch takes the tightest form that holds its rows and those before it: one shape before ragged,
pixels before files. `loosening` gives the shards of different units one form.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from shardmill.base.errors import ShardmillError
from shardmill.ingest import arrow
from shardmill.ingest.own.image_columns import ImageColumns
from shardmill.ingest.own.roles import Roles
from shardmill.ingest.own.values import (
    Place,
    from_lists,
    from_python,
    holds_numbers,
    plain,
)
from shardmill.ingest.source import LABEL
from shardmill.store.columns import Ragged, Traits, Values, size_column

Row = dict[str, Any]

_ALWAYS_RAGGED = ("ids", "boxes", "per_box", "class", "multilabel")
_REFUSALS = (ValueError, TypeError, OverflowError, pa.ArrowException)


def columns_of(rows: Sequence[Row]) -> dict[str, Any]:
    """A row that lacks a column has None in it."""
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


class Conversion:
    """Converts the batches of one unit or stream, in order."""

    def __init__(self, roles: Roles, known: Mapping[str, Traits], counts: Counter[str]) -> None:
        self.roles, self.known = roles, known
        self.images = ImageColumns(roles, known, counts)
        self.types: dict[str, pa.DataType] = {}
        """Those of the last batch."""

    def batch(self, columns: Mapping[str, Any], place: Place) -> pa.RecordBatch:
        """From lists, NumPy arrays and Arrow arrays of one length."""
        if not columns or not all(isinstance(name, str) for name in columns):
            raise ShardmillError(f"{place(0)} has the keys {list(columns)}. Name its columns.")
        named = {self.roles.stored_name(name): values for name, values in columns.items()}
        if len(named) < len(columns):
            raise ShardmillError(f"`roles` names a column of classes beside {LABEL!r}. Drop one.")
        roles = {name: self.roles.role(name, named, self.known) for name in named}
        made: dict[str, dict[str, Any]] = {name: {} for name in named}
        for name in sorted(named, key=lambda name: roles[name] == "mask"):  # It follows its image.
            try:
                made[name] = self._stored(name, roles[name], plain(named[name]), place)
            except _REFUSALS as error:
                raise ShardmillError(
                    f"Column {name!r} cannot be stored, in or after {place(0)}: {error}. Give it "
                    "text, numbers, or arrays that differ only in length, or leave it out."
                ) from error
        batch = arrow.record_batch({k: v for group in made.values() for k, v in group.items()})
        for name, role in roles.items():
            if role == "boxes" and self.roles.max_side:
                raise ShardmillError("`max_side` would not move boxes. Resize both in a step.")
            if role == "mask" and made[name] and "image" in roles.values():
                _check_mask(batch, name, next(n for n in roles if roles[n] == "image"), place)
            if role == "per_box":
                _check_per_box(batch, name, next(n for n in roles if roles[n] == "boxes"), place)
        if roles.get(LABEL) == "class" and arrow.is_ragged(batch[LABEL].type):
            _check_per_step(batch, place)
        self.types |= {column.name: column.type for column in batch.schema}
        return batch

    def _stored(self, name: str, role: str, values: Any, place: Place) -> dict[str, Any]:
        listed = isinstance(values, list)
        if role in ("image", "mask") or (listed and isinstance(values[0], Image.Image)):
            if role != "mask" or not listed or any(value is not None for value in values):
                return self.images.columns(name, role == "mask", values, place)
            return {}
        if role == "multilabel" and getattr(values, "ndim", 0) == 2:
            raise ShardmillError(
                f"{place(0)} has its labels in a matrix. `multilabel` takes a list of classes for "
                "each row; to keep rows of 0 and 1 as they are, set `regression` instead."
            )
        if listed:
            values = list(map(_corners, values)) if role == "boxes" else values
            values = from_python(values, place, name)
        if isinstance(values, pa.Array) and holds_numbers(values.type):
            values = from_lists(values)
        if isinstance(values, pa.Array):
            if values.type in (pa.binary(), pa.large_binary()):  # As h5py gives text.
                values = values.cast(pa.string())
            if values.type == pa.null() and name != LABEL:
                values = pa.nulls(len(values), self.types.get(name, pa.string()))
            return {name: values}
        return {name: self._numbers(name, role, values, place)}

    def _numbers(self, name: str, role: str, values: Values, place: Place) -> Values:
        if isinstance(values, np.ndarray) and values.ndim > 1:
            if role == "class" and set(values.shape[1:]) == {1} and not self._column(name):
                return values.reshape(-1)
            if role in _ALWAYS_RAGGED or not self._keeps_shape(name, values):
                items = values.reshape(len(values) * values.shape[1], *values.shape[2:])
                values = Ragged(items, np.arange(len(values) + 1) * values.shape[1])
        if isinstance(values, np.ndarray):
            return values
        items = values.values
        if not len(items):  # Empty lists tell nothing of their items.
            before = self._column(name)
            shape, dtype = (before.shape, before.dtype) if before else (items.shape[1:], "int64")
            items = np.empty((0, *((4,) if role == "boxes" else shape)), dtype)
        if role == "boxes":
            if items.shape[1:] != (4,):
                raise ShardmillError(
                    f"{place(0)} has {name!r} with items of shape {items.shape[1:]}. Give each row "
                    "a list of boxes, each as x1, y1, x2, y2 in pixels."
                )
            items = items.astype(np.float32)
            if len(odd := np.flatnonzero((items[:, 2:] < items[:, :2]).any(1))):
                row = int(values.offsets.searchsorted(odd[0], "right")) - 1
                raise ShardmillError(
                    f"{place(row)} has the box {items[odd[0]].tolist()}, which ends before it "
                    "starts. Give each box as x1, y1, x2, y2, and not with its width and height."
                )
        elif role == "ids" and name not in self.known:
            if (items != (ids := items.astype(np.int32))).any():
                raise ValueError("token ids are whole numbers below 2**31")
            items = ids
        return Ragged(items, values.offsets)

    def _column(self, name: str) -> Any:
        kind = self.types.get(name)
        return arrow.describe(name, kind, Traits()) if kind and holds_numbers(kind) else None

    def _keeps_shape(self, name: str, values: np.ndarray) -> bool:
        before = self._column(name)
        same = not before or (before.kind == "fixed" and before.shape[0] == values.shape[1])
        return same and values.shape[1] > 0


def _corners(boxes: Any) -> Any:
    """torchvision's `BoundingBoxes` know their format, which may be another than corners."""
    if not hasattr(boxes, "canvas_size") or boxes.format.name == "XYXY":
        return boxes
    from torchvision.transforms.v2.functional import convert_bounding_box_format

    return convert_bounding_box_format(boxes, new_format="XYXY")


def _check_per_step(batch: pa.RecordBatch, place: Place) -> None:
    """A row's several labels are one for each step of a sequence, and not a one-hot vector."""
    if batch[LABEL].null_count:
        return
    kinds = {name: batch[name].type for name in batch.schema.names if name != LABEL}
    lists = [name for name, kind in kinds.items() if name != "image" and _has_steps(kind)]
    lengths = arrow.list_lengths(batch[LABEL])
    if not any(np.array_equal(arrow.list_lengths(batch[name]), lengths) for name in lists):
        raise ShardmillError(
            f"{place(0)} has a list for its label. Give a row one class, or one for each step of "
            "a sequence. For a list of classes set `multilabel`, and for a vector `regression`."
        )


def _has_steps(kind: pa.DataType) -> bool:
    return arrow.is_ragged(kind) or (holds_numbers(kind) and holds_numbers(kind.value_type))


def _check_mask(batch: pa.RecordBatch, mask: str, image: str, place: Place) -> None:
    def sizes(name: str) -> np.ndarray:
        if arrow.is_ragged(batch[name].type):
            return np.asarray(arrow.from_arrow(batch[size_column(name)]))
        return np.tile(arrow.describe(name, batch[name].type, Traits()).shape[-2:], (len(batch), 1))

    found, wanted = sizes(mask), sizes(image)
    if len(odd := np.flatnonzero((found != wanted).any(1))):
        raise ShardmillError(
            f"{place(odd[0])} has a mask of {found[odd[0]].tolist()} pixels for an image of "
            f"{wanted[odd[0]].tolist()}. Give both one size, or give {mask!r} the role `other`."
        )


def _check_per_box(batch: pa.RecordBatch, name: str, boxes: str, place: Place) -> None:
    wanted = arrow.list_lengths(batch[boxes])
    found = arrow.list_lengths(batch[name]) if arrow.is_ragged(batch[name].type) else wanted - 1
    if len(odd := np.flatnonzero(found != wanted)):
        raise ShardmillError(
            f"{place(odd[0])} does not have one of {name!r} for each of its {wanted[odd[0]]} "
            f"boxes. Correct it, or give {name!r} the role `other`."
        )
