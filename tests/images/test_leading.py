"""A pipeline's first crop and resize can be asked for in advance, with the kernels' own draws."""

import numpy as np
import pytest
import torch
from timm.data.transforms import RandomResizedCropAndInterpolation
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from images.replay import apply, noise, run, some_keys
from shardmill.images.transforms.filters import NAMES
from shardmill.images.transforms.leading import find_lead
from shardmill.images.transforms.planning import plan


@pytest.mark.parametrize("size", [(20, 31), (90, 13)])
@pytest.mark.parametrize(
    "steps",
    [
        [v2.ToImage(), v2.RandomResizedCrop((9, 12), (0.7, 1))],
        [RandomResizedCropAndInterpolation(10, interpolation="random")],
        [v2.Resize(14), v2.RandomCrop(11)],
        [v2.Resize(14), v2.CenterCrop(17)],
        [v2.Resize((7, 8))],
        [v2.RandomCrop(12)],
    ],
)
def test_the_cuts_and_the_rest_give_what_the_whole_pipeline_does(steps, size, integer_resize):
    transform = v2.Compose([*steps, v2.RandomHorizontalFlip()])
    images, keys, lead = noise((3, *size)), some_keys(12), find_lead(transform)
    cut = []
    for image, row in zip(images, lead.cuts(np.array([size] * 12), keys).tolist(), strict=True):
        mode = v2.InterpolationMode(NAMES[row[8]])
        resized = functional.resized_crop(torch.tensor(image), *row[:4], row[4:6], mode)
        cut.append(functional.crop(resized, *row[6:8], *lead.size))
    rest = plan(transform, (3, *lead.size), images.dtype, torch.device("cpu"), lead.steps)
    assert torch.equal(apply(rest, np.stack(cut), keys), run(transform, images, keys))


@pytest.mark.parametrize("transform", [v2.Resize(8), v2.RandomCrop(8, 1), torch.neg])
def test_other_beginnings_have_no_lead(transform):
    assert find_lead(transform) is None
