import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import shardmill
import support
from shardmill import ShardmillError


def served(split):
    return [row for batch in split.loader(64, columns=["index"]) for row in batch["index"].tolist()]


def test_rows_batches_ranges_and_columns(train, source):
    assert len(train) == 600 and len(list(train[:5])) == 5
    assert np.array_equal(train[-1]["image"], source["image"][-1])
    assert train[np.int32(3)]["input_ids"].tolist() == source["input_ids"][3].tolist()
    assert train[torch.tensor(599)]["label"].item() == 2
    assert np.array_equal(train[[5, 2, 5]]["image"], source["image"][[5, 2, 5]])
    assert train[[]]["image"].shape == (0, 3, 8, 8) and train[[]]["input_ids"].shape == (0, 0)
    assert served(train[10:20][::3]) == [10, 13, 16, 19]
    assert train[398:402]["label"].tolist() == [0, 0, 1, 1]
    assert train.column("author") == source["author"]
    assert served(train.subset(train.column("label") == 2)) == list(range(550, 600))
    assert list(train[:0].loader(4, True)) == []


@pytest.mark.parametrize("wanted", [600, -601, [0, 600], [0.5], [[1]], [True, False], "imag"])
def test_a_wrong_row_is_an_error(train, wanted):
    with pytest.raises(ShardmillError):
        train[wanted]


def test_single_rows_equal_those_of_a_batch(train, source):
    for split in (train[::-7], train[::-7].without("input_ids")):
        for place, row in enumerate(split.indices):
            assert np.array_equal(split[place]["image"], source["image"][row])
            torch.testing.assert_close(split[place], {k: v[0] for k, v in split[[place]].items()})


def test_rows_are_found_by_index(train):
    part = train.subset([500, 7, 93])
    assert served(part.by_index(torch.tensor([93, 500]))) == [93, 500]
    for split, absent in ((part, 8), (train, 600), (train, -1)):
        with pytest.raises(ShardmillError, match=f"index {absent}"):
            split.by_index([absent])


def test_a_subsample_is_seeded_random_and_has_its_least_count(train):
    sample = served(train.subsample(0.1, seed=1))
    assert len(set(sample)) == 60 and 220 < np.mean(sample) < 380
    assert sample == served(train.subsample(0.1, seed=1)) != served(train.subsample(0.1, seed=2))
    assert len(train.subsample(0.001, least=20)) == 20 and len(train.subsample(0, least=999)) == 600
    assert np.bincount(train.subsample(0.1, stratify=True).column("label")).tolist() == [40, 15, 5]


@given(st.lists(st.integers(1, 50), min_size=1, max_size=5), st.integers(0, 9), st.integers(0, 2))
def test_random_parts_hold_every_row_once(train, shares, seed, way):
    fractions = np.divide(shares, sum(shares))
    parts = train.random_split(fractions, seed, **[{}, {"stratify": True}, {"by": "author"}][way])
    assert sorted(row for part in parts for row in part.indices) == list(range(600))
    if way == 2:
        authors = [set(part.column("author")) for part in parts]
        assert all(authors) and sum(map(len, authors)) == 13
    for part, fraction in zip(parts, fractions, strict=True):
        assert abs(len(part) - 600 * fraction) <= (47 * len(parts) if way == 2 else 1)
        if way == 1:
            counts = np.bincount(part.column("label"), minlength=3)
            assert np.abs(counts - fraction * np.array([400, 150, 50])).max() < 2.5


@pytest.mark.parametrize("parts", [[0.5, 0.4], [300, 200], [1.5, -0.5], []])
def test_parts_that_do_not_add_up_are_refused(train, parts):
    with pytest.raises(ShardmillError, match="sum to"):
        train.random_split(parts)


def test_concatenation_renumbers_and_crosses_formats(train, store, source, tmp_path):
    flipped = source | {"image": source["image"][::-1].copy()}
    other = shardmill.open_dataset(
        store(tmp_path / "d", flipped, format="zarr", compression="zstd")
    )
    joined = shardmill.concat([train[590:], other["train"][:5], train[:2]])
    images = np.concatenate([source["image"][590:], flipped["image"][:5], source["image"][:2]])
    assert served(joined) == list(range(17)) and served(joined[12:14]) == [12, 13]
    for batch in joined.loader(4, True, columns=["index", "image"], window=2048):
        assert np.array_equal(batch["image"], images[batch["index"].tolist()])
    assert len(train + other["train"]) == 1200


def test_concatenation_refuses_rows_that_mean_other_things(train, store, source, tmp_path):
    changes = {"classes": {"label": source["label"] + 1}, "columns": {"image": source["image"] / 2}}
    for what, change in changes.items():
        other = shardmill.open_dataset(store(tmp_path / what, source | change))["train"]
        with pytest.raises(ShardmillError, match=f"differ in their {what}"):
            shardmill.concat([train, other])


def test_a_missing_split_or_dataset_is_named(train, tmp_path):
    data = shardmill.open_dataset(train.table.files.folder)
    assert list(data) == ["train"] and "test" not in data and data.classes == [0, 1, 2]
    with pytest.raises(ShardmillError, match="Did you mean 'train'"):
        data["trian"]
    with pytest.raises(ShardmillError, match="is not a dataset"):
        shardmill.open_dataset(tmp_path)


def test_a_split_without_labels_is_chosen_from_joined_and_loaded(tmp_path):
    rows = {"features": np.arange(8, dtype=np.float32)[:, None]}
    splits = {"train": rows | {"label": np.arange(8) % 2}, "test": rows}
    train, test = shardmill.open_dataset(support.write(tmp_path / "d", splits)).values()
    for split in (test.subsample(0.5), train + test, test + train, train.without("label") + test):
        batch = next(iter(split.loader(3, True, rename={"label": "labels"}, one_hot=True)))
        assert list(batch) == list(split[0]) == list(split.columns) == ["features"]
    for needs_labels in (
        lambda: test["label"],
        lambda: test.column("label"),
        lambda: test.random_split([0.5, 0.5], stratify=True),
        lambda: test.random_split([0.5, 0.5], by="label"),
        lambda: len((train + test).loader(weights="balanced")),
    ):
        with pytest.raises(ShardmillError, match="without labels"):
            needs_labels()
