"""Draws follow torchvision's distributions, and depend on nothing but the row's key."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import v2

from images.replay import noise, parameters, planned, run, some_keys

ROWS = 1500
UNLIKELY = 1e-4

EVERYTHING = v2.Compose(
    [
        v2.RandomCrop(20, 4),
        v2.RandomHorizontalFlip(),
        v2.RandomResizedCrop(18),
        v2.RandomRotation(20),
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)]),
        v2.ToDtype(torch.float32, scale=True),
        v2.RandomErasing(value="random"),
    ]
)


def _numbers(drawn, names):
    return np.array([np.hstack([np.asarray(row[name], float) for name in names]) for row in drawn])


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomCrop((20, 31), padding=(1, 2, 3, 4)),
        v2.RandomResizedCrop(8),
        v2.RandomResizedCrop(8, scale=(0.8, 1), ratio=(0.5, 4)),
        v2.RandomAffine((-5, 40), (0.1, 0.3), (0.5, 2), (-9, 9, -20, 5)),
        v2.ColorJitter(0.4, (0.5, 3), 0.1, 0.2),
        v2.RandomErasing(1),
        v2.RandomErasing(1, scale=(0.3, 0.5)),
    ],
)
def test_parameters_are_distributed_as_in_torchvision(transform):
    images = noise((3, 24, 40))
    made = planned(transform, images)
    torch.manual_seed(0)
    ours = [parameters(made, 1, key) for key in some_keys(ROWS)]
    theirs = [transform.make_params([torch.tensor(images[0])]) for _ in range(ROWS)]
    ours, theirs = (_numbers(drawn, list(ours[0])) for drawn in (ours, theirs))
    # Sums and differences of pairs would show two parameters that are tied to each other.
    ours, theirs = ((x - theirs.mean(0)) / theirs.std(0) for x in (ours, theirs))
    for a, b in np.ndindex(ours.shape[1], ours.shape[1]):
        mix = 0.7 if a > b else -0.7
        found = stats.ks_2samp(*(x[:, a] + mix * x[:, b] for x in (ours, theirs)))
        assert found.pvalue > UNLIKELY, (a, b)


def test_every_crop_and_flip_is_equally_likely_and_steps_draw_independently():
    image = np.arange(1, 17, dtype=np.uint8).reshape(1, 1, 4, 4)
    steps = [v2.RandomCrop(2), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    results = run(v2.Compose(steps), image.repeat(20_000, 0))
    counts = Counter(row.tobytes() for row in results.numpy())
    assert len(counts) == 3 * 3 * 2 * 2
    assert stats.chisquare(list(counts.values())).pvalue > UNLIKELY


def test_every_order_of_the_colour_adjustments_is_equally_likely():
    made = planned(v2.ColorJitter(0.1, 0.1, 0.1, 0.1), noise((3, 4, 4)))
    counts = Counter(tuple(parameters(made, 1, key)["fn_idx"]) for key in some_keys(ROWS))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("transform", "chance"),
    [
        (v2.RandomHorizontalFlip(0), 0),
        (v2.RandomHorizontalFlip(0.2), 0.2),
        (v2.RandomVerticalFlip(1), 1),
        (v2.RandomGrayscale(0.1), 0.1),
        (v2.RandomErasing(0.3, scale=(0.2, 0.3)), 0.3),
        (v2.RandomApply([v2.RandomHorizontalFlip(0.5)], 0.8), 0.4),
        (v2.RandomChoice([v2.Identity(), v2.RandomVerticalFlip(1)], [3, 1]), 0.25),
    ],
)
def test_a_step_is_applied_as_often_as_it_says(transform, chance):
    images = noise((3, 6, 6), rows=10_000)
    changed = (run(transform, images).numpy() != images).any((1, 2, 3))
    assert stats.binomtest(changed.sum(), len(images), chance).pvalue > UNLIKELY


def test_erasing_with_noise_gives_independent_standard_normal_numbers():
    images = np.full((200, 3, 20, 20), 100, np.float32)
    erased = run(v2.RandomErasing(1, value="random"), images).numpy()
    patches = run(v2.RandomErasing(1, value=0), images).numpy() == 0
    assert np.array_equal(erased != 100, patches)
    values = erased[patches]
    assert stats.kstest(values, "norm").pvalue > UNLIKELY
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.02
    assert len(np.unique(values)) > 0.99 * len(values)


def test_a_row_depends_on_its_own_key_alone():
    images, keys = noise((3, 20, 20), rows=40), some_keys(40)
    state = torch.get_rng_state()
    together = run(EVERYTHING, images, keys)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    alone = [run(EVERYTHING, images[row : row + 1], keys[row : row + 1]) for row in range(40)]
    assert torch.equal(together, torch.cat(alone))
    assert (together != run(EVERYTHING, images, some_keys(40, seed=1))).flatten(1).any(1).all()
