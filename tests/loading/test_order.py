import json
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torchvision.transforms import v2

import shardmill
import support
from shardmill import ShardmillError
from shardmill.loading import feed, permutation

MODES = {
    "stored": {},
    "shuffled": {"shuffle": True},
    "streamed": {"stream_above": 0, "window": 20_000},
    "windowed": {"shuffle": True, "stream_above": 0, "window": 40_000},
    "one window": {"shuffle": True, "stream_above": 0, "window": 170_000},
    "one block": {"shuffle": True, "stream_above": 0, "window": 2_000},
    "sorted": {"batching": "buckets"},
    "buckets": {"shuffle": True, "batching": "buckets"},
    "windowed buckets": {"shuffle": True, "batching": "buckets", "stream_above": 0, "window": 9999},
    "exact": {"shuffle": True, "batching": "exact"},
    "tokens": {"shuffle": True, "max_tokens": 300},
}


def indices(batches):
    return [batch["index"].tolist() for batch in batches]


def flat(batches):
    return [row for batch in batches for row in batch]


def loaders(split, world, **options):
    options = {"seed": 5, "columns": ["index", "input_ids"], **options}
    return [split.loader(rank=rank, world_size=world, **options) for rank in range(world)]


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=60)
@given(
    rows=st.integers(0, 40) | st.integers(0, 600),
    size=st.integers(1, 9) | st.integers(1, 200),
    worlds=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    stop=st.floats(0, 1),
    uneven=st.booleans(),
)
def test_every_row_comes_once_over_any_ranks_and_resume(
    train, mode, rows, size, worlds, stop, uneven
):
    split = train.subset(np.random.default_rng(rows).permutation(len(train))[:rows])
    options = {"batch_size": size, "uneven": uneven, **MODES[mode]}

    def run(group, left):
        """Each rank's batches, or None where there is provably no way to take equal steps."""
        try:
            passes = [indices(loader) for loader in group]
        except ShardmillError as error:
            assert not uneven and "drop_last" in str(error) and "uneven" in str(error)
            loose = loaders(split, len(group), **options | {"uneven": True})
            for one, other in zip(loose, group, strict=True):
                one.load_state_dict(other.state_dict())
            assert max(len(indices(loader)) for loader in loose) * len(group) > left
            return None
        counts = [len(batches) for batches in passes]
        assert max(counts) - min(counts) <= uneven
        assert all(0 < len(batch) <= size for batches in passes for batch in batches)
        return passes

    group = loaders(split, worlds[0], **options)
    if (unbroken := run(group, rows)) is None:
        return
    assert sorted(flat(flat(unbroken))) == sorted(split.indices)
    assert [len(loader) for loader in group] == [len(batches) for batches in unbroken]

    steps = round(stop * min(map(len, unbroken)))
    group = loaders(split, worlds[0], **options)
    seen = flat(flat([indices(islice(loader, steps)) for loader in group]))
    state = json.loads(json.dumps(group[0].state_dict()))
    assert all(loader.state_dict() == state for loader in group)
    for world in worlds:
        group = loaders(split, world, **options)
        for loader in group:
            loader.load_state_dict(state)
        rest = run(group, rows - len(seen))
        if world == worlds[0]:
            assert rest == [batches[steps:] for batches in unbroken]
        if rest is not None:
            assert sorted(seen + flat(flat(rest))) == sorted(split.indices)


@pytest.mark.parametrize("mode", ["shuffled", "windowed", "tokens"])
def test_resuming_at_every_step_gives_the_same_batches_and_draws(train, mode):
    def make(**seed):
        transform = v2.Compose([v2.RandomCrop(8, padding=2), v2.RandomHorizontalFlip()])
        return train[::9].loader(8, transform=transform, **MODES[mode], **seed)

    def images(batches):
        return [batch["image"].tolist() for batch in batches]

    unbroken = make(seed=1)
    epochs = [images(unbroken) for _ in range(3)]
    for step in range(len(epochs[0]) + 1):
        first, second, skipping = make(seed=1), make(), make(seed=1)
        assert images(islice(first, step)) == epochs[0][:step]
        second.load_state_dict(first.state_dict())
        second.set_epoch(0)
        assert [images(second) for _ in range(3)] == [epochs[0][step:], *epochs[1:]]
        skipping.set_epoch(1, skip=step)
        assert images(skipping) == epochs[1][step:]


