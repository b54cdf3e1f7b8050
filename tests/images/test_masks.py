"""Masks and boxes follow their image through a transform, as torchvision's tv_tensors do."""

from collections import Counter
from itertools import count

import numpy as np
import pytest
import timm.data.auto_augment
import torch
import torchvision
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

import shardmill
from images import replay
from images.replay import noise
from photos import saved
from shardmill.base.keys import key, row_keys
from shardmill.images import encoded
from shardmill.store.columns import Ragged, Traits
from support import run_entry, write

ROWS = 12
TRAITS = {
    "mask": Traits(role="mask", served=True),
    "boxes": Traits(role="boxes", served=True, group="boxes", mask="boxes_mask"),
    "box_labels": Traits(served=True, group="boxes", pad=-1),
}
FILLS = {tv_tensors.Image: (1, 2, 3), tv_tensors.Mask: -100}
needs_new_torchvision = pytest.mark.skipif(
    torchvision.__version__.startswith("0.21."),
    reason="this torchvision cannot sanitise boxes beside a mask, and ignores NEAREST_EXACT",
)


def scene(row, height, width):
    """Up to two boxes, each with its number in the mask and bright in the image."""
    boxes = np.array([[2 + row, 3, 15 + row, 13], [20, 16, 36, 25 + row // 3]], "f4")[: row % 3]
    mask = np.zeros((height, width), np.uint8)
    for number, (left, top, right, bottom) in enumerate(boxes.astype(int), 1):
        mask[top:bottom, left:right] = 100 * number
    return np.stack([mask] * 3), mask, boxes, np.arange(1, len(boxes) + 1)


@pytest.fixture(scope="module", params=["pixels", "encoded"])
def stored(request, tmp_path_factory):
    """A split, and the rows that it was made of."""
    mixed = request.param == "encoded"
    rows = [scene(row, 30 + mixed * row, 44 - mixed * (row % 5)) for row in range(ROWS)]
    images, masks, boxes, labels = zip(*rows, strict=True)
    columns, traits = {"boxes": Ragged.from_rows(boxes), "box_labels": Ragged.from_rows(labels)}, {}
    if mixed:
        files, how = [saved(Image.fromarray(mask), "PNG") for mask in masks], encoded.Encoding()
        columns |= encoded.as_columns(
            "image", [encoded.encode("", f, how, Counter()) for f in files]
        )
        columns |= encoded.as_columns("mask", [encoded.encode_mask(mask) for mask in masks])
        traits = {"image": how.traits(), "mask": encoded.MASK}
    else:
        columns |= {"image": np.stack(images), "mask": np.stack(masks)}
    path = write(tmp_path_factory.mktemp("scenes") / "data", {"train": columns}, TRAITS | traits)
    return shardmill.open_dataset(path)["train"], rows


def served(train, transform, **options):
    """Each row's image, mask, boxes and labels."""
    for batch in train.loader(5, seed=0, transform=transform, **options):
        assert (batch["box_labels"][~batch["boxes_mask"]] == -1).all()
        for at, real in enumerate(batch["boxes_mask"]):
            assert batch["mask"][at].dtype == torch.int64
            parts = [batch[name][at] for name in ("image", "mask", "boxes", "box_labels")]
            yield *parts[:2], parts[2][real], parts[3][real]


def as_sample(image, mask, boxes, labels):
    boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=mask.shape)
    target = {
        "mask": tv_tensors.Mask(mask.astype("i8")),
        "boxes": boxes,
        "labels": torch.tensor(labels),
    }
    return tv_tensors.Image(image), target


def assert_is(got, image, target, ties=0):
    assert (got[0].float() - image).abs().gt(1).float().mean() <= ties
    assert (got[1] != target["mask"]).float().mean() <= ties
    torch.testing.assert_close(got[2], target["boxes"].data, rtol=0, atol=1e-3)
    assert got[3].tolist() == target["labels"].tolist()


@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomResizedCrop((20, 24)), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes(3)],
        [v2.Resize(24), v2.RandomCrop(14), v2.RandomVerticalFlip(), v2.ColorJitter(0.5)],
        [v2.Resize((17, 19), Mode.NEAREST_EXACT), v2.Pad(2, 7)],
        [v2.RandomHorizontalFlip(), v2.Resize(21), v2.ClampBoundingBoxes()],
        [v2.RandomCrop(32, (3, 4), fill=FILLS), v2.RandomInvert(), v2.SanitizeBoundingBoxes()],
        [v2.CenterCrop(28), v2.RandomRotation(60, Mode.BILINEAR, fill=FILLS)],
        [v2.RandomApply([v2.RandomAffine(20, (0.2, 0.2), (0.7, 1.3), 9, center=[9, 5])])],
    ],
)
@needs_new_torchvision
def test_fast_steps_move_them_as_torchvision_does_with_the_same_draws(stored, steps):
    (train, rows), transform = stored, v2.Compose(steps)
    assert train.loader(transform=transform).slow_steps == ()
    keys = row_keys(key(0, 0, "draws"), np.arange(ROWS))
    for got, row, own in zip(served(train, transform), rows, keys, strict=True):
        made = replay.planned(transform, row[0][None])
        assert_is(
            got, *replay.replayed(transform, as_sample(*row), own, made, count(1)), ties=0.003
        )


