"""Conversion to float32 and normalising, in torchvision's own order of operations."""

from typing import Any, NamedTuple

import numpy as np
import torch

from shardmill.images.transforms.machine import ahead
from shardmill.images.transforms.naming import is_v2
from shardmill.images.transforms.steps import (
    Entries,
    Entry,
    Form,
    Operation,
    Pointer,
    Unsupported,
    Unworkable,
    per_channel,
)


class Scaling(NamedTuple):
    """`(pixel * factor / divisor - mean) / std`. The step's values are the means, then the stds."""

    channels: int
    area: int
    factor: float = 1.0
    divisor: float = 1.0
    normalizes: int = 0


def to_tensor(transform: Any, image: Form) -> Entries:
    return to_float(image, divisor=255)


def to_dtype(transform: Any, image: Form) -> Entries:
    if transform.dtype == (torch.uint8 if image.uint8 else torch.float32):
        return []
    if transform.dtype != torch.float32:
        raise Unsupported
    if not is_v2(transform):
        return to_float(image, divisor=255)
    return to_float(image, factor=1 / 255 if getattr(transform, "scale", True) else 1)


def to_float(image: Form, factor: float = 1, divisor: float = 1) -> Entries:
    if not image.uint8:
        return []
    scaling = Scaling(image.channels, image.height * image.width, factor, divisor)
    return [Operation(_scale, scaling, image, Form(*image[:3], uint8=False))]


def normalize(transform: Any, image: Form) -> Entries:
    if image.uint8:
        raise Unworkable("it needs floats. Put v2.ToDtype(torch.float32, scale=True) before it")
    if is_v2(transform) and image.channels == 1 < len(transform.mean):
        raise Unsupported  # It gives a channel for each mean.
    means = per_channel(transform.mean, "mean", image)
    stds = per_channel(transform.std, "std", image)
    if not all(stds):
        raise Unworkable("its std is 0. Use 1 for a channel that never varies")
    scaling = Scaling(image.channels, image.height * image.width, normalizes=1)
    return [Operation(_scale, scaling, image, image, means + stds)]


def rounding(image: Form) -> Operation:
    """From float32 to the nearest uint8."""
    scaling = Scaling(image.channels, image.height * image.width)
    return Operation(_round, scaling, image, Form(*image[:3], uint8=True))


def is_scaling(entry: Entry) -> bool:
    return isinstance(entry, Operation) and entry.kernel is _scale


def fused(conversion: Operation, normalizing: Operation) -> Operation:
    """One pass that does both."""
    scaling = conversion.settings._replace(normalizes=1)
    return Operation(_scale, scaling, conversion.before, normalizing.after, normalizing.values)


def on_device(steps: list[Operation], images: torch.Tensor) -> torch.Tensor:
    """What the kernel does, in torch's operations, with no wait for the device."""
    for step in steps:
        scaling = step.settings
        # Divisors are tensors: CUDA would multiply by the reciprocal of a plain number.
        numbers = torch.tensor([scaling.divisor, *step.values], dtype=torch.float32, device="cpu")
        if images.is_cuda:
            numbers = numbers.pin_memory()
        numbers = numbers.to(images.device, non_blocking=images.is_cuda).view(-1, 1, 1)
        images = images.to(torch.float32, copy=True)
        if scaling.factor != 1:
            images.mul_(scaling.factor)
        if scaling.divisor != 1:
            images.div_(numbers[:1])
        if scaling.normalizes:
            means, stds = numbers[1:].chunk(2)
            images.sub_(means).div_(stds)
    return images


def _scale(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, area, factor, divisor, normalizes = settings[0]
    factor, divisor = np.float32(factor), np.float32(divisor)
    for channel in range(channels):
        plane, out = ahead(source, channel * area), ahead(target, channel * area)
        mean = values[channel] if normalizes else np.float32(0)
        std = values[channels + channel] if normalizes else divisor
        if normalizes and divisor != 1:
            for at in range(area):
                out[at] = (np.float32(plane[at]) / divisor - mean) / std
        else:
            for at in range(area):
                out[at] = (np.float32(plane[at]) * factor - mean) / std


def _round(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    for at in range(settings[0].channels * settings[0].area):
        target[at] = np.rint(min(max(source[at], np.float32(0)), np.float32(255)))
