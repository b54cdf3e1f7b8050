"""Packed blocks, against lists that are joined and cut by hand."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import shardmill
from shardmill.loading.derived import layouts
from shardmill.loading.derived.fitting import fit
from shardmill.store.blocks import Blocks

KEYS = ["input_ids", "labels", "position_ids"]


def by_hand(rows, length):
    tokens = [(token, not place) for row in rows for place, token in enumerate(row)]
    blocks = []
    for start in range(0, len(tokens), length):
        block = []
        for token, first in tokens[start : start + length]:
            position = 0 if first or not block else block[-1][2] + 1
            block.append((token, token if position else -100, position))
        blocks.append(block + [(0, -100, place) for place in range(length - len(block))])
    return np.array(blocks).reshape(-1, length, 3)


def served(split, **options):
    batches = list(split.loader(7, **options))
    return np.stack([torch.cat([batch[key] for batch in batches]) for key in KEYS], -1)


def pieces(split, key="input_ids"):
    """What lies between restarts of the positions, less the padding."""
    ids, starts = split["input_ids"].ravel(), (split["position_ids"].ravel() == 0).nonzero()[1:, 0]
    parts = zip(ids.tensor_split(starts), split[key].ravel().tensor_split(starts), strict=True)
    return [values.tolist() for own, values in parts if own.any()]


@pytest.mark.parametrize("length", [1, 16, 101, 20_000])
@pytest.mark.parametrize("marks", [10_000, 30])
@pytest.mark.parametrize("places", [None, slice(3, 600, 2), [699, 5, 5, 80]])
def test_blocks_are_the_documents_end_to_end(documents, texts, monkeypatch, length, marks, places):
    monkeypatch.setattr(layouts, "MOST_MARKS", marks)
    monkeypatch.setattr(layouts, "STRETCH", 100)
    split = documents(texts) if places is None else documents(texts).subset(places)
    expected = by_hand([[*texts[row], 1] for row in split.indices], length)
    blocks = pickle.loads(pickle.dumps(split.packed(length)))
    assert np.array_equal(np.stack([blocks[key] for key in KEYS], -1), expected)
    assert blocks[-1]["labels"].tolist() == expected[-1, :, 1].tolist()


@pytest.mark.parametrize("cut", [True, False])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_shuffled_or_streamed_epoch_has_each_block_once(documents, texts, cut, compression):
    blocks = documents(texts, compression=compression).packed(64, cut)
    stored = served(blocks)
    for options in {}, {"stream_above": 0, "window": 4000}:
        shuffled = served(blocks, shuffle=True, seed=0, **options)
        assert sorted(shuffled.tolist()) == sorted(stored.tolist()) != shuffled.tolist()


@pytest.mark.parametrize(
    "ended",
    [lambda row: True, lambda row: row % 3 == 0, lambda row: row == 70, lambda row: row != 70],
)
def test_the_end_comes_once_where_rows_have_it_already(documents, texts, ended):
    split = documents([text + [1] * ended(row) for row, text in enumerate(texts)])
    assert np.array_equal(served(split.packed(50)), by_hand([[*text, 1] for text in texts], 50))


def test_documents_that_the_first_release_stored_pack():
    """It tokenized "a b c", "b </s>" and "c a", with the ids <pad> 0, </s> 1, a 2, b 3 and c 4."""
    split = shardmill.open_dataset(Path(__file__).parents[1] / "version_1/documents")["train"]
    assert np.array_equal(served(split.packed(5)), by_hand([[2, 3, 4, 1], [3, 1], [4, 2, 1]], 5))
    assert sorted(pieces(split.packed(5, cut=False))) == [[2, 3, 4, 1], [3, 1], [4, 2, 1]]


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True, "seed": 0}, {"rank": 1, "world_size": 3}]
)
@pytest.mark.parametrize("mixed", [False, True])
def test_batches_filled_late_are_those_of_chunks_and_resume(
    documents, texts, monkeypatch, mixed, options
):
    monkeypatch.setattr("shardmill.loading.feed.CHUNK_BYTES", 2000)
    blocks = documents(texts).packed(32)[5:]
    if mixed:
        other = shardmill.mix([documents(texts, texts).packed(32), blocks[::-1]])
        blocks = shardmill.mix([blocks, other, blocks[:9]], [3, 2, 1])
    expected = served(blocks, columns=[*KEYS, "index"], **options)
    assert np.array_equal(served(blocks, **options), expected)
    first, second = blocks.loader(7, **options), blocks.loader(7, **options)
    batches = [batch for _, batch in zip(range(6), first, strict=False)]
    second.load_state_dict(first.state_dict())
    assert np.array_equal(torch.cat([b["labels"] for b in [*batches, *second]]), expected[..., 1])


def test_the_end_is_learnt_where_it_is_the_padding_too(documents):
    (batch,) = documents([[5, 6], [7]], eos_id=0).packed(8).loader()
    assert batch["input_ids"].tolist() == [[5, 6, 0, 7, 0, 0, 0, 0]]
    assert batch["labels"].tolist() == [[-100, 6, 0, -100, 0, -100, -100, -100]]


def test_ids_without_a_tokenizer_get_an_end_only_if_asked(documents, texts):
    split = documents(texts, eos_id=None)
    assert np.array_equal(served(split.packed(50)), by_hand(texts, 50))
    expected = by_hand([[*text, 70_000] for text in texts], 50)
    assert np.array_equal(served(split.packed(50, eos_id=70_000)), expected)


@pytest.mark.parametrize("last", [lambda row: [2 + row % 2 * 2], lambda row: [5, 3]])
def test_opening_reads_no_tokens(documents, monkeypatch, last):
    rows = [[5] * 255 + last(row) for row in range(3000)]
    split, read, load = documents(rows, eos_id=3, shard_size=1 << 20), [], Blocks.load

    def counted(blocks, *arguments):
        read.append(blocks.dtype == np.uint16)
        return load(blocks, *arguments)

    monkeypatch.setattr(Blocks, "load", counted)
    assert len(split.packed(257)) == len(split.packed(257, cut=False)) == 3000
    assert read and not any(read)


@pytest.mark.parametrize("pool", [1 << 25, 3000])
def test_whole_rows_keep_their_tokens_and_labels(documents, texts, monkeypatch, pool):
    monkeypatch.setattr(layouts, "POOL_TOKENS", pool)
    monkeypatch.setattr(layouts, "_POOL_BLOCKS", 1)
    labels = [[token if token % 3 else -100 for token in text] for text in texts]
    blocks = documents(texts, labels).packed(64, cut=False)
    assert sorted(pieces(blocks)) == [text for text in texts if text]
    assert sorted(pieces(blocks, "labels")) == sorted([-100, *row[1:]] for row in labels if row)
    assert sum(map(len, texts)) > 0.98 * 64 * len(blocks)


@given(st.lists(st.integers(0, 50), min_size=1, max_size=200), st.integers(0, 100))
@settings(derandomize=True, deadline=None)
def test_fitting_seats_every_row_once_and_overfills_nothing(lengths, spare):
    lengths = np.array(lengths)
    room = max(lengths.max() + spare, 1)
    rows, edges = fit(lengths, room)
    assert sorted(rows) == np.flatnonzero(lengths).tolist()
    loads = np.diff(np.append(0, lengths[rows].cumsum())[edges])
    assert loads.sum() == lengths.sum() and (loads > 0).all() and (loads <= room).all()
    assert (loads <= room // 2).sum() <= 1


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.integers(1, 2048, 20_000),
        lambda random: random.lognormal(5.5, 0.8, 20_000),
        lambda random: random.normal(300, 60, 20_000),
        lambda random: random.integers(300, 900, 20_000),
    ],
)
def test_fitting_leaves_under_two_percent(draw):
    lengths = draw(np.random.default_rng(0)).clip(1, 2048).astype(np.int64)
    assert lengths.sum() > 0.98 * 2048 * (len(fit(lengths, 2048)[1]) - 1)


def test_clients_pack_their_own_rows(documents, texts):
    data = shardmill.open_dataset(documents(texts).table.files.folder)
    client = data.partition("iid", clients=3)[1]["train"]
    expected = [[*texts[row], 1] for row in client.indices]
    assert np.array_equal(served(client.packed(32)), by_hand(expected, 32))
    assert sorted(pieces(client.packed(64, cut=False))) == sorted(expected)
    assert len(client[:0].packed(8)) == len(list(client[:0].packed(8).loader(2, True))) == 0


def test_flash_attention_gets_the_borders_of_a_flattened_batch(documents):
    blocks = documents([[5, 6], [7, 8, 9, 10], [11]]).packed(4)
    first, last = blocks.loader(2, cu_seq_lens=True)
    assert first["cu_seq_lens_q"].tolist() == first["cu_seq_lens_k"].tolist() == [0, 3, 4, 8]
    assert last["cu_seq_lens_q"].tolist() == [0, 2, 4]
    assert (first["max_length_q"], last["max_length_k"]) == (4, 2)
    assert first["cu_seq_lens_q"].dtype == torch.int32


def test_a_state_from_another_packing_is_refused(documents, texts):
    split = documents(texts)
    state = split.packed(64).loader(2).state_dict()
    split.packed(64).loader(2).load_state_dict(state)
    for other in split.packed(65), split.packed(64, cut=False), split[1:].packed(64):
        with pytest.raises(shardmill.ShardmillError, match="other rows"):
            other.loader(2).load_state_dict(state)


def test_what_cannot_be_packed_says_why(documents):
    split = documents([[5], [5, 6, 7, 8]])
    for wrong, message in [
        (lambda: split.packed(4, cut=False), "Row 1 .* has 5 tokens with .*max_length: 3"),
        (lambda: split.packed(0), "length must be"),
        (lambda: split.packed(4).packed(2), "packed already"),
        (lambda: split.packed(4) + split[:1].packed(4), "concat before"),
        (lambda: split.loader(cu_seq_lens=True), "for packed rows"),
        (lambda: documents([[5, 6]], [[5]]).packed(4), "not one for each token"),
    ]:
        with pytest.raises(shardmill.ShardmillError, match=message):
            wrong()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_the_loss_on_packed_chats_is_that_on_the_chats_alone(documents, texts, family, attention):
    from transformers import AutoConfig, AutoModelForCausalLM, default_data_collator

    chats = [[2 + token % 90 for token in text] for text in texts[:30] if len(text) > 3]
    labels = [[-100] * (len(chat) // 2) + chat[len(chat) // 2 :] for chat in chats]
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        family, vocab_size=100, intermediate_size=16, initializer_range=0.5, **sizes
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
    split = documents(chats, labels)
    (alone,), (packed,) = split.loader(99), split.packed(96, cut=False).loader(99)
    expected = pytest.approx(model(**alone).loss.item(), rel=1e-5)
    assert model(**packed).loss.item() == expected
    blocks = split.packed(96, cut=False)
    for collate, workers in (None, 0), (None, 1), (default_data_collator, 0):
        (stock,) = DataLoader(blocks, 99, collate_fn=collate, num_workers=workers)
        moved = {key: value.to("cpu", copy=True) for key, value in stock.items()}
        assert model(**moved).loss.item() == expected
    del packed["use_cache"]
    assert model(**packed).loss.item() != expected


@pytest.mark.parametrize("rows", [1, 2])
def test_a_collator_that_adds_a_mask_cannot_join_documents_silently(documents, texts, rows):
    from tokenizers import Tokenizer, models
    from transformers import DataCollatorWithPadding, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"pad": 0}, "pad"))
    collate = DataCollatorWithPadding(
        PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad")
    )
    blocks = documents(texts).packed(64)
    with pytest.raises(shardmill.ShardmillError, match="data_collator=default_data_collator"):
        next(iter(DataLoader(blocks, rows, collate_fn=collate)))
    assert blocks[0]["use_cache"].tolist() == []


def test_documents_with_different_ends_need_one_named(documents):
    both = shardmill.mix([documents([[5]]), documents([[6]], eos_id=2)])
    with pytest.raises(shardmill.ShardmillError, match=r"token is 1 in .*, and 2 in .*eos_id="):
        both.packed(4)
    assert sorted(both.packed(4, eos_id=2)[0]["input_ids"].tolist()) == [2, 2, 5, 6]
