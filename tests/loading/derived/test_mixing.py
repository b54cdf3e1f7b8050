import pickle
import tracemalloc
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms import v2

import shardmill
import support
from shardmill.loading.derived.weave import Weave

SIZES, WEIGHTS = (900, 70, 3000), [0.5, 0.2, 0.3]
ORDERS = {
    "stored": {},
    "shuffled": {"shuffle": True},
    "streamed": {"shuffle": True, "stream_above": 0, "window": 30_000},
}


@pytest.fixture(scope="module")
def sources(documents):
    """A row starts with its source and its number."""
    return [
        documents([[source, row, *[9] * (row % 5)] for row in range(size)], dtype=dtype)
        for source, (size, dtype) in enumerate(zip(SIZES, ["u2", "i4", "u4"], strict=True))
    ]


def drawn(loader):
    """The index, the source and the source's row at each position."""
    rows = [torch.column_stack([b["index"], b["source"], b["input_ids"][:, :2]]) for b in loader]
    index, source, stored, row = torch.cat(rows).numpy().T
    assert np.array_equal(source, stored)
    return index, source, row


def loader(split, size=16, **options):
    return split.loader(size, seed=0, columns=["index", "source", "input_ids"], **options)


@given(st.lists(st.floats(0, 100), min_size=1, max_size=9).filter(any), st.integers(0, 10**14))
@settings(derandomize=True, deadline=None)
def test_any_stretch_has_the_weights_and_can_be_undone(weights, start):
    weave, rows, seen = Weave(weights), np.arange(start, start + 500), 0
    shares = {source: weight / sum(weights) for source, weight in enumerate(weights)}
    for source, where, draws in weave.deal(rows):
        assert np.array_equal(weave.rows(source, draws), rows[where])
        assert draws.tolist() == [*range(*(weave.count(source, n) for n in (start, start + 500)))]
        excess = np.bincount(where + 1, minlength=501).cumsum() - np.arange(501) * shares[source]
        assert np.ptp(excess) < (2 if len(weights) == 2 else 4)
        seen += len(where)
    assert seen == 500


@pytest.mark.parametrize("order", ORDERS)
def test_an_epoch_keeps_the_proportions_and_repeats_only_after_a_lap(sources, order):
    both = pickle.loads(pickle.dumps(shardmill.mix(sources, WEIGHTS, 4000)))
    batches = loader(both, **ORDERS[order])
    index, source, row = drawn(batches)
    assert sorted(index) == [*range(4000)]
    assert (index.tolist() == drawn(batches)[0].tolist()) == (order == "stored")
    for number, (size, weight) in enumerate(zip(SIZES, WEIGHTS, strict=True)):
        assert np.ptp(np.cumsum((source == number) - weight)) < 3
        own = row[source == number]
        laps = np.split(own, range(size, len(own), size))
        assert all(len(set(lap)) == len(lap) for lap in laps)
        assert (np.diff(laps[0]) > 0).all() == (order == "stored")


