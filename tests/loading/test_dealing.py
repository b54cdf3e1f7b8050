"""Streamed ranks read blocks of their own, mix them well, and hand an epoch on to other ranks."""

import json
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from benchmarks.mixing import Simulated, measure
from shardmill import ShardmillError
from shardmill.loading.derived.mixed import MixedTable
from shardmill.loading.orders import shuffling
from shardmill.loading.orders.dealing import ALONE, redealt
from shardmill.loading.orders.order import Order
from shardmill.loading.ranks import Ranks
from shardmill.loading.settings import Settings
from shardmill.loading.view import View

STREAMED = {"shuffle": True, "seed": 3, "stream_above": 0, "columns": ["index"], "uneven": True}
SMALL, PHOTO = 3072, 110_000


def loaders(split, world, state=None, size=4, **options):
    options = STREAMED | {"window": 20_000} | options
    group = [split.loader(size, rank=rank, world_size=world, **options) for rank in range(world)]
    for loader in group if state else []:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return group


def taken(group, steps=None):
    return [[batch["index"].tolist() for batch in islice(loader, steps)] for loader in group]


def flat(ranks):
    return [row for batches in ranks for batch in batches for row in batch]


@pytest.mark.parametrize("ranks", [1, 2, 3, 6, 7, 8, 32, 64])
@pytest.mark.parametrize("row_bytes", [SMALL, PHOTO])
def test_every_batch_of_100_gb_sorted_by_class_is_mixed_and_ranks_read_their_share(
    ranks, row_bytes
):
    found = measure(ranks, row_bytes, windows=2)
    assert found.least_classes >= 150 and found.read < 1.05 and found.held < 300e6


@pytest.mark.parametrize(("before", "ranks"), [(1, 8), (8, 32), (32, 3), (7, 8)])
def test_the_rest_of_an_epoch_is_as_well_mixed_on_other_ranks(before, ranks):
    found = measure(ranks, PHOTO, start=1000 * 256, before=((0, before),), windows=1000)
    assert found.least_classes >= 150 and found.read < 1.3 and found.held < 700e6


def test_few_rows_left_by_many_ranks_do_not_bring_all_their_windows_in_at_once():
    rows = int(100e9) // SMALL
    assert measure(1, start=rows - 64 * 2000, before=((0, 64),)).held < 700e6


@pytest.mark.parametrize("ranks", [1, 7, 32])
def test_a_mixture_ends_as_well_mixed_as_it_starts_and_ranks_share_no_blocks(ranks):
    sources = [View(Simulated(size, PHOTO)) for size in (60e9, 30e9, 9e9)]
    table = MixedTable(sources, [0.5, 0.3, 0.2], 900_000)
    order = Order(View(table), Settings(256, shuffle=True), np.asarray)
    everything, read = [], 0
    for own in (Ranks(rank, ranks) for rank in range(ranks)):
        epoch = order.epoch(0, 0, 0, own, order.history(ALONE, 0, own))
        places = epoch.places(epoch.steps.batches(0, epoch.steps.count)[0])
        everything.append(places)
        classes, origins = np.empty_like(places), np.empty_like(places)
        for source, where, draws in table.weave.deal(places):
            rows, stored = table.strands[source].rows(draws), sources[source].table
            classes[where], origins[where] = rows * 1000 // stored.rows + 1000 * source, source
            if source == 2:  # Two laps and a part, each of which a rank reads its share of.
                blocks = stored.block_edges.searchsorted(rows, "right")
                read += len(np.unique(blocks[draws < stored.rows])) / len(stored.block_edges)
        batches = np.sort(classes[: len(places) // 256 * 256].reshape(-1, 256))
        assert (np.diff(batches) > 0).sum(1).min() >= 150
        assert np.ptp(np.cumsum((origins == 0) - 0.5)) < 3
    assert read < 1.05
    assert np.array_equal(np.sort(np.concatenate(everything)), np.arange(table.rows))


@given(st.integers(1, 300), st.lists(st.tuples(st.floats(0, 1), st.integers(1, 40)), max_size=6))
def test_new_ranks_get_just_the_positions_that_are_left(rows, changes):
    history, positions = ((0, 3),), np.arange(rows)
    for share, ranks in sorted(changes):
        start, earlier = int(share * rows), redealt(positions, rows, history)
        history += ((start, ranks),)
        later = redealt(positions, rows, history)
        assert np.array_equal(later[:start], earlier[:start])
        assert np.array_equal(np.sort(later), positions)


@pytest.mark.parametrize("kind", ["all", "part", "mixture", "weighted"])
@settings(max_examples=8)
@given(
    turns=st.lists(st.tuples(st.integers(1, 7), st.integers(1, 9), st.integers(0, 2)), max_size=4),
    last=st.integers(1, 7),
    window=st.sampled_from([3000, 9000, 50_000, 10**6]),
)
def test_resuming_again_and_again_on_other_ranks_gives_each_row_once(
    train, kind, turns, last, window
):
    split, options = train, {"window": window}
    if kind == "part":
        split = train[::-1][:550]
    elif kind == "mixture":
        split = shardmill.mix([train, train[:70]], [2, 1], 900)
    elif kind == "weighted":
        options["weights"] = np.arange(600) % 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shuffling, "_TRIFLE", 0)
        seen, state = [], None
        for world, size, steps in turns:
            group = loaders(split, world, state, size, **options)
            seen += flat(taken(group, steps))
            state = group[0].state_dict()
            assert all(loader.state_dict() == state for loader in group)
        rest = taken(loaders(split, last, state, **options))
        assert sorted(seen + flat(rest)) == sorted(flat(taken(loaders(split, 1, **options))))
        # Stopping once more on the same ranks changes no batch.
        group = loaders(split, last, state, **options)
        taken(group, 2)
        again = taken(loaders(split, last, group[0].state_dict(), **options))
        assert again == [batches[2:] for batches in rest]


def test_the_next_epoch_forgets_the_ranks_of_the_last(train):
    first = loaders(train, 3)
    taken(first, 5)
    second = loaders(train, 2, first[0].state_dict())
    taken(second, 5)
    state = second[0].state_dict()
    assert (state["ranks_from_0"], state["ranks_from_60"], len(state)) == (3, 2, 8)
    third = loaders(train, 4, state)
    taken(third)
    assert len(third[0].state_dict()) == 6
    assert taken(third) == taken(loaders(train, 4, epoch=1))


def test_a_state_that_has_lost_or_changed_its_ranks_is_refused(train):
    group = loaders(train, 3)
    taken(group, 5)
    state = group[0].state_dict()
    lost = {name: number for name, number in state.items() if name != "ranks_from_0"}
    for broken in lost, state | {"ranks_from_0": 2}, state | {"ranks_from_7": 2}:
        with pytest.raises(ShardmillError, match="all of its entries"):
            loaders(train, 3, broken)


def test_a_rank_with_few_blocks_mixes_parts_of_more(train):
    edges = train.table.block_edges
    for batches in taken(loaders(train, 16, size=37, window=100_000), 1):
        assert len(np.unique(edges.searchsorted(batches[0], "right"))) > 2 * len(edges) / 16


def test_the_order_of_streamed_ranks_is_pinned(train):
    group = loaders(train, 3)
    first = taken(group, 2)[1][1]
    second = taken(loaders(train, 2, group[0].state_dict()), 1)[1][0]
    assert (first, second) == ([87, 192, 303, 552], [366, 359, 488, 159])
