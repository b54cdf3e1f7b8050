"""Every kind of split can be partitioned."""

import pickle

import numpy as np
import pytest

import shardmill
from partition_cases import CASES, loaded, rows_of
from shardmill import ShardmillError
from shardmill.store.columns import Ragged
from support import write

PLACES = np.arange(200) * 7 % 240
KINDS = {
    "subset": lambda data: data["train"].subset(PLACES),
    "concat": lambda data: data["test"][::2] + data["train"][30:],
    "mixed": lambda data: shardmill.mix([data["train"], data["test"]], [1, 2], rows=210),
    "client": lambda data: data.partition("iid", clients=2, label_noise=0.3, noise=1)[1]["train"],
}


def stored_copy(out, data, **splits):
    """A dataset with the same rows: the oracle."""
    names = ["image", "writer", "age", "serial"]
    rows = {
        name: {column: split.column(column) for column in names}
        | {"label": [data.classes[label] for label in split.column("label")]}
        for name, split in splits.items()
    }
    return shardmill.open_dataset(write(out, rows))


@pytest.mark.parametrize("kind", KINDS)
def test_a_split_is_divided_as_a_dataset_of_its_rows_is(data, tmp_path, kind):
    splits = {"train": KINDS[kind](data), "test": data["test"][10:]}
    copy = stored_copy(tmp_path / "copy", data, **splits)
    more = [("iid", {"clients": 3, "stable": True, "key": "serial"})]
    more += [("iid", {"clients": 3, "imbalance": 2})]
    for scheme, options in [*(case for name, case in CASES.items() if name != "options"), *more]:
        clients = splits["train"].partition(scheme, {"test": splits["test"]}, **options)
        expected = copy.partition(scheme, **options)
        assert clients.report() == expected.report()
        last = pickle.loads(pickle.dumps(clients))[-1]
        for name, split in splits.items():
            assert np.array_equal(last[name].indices, split.indices[expected[-1][name].rows])
            assert np.array_equal(last[name]["image"], expected[-1][name]["image"])
            assert np.array_equal(clients.pooled[name]["image"], expected.pooled[name]["image"])


@pytest.mark.parametrize("kind", ["subset", "concat", "client"])
def test_skews_of_a_split_agree_with_its_pooled_rows(data, tmp_path, kind):
    split = KINDS[kind](data)
    clients = split.partition("iid", clients=3, noise=0.2, rotation=90, label_noise=0.5)
    for client in clients:
        mine = client["train"]
        pooled, plain = (rows.by_index(mine.indices) for rows in (clients.pooled["train"], split))
        assert (mine["label"] != plain["label"]).sum() == int(client.size / 2 + 0.5)
        assert mine["image"].equal(plain["image"]) == (client.id == 0)
        assert mine["label"].equal(pooled["label"])
        assert mine["image"].equal(pooled["image"])
    clients.export(tmp_path / "rows.json")
    assert rows_of(split.partition("indices", file=tmp_path / "rows.json")) == rows_of(clients)


def test_a_mixture_is_divided_by_source_and_holds_out_no_repeat_of_a_train_row(data):
    both = shardmill.mix([data["train"][:100], data["test"][:20]], [2, 1], rows=150)
    clients = both.partition("natural", column="source")
    assert [set(client["train"].column("source")) for client in clients] == [{0}, {1}]
    pooled = both.partition("iid", clients=2, validation=0.2).pooled
    assert len(pooled["validation"]) == 30
    assert not {*pooled["train"].column("serial")} & {*pooled["validation"].column("serial")}


def test_windows_of_some_series_hold_out_no_step_of_train(tmp_path):
    series = [np.arange(100 * n, 100 * n + 60, dtype=np.float32)[:, None] for n in range(6)]
    rows = {"features": Ragged.from_rows(series), "site": np.arange(6)}
    data = shardmill.open_dataset(write(tmp_path / "d", {"train": rows}))
    windows = data["train"][2:].windows(8, horizon=2)
    clients = windows.partition("natural", column="site", validation=0.2)
    assert clients.names == [2, 3, 4, 5]
    for client in clients:
        train, held = ({*loaded(client[name], "features").ravel()} for name in client)
        assert {step // 100 for step in train | held} == {client.name}
        assert loaded(client["train"], "target").max() < min(held)


def test_packed_blocks_are_dealt_once(tmp_path):
    rows = {"input_ids": [list(range(1, 5 + n % 30)) for n in range(80)]}
    blocks = shardmill.write_dataset(tmp_path / "d", {"train": rows})["train"].packed(16, eos_id=0)
    clients = blocks.partition("sizes", shares=[1, 3])
    assert sorted(np.concatenate(rows_of(clients)["train"])) == list(range(len(blocks)))
    mine = clients[1]["train"]
    assert np.array_equal(loaded(mine, "input_ids"), blocks["input_ids"].numpy()[mine.indices])
    assert clients.report()["rows"] == {"train": len(blocks)}


def test_bad_arguments_are_refused(data):
    with pytest.raises(ShardmillError, match="held_out takes"):
        data["train"].partition("iid", data["test"], clients=2)
    with pytest.raises(ShardmillError, match="needs train rows"):
        data["train"][:0].partition("iid", clients=2)
