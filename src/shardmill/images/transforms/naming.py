"""Tell what a transform is without importing torchvision or timm, which takes seconds."""

from collections.abc import Iterator
from typing import Any

import torch

_TIMM_ALIASES = {"MaybeToTensor": "ToTensor", "MaybePILToTensor": "PILToTensor"}
"""A stored image stands for the PIL image that timm's pipelines are written for."""


def torchvision_name(transform: object) -> str | None:
    """The class's name if it is one of torchvision's own. A subclass may do anything."""
    kind = type(transform)
    if kind.__module__ == "timm.data.transforms":
        return _TIMM_ALIASES.get(kind.__name__)
    return kind.__name__ if kind.__module__.startswith("torchvision.transforms.") else None


def known_name(transform: object) -> str | None:
    """Like `torchvision_name`, and `timm.Name` for a class of timm's."""
    kind = type(transform)
    of_timm = f"timm.{kind.__name__}" if kind.__module__.startswith("timm.data.") else None
    return torchvision_name(transform) or of_timm


def flattened(transform: Any) -> Iterator[Any]:
    """The steps of a pipeline in order, with pipelines inside it opened."""
    if torchvision_name(transform) == "Compose":
        inner = transform.transforms
    elif type(transform) is torch.nn.Sequential:
        inner = transform
    else:
        yield transform
        return
    for step in inner:
        yield from flattened(step)


def all_steps(transform: Any) -> Iterator[Any]:
    """Like `flattened`, and after a step such as `RandomApply` those that it holds."""
    for step in flattened(transform):
        yield step
        for inner in getattr(step, "transforms", ()) if torchvision_name(step) else ():
            yield from all_steps(inner)


def is_v2(transform: object) -> bool:
    """Whether it is a v2 transform, or of a subclass of one."""
    return any(
        k.__module__.startswith("torchvision.transforms.v2.") for k in type(transform).__mro__
    )


def describe(transform: object) -> str:
    """One line of text for a step."""
    plain = type(transform).__repr__ is object.__repr__
    name = getattr(transform, "__name__", type(transform).__name__ if plain else None)
    return name or " ".join(repr(transform).split())
