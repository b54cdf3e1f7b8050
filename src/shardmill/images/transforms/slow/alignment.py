"""Refuse a slow step that would move an image's pixels and leave its masks and boxes behind."""

from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from shardmill.base.errors import ShardmillError
from shardmill.images.transforms.naming import (
    all_steps,
    describe,
    flattened,
    known_name,
    torchvision_name,
)
from shardmill.images.transforms.slow.rowwise import Rowwise
from shardmill.images.transforms.slow.samples import takes_target

_MOVE = {
    *("AugMix", "AutoAugment", "CenterCrop", "ElasticTransform", "FiveCrop", "Pad", "RandAugment"),
    *("RandomAffine", "RandomCrop", "RandomHorizontalFlip", "RandomIoUCrop", "RandomPerspective"),
    *("RandomResize", "RandomResizedCrop", "RandomRotation", "RandomShortestSize", "Resize"),
    *("RandomVerticalFlip", "RandomZoomOut", "ScaleJitter", "TenCrop", "TrivialAugmentWide"),
    *("timm.AugMixAugment", "timm.RandAugment", "timm.RandomResizedCropAndInterpolation"),
}
_OWN_CODE = {None, "Lambda"}
_CONVERT = {"ConvertImageDtype", "PILToTensor", "ToDtype", "ToImage", "ToPILImage", "ToTensor"}
_TRIALS = 32


def refuse_misalignment(
    steps: tuple[Any, ...], shape: tuple[int, ...], dtype: np.dtype, column: str
) -> None:
    """Raise if one of the slow steps, which get images of `shape`, moves pixels on its own."""
    blind = [s for s in steps if not takes_target(s) or torchvision_name(s) in _CONVERT]
    if mover := _mover(blind, shape, dtype):
        raise ShardmillError(
            f"{mover} moves the pixels of the images, and takes an image alone, so {column!r} "
            "would stay as it is. Use torchvision's v2 steps, or a function that takes and returns "
            "`image, target`. For several views, pass a list of pipelines. Or leave "
            f"{column!r} out of `columns`."
        )


def refuse_moving(transform: Any, shape: tuple[int, ...], dtype: np.dtype, column: str) -> None:
    """Raise if any step moves pixels, for a column that can follow none."""
    if mover := _mover(list(flattened(transform)), shape, dtype):
        raise ShardmillError(
            f"{mover} moves the pixels of the images, and {column!r}, which has several values for "
            f"each pixel, cannot follow. Move both in `map`, or leave {column!r} out of `columns`."
        )


def _mover(steps: list[Any], shape: tuple[int, ...], dtype: np.dtype) -> str | None:
    inner = [one for step in steps for one in all_steps(step)]
    if known := [step for step in inner if known_name(step) in _MOVE]:
        return describe(known[0])
    own = [step for step in inner if torchvision_name(step) in _OWN_CODE]
    moves = own and _moves_a_marked_pixel(Rowwise(steps), shape, dtype)
    return " or ".join(map(describe, own)) if moves else None


def _moves_a_marked_pixel(steps: Rowwise, shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Try the steps on two images that differ in one pixel, and see where their results do."""
    y, x = shape[-2] // 5, shape[-1] // 3  # On no axis of a flip.
    pair = np.stack([np.random.default_rng(0).integers(256, size=shape)] * 2)
    pair[0, ..., y, x], pair[1, ..., y, x] = 40, 180
    pair = (pair / 255 if dtype.kind == "f" else pair).astype(dtype)
    changes = []
    for trial in range(_TRIALS):
        keys = np.full(2, trial << 32 | trial, np.uint64)
        for result in tree_leaves(steps(torch.from_numpy(pair), keys)):
            if isinstance(result, torch.Tensor) and result.ndim >= 3:
                if result.shape[-2:] != shape[-2:]:
                    return True
                change = (result[0].double() - result[-1].double()).abs()
                changes.append((float(change[..., y, x].max()), float(change.max())))
    # Where a trial has erased the mark, a step such as contrast leaves a faint change all over.
    clear = max((most for _, most in changes), default=0) / 4
    return any(most > clear and at_mark < most / 2 for at_mark, most in changes)
