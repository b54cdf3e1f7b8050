"""Steps that have no kernel still give torchvision's result."""

import random
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from images.replay import apply, noise, planned, run, some_keys
from shardmill import ShardmillError
from shardmill.images.transforms.slow.stacking import stacked

IMAGES = noise((3, 12, 10))
TENSORS = torch.tensor(IMAGES)
PICTURES = [Image.fromarray(image.transpose(1, 2, 0)) for image in IMAGES]


class Inverted(v2.RandomHorizontalFlip):
    def transform(self, image, params):
        return 255 - image


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomOrder([v2.RandomInvert(1)]),
        v2.RandomRotation((30, 30), expand=True),
        v2.RandomRotation((30, 30), fill=0.6),
        v2.Pad(-2),
        v2.ToDtype(torch.float64, scale=True),
        v2.RandomApply([v2.CenterCrop(4)], p=1),
        v2.RandomApply([v2.RandomHorizontalFlip(1), v2.RandomOrder([v2.RandomInvert(1)])], p=1),
        v1.Lambda(lambda image: image // 2),
        Inverted(1),
    ],
)
def test_the_first_step_with_no_kernel_and_all_after_it_run_row_by_row(step):
    transform = v2.Compose([v2.Pad(1), step, v2.RandomVerticalFlip(1)])
    made = planned(transform, IMAGES, "cuda")
    assert made.device is None
    assert len(made.slow_steps) == 2
    assert made.slow_steps[0].startswith(type(step).__name__)
    expected = torch.stack([transform(image) for image in TENSORS])
    torch.testing.assert_close(apply(made, IMAGES), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "step",
    [
        v2.ToDtype(torch.bfloat16, scale=True),
        v2.RandomInvert(1),
        lambda image: image[:, : 5 + int(image[0, 0, 0]) % 2],
        lambda image: (image, "a"),
        lambda image: tv_tensors.Mask(image),
    ],
)
def test_conversions_after_a_slow_step_give_the_same_on_whatever_it_returns(step):
    ending = v2.ToDtype(torch.float16, scale=True), v2.Normalize([0.1, 0.2, 0.3], [0.3])
    transform = v2.Compose([step, *ending])
    expected = stacked([transform(image) for image in TENSORS])
    ours = run(transform, IMAGES)
    if isinstance(expected, tuple):
        ours, expected = ours[0], expected[0]
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)


def test_a_step_that_changes_its_image_is_not_applied_twice_when_a_row_is_tried_again():
    steps = [lambda image: image.bitwise_not_(), lambda x: (random.random(), ImageOps.flip(x))[1]]
    assert torch.equal(run(v1.Compose(steps), IMAGES), (255 - TENSORS).flip(2))


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float64"])
def test_other_pixel_types_run_row_by_row(dtype):
    transform, images = v2.Compose([v2.CenterCrop(4), v2.ToDtype(torch.float32, True)]), IMAGES
    images = images.astype(dtype)
    assert torch.equal(run(transform, images), transform(torch.tensor(images)))


class TwoViews:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return [self.transform(image), self.transform(image)]


@pytest.mark.parametrize(
    "steps",
    [
        [lambda picture: picture.filter(ImageFilter.BLUR), v1.ToTensor()],
        [ImageOps.invert, v1.CenterCrop(5), v1.ToTensor(), v1.Normalize([0.5], [0.2])],
        [v1.Lambda(lambda picture: picture.convert("L")), v1.PILToTensor()],
        [lambda picture: np.array(picture)[::2], v1.ToTensor()],
        [lambda picture: picture.convert("P"), lambda picture: picture.convert("L"), v1.ToTensor()],
        [ImageOps.mirror, v2.ToImage()],
        [lambda picture: v1.ToTensor()(picture)],
    ],
)
def test_a_step_written_for_pil_gets_a_pil_image(steps):
    transform = v1.Compose(steps)
    assert torch.equal(run(transform, IMAGES), torch.stack(list(map(transform, PICTURES))))


def test_a_step_written_for_tensors_gets_one_even_before_to_tensor():
    transform = v1.Compose([lambda image: 255 - image, v1.ToTensor()])
    assert torch.equal(run(transform, IMAGES), (255 - TENSORS) / 255)


@pytest.mark.parametrize(
    ("steps", "slow"),
    [
        ([v1.Pad(2, 9), v1.Pad(3, padding_mode="reflect"), v1.CenterCrop(19), v1.ToTensor()], 0),
        ([v1.Resize(7), v1.ToTensor()], 3),
        ([v1.Pad(2), ImageOps.invert, v1.PILToTensor()], 4),
    ],
)
def test_to_pil_image_is_passed_over_only_where_that_changes_nothing(steps, slow):
    transform = v1.Compose([v1.ToPILImage(), *steps])
    assert len(planned(transform, IMAGES).slow_steps) == slow
    assert torch.equal(run(transform, IMAGES), torch.stack(list(map(transform, TENSORS))))


