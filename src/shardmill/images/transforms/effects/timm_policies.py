"""timm's RandAugment and AutoAugment, which work on PIL images."""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from shardmill.images.transforms.effects.pillow_warps import skewed
from shardmill.images.transforms.effects.policies import FILTER, MAGNITUDE, by_chance, turns
from shardmill.images.transforms.effects.tones import Tone, toned
from shardmill.images.transforms.naming import known_name
from shardmill.images.transforms.steps import Entries, Form, Unsupported, fill, one_of

_QUANTILES = 256
"""A magnitude that varies is drawn from this many equally likely values."""


def _signed(amounts: np.ndarray) -> np.ndarray:
    return np.concatenate([amounts, -amounts])


_Amounts = Callable[[np.ndarray], np.ndarray]
"""From magnitudes, where 1 is timm's 10, to equally likely amounts."""

_ENHANCERS = {name: Tone[name.upper()] for name in ("Color", "Contrast", "Brightness", "Sharpness")}
_TONES: dict[str, tuple[Tone, _Amounts]] = {
    "AutoContrast": (Tone.AUTOCONTRAST, lambda m: np.zeros(1)),
    "Equalize": (Tone.EQUALIZE, lambda m: np.zeros(1)),
    "Invert": (Tone.INVERT, lambda m: np.zeros(1)),
    "Posterize": (Tone.POSTERIZE, lambda m: np.floor(4 * m).clip(0, 8)),
    "PosterizeIncreasing": (Tone.POSTERIZE, lambda m: (4 - np.floor(4 * m)).clip(0, 8)),
    "PosterizeOriginal": (Tone.POSTERIZE, lambda m: (4 + np.floor(4 * m)).clip(0, 8)),
    "Solarize": (Tone.SOLARIZE, lambda m: np.floor(256 * m)),
    "SolarizeIncreasing": (Tone.SOLARIZE, lambda m: 256 - np.floor(256 * m)),
    "SolarizeAdd": (Tone.SOLARIZE_ADD, lambda m: np.floor(110 * m).clip(0, 128)),
    **{name: (tone, lambda m: 1.8 * m - 0.9) for name, tone in _ENHANCERS.items()},
    **{
        f"{name}Increasing": (tone, lambda m: _signed(0.9 * m).clip(-0.9))
        for name, tone in _ENHANCERS.items()
    },
}


def rand_augment(transform: Any, image: Form) -> Entries:
    if transform.choice_weights is not None:
        raise Unsupported  # It then draws without replacement.
    entries: Entries = []
    for draw in turns(transform.num_layers):
        entries += one_of([_step(op, image, draw) for op in transform.ops], draw)
    return entries


def auto_augment(transform: Any, image: Form) -> Entries:
    choices = []
    for policy in transform.policy:
        ops = zip(policy, turns(len(policy)), strict=True)
        choices.append([entry for op, draw in ops for entry in _step(op, image, draw)])
    return one_of(choices)


def _step(op: Any, image: Form, draw: int) -> Entries:
    if known_name(op) != "timm.AugmentOp":
        raise Unsupported
    magnitudes = _magnitudes(op.magnitude, op.magnitude_std, op.magnitude_max or 10)
    if op.name in _TONES:
        tone, amounts = _TONES[op.name]
        chosen = amounts(magnitudes).tolist()
        return by_chance(op.prob, toned(image, tone, chosen, draw + MAGNITUDE, pillow=True), draw)
    matrices, filters = _matrices(op, _signed(magnitudes), image), op.kwargs["resample"]
    fills = fill(op.kwargs["fillcolor"], image)
    choices: list[Entries] = [
        [skewed(image, matrices, int(filter), fills, draw + MAGNITUDE)]
        for filter in (filters if isinstance(filters, list | tuple) else [filters])
    ]
    return by_chance(op.prob, one_of(choices, draw + FILTER), draw)


@cache
def _magnitudes(mean: float, std: float, most: float) -> np.ndarray:
    shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    if std == math.inf:
        levels = shares * mean
    elif std > 0:
        levels = np.array([NormalDist(mean, std).inv_cdf(share) for share in shares])
    else:
        levels = np.array([mean])
    return levels.clip(0, most) / 10


def _matrices(op: Any, magnitudes: np.ndarray, image: Form) -> np.ndarray:
    matrices = np.tile(np.eye(2, 3), (len(magnitudes), 1, 1))
    axis = int("Y" in op.name)
    if op.name in ("ShearX", "ShearY"):
        matrices[:, axis, 1 - axis] = 0.3 * magnitudes
    elif op.name in ("TranslateX", "TranslateY"):
        matrices[:, axis, 2] = op.hparams["translate_const"] * magnitudes
    elif op.name in ("TranslateXRel", "TranslateYRel"):
        side = image.height if axis else image.width
        matrices[:, axis, 2] = op.hparams.get("translate_pct", 0.45) * side * magnitudes
    elif op.name == "Rotate":
        cos, sin = np.cos(np.radians(30 * magnitudes)), np.sin(np.radians(30 * magnitudes))
        matrices[:, :, :2] = np.moveaxis(np.array([[cos, -sin], [sin, cos]]), -1, 0)
        middle = np.array([image.width, image.height]) / 2
        matrices[:, :, 2] = middle - matrices[:, :, :2] @ middle
    else:
        raise Unsupported
    return matrices