def test_a_pass_begins_at_its_first_batch_and_each_is_the_next_epoch(train):
    def make(**options):
        return train.loader(50, True, seed=0, columns=["index"], **options)

    epochs = [indices(make(epoch=epoch)) for epoch in range(4)]
    assert len({str(epoch) for epoch in epochs}) == 4
    loader = make()
    iter(loader), len(loader)
    assert indices(islice(loader, 2)) == epochs[0][:2]
    assert indices(loader) == epochs[1]
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    assert indices(resumed) == epochs[2]
    loader.set_epoch(0)
    assert indices(loader) == epochs[0]


def test_neighbouring_seeds_and_epochs_share_no_order(train):
    options = [{"seed": seed, "epoch": epoch} for seed in range(4) for epoch in range(4)]
    orders = {str(indices(train.loader(600, True, columns=["index"], **o))) for o in options}
    assert len(orders) == 16


def test_no_seed_draws_one_from_torch_and_a_seed_touches_no_global_state(train):
    def rounds(**seed):
        return [indices(train.loader(600, True, columns=["index"], **seed)) for _ in range(2)]

    torch.manual_seed(3)
    first = rounds()
    torch.manual_seed(3)
    assert rounds() == first and first[0] != first[1]
    before = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    rounds(seed=0)
    after = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    assert before == after


def test_the_order_for_a_seed_is_pinned(train):
    def start(mode):
        return indices(loaders(train, 1, batch_size=6, **MODES[mode])[0])[0]

    assert start("shuffled") == [383, 65, 431, 373, 412, 115]
    assert start("windowed") == [466, 321, 308, 329, 184, 381]
    assert start("buckets") == [315, 446, 65, 365, 287, 206]


@pytest.mark.parametrize("size", [3, 4, 5])
def test_all_orders_of_a_few_rows_are_equally_likely(size):
    seen = Counter(tuple(permutation.shuffled(seed, size)) for seed in range(6000))
    assert len(seen) == np.prod(range(1, size + 1))
    assert stats.chisquare(list(seen.values())).pvalue > 0.001


