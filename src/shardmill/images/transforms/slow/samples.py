"""Call slow steps on an image together with its masks and boxes, as torchvision's `tv_tensors`."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any, NamedTuple

import torch

from shardmill.images.transforms.naming import all_steps, is_v2, torchvision_name
from shardmill.images.transforms.slow.stacking import is_picture, plain
from shardmill.images.transforms.steps import Sieve
from shardmill.images.transforms.targets.boxes import sound


@dataclass(frozen=True)
class Targets:
    """The names of the columns that follow an image."""

    masks: tuple[str, ...] = ()
    boxes: str | None = None
    per_box: tuple[str, ...] = ()
    """Those with an item for each box, beside the boxes themselves."""
    channels_last: tuple[str, ...] = ()
    """The masks that have an axis after their height and width."""

    @property
    def ragged(self) -> tuple[str, ...]:
        return (self.boxes, *self.per_box) if self.boxes else ()

    @property
    def names(self) -> tuple[str, ...]:
        return *self.masks, *self.ragged


class Sample(NamedTuple):
    image: Any
    target: dict[str, torch.Tensor]


def takes_target(step: Any) -> bool:
    """Whether a step moves masks and boxes itself. Any other gets the image alone."""
    if is_v2(step):  # A Lambda would do to a mask what was meant for the image.
        return all(is_v2(s) and torchvision_name(s) != "Lambda" for s in all_steps(step))
    try:
        parameters = signature(getattr(step, "forward", step)).parameters.values()
    except (TypeError, ValueError):
        return False
    placed = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(placed) > 1 and (placed[1].default is Parameter.empty or placed[1].name == "target")


def apply_to_sample(step: Any, sample: Sample, targets: Targets) -> Sample:
    from torchvision import tv_tensors

    image, target = sample.image, dict(sample.target)
    size = (image.height, image.width) if is_picture(image) else image.shape[-2:]
    if torchvision_name(step) == "SanitizeBoundingBoxes":  # Itself, it keeps one column aligned.
        if targets.boxes:
            kept = sound(target[targets.boxes].numpy(), Sieve(step.min_size, step.min_area, *size))
            target |= {name: target[name][kept] for name in targets.ragged}
        return Sample(image, target)
    target |= {name: tv_tensors.Mask(target[name]) for name in targets.masks}
    if targets.boxes:
        boxes = target[targets.boxes]
        target[targets.boxes] = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size)
    image = tv_tensors.Image(image) if isinstance(image, torch.Tensor) else image
    alone = targets.names[0] if len(targets.names) == len(targets.masks) == 1 else None
    result = step(image, target[alone] if alone else target)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("a step that takes an image and its target must return both")
    image, moved = result[0], {alone: result[1]} if alone else result[1]
    if not isinstance(moved, Mapping) or not moved.keys() >= target.keys():
        raise TypeError(f"the target that it returns must be a dict with {list(target)}")
    target = {name: plain(moved[name]) for name in target}
    if len({len(target[name]) for name in targets.ragged}) > 1:
        raise ValueError(f"{list(targets.ragged)} must each keep an item for every box")
    return Sample(plain(image) if isinstance(image, torch.Tensor) else image, target)
