"""No parameter lets a kernel leave its arrays."""

import multiprocessing
from contextlib import suppress
from math import inf, nan

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from images.replay import noise, run
from shardmill import ShardmillError

IMAGES = noise((3, 9, 13), rows=40)
WILD = [nan, inf, -inf, 1e300, 1e38, 1e-40, 5e-324, 0, -3, 2**31 - 1, 2**61, 2**70, 2.5]


def changed(transform, **parameters):
    """Constructors check some parameters, but a schedule sets them afterwards."""
    vars(transform).update(parameters)
    return transform


def with_number(x):
    for mode in Mode.NEAREST, Mode.BILINEAR:
        yield changed(v2.RandomRotation(9, mode), degrees=(-x, x))
        for name in "scale", "shear", "translate", "center":
            yield changed(v2.RandomAffine(10, interpolation=mode), **{name: (x, x)})
    for make in lambda: v2.RandomResizedCrop(8), lambda: v2.RandomErasing(1):
        yield changed(make(), scale=(x, x))
        yield changed(make(), ratio=(x, x))
        yield changed(make(), scale=(0, 0), ratio=(x, x))
    yield changed(v2.ColorJitter(), brightness=(x, x), hue=(x, x))
    yield changed(v2.RandomChoice([v2.Identity(), v2.RandomErasing()]), p=[x, 1])
    for mode in "constant", "edge", "reflect":
        yield changed(v2.RandomCrop(5, 1, padding_mode=mode), padding=[x] * 4)
    yield changed(v2.Pad(1), padding=x)
    yield changed(v2.CenterCrop(5), size=(x, 5))
    yield changed(v2.Resize(5), size=[1, x])


def try_all():
    torch.set_num_threads(1)
    for x in WILD:
        for transform in with_number(x):
            with suppress(ShardmillError):
                assert torch.equal(run(transform, IMAGES), run(transform, IMAGES)), transform


def test_any_number_gives_a_repeatable_result_or_an_error():
    for transform in with_number(1):  # Compiles the kernels.
        run(transform, IMAGES)
    child = multiprocessing.get_context("fork").Process(target=try_all)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.RandomRotation(inf), "not a finite number"),
        (v2.RandomRotation(nan), "not a finite number"),
        (v2.ColorJitter(inf), "not a finite number"),
        (v2.RandomAffine(10, scale=(1e-40, 1e-40)), "shrinks them to nothing"),
        (v2.RandomCrop(5, padding=2**61), "far too large"),
    ],
)
def test_a_parameter_without_sense_is_named(transform, message):
    with pytest.raises(ShardmillError, match=f"{type(transform).__name__}.*{message}"):
        run(transform, IMAGES)


def test_a_warp_whose_matrix_overflows_gives_the_fill():
    flat = v2.RandomAffine(0, None, (1e-9, 1e-9), (90, 90, 90, 90), Mode.BILINEAR, fill=7)
    assert np.all(run(flat, noise((3, 8, 12))).numpy() == 7)
