"""The slow path: call the user's own steps on one row at a time."""

import pickle
import random
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from shardmill.base.errors import ShardmillError
from shardmill.base.generators import TURN
from shardmill.images.transforms.naming import all_steps, describe, is_v2, torchvision_name
from shardmill.images.transforms.slow.samples import Sample, Targets, apply_to_sample, takes_target
from shardmill.images.transforms.slow.stacking import (
    as_picture,
    is_picture,
    is_rgb,
    pixels,
    plain,
    stacked,
)

_TAKE_PICTURES = {"ToTensor", "PILToTensor"}
_HOLD_OTHERS = {"Lambda", "RandomApply", "RandomChoice", "RandomOrder"}
_PIXELWISE = {"ConvertImageDtype", "Normalize", "ToDtype", "ToImage", "ToPureTensor", "ToTensor"}

Images = torch.Tensor | Iterable[torch.Tensor]
"""A batch, which is no tensor if its images differ in size. It may be gone through twice."""
Kernels = Callable[[Sequence[Any], list[torch.Tensor]], torch.Tensor | None]
"""Gives the batch that steps without draws make of rows of one shape, if they have kernels."""


class Rowwise:
    """Called with a batch and its rows' keys, gives the stacked results of the steps.

    A step gets a tensor, unless it is the user's own code or of v1 and stands before a `ToTensor`:
    that was written for PIL images, and v1 is several times faster on them. A step that fails on
    its kind of image is tried on the other.
    """

    def __init__(
        self, steps: Sequence[Callable[[Any], Any]], kernels: Kernels | None = None
    ) -> None:
        self._steps, self._kernels = steps, kernels
        self._names = names = [torchvision_name(step) for step in steps]
        foreign = [name is None or name in _HOLD_OTHERS for name in names]
        self._foreign = any(foreign)
        self._pictures = [
            _likes_pictures(step) and not _TAKE_PICTURES.isdisjoint(names[at:])
            for at, step in enumerate(steps)
        ]
        self._unprobed = {at for at in range(len(steps)) if foreign[at] and not self._pictures[at]}
        self._choosing = [
            at for at, step in enumerate(steps) if foreign[at] and len(list(all_steps(step))) > 2
        ]
        """These may fail on a kind of image in some rows only, which must not affect the others."""
        self._take_targets = list(map(takes_target, steps))
        self._tail = len(steps)
        """From this step on, a whole batch at once gives the same as row by row."""
        while self._tail and _is_pixelwise(steps[self._tail - 1]):
            self._tail -= 1
        self._seeds_all = False
        """Seeding NumPy and `random` can cost more than the steps, so it waits for their use."""

    def __call__(self, images: Images, keys: np.ndarray) -> Any:
        if not self._tail and isinstance(images, torch.Tensor):
            return plain(self._finished(images))
        with TURN:
            rows = self._rows(images, keys.tolist(), Targets())
        return self._batch(rows)

    def with_targets(
        self, samples: list[Sample], keys: np.ndarray, targets: Targets
    ) -> tuple[Any, list[dict[str, torch.Tensor]]]:
        """The batch of images, and each row's masks and boxes."""
        with TURN:
            rows = self._rows(samples, keys.tolist(), targets)
        return self._batch([row.image for row in rows]), [row.target for row in rows]

    def _batch(self, rows: list[Any]) -> Any:
        if self._tail == len(self._steps):
            return stacked(rows)
        if all(map(_is_image, rows)) and len({(row.shape, row.dtype) for row in rows}) == 1:
            quick = self._kernels(self._steps[self._tail :], rows) if self._kernels else None
            return plain(self._finished(torch.stack(rows))) if quick is None else quick
        return stacked([self._finished(row) for row in rows])

    def _rows(self, images: Any, keys: list[int], targets: Targets) -> list[Any]:
        torch_state, others = torch.get_rng_state(), _other_states() if self._foreign else None
        try:
            rows = [self._row(row, key, targets) for row, key in zip(images, keys, strict=True)]
            if not others or self._seeds_all or _same_states(others, _other_states()):
                return rows
        finally:
            torch.set_rng_state(torch_state)
            if others:
                np.random.set_state(others[0])
                random.setstate(others[1])
        self._seeds_all = True
        return self._rows(images, keys, targets)

    def _row(self, row: Any, key: int, targets: Targets) -> Any:
        errors: dict[int, Exception] = {}
        while True:  # A second try starts again from the seed, so that it has the same draws.
            # A step may change its image, and be tried again. A picture is a copy anyway.
            value = row if self._pictures[0] and is_rgb(row) else _copied(row)
            torch.default_generator.manual_seed(key)
            if self._seeds_all:
                np.random.seed(key >> 32)
                random.seed(key)
            try:
                for at in range(self._tail):
                    if at in self._unprobed:
                        self._unprobed.remove(at)
                        self._pictures[at] = _scales_only_pictures(self._steps[at], _image(value))
                        break
                    value = (
                        self._follow(at, value, targets)
                        if targets.names
                        else self._apply(at, value)
                    )
                else:
                    for at in errors.keys() & self._choosing:
                        self._pictures[at] = not self._pictures[at]
                    return value
            except Exception as error:
                tried_picture = self._pictures[at]
                self._pictures[at] = not tried_picture
                if at in errors or not (self._foreign or tried_picture):
                    first = errors.get(at, error)
                    raise _failure(self._steps[at], _image(value), first, error) from first
                errors[at] = error

    def _follow(self, at: int, sample: Sample, targets: Targets) -> Sample:
        if not self._take_targets[at] or self._names[at] in _TAKE_PICTURES:
            return sample._replace(image=self._apply(at, sample.image))
        if self._pictures[at]:
            sample = sample._replace(image=_as_pictures(sample.image))
        return apply_to_sample(self._steps[at], sample, targets)

    def _finished(self, value: Any) -> Any:
        for at in range(self._tail, len(self._steps)):
            try:
                value = self._apply(at, value)
            except Exception as error:
                raise _failure(self._steps[at], value, error, error) from error
        return value

    def _apply(self, at: int, value: Any) -> Any:
        step = self._steps[at]
        if self._pictures[at] and is_picture(value):
            return self._handed_on(at, step(value))
        if not isinstance(value, torch.Tensor):
            crops = self._pictures[at] and isinstance(value, tuple | list)
            return step(_as_pictures(value) if crops else value)
        if self._names[at] in _TAKE_PICTURES:
            scales = self._names[at] == "ToTensor" and value.dtype == torch.uint8
            return value.to(torch.float32).div_(255) if scales else value
        if not (self._pictures[at] and value.dtype == torch.uint8):
            return step(value)
        return self._handed_on(at, step(_as_pictures(value)))

    def _handed_on(self, at: int, result: Any) -> Any:
        """A picture becomes a tensor again unless the next step wants a picture too."""
        plain_picture = is_picture(result) and result.mode in ("L", "RGB")
        return (
            pixels(result) if plain_picture and not any(self._pictures[at + 1 : at + 2]) else result
        )