def test_a_source_that_is_not_used_up_gives_rows_from_all_over(sources):
    row = drawn(loader(shardmill.mix(sources, [0, 0, 1], 1500)))[2]
    assert np.bincount(row // 300).tolist() == [150] * 10 and 0.4 < (row % 2).mean() < 0.6


@pytest.mark.parametrize("order", ORDERS)
def test_other_ranks_resume_with_the_rows_not_seen(sources, order):
    both = shardmill.mix(sources[:2], [1, 1], 2000)
    first = loader(both, **ORDERS[order])
    seen = [drawn(islice(first, 10))[0]]
    for rank in range(4):
        rest = loader(both, 5, rank=rank, world_size=4, **ORDERS[order])
        rest.load_state_dict(first.state_dict())
        index, source, _ = drawn(rest)
        seen.append(index)
        assert 0.4 < source.mean() < 0.6
    assert sorted(np.concatenate(seen)) == [*range(2000)]
    with pytest.raises(shardmill.ShardmillError, match="other rows"):
        loader(shardmill.mix(sources[:2], [1, 2], 2000)).load_state_dict(first.state_dict())


@pytest.mark.parametrize("shuffle", [False, True])
def test_memory_does_not_grow_with_the_rows(sources, shuffle):
    def peak(rows):
        tracemalloc.start()
        batches = loader(shardmill.mix(sources, WEIGHTS, rows), shuffle=shuffle)
        batches.set_epoch(0, skip=len(batches) - 1)
        assert len(drawn(batches)[0]) == 16
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(10**5) + 100_000 > peak(10**13)


def test_blocks_mix_and_a_mixture_packs(documents, texts):
    halves = [documents(texts[:300]), documents(texts[300:])]
    blocks = [half.packed(32) for half in halves]
    both = shardmill.mix(blocks)
    (batch,) = both.loader(len(both))
    assert list(batch) == ["input_ids", "labels", "position_ids", "use_cache"]
    for source, own in enumerate(blocks):
        for key in own.columns:
            assert torch.equal(batch[key][both["source"] == source], own[key])
    nested = shardmill.mix([shardmill.mix(halves), halves[0]], [1, 0], 700)
    expected = [token for row in nested.column("input_ids") for token in [*row, 1]]
    assert sorted(expected) == sorted(token for text in texts for token in [*text, 1])
    batches = nested.packed(32).loader(8, stream_above=0, window=9000)
    assert (
        torch.cat([b["input_ids"] for b in batches]).ravel().tolist()[: len(expected)] == expected
    )


def test_images_strings_and_edits_are_those_of_the_sources(train):
    parts = [train[:50], train[100:130].edited("image", lambda images, rows: 255 - images)]
    both, columns = shardmill.mix(parts), ["image", "author", "label"]
    options = {"columns": columns, "transform": v2.ToDtype(torch.float32, scale=True)}
    for mixed in both, shardmill.mix([parts[0], train[100:130]]):
        (batch,) = mixed.loader(80, **options)
        for source, strand in enumerate(mixed.table.strands):
            (own,), mine = strand.view.loader(80, **options), mixed.column("source") == source
            assert torch.equal(batch["image"][mine], own["image"])
            assert np.array(batch["author"])[mine].tolist() == own["author"]


def test_features_are_normalised_and_batched_by_length(sources, tmp_path):
    features = np.arange(20, dtype=np.float32)[:, None]
    train = shardmill.open_dataset(support.write(tmp_path / "d", {"train": {"features": features}}))
    (batch,) = shardmill.mix([train["train"][:5], train["train"][5:]]).loader(
        20, normalize="minmax"
    )
    assert batch["features"].ravel().sort()[0].tolist() == pytest.approx(np.arange(20) / 19)
    batches = list(loader(shardmill.mix(sources, WEIGHTS, 500), batching="exact"))
    assert all(b["attention_mask"].all() for b in batches) and len(drawn(batches)[0]) == 500


def test_what_cannot_be_mixed_says_why(sources, train, tmp_path):
    def labelled(name, classes):
        path = support.write(tmp_path / name, {"train": {"label": classes}})
        return shardmill.open_dataset(path)["train"]

    one = sources[0]
    for arguments, message in [
        (([],), "one or more"),
        ((one,), "one or more"),
        (([one, one], [1]), "a number for each"),
        (([one, one], [1, -1]), "none negative"),
        (([one, one], [1, float("nan")]), "none negative"),
        (([one, one[:0]], [1, 1]), "Split 1 has no rows"),
        (([one], [1], 0), "rows must be"),
        (([one, train],), "'image' is fixed.* in split 1, and absent in split 0"),
        (([one.packed(8), one.packed(9)],), r"\[8\] in split 0, and .*\[9\] in split 1"),
        (([labelled("a", ["cat", "dog"]), labelled("b", ["dog", "eel"])],), "their classes"),
    ]:
        with pytest.raises(shardmill.ShardmillError, match=message):
            shardmill.mix(*arguments)
