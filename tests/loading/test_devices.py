"""The way to a device, on a stand-in. tests/gpu has the same for a real GPU."""

import ast
import inspect
import threading
from concurrent.futures import Future
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import shardmill
from cuda_stand_in import Machine, Stream
from shardmill.loading import feed, transfer
from support import write

CONVERT = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])]
FAST = v2.Compose([v2.RandomCrop(8, padding=2), *CONVERT])
SYNCHRONISERS = ["record_event", "wait_event", "record_stream"]


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(feed, "CHUNK_BYTES", 100_000)
    transfer._side_stream.cache_clear()
    yield Machine().install(monkeypatch)
    transfer._side_stream.cache_clear()


@pytest.fixture
def instant_workers(monkeypatch):
    """Workers that are always as far ahead as they may be."""

    def submit(function, *args, **kwargs):
        future = Future()
        future.set_result(function(*args, **kwargs))
        return future

    monkeypatch.setattr(feed.threads, "cores", lambda: 8)
    monkeypatch.setattr(feed.threads, "pool", lambda *_: SimpleNamespace(submit=submit, map=map))


def make(train, device, transform=FAST, **options):
    return train.loader(32, True, seed=0, transform=transform, device=device, **options)


def step(batch):
    """As a model does, it queues work and lets go of the batch before that work has run."""
    return {key: value.clone() for key, value in batch.items()}


def assert_same(batches, expected):
    arrived = [{key: value.cpu() for key, value in batch.items()} for batch in batches]
    torch.testing.assert_close(arrived, list(expected), rtol=0, atol=1e-6)


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transform": None},
        {"transform": v2.Compose([v2.RandomInvert(), *CONVERT])},
        {"batching": "buckets", "one_hot": True},
        {"stream_above": 0, "window": 60_000},
    ],
    ids=["fast", "plain", "slow", "buckets", "windowed"],
)
def test_a_model_reads_what_the_cpu_would_give(train, machine, device, options):
    results = [step(batch) for batch in make(train, device, **options)]
    assert {value.device.type for batch in results for value in batch.values()} == {device}
    assert_same(results, make(train, "cpu", **options))


def test_a_consumer_may_change_streams_at_every_batch(train, machine, instant_workers):
    batches, results = iter(loader := make(train, "cuda")), []
    streams = [Stream("cuda:0") for _ in range(3)]
    for stream, _ in zip(cycle(streams), range(len(loader))):
        with torch.cuda.stream(stream):
            results.append(step(next(batches)))
    del batches
    for stream in reversed(streams):
        stream.synchronize()
    assert_same(results, make(train, "cpu"))


@pytest.mark.parametrize("call", SYNCHRONISERS)
def test_the_stand_in_notices_any_missing_synchronisation(train, machine, monkeypatch, call):
    def calls(tree):
        statements = (node for node in ast.walk(tree) if isinstance(node, ast.Expr | ast.Assign))
        return [node for node in statements if f".{call}(" in ast.unparse(node)]

    source = inspect.getsource(transfer)
    assert calls(ast.parse(source))
    for number in range(len(calls(ast.parse(source)))):
        calls(tree := ast.parse(source))[number].value = ast.Constant(None)
        mutant = {"__name__": transfer.__name__}
        exec(compile(ast.fix_missing_locations(tree), "mutant", "exec"), mutant)
        monkeypatch.setattr(feed, "Transfer", mutant["Transfer"])
        with pytest.raises(AssertionError, match=r"not close|not equal"):
            assert_same([step(batch) for batch in make(train, "cuda")], make(train, "cpu"))


def test_the_next_chunk_crosses_beside_the_model(train, machine, instant_workers, monkeypatch):
    monkeypatch.setattr(feed, "CHUNK_BYTES", 1)
    batches = iter(train.loader(300, columns=["image"], device="cuda"))
    next(batches)
    assert len(machine.copies) == 2
    for stream, went_on in machine.copies:
        assert went_on and stream is not torch.cuda.current_stream()


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"device": "cpu", "pin_memory": True}])
def test_the_gpu_is_the_current_one_at_the_first_batch(train, machine, options):
    loader = make(train, **options)
    assert len(loader) and loader.state_dict() and not machine.started
    for number in (3, 1):
        machine.contexts.clear()
        torch.cuda.set_device(number)
        for value in (value for batch in loader for value in batch.values()):
            assert value.device.index == number if value.is_cuda else value.is_pinned()
        assert machine.contexts == {number}


@pytest.mark.parametrize("transform", [FAST, v2.RandomInvert()], ids=["fast", "slow"])
def test_a_named_gpu_is_the_only_one_opened(train, machine, transform):
    assert all(batch["image"].device.index == 2 for batch in make(train, "cuda:2", transform))
    assert machine.contexts == {2}
    with pytest.raises(shardmill.ShardmillError, match="no cuda:4 among 4"):
        make(train, "cuda:4")


def test_a_gpu_whose_driver_does_not_start_means_the_cpu(train, machine, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="No GPU"):
        assert_same(list(make(train, "cuda")), make(train, "cpu"))


@pytest.mark.parametrize("budget", [1 << 20, 2 << 20])
def test_read_ahead_counts_the_devices_bytes(
    tmp_path, machine, instant_workers, monkeypatch, budget
):
    monkeypatch.setattr(feed, "AHEAD_BYTES", budget)
    images = {"image": np.zeros((200, 3, 96, 96), np.uint8)}
    split = shardmill.open_dataset(write(tmp_path / "d", {"train": images}))["train"]
    for batch in split.loader(10, transform=v2.Compose(CONVERT), device="cuda"):
        assert machine.allocated - batch["image"].nbytes <= budget


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_lengths_stay_where_packing_takes_them(train, machine, device):
    batch = next(iter(make(train, device, lengths=True)))
    assert batch["input_ids"].device.type == device
    assert batch["input_ids_lengths"].device.type == "cpu"
    packed = torch.nn.utils.rnn.pack_padded_sequence(
        batch["input_ids"].cpu(), batch["input_ids_lengths"], True, enforce_sorted=False
    )
    assert len(packed.data) == batch["attention_mask"].cpu().sum()


@pytest.mark.parametrize("transform", [FAST, v2.RandomInvert()], ids=["fast", "slow"])
def test_other_devices_get_blocking_copies_in_the_consumers_thread(train, machine, transform):
    assert list(make(train, "mps", transform))
    assert machine.threads == {threading.current_thread()}
    assert not any(went_on for _, went_on in machine.copies)
    assert not machine.started


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"device": "cpu", "pin_memory": True}])
def test_kept_batches_do_not_keep_their_chunks(train, machine, monkeypatch, options):
    monkeypatch.setattr(transfer, "SHARED_BYTES", 200_000)
    monkeypatch.setattr(transfer, "_NEGLIGIBLE_BYTES", 64 << 10)
    loader = train.loader(1, columns=["image"], transform=v2.Resize(16), **options)
    kept = [next(iter(loader))["image"] for _ in range(30)]
    assert sum(image.untyped_storage().nbytes() for image in kept) < 350_000
    assert all(image.is_cuda or image.is_pinned() for image in kept)
    assert all(torch.equal(image.cpu(), kept[0].cpu()) for image in kept)
