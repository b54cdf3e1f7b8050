"""A list, a tuple or a dict of pipelines gives several views of each image."""

import pickle

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import shardmill
from images.replay import noise
from photos import picture, saved, write_photos
from support import write

LARGE = v2.Compose([v2.RandomResizedCrop(16), v2.ToDtype(torch.float32, scale=True)])
SMALL = v2.Compose([v2.RandomResizedCrop(8, (0.1, 0.3)), v2.GaussianBlur(3)])


@pytest.fixture(scope="module", params=["pixels", "encoded"])
def train(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("views") / "data"
    if request.param == "encoded":
        write_photos(path, [saved(picture(70 + row, 90)) for row in range(12)])
    else:
        write(path, {"train": {"image": noise((3, 20, 24)), "label": np.arange(12) % 3}})
    return shardmill.open_dataset(path)["train"]


def images(train, transform, size=12):
    return next(iter(train.loader(size, seed=1, transform=transform)))["image"]


def test_views_come_in_the_structure_of_their_pipelines(train):
    loader = train.loader(5, seed=1, transform=[LARGE, LARGE, SMALL])
    batch = next(iter(pickle.loads(pickle.dumps(loader))))
    assert loader.slow_steps == ()
    assert list(batch) == ["image", "label"] and batch["label"].tolist() == [0, 1, 2, 0, 1]
    assert [view.shape[::3] for view in batch["image"]] == [(5, 16), (5, 16), (5, 8)]
    assert type(batch["image"]) is list and type(images(train, (LARGE,))) is tuple
    named = images(train, {"a": LARGE, "b": LARGE, "c": SMALL})
    assert list(named) == ["a", "b", "c"]
    assert all(map(torch.equal, batch["image"], [view[:5] for view in named.values()]))


def test_each_view_draws_on_its_own_and_the_first_as_if_alone(train):
    first, second, third = images(train, [LARGE] * 3)
    assert torch.equal(first, images(train, LARGE))
    for one, other in (first, second), (first, third), (second, third):
        assert (one != other).flatten(1).any(1).all()


def test_a_view_does_not_depend_on_the_others(train):
    slow = v2.Compose([v2.RandomVerticalFlip(), v2.Resize((9, 9)), v2.AugMix()])
    beside_slow = images(train, [slow, SMALL, slow])
    assert torch.equal(beside_slow[1], images(train, [LARGE, SMALL])[1])
    assert not torch.equal(beside_slow[0], beside_slow[2])
    assert len(train.loader(transform=[LARGE, slow]).slow_steps) == 1


def test_a_function_that_gives_several_crops_has_the_same_form(train):
    own, listed = images(train, lambda x: [LARGE(x), SMALL(x)]), images(train, [LARGE, SMALL])
    assert type(own) is list
    assert [(view.shape, view.dtype) for view in own] == [(v.shape, v.dtype) for v in listed]


@pytest.mark.parametrize("transform", [LARGE.transforms, [], [LARGE, 3]])
def test_a_list_that_holds_no_views_is_refused(train, transform):
    with pytest.raises(shardmill.ShardmillError, match=r"Compose|empty"):
        train.loader(transform=transform)
