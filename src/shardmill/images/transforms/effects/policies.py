"""torchvision's RandAugment, TrivialAugmentWide and AutoAugment, as gates around operations.

The magnitudes and the policies are read from the transform. Turn `n` of a row has the step's draws
from `DRAWS * n` on: for the operation, for whether it is applied, for its filter and its magnitude.
"""

from typing import Any

import numpy as np

from shardmill.images.transforms import warps
from shardmill.images.transforms.effects.tones import Tone, toned
from shardmill.images.transforms.naming import is_v2
from shardmill.images.transforms.steps import Entries, Form, Gate, Unsupported, one_of

DRAWS = 4
CHANCE, FILTER, MAGNITUDE = 1, 2, 3
_MOST_TURNS = 64
_AUTO_BINS = 10

_Space = dict[str, tuple[np.ndarray, bool]]
"""For each operation its magnitudes, and whether they take either sign."""


def rand_augment(transform: Any, image: Form) -> Entries:
    space, entries = _space(transform, transform.num_magnitude_bins, image), []
    for draw in turns(transform.num_ops):
        choices = [_step(transform, image, space, n, transform.magnitude, draw) for n in space]
        entries += one_of(choices, draw)
    return entries


def trivial_augment(transform: Any, image: Form) -> Entries:
    space = _space(transform, transform.num_magnitude_bins, image)
    return one_of([_step(transform, image, space, name, slice(None), 0) for name in space])


def auto_augment(transform: Any, image: Form) -> Entries:
    space, choices = _space(transform, _AUTO_BINS, image), []
    for policy in transform._policies if is_v2(transform) else transform.policies:
        entries: Entries = []
        for draw, (name, chance, level) in zip(turns(len(policy)), policy, strict=True):
            entries += by_chance(chance, _step(transform, image, space, name, level, draw), draw)
        choices.append(entries)
    return one_of(choices)


def turns(count: int) -> range:
    """The first draw of each turn."""
    if count > _MOST_TURNS:
        raise Unsupported
    return range(0, DRAWS * count, DRAWS)


def by_chance(chance: float, entries: Entries, draw: int) -> Entries:
    return [Gate(0, chance, len(entries), draw + CHANCE), *entries]


def _space(transform: Any, bins: int, image: Form) -> _Space:
    if is_v2(transform):
        makers = transform._AUGMENTATION_SPACE.items()
        space = {name: (make(bins, *image[1:3]), signed) for name, (make, signed) in makers}
        space["Solarize"] = space["Solarize"][0].double() * 255, False
    elif type(transform).__name__ == "TrivialAugmentWide":
        space = transform._augmentation_space(bins)
    else:
        space = transform._augmentation_space(bins, image[1:3])
    return {
        name: (np.array(0 if levels is None else levels.tolist(), float), signed)
        for name, (levels, signed) in space.items()
    }


def _step(transform: Any, image: Form, space: _Space, name: str, level: Any, draw: int) -> Entries:
    if name == "Identity":
        return []
    levels, signed = space[name]
    amounts = np.atleast_1d(levels[level] if levels.ndim else levels)
    amounts = np.concatenate([amounts, -amounts]) if signed else amounts
    if name.upper() in Tone.__members__:
        return toned(image, Tone[name.upper()], amounts.tolist(), draw + MAGNITUDE)
    table, center = np.tile([0.0, 0, 0, 1, 0, 0], (len(amounts), 1)), None
    if name == "Rotate":
        table[:, 0] = -amounts
    elif name in ("TranslateX", "TranslateY"):
        table[:, 1 if name == "TranslateX" else 2] = np.trunc(amounts)
    elif name in ("ShearX", "ShearY"):
        table[:, 4 if name == "ShearX" else 5], center = np.degrees(np.arctan(amounts)), (0, 0)
    else:
        raise Unsupported
    return [warps.from_table(transform, image, center, table, draw + MAGNITUDE)]
