"""How a pipeline is divided, what is refused, and the way through the loader."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

import shardmill
import support
from images.replay import apply, noise, planned, run, some_keys
from shardmill.images.transforms.translating import TRANSLATIONS

IMAGES = noise((3, 16, 16))
TO_FLOAT = v2.ToDtype(torch.float32, scale=True)
NORMALIZE = v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.7])
USUAL = v2.Compose([v2.RandomCrop(16, 2), v2.RandomHorizontalFlip(), TO_FLOAT, NORMALIZE])


@pytest.mark.parametrize(
    ("steps", "pixel_bytes", "finishes"),
    [
        ([USUAL], 1, True),
        ([v1.RandomCrop(16, 2), v1.ToTensor(), NORMALIZE, NORMALIZE], 1, True),
        ([v2.ToDtype(torch.float32), v2.ToPureTensor()], 1, True),
        ([TO_FLOAT, v2.RandomErasing(), NORMALIZE], 4, True),
        ([TO_FLOAT, NORMALIZE, v2.RandomErasing()], 4, False),
        ([TO_FLOAT, v2.RandomApply([NORMALIZE])], 4, False),
        ([v2.RandomHorizontalFlip()], 1, False),
    ],
)
def test_for_a_gpu_the_last_conversions_are_left_to_it_with_the_same_result(
    steps, pixel_bytes, finishes
):
    transform = v2.Compose(steps)
    made = planned(transform, IMAGES, "cuda")
    assert made.row_bytes == IMAGES[0].size * pixel_bytes
    assert (made.device is not None) == finishes
    assert planned(transform, IMAGES).device is None
    torch.testing.assert_close(apply(made, IMAGES), run(transform, IMAGES), rtol=0, atol=0)


def test_the_device_part_reads_no_value_back():
    finish = planned(USUAL, IMAGES, "cuda").device
    result = finish(torch.tensor(IMAGES).to("meta"))
    assert (result.device.type, result.dtype) == ("meta", torch.float32)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.RandomCrop(19, padding=1), r"RandomCrop.*3×16×16.*larger than the image"),
        (v1.Compose([v1.Resize(8), v1.RandomCrop(9)]), r"3×8×8.*larger than the image"),
        (NORMALIZE, r"Normalize.*uint8.*ToDtype"),
        (v2.Compose([TO_FLOAT, v2.Normalize([0, 0], [1, 1])]), "mean has 2 values"),
        (
            v2.Compose([TO_FLOAT, v2.Grayscale(), v1.Normalize([0] * 3, 1)]),
            r"1×16×16.*mean has 3 values",
        ),
        (v2.Compose([TO_FLOAT, v2.Normalize([0], [0])]), "std is 0"),
        (v2.Pad(1, fill=(1, 2)), "fill has 2 values"),
        (v2.Pad(16, padding_mode="reflect"), "wider than what can be mirrored"),
        (v2.CenterCrop(0), "0×0 pixels"),
        ([TO_FLOAT], "Compose"),
        (v2.Compose([v1.ToTensor, NORMALIZE]), r"ToTensor\(\)"),
    ],
)
def test_a_pipeline_that_cannot_work_is_refused_at_once(transform, message):
    with pytest.raises(shardmill.ShardmillError, match=message):
        planned(transform, IMAGES)


def test_colour_steps_refuse_four_channels():
    with pytest.raises(shardmill.ShardmillError, match="1 or 3 channels"):
        planned(v2.ColorJitter(0.1), noise((4, 8, 8)))


def test_any_way_to_chain_steps_gives_the_same():
    crop, flip, *rest = USUAL.transforms
    nested = v1.Compose([v2.ToImage(), torch.nn.Sequential(crop, v2.Compose([flip])), *rest])
    assert planned(nested, IMAGES).slow_steps == ()
    assert torch.equal(run(nested, IMAGES), run(USUAL, IMAGES))
    assert np.array_equal(run(v1.Compose([]), IMAGES), IMAGES)
    assert run(USUAL, IMAGES[:0]).shape == (0, 3, 16, 16)


def test_parameters_are_read_when_the_plan_is_made():
    crop = v2.CenterCrop(8)
    before = planned(crop, IMAGES)
    crop.size = (4, 4)
    assert (apply(before, IMAGES).shape[-1], run(crop, IMAGES).shape[-1]) == (8, 4)


@pytest.mark.parametrize("kind", [list, torch.tensor])
def test_a_plan_is_used_again_only_while_no_parameter_has_changed(kind):
    normalize, flip = v2.Normalize([0, 0, 0], [1, 1, 1]), v2.RandomHorizontalFlip(0)
    normalize.mean = kind([0.0, 0.0, 0.0])
    chain, images = v2.Compose([flip, TO_FLOAT, normalize]), torch.from_numpy(IMAGES)
    assert (planned(chain, IMAGES) is planned(chain, IMAGES)) == (kind is list)
    normalize.mean[1] = 0.5
    torch.testing.assert_close(run(chain, IMAGES), chain(images))
    flip.p = 1
    torch.testing.assert_close(run(chain, IMAGES), chain(images))


def test_one_plan_serves_many_threads_and_can_be_pickled():
    made = planned(v2.Compose([v2.RandomResizedCrop(40), v2.RandomRotation(9), USUAL]), IMAGES)
    images, keys = IMAGES.repeat(20, 0), [some_keys(240, seed) for seed in range(24)]
    copied = pickle.loads(pickle.dumps(made))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda own: apply(made, images, own), keys))
    assert all(map(torch.equal, results, [apply(copied, images, own) for own in keys]))


def test_a_plain_function_does_not_import_torchvision():
    code = """
import sys, numpy, torch
from shardmill.images.transforms.planning import plan
made = plan(torch.neg, (1, 2, 2), numpy.dtype("float32"), torch.device("cpu"))
assert made.rowwise(torch.ones(1, 1, 2, 2), numpy.ones(1, "uint64")).sum() == -4
assert not {"torchvision", "PIL"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("last", [NORMALIZE, v2.GaussianNoise()], ids=["fast", "slow"])
def test_a_loader_draws_the_same_for_any_batch_size_and_anew_each_epoch(tmp_path, format, last):
    images = noise((3, 16, 16), rows=50)
    path = support.write(tmp_path / "data", {"train": {"image": images}}, format=format)
    train = shardmill.open_dataset(path)["train"]

    def epochs(batch_size):
        loader = train.loader(batch_size, seed=3, transform=v2.Compose([USUAL, last]))
        assert len(loader.slow_steps) == (last is not NORMALIZE)
        return [torch.cat([batch["image"] for batch in loader]) for _ in range(2)]

    first, second = epochs(7)
    assert not torch.equal(first, second)
    assert all(map(torch.equal, (first, second), epochs(32)))


def test_the_manual_lists_every_fast_transform_and_its_examples_run(tmp_path, monkeypatch):
    page = (support.ROOT / "docs/transforms.md").read_text(encoding="utf-8")
    assert [name for name in TRANSLATIONS if f"`{name}`" not in page] == []
    columns = {"image": noise((3, 32, 32)), "label": np.arange(12) % 3}
    support.write(tmp_path / "data/shards/cifar10", {"train": columns})
    monkeypatch.chdir(tmp_path)
    exec("\n".join(support.doc_blocks("docs/transforms.md", "python")), {})
