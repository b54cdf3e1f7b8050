"""The fast path against torchvision, given the same draws."""

import ctypes
import mmap

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from images.replay import both, noise, run
from shardmill import ShardmillError

SHAPES = [(3, 32, 32), (1, 28, 28), (3, 9, 13), (3, 70, 47)]
MODES = ["constant", "edge", "reflect", "symmetric"]
FILTERS = [Mode.NEAREST, Mode.NEAREST_EXACT, Mode.BILINEAR, Mode.BICUBIC]

versions = pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
dtypes = pytest.mark.parametrize("dtype", ["uint8", "float32"])


def moves(t):
    """Transforms that only move pixels, and fit every image with sides of 9 or more."""
    yield from (t.RandomHorizontalFlip(), t.RandomVerticalFlip(0.7), t.Pad(30, fill=1))
    yield from (t.CenterCrop(size) for size in (1, 8, (17, 40), (33, 6), 75))
    yield from (t.RandomCrop((8, 5)), t.RandomCrop(9, padding=60, fill=1))
    for mode in MODES:
        yield t.Pad((1, 2, 8, 0), padding_mode=mode)
        yield t.RandomCrop(3, padding=(8, 5), padding_mode=mode)
        yield t.RandomCrop((16, 21), (1, 2, 3, 0), pad_if_needed=True, padding_mode=mode)
    yield from (t.RandomErasing(0.8), t.RandomErasing(1, (0.7, 1), (1, 9), value=1))


def compare(transform, dtype, levels=0, floats=0, shapes=SHAPES):
    for shape in shapes:
        ours, theirs = both(transform, noise(shape, dtype))
        limit = levels if ours.dtype == torch.uint8 else floats
        torch.testing.assert_close(ours, theirs, rtol=0, atol=limit, msg=f"{transform} on {shape}")


@versions
@dtypes
def test_crops_pads_flips_and_erasing_are_exact(version, dtype):
    for transform in moves(version):
        compare(transform, dtype)


@dtypes
def test_each_channel_has_its_own_fill(dtype):
    fill = (1, 20, 255)
    steps = v2.Pad(2, fill), v2.RandomCrop(9, 5, fill=fill), v2.RandomErasing(1, value=fill)
    for transform in *steps, v2.RandomRotation((90, 90), center=(0.5, 0.5), fill=fill):
        compare(transform, dtype, shapes=[(3, 20, 18)])