def _likes_pictures(step: Any) -> bool:
    name = torchvision_name(step)
    if name is None or name == "Lambda":
        return name == "Lambda" or not isinstance(step, torch.nn.Module)
    return not is_v2(step) and name not in (*_TAKE_PICTURES, *_PIXELWISE, "ToPILImage")


def _copied(row: Any) -> Any:
    if isinstance(row, Sample):
        return Sample(_copied(row.image), {name: part.clone() for name, part in row.target.items()})
    return torch.from_numpy(row.numpy().copy())  # In planes, however the row is laid out.


def _image(value: Any) -> Any:
    return value.image if isinstance(value, Sample) else value


def _as_pictures(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return as_picture(value)
    return tree_map_only(torch.Tensor, as_picture, value)


def _scales_only_pictures(step: Any, value: Any) -> bool:
    """Whether a `v2.ToTensor` hides in the step: that one hands a tensor back as it is."""

    def floats(given: Any) -> int:
        torch.default_generator.manual_seed(0)
        leaves = tree_leaves(step(given))
        return sum(isinstance(leaf, torch.Tensor) and leaf.is_floating_point() for leaf in leaves)

    with suppress(Exception):  # A step that fails on one kind of image gets the other anyway.
        copy = tree_map_only(torch.Tensor, torch.clone, value)
        return not floats(copy) and bool(floats(_as_pictures(value)))
    return False


def _is_pixelwise(step: Any) -> bool:
    return torchvision_name(step) in _PIXELWISE and not isinstance(getattr(step, "dtype", 0), dict)


def _is_image(value: Any) -> bool:
    """Whether it is a tensor that torchvision takes for an image, and not for a mask or boxes."""
    kind = type(value).__name__
    return isinstance(value, torch.Tensor) and kind in ("Tensor", "Image") and value.ndim == 3


def _other_states() -> tuple[Any, Any]:
    return np.random.get_state(legacy=False), random.getstate()


def _same_states(first: tuple[Any, Any], second: tuple[Any, Any]) -> bool:
    return first[1] == second[1] and pickle.dumps(first[0]) == pickle.dumps(second[0])


def _failure(step: object, value: Any, first: Exception, second: Exception) -> ShardmillError:
    given = type(value).__name__
    if isinstance(value, torch.Tensor):
        given = f"{value.dtype} tensor of shape {tuple(value.shape)}"
    text = f"The transform {describe(step)} failed on a {given}: {first!r}."
    if repr(first) != repr(second):
        text += f" Tried both as a tensor and as a PIL image, it also gave: {second!r}."
    return ShardmillError(text)
