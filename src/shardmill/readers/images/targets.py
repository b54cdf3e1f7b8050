"""A picture's mask and boxes, turned and scaled as the picture is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from shardmill.base.errors import ShardmillError
from shardmill.images.pictures import (
    ORIENTATION,
    SIDEWAYS,
    named,
    narrowed_ids,
    opened,
    upright_layout,
)
from shardmill.readers.images.placement import Placement
from shardmill.store.columns import Ragged, Traits

MASK, BOXES, BOX_LABELS, CROWD = "mask", "boxes", "box_labels", "iscrowd"
BOX_TRAITS = {
    BOXES: Traits(role="boxes", served=True, group=BOXES, mask="boxes_mask"),
    BOX_LABELS: Traits(served=True, group=BOXES),
    CROWD: Traits(served=True, group=BOXES),
}

_TURNED = "images turned by EXIF, with their masks and boxes"


class Targets(NamedTuple):
    """What is known about a picture's pixels."""

    name: str
    """Where it comes from, for messages."""
    size: tuple[int, ...] | None
    """The height and width of the picture that it was drawn on, if that is known."""
    mask: np.ndarray | None = None
    boxes: np.ndarray | None = None
    """Rows of left, top, right, bottom, label and whether it is a crowd."""
    upright: bool = False
    """Whether it is known to show the picture after EXIF has turned that."""


def read_mask(name: str, data: bytes) -> Targets:
    """The ids of a grey or palette image, with no palette applied."""
    with named(name):
        image = opened(data)
        if image.format == "PNG":
            image.verify()  # The checksums, which decoding passes over.
            image = opened(data)
        lossy = image.format in ("JPEG", "MPO")
        upright = image.getexif().get(ORIENTATION, 1) != 1
        ids = np.asarray(ImageOps.exif_transpose(image))
    if lossy:
        raise ShardmillError(f"The mask {name} is a JPEG, which blends ids. Save masks as PNG.")
    if ids.ndim == 3:
        colours, ids = ids[..., : 3 if ids.shape[2] > 2 else 1], ids[..., 0]
        if (colours != ids[..., None]).any() or not _is_opaque(image):
            raise ShardmillError(
                f"The mask {name} has colours or transparency, and no ids. Save masks as grey or "
                "palette PNGs, with each class's id as the value of its pixels."
            )
    return Targets(name, ids.shape, narrowed_ids(name, ids), upright=upright)


def _is_opaque(image: Image.Image) -> bool:
    return "A" not in image.getbands() or image.getchannel("A").getextrema() == (255, 255)


def turned(targets: Targets, name: str, data: bytes, counts: Counter[str]) -> Targets:
    """The targets of the upright picture.

    They are taken to describe the pixels as the file has them, unless only the upright picture has
    their size.
    """
    with named(name):
        size, orientation = upright_layout(data)
    orientation = 1 if targets.upright else orientation
    in_file = size[::-1] if orientation in SIDEWAYS else size
    if targets.size not in (None, size, in_file):
        raise ShardmillError(
            f"The image {name} has the height and width {size}, and {targets.name} is for "
            f"{targets.size}. Give both one size."
        )
    if orientation not in range(2, 9) or targets.size not in (None, in_file):
        return targets._replace(size=size)
    counts[_TURNED] += 1
    mask, boxes = targets.mask, targets.boxes
    flipped = [(), (1,), (0, 1), (0,)][(orientation - 1) % 4]
    if mask is not None:
        mask = np.flip(mask.T if orientation > 4 else mask, flipped)
    if boxes is not None:
        boxes = boxes[:, [1, 0, 3, 2, 4, 5]] if orientation > 4 else boxes.copy()
        for axis in flipped:
            boxes[:, [1 - axis, 3 - axis]] = size[axis] - boxes[:, [3 - axis, 1 - axis]]
    return Targets(targets.name, size, mask, boxes)


def placed(targets: Targets, placement: Placement, counts: Counter[str]) -> Targets:
    """The upright targets in the stored image. A box with no area inside it is dropped."""
    mask, boxes = targets.mask, targets.boxes
    if mask is not None:
        mask = placement.mask(mask)
    if boxes is not None:
        boxes = np.hstack([placement.boxes(boxes[:, :4]), boxes[:, 4:]])
        inside = (boxes[:, 2:4] > boxes[:, :2]).all(1)
        counts["boxes dropped: no area in the stored image"] += int((~inside).sum())
        boxes = boxes[inside]
    return Targets(targets.name, placement.size, mask, boxes)


def box_columns(rows: Sequence[np.ndarray]) -> dict[str, Any]:
    boxes = Ragged.from_rows(rows)
    return {
        BOXES: replace(boxes, values=boxes.values[:, :4].astype(np.float32)),
        BOX_LABELS: replace(boxes, values=boxes.values[:, 4].astype(np.int64)),
        CROWD: replace(boxes, values=boxes.values[:, 5].astype(np.uint8)),
    }
