"""A transform may not move an image away from a column with a value for each pixel."""

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

import shardmill
from images.replay import noise
from support import run_entry

IMAGES = noise((3, 12, 10))
MASKS = IMAGES[:, 0] // 128


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    arrays = {"masks": MASKS, "flow": np.stack([MASKS] * 2, -1), "corners": MASKS[:, :4, :2]}
    np.savez(folder / "train.npz", images=IMAGES.transpose(0, 2, 3, 1), **arrays)
    run_entry("materialize", folder, folder / "out", input="train.npz", reader="npz")
    return shardmill.open_dataset(folder / "out")["train"]


@pytest.mark.parametrize("column", ["masks", "flow"])
@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomHorizontalFlip(),
        v1.Compose([v1.ToTensor(), v1.RandomApply([v1.RandomRotation(5)], 0.001)]),
        v2.TrivialAugmentWide(),
        v2.Resize(6),
        v2.Compose([v2.Pad((1, 0, 0, 0)), v2.Lambda(lambda x: x[..., :10])]),
        lambda x: x.flip(-2) if torch.rand(()) < 0.5 else x,
        lambda x: (x, x.roll(1, -1)),
    ],
)
def test_moving_the_pixels_is_refused(train, column, transform):
    with pytest.raises(shardmill.ShardmillError, match=f"moves the pixels.*'{column}'"):
        train.loader(4, columns=["image", column], transform=transform)
    assert len(list(train.loader(4, columns=["image", "corners"], transform=transform))) == 3


@pytest.mark.parametrize(
    "transform",
    [
        v2.Compose(
            [v2.ToDtype(torch.float32, True), v2.Normalize([0.5], [0.2]), v2.GaussianNoise()]
        ),
        v2.Compose([v2.ColorJitter(0.5, 0.5, 0.5, 0.2), v2.RandomErasing(), v2.Grayscale()]),
        v2.Compose([v2.RandomAutocontrast(), v2.RandomSolarize(200), v2.RandomEqualize()]),
        v2.GaussianBlur(5),
        v2.Resize((12, 10)),
        v2.Compose(
            [v2.ColorJitter(0.5, 0.5), v2.RandomErasing(), v2.GaussianBlur(3), lambda x: x / 255]
        ),
    ],
)
def test_changing_the_pixels_in_place_is_allowed(train, transform):
    (batch,) = train.loader(12, columns=["image", "masks"], transform=transform)
    assert np.array_equal(batch["masks"], MASKS)
