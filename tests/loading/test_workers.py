"""`num_workers` runs slow steps in processes, and changes nothing else."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
from torchvision.transforms import v2

import shardmill
from images.replay import noise
from support import write


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    columns = {"image": noise((3, 16, 16), rows=60), "label": np.arange(60) % 3}
    return write(tmp_path_factory.mktemp("workers") / "data", {"train": columns})


@pytest.fixture
def train(path):
    before = set(multiprocessing.active_children())
    yield shardmill.open_dataset(path)["train"]
    assert set(multiprocessing.active_children()) <= before


def own_step(image):
    shaken = image + torch.rand(()) + np.random.rand() + random.random()
    return {"whole": shaken.bfloat16(), "part": image[:, : random.randrange(9)], "any": image.any()}


def loader(train, workers, step=own_step):
    transform = v2.Compose([v2.RandomCrop(12), step])
    return train.loader(7, shuffle=True, seed=2, transform=transform, num_workers=workers)


def test_the_batches_are_those_without_workers_and_a_state_resumes_them(train):
    alone, apart, resumed = loader(train, 0), loader(train, 2), loader(train, 1)
    expected, state = [list(alone), list(alone)], torch.get_rng_state()
    torch.testing.assert_close(list(apart), expected[0], rtol=0, atol=0)
    for _ in zip(range(4), apart, strict=False):
        saved = apart.state_dict()
    resumed.load_state_dict(saved)
    torch.testing.assert_close(list(resumed), expected[1][4:], rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_large_batches_come_through_whole(train):
    transform = v2.Compose([v2.Resize(300), lambda image: image.flip(0)])
    alone, apart = (train.loader(5, transform=transform, num_workers=n) for n in (0, 2))
    torch.testing.assert_close(list(apart), list(alone), rtol=0, atol=0)


def test_the_steps_run_in_that_many_other_processes(train):
    seen = {int(batch["image"][0]) for batch in loader(train, 2, lambda image: os.getpid())}
    assert len(seen) == 2 and os.getpid() not in seen


def test_fast_steps_need_no_processes(train):
    before = multiprocessing.active_children()
    for _ in loader(train, 2, v2.RandAugment()):
        assert multiprocessing.active_children() == before


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda image: image[9], "<lambda> failed on a.*IndexError"),
        (lambda image: (row for row in image), "cannot be passed between processes"),
        (lambda image: os.kill(os.getpid(), signal.SIGKILL), "lower num_workers"),
    ],
)
def test_a_failure_is_explained_and_counts_no_batch(train, step, message):
    failing = loader(train, 1, step)
    with pytest.raises(shardmill.ShardmillError, match=message):
        list(failing)
    assert failing.state_dict()["position"] == 0


def test_workers_end_when_their_parent_is_killed(path):
    code = """
import os, sys, shardmill
train = shardmill.open_dataset(sys.argv[1])["train"]
for batch in train.loader(transform=lambda image: os.getpid(), num_workers=1):
    print(int(batch["image"]), flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, path], **pipes) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        assert worker.ppid() == parent.pid
        parent.kill()
        parent.stdout.read()  # It ends once the worker, which shares the pipe, has gone.
