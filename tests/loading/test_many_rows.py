"""Choosing and batching rows without memory for each, tried on few rows with low thresholds."""

import tracemalloc
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.loading import permutation, rows, view
from shardmill.loading.lengths import pools
from shardmill.loading.selection import deal_rows
from shardmill.store.tables.stored import StoredTable


@pytest.fixture
def on_demand(monkeypatch):
    def switch():
        monkeypatch.setattr(rows, "MOST_LISTED", 5)
        monkeypatch.setattr(rows, "MOST_MARKS", 50)
        monkeypatch.setattr(view, "_LONG_SLICE", 5)

    return switch


@given(st.integers(1, 5000), st.data())
@settings(derandomize=True, deadline=None, max_examples=60)
def test_rows_on_demand_answer_as_their_array_does(size, data):
    start = data.draw(st.integers(0, size - 1))
    stop, step = data.draw(st.integers(start + 1, size)), data.draw(st.integers(1, 9))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "MOST_MARKS", data.draw(st.sampled_from([3, 100, 10_000])))
        drawn = rows.Drawn(7, size, start, stop)
    listed = np.sort(permutation.shuffled(7, size)[start:stop])
    spread = np.asarray(rows.Spread(size, stop))
    assert len(spread) == stop and (np.diff(spread, prepend=-1, append=size) > 0).all()
    for numbers, array in [
        (drawn, listed),
        (rows.AllBut(size, np.setdiff1d(np.arange(size), listed)), listed),
        (rows.Stride(range(start, stop, step)), np.arange(start, stop, step)),
        (rows.Nested(drawn, rows.Stride(range(0, len(drawn), step))), listed[::step]),
        (rows.Spread(size, stop), spread),
    ]:
        places, limits = permutation.shuffled(1, len(array)), np.arange(size + 1)
        assert np.array_equal(numbers, array) and np.array_equal(numbers[places], array[places])
        assert np.array_equal(numbers.searchsorted(limits), array.searchsorted(limits))


def test_choices_orders_and_states_are_those_of_listed_rows(train, on_demand):
    def outcomes():
        for split in (
            train[7:590:2],
            train.subsample(0.4)[9:],
            train.random_split([1, 598, 1])[1],
            *train[3:].random_split([0.8, 0.2]),
        ):
            loader = split.loader(8, True, seed=0, columns=["index"], stream_above=0, window=20_000)
            order = torch.cat([batch["index"] for batch in loader]).tolist()
            yield split.indices.tolist(), order, loader.state_dict(), split[4]["label"].item()

    listed = list(outcomes())
    on_demand()
    assert list(outcomes()) == listed
    dealt = deal_rows(np.array([500, 100]), shardmill.base.keys.key(0, "parts"), None)
    assert np.array_equal(train.random_split([500, 100])[1].indices, np.flatnonzero(dealt))


def test_choosing_from_a_billion_rows_takes_little_memory(train):
    table = StoredTable(train.table.parts)
    table.rows = 10**9
    huge = shardmill.Split(table)
    tracemalloc.start()
    for split in huge.subsample(0.0001), huge[5:], *huge.random_split([0.9999, 0.0001]):
        assert 0.99e9 < split.indices_at(np.array([len(split) - 1]))[0] < 1e9
        assert split.fingerprint != huge.fingerprint
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "mode",
    [
        {"batch_size": 7, "batching": "buckets"},
        {"batch_size": 7, "batching": "exact"},
        {"max_tokens": 400},
    ],
)
def test_pools_give_every_row_once_in_equal_steps_and_resume(train, monkeypatch, mode, shuffle):
    def loader(**ranks):
        return train.loader(shuffle=shuffle, seed=0, columns=["index", "input_ids"], **mode | ranks)

    def indices(batches):
        return [index for batch in batches for index in batch["index"].tolist()]

    unpooled = loader().state_dict()
    monkeypatch.setattr(pools, "MOST_UNPOOLED", 0)
    monkeypatch.setattr(pools, "POOL_ROWS", 130)
    with pytest.raises(shardmill.ShardmillError, match="another way"):
        loader().load_state_dict(unpooled)
    whole = loader()
    first, second = list(whole), list(whole)
    assert len(first) == len(second) == len(whole)
    assert sorted(indices(first)) == sorted(indices(second)) == [*range(len(train))]
    assert (indices(first) != indices(second)) == shuffle
    masks = [batch["attention_mask"] for batch in first]
    assert sum(map(torch.sum, masks)) > 0.9 * sum(map(torch.numel, masks))
    assert max(map(torch.numel, masks)) <= mode.get("max_tokens", 7 * 90)

    stopped = loader()
    seen, ranks = indices(islice(stopped, 30)), [loader(rank=n, world_size=5) for n in range(5)]
    for rank in ranks:
        rank.load_state_dict(stopped.state_dict())
    steps = list(zip(*ranks, strict=True))
    assert seen + indices(batch for step in steps for batch in step) == indices(first)
