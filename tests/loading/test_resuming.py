"""A state is right whenever it is taken, and states that release 0.1 saved still hold."""

import json
import random
import signal
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import shardmill
from shardmill import ShardmillError

RECORDED = Path(__file__).with_name("version_1")
STATES = json.loads((RECORDED / "states.json").read_text())


def rows(batches):
    return [batch["index"].tolist() for batch in batches]


@pytest.mark.parametrize("stop", [0, 3, 5])
def test_a_batch_whose_map_is_interrupted_is_not_counted(train, stop):
    calls = count()

    def interrupted(batch):
        if next(calls) == stop:
            raise KeyboardInterrupt
        return batch

    loader = train.loader(100, map=interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (0, 100 * stop)


@pytest.mark.parametrize("options", [{}, {"as_tuple": True}, {"map": dict}])
def test_a_signal_handler_finds_exactly_the_delivered_batches(train, options):
    loader, delivered, found = train.loader(1, True, columns=["index"], **options), 0, []
    list(loader), loader.state_dict(), loader.set_epoch(0)

    def handler(*_):
        state = loader.state_dict()
        found.append(state["epoch"] * len(train) + state["position"] - delivered)
        if len(found) < 300:
            signal.setitimer(signal.ITIMER_REAL, 1e-4)

    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-4)
        while len(found) < 300:
            for _ in loader:
                delivered += 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert set(found) == {0}


def test_a_look_loses_neither_a_resumed_epoch_nor_the_state_of_a_running_one(train):
    first, second = (train.loader(100, True, seed=0, columns=["index"]) for _ in range(2))
    running = iter(first)
    next(running), next(running), next(iter(first))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    assert rows(second) == rows(running) != []


def test_the_draws_of_map_follow_from_the_seed_and_leave_the_users_streams_alone(train):
    def mixed(batch):
        images, labels = v2.MixUp(num_classes=3)(batch["image"].float(), batch["label"])
        return [images.sum().item(), labels.sum(0).tolist(), np.random.randn(), random.random()]

    def make(seed=0, **options):
        return train.loader(100, seed=seed, map=mixed, **options)

    def streams(between):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        return [(torch.rand(1).item(), np.random.randn(), random.gauss()) for _ in between]

    unbroken, broken, resumed = make(), make(), make(None)
    epochs = [list(unbroken), list(unbroken)]
    assert list(islice(broken, 2)) == epochs[0][:2]
    resumed.load_state_dict(broken.state_dict())
    assert [list(resumed), list(resumed)] == [epochs[0][2:], epochs[1]]
    assert streams(make()) == streams(range(6))
    others = [make(1), *(make(2, rank=rank, world_size=2) for rank in range(2))]
    draws = [batch[2] for batches in epochs + others for batch in batches]
    assert len(set(draws)) == len(draws) == 24
    assert list(make(None)) != list(make(None))


def recorded_loader(case):
    train = shardmill.open_dataset(RECORDED / "data")["train"]
    views = {"all": train, "part": train.subsample(0.5, 1), "windows": train.windows(3, 1, 2)}
    views |= {"both": train + train[:9], "fit": train.random_split([0.8, 0.2], 3, True)[0]}
    return views[case["view"]].loader(columns=["index", "features"], **case["options"])


@pytest.mark.parametrize("name", [name for name in STATES if "changed" not in name])
def test_a_state_of_release_0_1_resumes_as_it_did(name):
    loader = recorded_loader(STATES[name])
    loader.load_state_dict(STATES[name]["state"])
    assert [rows(loader), rows(loader)] == STATES[name]["batches"]


@pytest.mark.parametrize("name", [name for name in STATES if "changed" in name])
def test_a_state_of_release_0_1_whose_order_has_changed_is_refused(name):
    with pytest.raises(ShardmillError, match="another way"):
        recorded_loader(STATES[name]).load_state_dict(STATES[name]["state"])
