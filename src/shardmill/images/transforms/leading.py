"""The crop and resize with which a pipeline begins, for images of any size.

A decoder that knows them in advance decodes no more than they need. The draws are those that the
kernels would make, so it does not matter how an image is stored.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.base.jit import kernel
from shardmill.base.keys import derive
from shardmill.images.transforms import filters, resizing
from shardmill.images.transforms.draws import GATE, units
from shardmill.images.transforms.naming import describe, flattened, known_name
from shardmill.images.transforms.steps import Form, Operation, Unworkable
from shardmill.images.transforms.translating import ODD_PARAMETERS, TRANSLATIONS, changes_no_pixel

_RESIZED_CROPS = ("RandomResizedCrop", "timm.RandomResizedCropAndInterpolation")
_ROOMY = Form(1, 1 << 12, 1 << 12, uint8=True)


@dataclass(frozen=True)
class Lead:
    """A resize or a resized crop, a crop, or a resize and then a crop."""

    resize: Any
    crop: Any
    steps: int
    """How many of the pipeline's steps this stands for."""
    size: tuple[int, int]
    """The height and width that it gives."""

    @property
    def antialias(self) -> bool:
        return bool(getattr(self.resize, "antialias", True))

    @property
    def exact_masks(self) -> bool:
        """Whether a mask is resized by the middles of its pixels."""
        plain = known_name(self.resize) == "Resize"
        return plain and resizing.filter_names(self.resize) == ["nearest-exact"]

    def cuts(self, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """`[row, 9]`, from each row's height and width.

        They are the top, left, height and width of a box in the image; the height and width that
        the box is resized to; the top and left of the result in that, which is 0 where it reaches
        outside; and the filter, as a place in `filters.NAMES`.
        """
        cuts = np.zeros((len(sizes), 9), np.int64)
        cuts[:, 2:4] = cuts[:, 4:6] = sizes
        if known_name(self.resize) in _RESIZED_CROPS:
            limits = np.array([*self.resize.scale, *self.resize.ratio], np.float64)
            _draw_boxes(limits, keys, cuts)
            cuts[:, 4:6] = self.size
        elif self.resize is not None:
            for cut in cuts:
                height, width = cut[2:4].tolist()
                cut[4:6] = resizing.output_size(self.resize, Form(1, height, width, uint8=True))
            cuts[:, 4:6] = np.maximum(cuts[:, 4:6], 1)
        if self.resize is not None:
            names = resizing.filter_names(self.resize)
            chosen = (units(keys, 1, GATE) * len(names)).astype(np.int64)
            cuts[:, 8] = np.array([filters.NAMES.index(name) for name in names])[chosen]
        if self.crop is not None:
            cuts[:, 6:8] = self._corners(cuts[:, 4:6], keys)
        return cuts

    def _corners(self, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
        room = sizes - self.size
        if known_name(self.crop) == "CenterCrop":
            return np.where(room >= 0, np.rint(room / 2), -(-room // 2))
        if (room < 0).any():
            height, width = sizes[(room < 0).any(1)][0]
            raise ShardmillError(
                f"The transform {describe(self.crop)} gets an image of {height}×{width}, which is "
                "smaller than the crop. Resize first, or pass pad_if_needed=True."
            )
        number = 1 + (self.resize is not None)
        return np.floor(np.stack([units(keys, number, axis) for axis in (0, 1)], 1) * (room + 1))


def find_lead(transform: Any) -> Lead | None:
    """None if the pipeline does not begin by giving images of all sizes one size."""
    numbered = enumerate(flattened(transform), 1)
    steps: list[Any] = [(at, step) for at, step in numbered if not changes_no_pixel(step)]
    steps += [(0, None), (0, None)]
    (at, first), (following, second) = steps[:2]
    name = known_name(first)
    if _is_crop(first):
        return Lead(None, first, at, _size(first))
    if name not in (*_RESIZED_CROPS, "Resize") or not _has_kernel(first):
        return None
    if name == "Resize" and _is_crop(second):
        return Lead(first, second, following, _size(second))
    if name != "Resize" or np.size(first.size) == 2:
        return Lead(first, None, at, _size(first))
    return None


def _is_crop(step: Any) -> bool:
    name = known_name(step)
    unpadded = name == "RandomCrop" and not (step.padding or step.pad_if_needed)
    return (unpadded or name == "CenterCrop") and _has_kernel(step)


def _has_kernel(step: Any) -> bool:
    try:
        entries = TRANSLATIONS[known_name(step)](step, _ROOMY)
    except (Unworkable, *ODD_PARAMETERS):
        return False
    return any(isinstance(entry, Operation) for entry in entries)


def _size(step: Any) -> tuple[int, int]:
    return int(step.size[0]), int(step.size[1])


@kernel
def _draw_boxes(limits: np.ndarray, keys: np.ndarray, cuts: np.ndarray) -> None:
    least, most, narrowest, widest = limits
    for row in range(len(keys)):
        height, width = cuts[row, 2], cuts[row, 3]
        middle_height = max(min(height, np.int64(np.rint(width / narrowest))), 1)
        middle_width = max(min(width, np.int64(np.rint(height * widest))), 1)
        middle: Any = middle_height, middle_width, resizing.TRIES
        image: Any = 1, height, width, 0, 0, 1, 0, 0, 0, 0
        draws = height * width * least, height * width * most, math.log(narrowest), math.log(widest)
        settings = resizing.Resizing(*(image + middle + draws))
        box = resizing.draw_box(settings, derive(keys[row], 1))
        for at in range(4):
            cuts[row, at] = box[at]
