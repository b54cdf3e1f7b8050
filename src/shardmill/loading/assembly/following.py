"""Move a chunk's masks and boxes as the fast steps of a transform move its images."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.images.transforms.planning import Pipeline
from shardmill.images.transforms.program import Numbered
from shardmill.images.transforms.slow.alignment import refuse_misalignment, refuse_moving
from shardmill.images.transforms.slow.samples import Targets
from shardmill.images.transforms.targets.boxes import cut_boxes, move_boxes
from shardmill.images.transforms.targets.masks import MaskMover, cut_mask
from shardmill.store.columns import Column, Ragged, size_column
from shardmill.store.pages import Pages
from shardmill.store.table import Table

if TYPE_CHECKING:
    from shardmill.loading.assembly.photos import Photos

Masks = np.ndarray | list[np.ndarray]
_MOVERS_KEPT = 1024


def find_targets(
    columns: Mapping[str, Column], transform: Any, plan: Pipeline, size: Any
) -> Targets:
    """Which of a batch's columns follow images of this size, which is None if they are encoded."""
    masks, channels_last = [], []
    for name, column in columns.items():
        if column.role != "mask" and (column.role == "image" or size not in pairwise(column.shape)):
            continue
        if column.role == "mask" or (column.kind == "fixed" and column.shape[-2:] == size):
            masks.append(name)
        elif column.kind == "fixed" and column.shape[:-1] == size:
            masks.append(name)
            channels_last.append(name)
        else:
            refuse_moving(transform, *plan.host.source, name)
    boxes = [name for name, column in columns.items() if column.role == "boxes"]
    if len(boxes) > 1:
        raise ShardmillError(f"One column of boxes can follow a transform. Choose one of {boxes}.")
    group = columns[boxes[0]].group if boxes else None
    per_box = [n for n, c in columns.items() if group and c.group == group and n not in boxes]
    targets = Targets(tuple(masks), next(iter(boxes), None), tuple(per_box), tuple(channels_last))
    if targets.names and plan.slow:
        refuse_misalignment(plan.slow, plan.host.shape, plan.host.dtype, targets.names[0])
    return targets


class Following:
    """The targets of one image column under one transform."""

    def __init__(
        self, image: str, targets: Targets, plan: Pipeline, photos: "Photos | None"
    ) -> None:
        self.image, self.targets, self._plan, self._photos = image, targets, plan, photos
        self._lead = photos.lead if photos else None
        self._each_size = photos if photos and not photos.lead else None
        """Set if each size of image has kernels of its own."""

    def sizes(self, table: Table, rows: np.ndarray, pages: Pages) -> np.ndarray:
        """The height and width of each row's stored image."""
        if self._photos:
            return np.asarray(table.gather(size_column(self.image), rows, pages), np.int64)
        return np.tile(self._plan.host.source[0][-2:], (len(rows), 1))

    def masks(self, name: str, masks: Masks, sizes: np.ndarray, keys: np.ndarray) -> Masks:
        if name in self.targets.channels_last:
            return np.moveaxis(self._moved(np.moveaxis(np.asarray(masks), -1, 1), keys), 1, -1)
        for mask, (height, width) in zip(masks, sizes.tolist(), strict=True):
            if mask.shape[-2:] != (height, width):
                raise ShardmillError(
                    f"{name!r} has the shape {mask.shape} where its image has {height}×{width} "
                    "pixels, so it cannot follow a transform. Store both at one size."
                )
        if self._each_size:
            moved = [self._moved(mask[None], keys[at:][:1])[0] for at, mask in enumerate(masks)]
            stacks = self._each_size.has_one_shape and len({mask.shape for mask in moved}) == 1
            return np.stack(moved) if stacks else moved
        if lead := self._lead:
            cuts = zip(masks, lead.cuts(sizes, keys), strict=True)
            masks = [cut_mask(mask, cut, lead.size, lead.exact_masks) for mask, cut in cuts]
        return self._moved(np.asarray(masks), keys)

    def boxes(
        self, columns: Mapping[str, Ragged], sizes: np.ndarray, keys: np.ndarray
    ) -> dict[str, Ragged]:
        """The boxes and the columns that have an item for each, less the boxes that are dropped."""
        name = str(self.targets.boxes)
        boxes, offsets = columns[name].values.astype(np.float32), columns[name].offsets
        for other, values in columns.items():
            if not (isinstance(values, Ragged) and np.array_equal(values.offsets, offsets)):
                raise ShardmillError(
                    f"{other!r} does not have one value for each of {name!r}, so it cannot follow "
                    "a transform. Leave it out of `columns`, or build the dataset again."
                )
        rows = np.repeat(np.arange(len(keys)), np.diff(offsets))
        if self._lead:
            boxes = cut_boxes(boxes, self._lead.cuts(sizes, keys)[rows], self._lead.size)
        if self._each_size:
            kept = np.ones(len(boxes), bool)
            for size, (start, stop) in zip(sizes.tolist(), pairwise(offsets), strict=True):
                own = slice(start, stop)
                boxes[own], kept[own] = move_boxes(self._entries(size), boxes[own], keys[rows[own]])
        else:
            boxes, kept = move_boxes(self._plan.host.entries, boxes, keys[rows])
        lengths = np.bincount(rows[kept], minlength=len(keys))
        items = {other: values.values for other, values in columns.items()} | {name: boxes}
        return {other: Ragged.from_lengths(own[kept], lengths) for other, own in items.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Following, (self.image, self.targets, self._plan, self._photos)

    def _entries(self, size: Any) -> Numbered:
        if not self._each_size:
            return self._plan.host.entries
        return self._each_size.program((self._plan.host.source[0][0], *size)).entries

    def _moved(self, masks: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._mover(masks.shape[1:], masks.dtype)(masks, keys)

    @cached_property
    def _mover(self) -> Any:
        @lru_cache(_MOVERS_KEPT)
        def mover(shape: tuple[int, ...], dtype: np.dtype) -> MaskMover:
            return MaskMover(self._entries(shape[-2:]), shape, dtype)

        return mover
