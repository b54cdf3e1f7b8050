"""Policies, their single operations and timm's recipes, against torchvision and timm."""

import random

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image
from scipy.stats import chi2_contingency, ks_2samp
from timm.data import auto_augment
from timm.data.random_erasing import RandomErasing
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from images.replay import apply, both, noise, planned, some_keys

_SMALL = Image.fromarray(noise((9, 11, 3), rows=2)[1] // 4 * 3 + 20)
PICTURE = _SMALL.resize((37, 30), Image.Resampling.BICUBIC)
IMAGE = v1.functional.pil_to_tensor(PICTURE).contiguous()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


def ours(transform, rows, image=IMAGE):
    images = np.stack([image.numpy()] * rows)
    made = planned(transform, images)
    assert made.slow_steps == ()
    return apply(made, images, some_keys(rows))


def theirs(transform, rows, image=PICTURE):
    results = [transform(image.clone() if torch.is_tensor(image) else image) for _ in range(rows)]
    return torch.stack([r if torch.is_tensor(r) else v1.PILToTensor()(r) for r in results])


def assert_same_outcomes(got, expected, ties=0.0):
    """Each result is within a level of one of the oracle's, and they are as frequent."""
    known = expected.flatten(1).unique(dim=0).short()

    def nearest(results):
        distinct, which = results.flatten(1).unique(dim=0, return_inverse=True)
        off = torch.stack([((known - one).abs() > 1).sum(1) for one in distinct])
        return (off <= off.amin(1, True) + ties * known.shape[1]).byte().argmax(1)[which], off.amin(
            1
        )

    (mine, off), (other, _) = nearest(got), nearest(expected)
    assert off.max() <= ties * known.shape[1]
    table = np.array([side.bincount(minlength=len(known)) for side in (mine, other)])
    assert chi2_contingency(table[:, table.any(0)]).pvalue > 1e-3


def assert_same_distribution(got, expected):
    def measures(images):
        images = images.double()
        ramps = torch.linspace(-1, 1, images.shape[-1]), torch.linspace(-1, 1, images.shape[-2])
        parts = images, images[:, :1] * ramps[0], images[:, -1:] * ramps[1][:, None]
        return [part.mean((1, 2, 3)) for part in (*parts, images.diff().abs())]

    for mine, other in zip(measures(got), measures(expected), strict=True):
        blur = np.random.default_rng(0).normal(0, float(other.std()) / 20, (2, len(mine)))
        assert ks_2samp(mine.numpy() + blur[0], other.numpy() + blur[1]).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(3, 30, 37), (1, 20, 40), (3, 2, 1)])
@pytest.mark.parametrize(("kind", "levels"), [(v2, 0), (v1, 1)], ids=["v2", "v1"])
def test_single_operations_give_torchvisions_pixels(kind, levels, shape):
    images = noise(shape) // 2 + 30
    images[1] = 77
    for step in (
        kind.RandomInvert(),
        kind.RandomSolarize(99.5),
        kind.RandomPosterize(3),
        kind.RandomEqualize(),
        kind.RandomAutocontrast(),
        kind.RandomAdjustSharpness(2),
        kind.RandomAdjustSharpness(0.25),
    ):
        torch.testing.assert_close(*both(step, images), rtol=0, atol=levels)


@pytest.mark.parametrize(("dtype", "error"), [("uint8", 1), ("float32", 1e-5)])
@pytest.mark.parametrize(
    "blur", [v2.GaussianBlur(23), v1.GaussianBlur((3, 9), (0.5, 4)), v2.GaussianBlur(1)]
)
def test_a_blur_gives_torchvisions_pixels(blur, dtype, error):
    got, expected = both(blur, noise((3, 12, 45), dtype))
    torch.testing.assert_close(got, expected, rtol=0, atol=error)
    assert dtype == "float32" or (got != expected).float().mean() < 1e-3


@pytest.mark.parametrize("kind", [v2, v1], ids=["v2", "v1"])
@pytest.mark.parametrize(
    "make",
    [
        lambda kind: kind.RandAugment(1, 17),
        lambda kind: kind.RandAugment(1, interpolation=Mode.BILINEAR, fill=[9, 99, 199]),
        lambda kind: kind.TrivialAugmentWide(3, Mode.BILINEAR),
    ],
)
def test_torchvisions_policies_have_its_outcomes(kind, make):
    assert_same_outcomes(ours(make(kind), 800), theirs(make(kind), 1000, IMAGE), ties=0.01)


@pytest.mark.parametrize(
    "transform",
    [v2.RandAugment(3), v2.TrivialAugmentWide(), v2.AutoAugment(), v1.AutoAugment(fill=128)],
)
def test_torchvisions_policies_have_its_distribution(transform):
    assert_same_distribution(ours(transform, 1000), theirs(transform, 1000, IMAGE))


@pytest.mark.parametrize(
    ("config", "options", "ties"),
    [
        ("rand-m9-n1-inc1", {}, 0),
        ("rand-m3-n1-p0.9", {"interpolation": Image.Resampling.BICUBIC}, 0),
        ("rand-m17-mmax20-n1-inc1", {"interpolation": Image.Resampling.NEAREST}, 0.01),
    ],
)
def test_timms_operations_have_its_outcomes(config, options, ties):
    transform = auto_augment.rand_augment_transform(config, {"img_mean": (9, 99, 199), **options})
    assert_same_outcomes(ours(transform, 1500), theirs(transform, 3000), ties)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25},
        {"auto_augment": "rand-m7-mstd101-n3", "interpolation": "random", "scale": (1, 1)},
        {"auto_augment": "original-mstd0.5", "scale": (1, 1)},
        {"auto_augment": "v0", "use_prefetcher": True, "scale": (1, 1)},
        {"gaussian_blur_prob": 0.5, "grayscale_prob": 0.2, "color_jitter_prob": 0.8},
    ],
)
def test_timms_training_recipes_have_its_distribution(options):
    transform = timm.data.create_transform(24, is_training=True, **options)
    assert_same_distribution(ours(transform, 1000), theirs(transform, 1000))


@pytest.mark.parametrize(("mode", "count"), [("const", 1), ("pixel", 3), ("rand", 2)])
def test_timms_erasing_has_its_distribution(mode, count):
    transform = RandomErasing(0.7, mode=mode, max_count=count, device="cpu")
    assert_same_distribution(ours(transform, 1000, IMAGE / 64), theirs(transform, 1000, IMAGE / 64))


@pytest.mark.parametrize("options", [{}, {"interpolation": "bicubic"}, {"crop_mode": "squash"}])
def test_timms_evaluation_gives_its_pixels(options):
    transform = timm.data.create_transform(16, mean=[0] * 3, std=[1 / 255] * 3, **options)
    torch.testing.assert_close(ours(transform, 1), theirs(transform, 1), rtol=0, atol=1.001)


@pytest.mark.parametrize("config", ["3a", "augmix-m5", "rand-m9-tweights"])
def test_timms_other_recipes_take_the_slow_path(config):
    transform = timm.data.create_transform(24, is_training=True, auto_augment=config, re_prob=0.5)
    images = np.stack([IMAGE.numpy()] * 300)
    made = planned(transform, images)
    assert made.slow_steps
    assert_same_distribution(apply(made, images), theirs(transform, 300))
