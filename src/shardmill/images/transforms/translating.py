"""Turn the transforms that have kernels into entries of a program."""

from collections.abc import Callable, Iterator
from copy import copy
from itertools import accumulate, count, pairwise
from math import inf
from typing import Any

import torch

from shardmill.base.errors import ShardmillError
from shardmill.images.transforms import colors, crops, erasing, resizing, scaling, warps
from shardmill.images.transforms.effects import blurring, policies, timm_policies, tones
from shardmill.images.transforms.naming import describe, flattened, known_name
from shardmill.images.transforms.program import Numbered
from shardmill.images.transforms.steps import (
    Entries,
    Form,
    Gate,
    Operation,
    Sieve,
    Unsupported,
    Unworkable,
    check_numbers,
)

TRANSLATIONS: dict[str | None, Callable[[Any, Form], Entries]] = {
    "AutoAugment": policies.auto_augment,
    "CenterCrop": crops.center_crop,
    "ClampBoundingBoxes": lambda step, image: [crops.whole(image)],
    "ColorJitter": colors.jitter,
    "ConvertImageDtype": scaling.to_dtype,
    "GaussianBlur": blurring.gaussian_blur,
    "Grayscale": colors.grayscale,
    "Normalize": scaling.normalize,
    "Pad": crops.pad,
    "RGB": colors.rgb,
    "RandAugment": policies.rand_augment,
    "RandomAdjustSharpness": tones.sharpness,
    "RandomAffine": warps.affine,
    "RandomAutocontrast": tones.autocontrast,
    "RandomCrop": crops.random_crop,
    "RandomEqualize": tones.equalize,
    "RandomErasing": erasing.random_erasing,
    "RandomGrayscale": colors.random_grayscale,
    "RandomHorizontalFlip": crops.horizontal_flip,
    "RandomInvert": tones.invert,
    "RandomPosterize": tones.posterize,
    "RandomResizedCrop": resizing.resized_crop,
    "RandomRotation": warps.rotation,
    "RandomSolarize": tones.solarize,
    "RandomVerticalFlip": crops.vertical_flip,
    "Resize": resizing.resize,
    "SanitizeBoundingBoxes": lambda step, image: [Sieve(step.min_size, step.min_area, *image[1:3])],
    "ToDtype": scaling.to_dtype,
    "ToTensor": scaling.to_tensor,
    "TrivialAugmentWide": policies.trivial_augment,
    "timm.AutoAugment": timm_policies.auto_augment,
    "timm.RandAugment": timm_policies.rand_augment,
    "timm.RandomErasing": erasing.timm_erasing,
    "timm.RandomResizedCropAndInterpolation": resizing.resized_crop,
}
ODD_PARAMETERS = Unsupported, ArithmeticError, IndexError, TypeError, ValueError
"""What a translation may raise for parameters whose meaning is left to torchvision."""
_CHANGE_NO_PIXEL = {"Identity", "PILToTensor", "ToImage", "ToPureTensor"}
_SAME_ON_PICTURES = {
    "CenterCrop",
    "Pad",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
}


def changes_no_pixel(transform: Any) -> bool:
    return known_name(transform) in _CHANGE_NO_PIXEL or type(transform) is torch.nn.Identity


def fast_start(transforms: list[Any], image: Form, done: int = 0) -> list[Numbered]:
    """The entries of each transform before the first that has no kernel. The first `done`, which
    have been applied to `image` already, have none."""
    groups: list[Numbered] = [[] for _ in range(done)]
    numbers, picture = count(1 + done - sum(map(changes_no_pixel, transforms[:done]))), None
    names = list(map(known_name, transforms))
    for at, transform in enumerate(transforms[done:], done):
        name = names[at]
        if name in ("Resize", "RandomResizedCrop") and {"ToTensor", "PILToTensor"} & {*names[at:]}:
            transform = copy(transform)
            setattr(transform, resizing.ON_PICTURES, True)
        if picture is None and name == "ToPILImage" and _is_plain_picture(transform, image):
            picture = len(groups)
            groups.append([])
            continue
        # A PIL image need not be made if it only meets steps that treat a tensor just the same.
        if name in ("ToTensor", "PILToTensor", "ToImage"):
            picture = None
        elif picture is not None and name not in _SAME_ON_PICTURES:
            break
        try:
            groups.append(_translated(transform, image, numbers))
        except ODD_PARAMETERS:
            break
        image = _result(groups[-1], image)
    return groups[:picture]


def _is_plain_picture(transform: Any, image: Form) -> bool:
    return transform.mode is None and image.uint8 and image.channels in (1, 3)


def _translated(transform: Any, image: Form, numbers: Iterator[int]) -> Numbered:
    name = known_name(transform)
    if changes_no_pixel(transform):
        return []
    number = next(numbers)
    if name == "RandomApply":
        return _branch(transform.transforms, image, number, (0, transform.p), numbers)
    if name == "RandomChoice":
        if not all(0 <= weight < inf for weight in transform.p or ()):
            raise Unsupported
        ends = [0, *accumulate(transform.p or [1] * len(transform.transforms))]
        shares = pairwise(end / ends[-1] for end in ends)
        return [
            entry
            for choice, share in zip(transform.transforms, shares, strict=True)
            for entry in _branch([choice], image, number, share, numbers)
        ]
    if name not in TRANSLATIONS:
        raise Unsupported
    try:
        entries = TRANSLATIONS[name](transform, image)
        for entry in entries:
            check_numbers(entry.settings if isinstance(entry, Operation) else entry)
    except Unworkable as reason:
        kind = "uint8" if image.uint8 else "float32"
        raise ShardmillError(
            f"The transform {describe(transform)} gets {kind} images of "
            f"{image.channels}×{image.height}×{image.width}, but {reason}."
        ) from None
    return [(number, entry) for entry in entries]


def _branch(
    transforms: Any, image: Form, number: int, share: tuple[float, float], numbers: Iterator[int]
) -> Numbered:
    """Transforms for only those rows whose draw falls within `share`."""
    entries: Numbered = []
    for transform in transforms:
        for step in flattened(transform):
            entries += _translated(step, _result(entries, image), numbers)
    if _result(entries, image) != image:
        raise Unsupported  # The rows of a batch could differ in shape or type.
    return [(number, Gate(*share, len(entries))), *entries]


def _result(entries: Numbered, image: Form) -> Form:
    for _, entry in reversed(entries):
        if isinstance(entry, Operation):
            return entry.after
    return image
