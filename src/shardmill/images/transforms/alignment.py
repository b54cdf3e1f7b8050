"""Keep a transform from moving an image's pixels away from a column that describes them."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from shardmill.base.errors import ShardmillError
from shardmill.images.transforms.naming import describe, flattened, torchvision_name
from shardmill.images.transforms.planning import plan
from shardmill.store.columns import Column

_MOVE_AT_RANDOM = {
    *("AugMix", "AutoAugment", "ElasticTransform", "RandAugment", "RandomAffine", "RandomCrop"),
    *("RandomHorizontalFlip", "RandomPerspective", "RandomResize", "RandomResizedCrop"),
    *("RandomRotation", "RandomVerticalFlip", "RandomZoomOut", "ScaleJitter", "TrivialAugmentWide"),
    *("RandomIoUCrop", "RandomShortestSize"),
}
_MAY_MOVE = {None, "CenterCrop", "FiveCrop", "Lambda", "Pad", "Resize", "TenCrop"}
"""These are tried out. None stands for the user's own code."""
_TRIALS = 32


def refuse_misalignment(
    transform: Any, shape: tuple[int, ...], dtype: np.dtype, columns: Mapping[str, Column]
) -> None:
    """Raise if one of `columns` has a value for each pixel, and the transform moves pixels."""
    size = shape[-2:]
    masks = [name for name, column in columns.items() if _is_per_pixel(column, size)]
    if not masks:
        return
    steps = list(_all_steps(transform))
    movers = [step for step in steps if torchvision_name(step) in _MOVE_AT_RANDOM]
    doubtful = any(torchvision_name(step) in _MAY_MOVE for step in steps)
    if movers or (doubtful and _moves_a_marked_pixel(transform, shape, dtype)):
        raise ShardmillError(
            f"{describe(movers[0]) if movers else '`transform`'} moves the pixels of the images, "
            f"and {masks[0]!r}, which has a value for each pixel, would stay as it is. Move both "
            f"in `map`, or leave {masks[0]!r} out of `columns`."
        )


def _is_per_pixel(column: Column, size: tuple[int, ...]) -> bool:
    """Channels, or the objects of a ragged row, may come before or after the pixels."""
    return column.role != "image" and size in set(pairwise(column.shape))


def _all_steps(transform: Any) -> Iterator[Any]:
    for step in flattened(transform):
        yield step
        for inner in getattr(step, "transforms", ()) if torchvision_name(step) else ():
            yield from _all_steps(inner)


def _moves_a_marked_pixel(transform: Any, shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Try the transform on two images that differ in one pixel, and see where its results do."""
    y, x = shape[-2] // 5, shape[-1] // 3  # On no axis of a flip.
    pair = np.stack([np.random.default_rng(0).integers(256, size=shape)] * 2)
    pair[0, ..., y, x], pair[1, ..., y, x] = 40, 180
    pair = (pair / 255 if dtype.kind == "f" else pair).astype(dtype)
    made = plan(transform, shape, dtype, torch.device("cpu"))
    addresses = pair.ctypes.data + np.arange(2) * pair[0].nbytes
    changes = []
    for trial in range(_TRIALS):
        keys = np.full(2, trial << 32 | trial, np.uint64)
        images = torch.from_numpy(made.host(addresses, keys))
        for result in tree_leaves(made.rowwise(images, keys) if made.rowwise else images):
            if isinstance(result, torch.Tensor) and result.ndim >= 3:
                if result.shape[-2:] != shape[-2:]:
                    return True
                change = (result[0].double() - result[-1].double()).abs()
                changes.append((float(change[..., y, x].max()), float(change.max())))
    # Where a trial has erased the mark, a step such as contrast leaves a faint change all over.
    clear = max((most for _, most in changes), default=0) / 4
    return any(most > clear and at_mark < most / 2 for at_mark, most in changes)