@pytest.mark.parametrize("size", [1025, 60_000])
def test_neighbours_in_a_shuffle_are_unrelated(size):
    orders = np.array([permutation.shuffled(seed, size) for seed in range(600_000 // size)])
    cells = (orders[:, :-1] * 16 // size) * 16 + orders[:, 1:] * 16 // size
    expected = np.outer(*[np.bincount(np.arange(size) * 16 // size)] * 2).ravel() / size**2
    assert stats.chisquare(np.bincount(cells.ravel()), expected * cells.size).pvalue > 0.001


def test_a_window_mixes_rows_that_are_sorted_by_label(store, tmp_path):
    labels = np.repeat(np.arange(10), 5000)
    columns = {"features": np.zeros((len(labels), 30), np.float32), "label": labels}
    split = shardmill.open_dataset(store(tmp_path / "d", columns, shard_size=1 << 20))["train"]
    loader = split.loader(100, True, seed=0, stream_above=0, window=192 * 2048, columns=["label"])
    assert np.mean([len(batch["label"].unique()) for batch in loader]) > 9.9


@pytest.mark.parametrize("mode", ["shuffled", "windowed"])
def test_threads_and_chunk_sizes_change_nothing(train, mode, monkeypatch):
    def run():
        transform = v2.Compose([v2.RandomCrop(8, padding=3), v2.RandomRotation(30)])
        loader = train.loader(16, seed=2, transform=transform, **MODES[mode])
        return [{key: value.tolist() for key, value in batch.items()} for batch in loader]

    expected = run()
    monkeypatch.setattr(feed, "CHUNK_BYTES", 1)
    monkeypatch.setattr(feed.threads, "cores", lambda: 5)
    assert run() == expected


def test_identical_images_get_other_draws_in_each_row_and_epoch(tmp_path):
    image = np.arange(256, dtype=np.uint8).reshape(1, 1, 16, 16)
    path = support.write(tmp_path / "d", {"train": {"image": image.repeat(64, 0)}})
    loader = shardmill.open_dataset(path)["train"].loader(64, transform=v2.RandomCrop(2))
    corners = [next(iter(loader))["image"][:, 0, 0, 0] for _ in range(2)]
    assert len(corners[0].unique()) > 45 and (corners[0] != corners[1]).sum() > 55


def test_21_rows_on_two_ranks(train):
    assert [list(map(len, indices(each))) for each in loaders(train[:21], 2, batch_size=5)] == [
        [5, 5, 1],
        [5, 4, 1],
    ]
    with pytest.raises(ShardmillError, match=r"drop_last.*uneven"):
        next(iter(loaders(train[:21], 2, batch_size=1)[0]))


@pytest.mark.parametrize("mode", ["shuffled", "buckets"])
def test_drop_last_gives_full_steps_and_drops_other_rows_each_epoch(train, mode):
    group = loaders(train, 3, batch_size=16, drop_last=True, **MODES[mode])
    epochs = [flat([indices(loader) for loader in group]) for _ in range(6)]
    assert all(len(batch) == 16 for batches in epochs for batch in batches)
    assert all(len(set(flat(batches))) == 600 // 48 * 48 for batches in epochs)
    assert len(set(flat(flat(epochs)))) == 600


@pytest.mark.parametrize("mode", ["buckets", "exact", "tokens"])
def test_batches_by_length_pad_little_and_change_each_epoch(train, mode):
    (loader,) = loaders(train, 1, batch_size=None if mode == "tokens" else 4, **MODES[mode])
    first, second = list(loader), list(loader)
    assert len(first) == len(second) == len(loader)
    assert set(map(frozenset, indices(first))) != set(map(frozenset, indices(second)))
    masks = [batch["attention_mask"] for batch in first]
    filled = sum(mask.sum() for mask in masks) / sum(mask.numel() for mask in masks)
    assert filled == 1 if mode == "exact" else filled > 0.96
    assert max(mask.numel() for mask in masks) <= 300 or mode != "tokens"
    widths = [mask.shape[1] for mask in masks]
    assert abs(stats.spearmanr(widths, range(len(widths))).statistic) < 0.3


def test_a_budget_counts_padding_and_refuses_a_row_that_cannot_fit(train):
    batches = train.loader(max_tokens=400, pad_multiple=16, min_length=20)
    assert max(batch["input_ids"].numel() for batch in batches) <= 400
    with pytest.raises(ShardmillError, match=r"Row \d+ needs 89 tokens"):
        len(train.loader(max_tokens=88))


@pytest.mark.parametrize("mode", ["stored", "windowed", "buckets"])
def test_weighted_sampling_follows_the_weights(train, mode):
    labels = train.column("label")
    group = loaders(train, 2, batch_size=32, weights="balanced", **MODES[mode])
    drawn = flat(flat([indices(loader) for loader in group]))
    assert np.abs(np.bincount(labels[drawn]) - 200).max() <= 1
    weights = np.zeros(600)
    weights[[3, 599]] = 1, 3
    (loader,) = loaders(train, 1, batch_size=32, weights=weights, **MODES[mode])
    assert Counter(flat(indices(loader))) == {3: 150, 599: 450}


@pytest.mark.parametrize("weights", [[1, 2], [0] * 600, [-1] + [1] * 599, [np.nan] * 600, "even"])
def test_bad_weights_are_refused(train, weights):
    with pytest.raises(ShardmillError, match="weights"):
        len(train.loader(weights=weights))


def test_state_from_other_data_or_another_order_is_refused(train, store, source, tmp_path):
    state = train.loader(8, True).state_dict()
    changed = store(tmp_path / "d", source | {"label": source["label"][::-1].copy()})
    for other in (train[1:], train[::-1], shardmill.open_dataset(changed)["train"]):
        with pytest.raises(ShardmillError, match="other rows"):
            other.loader(8, True).load_state_dict(state)
    for mode in ("stored", "windowed", "buckets"):
        with pytest.raises(ShardmillError, match="another way"):
            train.loader(8, **MODES[mode]).load_state_dict(state)
    for broken in ({}, state | {"position": 601}, state | {"epoch": "1"}):
        with pytest.raises(ShardmillError):
            train.loader(8, True).load_state_dict(broken)


def test_ranks_with_no_process_group_need_a_seed(train):
    with pytest.raises(ShardmillError, match="same seed"):
        train.loader(8, True, rank=0, world_size=2)


@pytest.mark.parametrize("mode", ["tokens", "exact", "buckets"])
@settings(max_examples=15)
@given(rows=st.integers(1, 600), power=st.integers(0, 40), size=st.integers(2, 40))
def test_weighted_batches_by_length_are_as_many_in_each_epoch(train, mode, rows, power, size):
    weights = np.random.default_rng(rows).random(rows) ** power
    (loader,) = loaders(train[:rows], 1, batch_size=size, weights=weights, **MODES[mode])
    steps, lengths = len(loader), train.table.lengths("input_ids")
    for _ in range(5):
        batches = indices(loader)
        assert (
            len(batches) == steps and 0 < min(map(len, batches)) <= max(map(len, batches)) <= size
        )
        counts = np.bincount(flat(batches), minlength=rows)
        assert counts.sum() == rows and np.abs(counts - weights / weights.sum() * rows).max() < 2
        assert mode != "tokens" or all(len(b) * lengths[b].max() <= 300 for b in batches)
        assert mode != "exact" or all(np.ptp(lengths[b]) == 0 for b in batches)
