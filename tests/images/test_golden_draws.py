"""A seed means the same augmentations in every release, so that a run can be repeated."""

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

import shardmill
import support

# Each pixel holds its own place, so a few of them tell what was drawn.
PLACES = np.arange(256, dtype=np.uint8).reshape(1, 16, 16).repeat(3, 0)
TRANSFORMS = {
    "crop": v2.RandomCrop(8, padding=2),
    "flips": v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]),
    "resized crop": v2.RandomResizedCrop(8, interpolation=Mode.NEAREST),
    "rotation": v2.RandomRotation(180),
    "affine": v2.RandomAffine(30, (0.2, 0.2), (0.8, 1.3), (-9, 9, -9, 9)),
    "erasing": v2.RandomErasing(0.8, (0.2, 0.5)),
    "noise": v2.Compose([v2.ToDtype(torch.float32), v2.RandomErasing(1, value="random")]),
    "jitter": v2.Compose([v2.ToDtype(torch.float32, True), v2.ColorJitter(0.5, 0.5, 0.5, 0.2)]),
    "choice": v2.RandomChoice([v2.RandomApply([v2.RandomVerticalFlip(1)]), v2.RandomErasing(1)]),
    "slow": lambda image: image.roll(int(torch.randint(16, ())), -1),
}
GOLDEN = {
    "crop": [12471.5, 10943.5, 12351.5, 3738.25, 7983.0, 3182.38],
    "flips": [54315.0, 54315.0, 43435.0, 43435.0, 54315.0, 43435.0],
    "resized crop": [11138.75, 10481.0, 13700.5, 8093.25, 9631.5, 4941.25],
    "rotation": [48528.63, 47563.85, 39009.53, 39583.8, 46537.95, 41141.95],
    "affine": [51308.76, 63423.01, 44255.36, 48788.37, 36214.98, 33811.3],
    "erasing": [37742.89, 43194.8, 24500.0, 46595.0, 46112.13, 51655.12],
    "noise": [45484.75, 29600.98, 52213.08, 48815.1, 51062.66, 35277.98],
    "jitter": [153.94, 266.96, 182.28, 253.12, 214.29, 257.18],
    "choice": [54357.5, 54357.5, 43477.5, 43477.5, 54357.5, 43477.5],
    "slow": [54325.5, 54343.5, 54327.5, 54343.5, 54338.0, 54330.0],
}
"""As release 0.1 gave them."""


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    path = tmp_path_factory.mktemp("places") / "data"
    return shardmill.open_dataset(
        support.write(path, {"train": {"image": np.stack([PLACES] * 3)}})
    )["train"]


def drawn(train, name):
    """A weighted mean of each image's pixels, over two epochs."""
    loader = train.loader(3, seed=7, transform=TRANSFORMS[name])
    pixels = torch.cat([batch["image"] for _ in range(2) for batch in loader]).flatten(1).double()
    return (pixels * torch.arange(pixels.shape[1])).mean(1).tolist()


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_seed_gives_the_draws_that_it_always_gave(train, name):
    assert drawn(train, name) == pytest.approx(GOLDEN[name], abs=0.006)