def test_a_step_that_needs_pil_only_sometimes_keeps_its_draws():
    def sometimes(image):
        return ImageOps.invert(image) if random.random() < 0.5 else image

    def on_tensors(image):
        return 255 - image if random.random() < 0.5 else image

    assert torch.equal(run(sometimes, IMAGES), run(on_tensors, IMAGES))
    for row in range(len(IMAGES)):
        one = IMAGES[row : row + 1], some_keys(1, row)
        assert torch.equal(run(sometimes, *one), run(on_tensors, *one))


def test_to_image_still_marks_the_image_for_later_slow_steps():
    kinds = {tv_tensors.Image: torch.float32, "others": None}
    result = run(v2.Compose([v2.ToImage(), v2.ToDtype(kinds)]), IMAGES)
    assert type(result) is torch.Tensor
    assert result.dtype == torch.float32


def test_global_generators_are_seeded_for_each_row_and_then_restored():
    def draw(image):
        return torch.tensor([torch.rand(()), np.random.rand(), random.random()])

    def seed():
        torch.manual_seed(1), np.random.seed(1), random.seed(1)

    keys = some_keys(len(IMAGES))
    seed()
    expected = draw(None)
    seed()
    drawn = run(draw, IMAGES, keys)
    assert torch.equal(draw(None), expected)
    assert len(drawn.unique()) == drawn.numel()
    assert torch.equal(run(draw, IMAGES[5:], keys[5:]), drawn[5:])


def test_v1_steps_before_to_tensor_work_on_pictures_as_they_do_in_torchvision():
    steps = [v1.RandomRotation((30, 30), expand=True), lambda picture: picture.rotate(5)]
    transform = v1.Compose([*steps, v1.Resize(5), v1.ToTensor()])
    expected = torch.stack([transform(v1.ToPILImage()(image)) for image in TENSORS])
    assert torch.equal(run(transform, IMAGES), expected)


@pytest.mark.parametrize(
    "step", [v2.AugMix(), v1.RandomOrder([v1.Pad(1), v1.CenterCrop(6), v1.RandomInvert()])]
)
def test_torchvisions_own_slow_steps_are_repeatable(step):
    first, again = (run(step, IMAGES) for _ in range(2))
    assert all(map(torch.equal, first, again))
    assert not all(map(torch.equal, first, run(step, IMAGES, some_keys(len(IMAGES), 1))))


def test_results_are_stacked_in_their_own_structure():
    Pair = namedtuple("Pair", "image size")
    result = run(lambda x: {"pair": Pair(x, 3), "views": (x[0], [x[1]]), "name": "a"}, IMAGES)
    assert torch.equal(result["pair"].image, TENSORS)
    assert result["pair"].size.tolist() == [3] * len(IMAGES)
    assert torch.equal(result["views"][1][0], TENSORS[:, 1])
    assert result["name"] == ["a"] * len(IMAGES)
    assert torch.equal(run(v1.ToPILImage(), IMAGES), TENSORS)


def test_two_views_of_a_pil_pipeline_differ():
    first, second = run(TwoViews(v1.Compose([v1.RandomCrop(6), v1.ToTensor()])), IMAGES)
    assert first.shape == second.shape == (len(IMAGES), 3, 6, 6)
    assert not torch.equal(first, second)


def test_results_of_different_shapes_come_as_a_list():
    result = run(v2.RandomRotation(45, expand=True), IMAGES)
    assert isinstance(result, list)
    assert len(result) == len(IMAGES)
    assert len({image.shape for image in result}) > 1


def test_a_failing_step_is_named_with_its_own_error_and_the_generators_are_restored():
    def broken(image):
        return image.shape[7]

    state = torch.get_rng_state()
    with pytest.raises(ShardmillError, match=r"broken failed.*\(3, 12, 10\).*IndexError") as caught:
        run(broken, IMAGES)
    assert isinstance(caught.value.__cause__, IndexError)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
def test_to_tensor_scales_wherever_it_hides():
    inner, scaled = v2.Compose([v2.Identity(), v2.ToTensor()]), TENSORS / 255
    assert torch.equal(run(lambda image: (inner(image), image.size), IMAGES)[0], scaled)
    assert torch.equal(run(v2.RandomChoice([inner, inner]), IMAGES), scaled)
    assert torch.equal(run(v2.Compose([v2.Lambda(np.array), v2.ToTensor()]), IMAGES), scaled)


def test_the_recipe_for_ten_crops():
    join = v1.Lambda(lambda crops: torch.stack([v1.ToTensor()(crop) for crop in crops]))
    transform = v1.Compose([v1.TenCrop(8), join])
    assert torch.equal(run(transform, IMAGES), torch.stack([*map(transform, PICTURES)]))


def test_three_means_make_three_channels_of_one():
    transform = v2.Compose([v2.ToDtype(torch.float32), v2.Normalize([1, 2, 3], [4, 5, 6])])
    assert torch.equal(run(transform, IMAGES[:, :1].copy()), transform(TENSORS[:, :1]))


def test_threads_keep_their_own_draws():
    def noisy(image):
        time.sleep(0.0001)
        return image + torch.rand(())

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, [noisy] * 2, [IMAGES] * 2))
    assert all(torch.equal(result, run(noisy, IMAGES)) for result in results)