@pytest.mark.parametrize(
    "transform",
    [
        v2.TrivialAugmentWide(),
        v1.Compose([v1.RandomResizedCrop(40, (0.9, 1)), v1.RandomHorizontalFlip()]),
        timm.data.auto_augment.rand_augment_transform(
            "rand-m7-n1-p1", {"img_mean": (0, 0, 0)}, ["Rotate", "ShearX", "TranslateYRel"]
        ),
    ],
)
def test_they_stay_on_their_objects_where_torchvision_takes_none(stored, transform):
    for image, mask, boxes, labels in served(stored[0], transform):
        assert set(mask.unique().tolist()) <= {0, 100, 200}
        if not isinstance(transform, v2.TrivialAugmentWide):  # It changes the levels too.
            assert ((image[0] - mask).abs() > 50).float().mean() < 0.06
        for box, label in zip(boxes, labels, strict=True):
            places = (mask == 100 * label).nonzero().flip(1) + 0.5
            assert (places > box[:2] - 1.5).all() and (places < box[2:] + 1.5).all()
            assert len(places) >= (box[2:] - box[:2]).prod() / 5 - 8


def flip_both(image, target):
    return v2.RandomHorizontalFlip()(image, target)


@pytest.mark.parametrize("workers", [0, 2])
@needs_new_torchvision
def test_slow_steps_get_them_as_tv_tensors(stored, workers):
    slow = [v2.RandomPhotometricDistort(), v2.RandomZoomOut(), flip_both, v2.RandomCrop(20)]
    slow += [v2.SanitizeBoundingBoxes()]
    steps = [v2.RandomVerticalFlip(1), *slow, lambda image: image // 2, v2.ToDtype(torch.float32)]
    (train, rows), keys = stored, row_keys(key(0, 0, "draws"), np.arange(ROWS)).tolist()
    results = list(served(train, v2.Compose(steps), num_workers=workers))
    for got, row, own in zip(results, rows, keys, strict=True):
        image, target = steps[0](*as_sample(*row))
        torch.manual_seed(own)
        image, target = v2.Compose(slow)(image, target)
        assert_is(got, image // 2, target)
    assert 0 < sum(len(got[2]) for got in results) < sum(len(row[2]) for row in rows)


def test_each_view_has_its_own(stored):
    views = {"plain": v2.Resize((30, 30)), "flipped": v2.Compose([v2.Resize((30, 30)), flip_both])}
    (batch,) = stored[0].loader(ROWS, seed=0, transform=views)
    plain, flipped = batch["mask"].values()
    turned = (plain != flipped).flatten(1).any(1)
    assert 0 < turned.sum() < 8
    assert torch.equal(plain[turned].flip(-1), flipped[turned])
    lefts, rights = batch["boxes"]["plain"][turned, 0, 0], batch["boxes"]["flipped"][turned, 0, 2]
    torch.testing.assert_close(lefts, 30 - rights)


IMAGES = noise((3, 12, 10))
MASKS = IMAGES[:, 0] // 128


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    others = {
        "masks": MASKS,
        "depth": IMAGES.transpose(0, 2, 3, 1) / 7,
        "corners": MASKS[:, :4, :2],
    }
    np.savez(folder / "train.npz", images=IMAGES.transpose(0, 2, 3, 1), **others)
    run_entry("materialize", folder, folder / "out", input="train.npz", reader="npz")
    return shardmill.open_dataset(folder / "out")["train"]


@pytest.mark.parametrize("first", [v2.Identity(), torch.clone], ids=["fast", "slow"])
def test_any_column_with_a_value_for_each_pixel_follows(arrays, first):
    transform = v2.Compose([first, v2.RandomHorizontalFlip(), v2.RandomCrop(8)])
    (batch,) = arrays.loader(
        12, columns=["image", "masks", "depth", "corners"], transform=transform
    )
    assert np.array_equal(batch["masks"], batch["image"][:, 0] // 128)
    assert np.allclose(batch["depth"] * 7, batch["image"].permute(0, 2, 3, 1))
    assert np.array_equal(batch["corners"], MASKS[:, :4, :2])


def test_a_mask_alone_is_the_target_itself(arrays):
    (batch,) = arrays.loader(
        12, columns=["image", "masks"], transform=lambda image, mask: (image.flip(1), mask.flip(0))
    )
    assert np.array_equal(batch["masks"], MASKS[:, ::-1])
    with pytest.raises(shardmill.ShardmillError, match="must return both"):
        list(arrays.loader(columns=["image", "masks"], transform=lambda image, mask: image))


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.ToTensor(), v1.RandomApply([v1.RandomPerspective()], 0.001)]),
        v2.Compose([v2.Pad((1, 0, 0, 0)), v2.Lambda(lambda x: x[..., :10])]),
        lambda x: x.flip(-2) if torch.rand(()) < 0.5 else x,
        lambda x: (x, x.roll(1, -1)),
    ],
)
def test_a_step_that_would_move_the_image_alone_is_refused(arrays, transform):
    with pytest.raises(shardmill.ShardmillError, match=r"moves the pixels.*'masks'"):
        arrays.loader(4, columns=["image", "masks"], transform=transform)
    assert len(list(arrays.loader(4, columns=["image", "corners"], transform=transform))) == 3


@pytest.mark.parametrize(
    "steps",
    [
        [v2.ToDtype(torch.float32, True), v2.Normalize([0.5], [0.2]), v2.GaussianNoise()],
        [v2.ColorJitter(0.5, 0.5, 0.5, 0.2), v2.RandomErasing(), v2.Grayscale()],
        [v2.RandomAutocontrast(), v2.GaussianBlur(5), v2.Resize((12, 10))],
        [
            v2.RandomChannelPermutation(),
            v1.ColorJitter(0.5, 0.5),
            v1.ToTensor(),
            v2.Lambda(lambda x: x / 2),
        ],
    ],
)
def test_steps_that_move_no_pixel_leave_them_alone(arrays, steps):
    (batch,) = arrays.loader(12, columns=["image", "masks"], transform=v2.Compose(steps))
    assert np.array_equal(batch["masks"], MASKS)