@pytest.mark.parametrize(
    "conversion",
    [
        v1.ToTensor(),
        v1.ConvertImageDtype(torch.float32),
        v2.ConvertImageDtype(),
        v2.ToDtype(torch.float32),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()]),
    ],
)
@versions
@dtypes
def test_converting_and_normalizing_are_exact_to_the_bit(conversion, version, dtype):
    mean, std = np.array([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    once, again = version.Normalize(mean, std), version.Normalize([0.1307], [0.3081])
    for after in [], [once], [once, again]:
        compare(v2.Compose([conversion, *after]), dtype, shapes=[(3, 32, 32), (3, 3, 5)])


@versions
@dtypes
@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("mode", FILTERS)
def test_resizing(version, dtype, mode, antialias, integer_resize):
    options = {"interpolation": mode, "antialias": antialias}
    for transform in (
        *(version.Resize(size, **options) for size in (2, 20, (32, 5), (64, 97))),
        version.Resize(30, max_size=35, **options),
        version.RandomResizedCrop((24, 37), **options),
        version.RandomResizedCrop(16, scale=(0.9, 1), ratio=(3, 4), **options),
        version.RandomResizedCrop(16, scale=(0.9, 1), ratio=(0.2, 0.3), **options),
    ):
        compare(transform, dtype, levels=0 if version is v2 else 1, floats=2e-5)


def test_resizing_by_the_longer_side_by_a_large_factor_and_with_lanczos():
    compare(v2.Resize(None, max_size=20), "uint8", levels=1)
    compare(v2.Resize((3, 2)), "uint8", levels=1, shapes=[(1, 900, 700), (5, 1, 300)])
    if hasattr(Mode, "LANCZOS") and "LANCZOS" in (v2.Resize.__doc__ or ""):
        compare(v2.RandomResizedCrop(19, interpolation=Mode.LANCZOS), "uint8")


def warps(t, mode):
    yield t.RandomRotation(180, mode)
    yield t.RandomRotation((10, 30), mode, center=(3, 4.5), fill=1)
    yield t.RandomAffine(20, (0.1, 0.6), (0.5, 2), (-9, 9, -20, 5), mode, center=(3, 4))
    yield t.RandomAffine(0, (0.1, 0.1), interpolation=mode, fill=1)
    yield t.RandomAffine(5, shear=10, interpolation=mode)


@versions
@dtypes
def test_nearest_warps_differ_only_where_a_place_is_half_way_between_pixels(version, dtype):
    for transform in warps(version, Mode.NEAREST):
        for shape in SHAPES:
            ours, theirs = both(transform, noise(shape, dtype))
            assert (ours != theirs).any(1).sum() <= 2, (transform, shape)


@pytest.mark.parametrize("turns", range(-1, 5))
def test_right_angles_are_exact(turns):
    images = noise((3, 16, 16))
    turned = run(v2.RandomRotation((90 * turns, 90 * turns)), images)
    assert np.array_equal(turned, np.rot90(images, turns, (2, 3)))


@versions
@dtypes
def test_bilinear_warps(version, dtype):
    for transform in warps(version, Mode.BILINEAR):
        compare(transform, dtype, levels=1, floats=1e-4)


@versions
@dtypes
def test_colours(version, dtype):
    singles = [{name: 0.5} for name in ("brightness", "contrast", "saturation", "hue")]
    for transform in (
        *(version.ColorJitter(**single) for single in singles),
        version.Grayscale(),
        v2.Grayscale(3),
        version.RandomGrayscale(0.5),
        v2.RGB(),
    ):
        compare(transform, dtype, levels=1, floats=2e-6)


@pytest.mark.parametrize("strengths", [(0.4, 0.4, 0.4, 0.1), (2, 0, 3, 0.5), (0, 0.9, 0.9, 0)])
def test_jitters_in_their_drawn_order(strengths):
    compare(v2.ColorJitter(*strengths), "float32", floats=1e-4)
    ours, theirs = both(v2.ColorJitter(*strengths), noise((3, 32, 32), rows=100))
    assert (ours != theirs).float().mean() < 1e-3  # Equal where torch fuses multiply and add.


def _pipelines():
    steps = [*moves(v2), v2.Resize((12, 40), Mode.NEAREST), v2.RandomCrop(9, 3), v2.Grayscale(3)]
    flips = st.sampled_from([steps[0], steps[1], v2.RandomErasing(), v2.Identity()])
    gated = st.recursive(
        flips,
        lambda inner: st.one_of(
            st.builds(v2.RandomApply, st.lists(inner, min_size=1, max_size=3), st.just(0.6)),
            st.builds(v1.RandomChoice, st.lists(inner, min_size=1, max_size=3)),
            st.builds(v2.RandomChoice, st.lists(inner, min_size=2, max_size=2), st.just([1, 3])),
        ),
        max_leaves=5,
    )
    scaling = st.just(v2.Compose([v2.ToDtype(torch.float32, True), v2.Normalize([0.4], [0.3])]))
    return st.lists(st.sampled_from(steps[:-1]) | gated | scaling, min_size=1, max_size=6)


@settings(max_examples=150)
@given(_pipelines(), st.tuples(st.integers(1, 4), st.integers(1, 40), st.integers(1, 40)))
def test_random_pipelines_equal_torchvision_or_are_refused_as_it_refuses(steps, shape):
    transform, images = v2.Compose(steps), noise(shape, rows=6)
    try:
        ours, theirs = both(transform, images)
    except ShardmillError:
        with pytest.raises((ValueError, RuntimeError, IndexError)):
            transform(torch.tensor(images[0]))
    else:
        assert ours.dtype == theirs.dtype
        assert torch.equal(ours, theirs)


@dtypes
@pytest.mark.parametrize("shape", [(3, 9, 13), (3, 17, 33)])
def test_nothing_is_read_outside_an_image_or_written_to_it(dtype, shape):
    """An image may end a mapped file. Here it lies read-only beside a page that cannot be read."""
    images, size, page = noise(shape, dtype, rows=1), 8 * mmap.PAGESIZE, mmap.PAGESIZE
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for start in page, size - page - images.nbytes:
        memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)
        guarded = memory[start : start + images.nbytes].view(dtype).reshape(images.shape)
        guarded[:] = images
        assert protect(memory.ctypes.data, size, 0) == 0
        assert protect(memory.ctypes.data + page, size - 2 * page, mmap.PROT_READ) == 0
        others = v2.Resize(11), v2.ColorJitter(0.5, 0.5, 0.5, 0.5), v2.Grayscale(), v1.ToTensor()
        for transform in *moves(v2), *warps(v2, Mode.NEAREST), *warps(v2, Mode.BILINEAR), *others:
            assert torch.equal(run(transform, guarded), run(transform, images))
