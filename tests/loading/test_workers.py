"""`num_workers` runs slow steps in processes, and changes nothing else."""

import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import torch
from PIL import ImageFilter, ImageOps
from torch.utils.data._utils import signal_handling
from torchvision import transforms as v1
from torchvision.transforms import v2

import shardmill
from images.replay import noise
from photos import mixed_files, opened, write_photos
from shardmill.loading.workers import _teams
from support import write


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    columns = {"image": noise((3, 16, 16), rows=60), "label": np.arange(60) % 3}
    return write(tmp_path_factory.mktemp("workers") / "data", {"train": columns})


@pytest.fixture
def train(path):
    before = set(multiprocessing.active_children())
    yield shardmill.open_dataset(path)["train"]
    gc.collect()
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


def test_part_of_a_batch_that_is_kept_stays_as_it_is_while_others_are_dropped(train):
    transform = v2.Compose([v2.Resize(400), lambda image: image.flip(0)])
    alone, apart = (
        [b["image"][1:] for at, b in enumerate(source) if at % 3 == 0]
        for source in (train.loader(3, transform=transform, num_workers=n) for n in (0, 1))
    )
    torch.testing.assert_close(apart, alone, rtol=0, atol=0)


def test_the_steps_run_in_that_many_other_processes(train):
    seen = {int(batch["image"][0]) for batch in loader(train, 2, lambda image: os.getpid())}
    assert len(seen) == 2 and os.getpid() not in seen


def pids(batches):
    return {int(batch["image"][0]) for batch in batches}


def test_processes_serve_each_pass_and_end_with_their_loader(train):
    kept = loader(train, 2, lambda image: os.getpid())
    first = pids(kept)
    assert pids([next(iter(kept))]) < first
    assert pids(kept) == first
    del kept
    assert not any(map(psutil.pid_exists, first))


def test_a_look_inside_a_pass_and_a_pass_cut_short_change_no_batch(train):
    def batches(source):
        seen = [next(iter(source))]
        for number, batch in enumerate(source):
            seen += [batch, next(iter(source))] if number == 2 else [batch]
        return seen + list(source)

    torch.testing.assert_close(batches(loader(train, 2)), batches(loader(train, 0)), rtol=0, atol=0)


@pytest.mark.parametrize("held", [None, threading.Lock(), np.zeros(1 << 22)])
def test_a_step_that_is_changed_between_passes_takes_effect(train, held):
    schedule = {"level": 0, "held": held}
    changing = loader(train, 1, lambda image: schedule["level"])
    for schedule["level"] in (1, 2):
        assert pids(changing) == {schedule["level"]}


def test_processes_that_were_interrupted_between_passes_are_replaced(train):
    kept = loader(train, 1, lambda image: os.getpid())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    (first,) = pids(kept)
    (worker,) = (child for child in multiprocessing.active_children() if child.pid == first)
    os.kill(first, signal.SIGINT)
    worker.join(60)
    assert first not in pids(kept)


def test_a_forked_child_leaves_its_parents_processes_alone(train):
    kept = loader(train, 1, lambda image: os.getpid())
    first = pids(kept)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(pids(kept) == first)
    )
    child.start()
    child.join()
    assert child.exitcode == 0 and pids(kept) == first


def test_a_forked_child_can_start_processes_where_its_parents_were(train):
    """torch lists processes by their owner's address in memory, which the child may use again."""
    kept = loader(train, 1, lambda image: os.getpid())
    pids(kept)
    owners = {id(team.loader._iterator) for team in _teams}
    child = multiprocessing.get_context("fork").Process(
        target=lambda: [signal_handling._set_worker_pids(owner, ()) for owner in owners]
    )
    child.start()
    child.join()
    assert owners and child.exitcode == 0


def smooth(picture):
    return picture.filter(ImageFilter.SMOOTH)


def test_workers_decode_whole_photos_to_the_same_batches(tmp_path):
    files = list(mixed_files().values())
    photos = shardmill.open_dataset(write_photos(tmp_path / "d", files))["train"]
    stock = v1.Compose([smooth, v1.Resize((9, 9)), v1.ToTensor(), v1.Normalize(0.4, 0.3)])
    views = [stock, v2.Compose([v2.RandomHorizontalFlip(), own_step]), lambda x: x.view(-1)]
    alone, apart = (list(photos.loader(4, seed=1, transform=views, num_workers=n)) for n in (0, 2))
    torch.testing.assert_close(apart, alone, rtol=0, atol=0)
    expected = torch.stack([stock(opened(file)) for file in files])
    assert torch.equal(torch.cat([batch["image"][0] for batch in apart]), expected)


def test_a_choice_that_needs_a_picture_in_some_rows_resumes_alike(train):
    step = v2.RandomChoice([ImageOps.mirror, v2.ColorJitter(hue=0.4)], [1, 9])
    whole, resumed = loader(train, 0, step), loader(train, 0, step)
    expected = list(whole)
    resumed.set_epoch(0, skip=4)
    torch.testing.assert_close(list(resumed), expected[4:], rtol=0, atol=0)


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
