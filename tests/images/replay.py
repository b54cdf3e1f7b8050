"""Run a plan as the loader does, and have torchvision repeat it with the same draws."""

import copy
from itertools import count

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from shardmill.images.transforms import colors, crops, draws, erasing, resizing, warps
from shardmill.images.transforms.effects import blurring
from shardmill.images.transforms.naming import flattened
from shardmill.images.transforms.planning import plan
from shardmill.images.transforms.steps import Operation


def noise(shape, dtype="uint8", rows=12, seed=0):
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 256, (rows, *shape))
    pixels[::3] = pixels[::3] // 85 * 85  # Ties between channels, gray, black and white.
    return (pixels / 255 if dtype == "float32" else pixels).astype(dtype)


def some_keys(rows, seed=0):
    return np.random.default_rng([seed, 1]).integers(0, 2**64, rows, np.uint64)


def planned(transform, images, device="cpu"):
    return plan(transform, images.shape[1:], images.dtype, torch.device(device))


def apply(made, images, keys=None):
    keys = some_keys(len(images)) if keys is None else keys
    addresses = images.ctypes.data + images.strides[0] * np.arange(len(images))
    rows = torch.from_numpy(made.host(addresses, keys))
    assert rows.is_contiguous()
    assert rows.nbytes == len(images) * made.row_bytes
    if made.rowwise:
        return made.rowwise(rows, keys)
    return made.device(rows) if made.device else rows


def run(transform, images, keys=None):
    return apply(planned(transform, images), images, keys)


def both(transform, images):
    """The fast path's result and torchvision's."""
    made, keys = planned(transform, images), some_keys(len(images))
    assert made.slow_steps == ()
    expected = [
        replayed(transform, torch.tensor(image), key, made, count(1))
        for image, key in zip(images, keys, strict=True)
    ]
    return apply(made, images, keys), torch.stack(expected)


def step_key(key, number):
    return np.uint64(draws.derive(key, number))


def parameters(made, number, key):
    """What a step draws for a row, as the `make_params` of its v2 transform would give it."""
    steps = [step for at, step in made.host.entries if at == number and isinstance(step, Operation)]
    key = step_key(key, number)
    for step in reversed(steps):
        match settings := step.settings:
            case crops.Window():
                top, left = crops.draw_corner(settings, key)
                return {"top": top - settings.top, "left": left - settings.left}
            case resizing.Resizing():
                box = resizing.draw_box(settings, key)
                return dict(zip(("top", "left", "height", "width"), box, strict=True))
            case erasing.Erasing():
                return dict(zip("ijhw", erasing.draw_patch(settings, key), strict=True))
            case warps.Warp():
                angle, x, y, scale, *shear = warps.draw_warp(settings, key)
                return {"angle": angle, "translate": [x, y], "scale": scale, "shear": shear}
            case blurring.Blur():
                return {"sigma": [blurring.draw_sigma(settings, key)] * 2}
            case colors.Jitter():
                limits = np.array(step.values, np.float32)
                factors = dict(colors.draw_adjustment(limits, key, turn) for turn in range(4))
                names = "brightness", "contrast", "saturation", "hue"
                return {"fn_idx": list(factors)} | {
                    f"{name}_factor": factors[at] if settings.chosen >> at & 1 else None
                    for at, name in enumerate(names)
                }
    return None


def replayed(transform, image, key, made, numbers):
    for step in flattened(transform):
        name = type(step).__name__
        if name in ("Identity", "ToImage", "ToPureTensor"):
            image = step(image)
            continue
        number = next(numbers)
        chance = draws.unit(step_key(key, number), draws.GATE)
        if name == "RandomChoice":
            results = [replayed(inner, image, key, made, numbers) for inner in step.transforms]
            weights = np.array(step.p or [1] * len(results))
            image = results[np.searchsorted(weights.cumsum() / weights.sum(), chance)]
        elif name == "RandomApply":
            result = replayed(v1.Compose(step.transforms), image, key, made, numbers)
            image = result if chance < step.p else image
        elif chance < getattr(step, "p", 1):
            image = _with_draws(copy.copy(step), image, parameters(made, number, key))
    return image


def _with_draws(step, image, drawn):
    name = type(step).__name__
    if hasattr(step, "p"):
        step.p = 1
    if name == "ToTensor":
        return image if image.is_floating_point() else step(image.permute(1, 2, 0).numpy())
    if name == "ColorJitter" and drawn is None:
        return step(image)  # Nothing that it adjusts has an effect on this image.
    if name == "RandomCrop":
        drawn |= {"height": step.size[0], "width": step.size[1]}
    elif name == "RandomRotation":
        drawn = {"angle": drawn["angle"]}
    elif name == "RandomErasing":
        drawn["v"] = torch.tensor(step.value, dtype=torch.float32).view(-1, 1, 1)
    elif name == "GaussianBlur":
        return v2.functional.gaussian_blur(image, list(step.kernel_size), drawn["sigma"])
    elif name not in ("RandomResizedCrop", "RandomAffine", "ColorJitter"):
        return step(image)
    if isinstance(step, v2.Transform):
        step.make_params = lambda inputs: type(step).make_params(step, inputs) | drawn
        return step(image)
    values = tuple(drawn.values())
    step.get_params = lambda *_, **__: values if len(values) > 1 else values[0]
    return step(image)
