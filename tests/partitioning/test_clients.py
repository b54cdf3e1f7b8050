"""A partition in the training loop, and the user's own schemes."""

import pickle
import re

import numpy as np
import pytest
import torch

import shardmill
from partition_cases import loaded, rows_of, stage
from shardmill import ShardmillError


def test_clients_by_number(data):
    clients = data.partition("sizes", counts=[10, 30, 60])
    assert [client.size for client in clients] == clients.sizes.tolist() == [10, 30, 60]
    assert [client.weight for client in clients] == clients.weights.tolist() == [0.1, 0.3, 0.6]
    assert clients[-1] == clients[np.int32(2)] == clients[torch.tensor(2)] != clients[1]
    assert {clients[0]: "state"}[clients[0]] == "state"
    assert [client.name for client in clients[1:]] == [1, 2]
    assert len(clients.pooled["train"]) == 100
    for wrong in (3, "w1"):
        with pytest.raises(ShardmillError, match="numbered 0 to 2"):
            clients[wrong]
    with pytest.raises(ShardmillError, match="Did you mean 'test'"):
        clients[0]["tset"]


def test_changing_what_a_partition_hands_out_does_not_change_it(data):
    clients = data.partition("iid", clients=3)
    for array in (clients.sizes, clients.weights, clients[0]["train"].rows):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_the_pooled_test_set_is_whole_if_it_was_not_dealt(data):
    clients = data.partition("iid", clients=3, test="none")
    assert list(clients[0]) == ["train"]
    assert len(clients.pooled["test"]) == 90


def test_sampling_is_a_function_of_seed_and_round(data):
    clients = data.partition("iid", clients=40)

    def ids(*arguments, **options):
        return [client.id for client in clients.sample(*arguments, **options)]

    assert (
        ids(5, round=0)
        == ids(0.125, round=np.int64(0))
        == ids(5, round=0, seed=0)
        == [13, 23, 25, 26, 29]
    )
    assert len({tuple(ids(5, round=r, seed=s)) for r in range(5) for s in range(5)}) == 25
    assert ids(1.0, round=0) == list(range(40))
    times = np.bincount([number for r in range(1000) for number in ids(10, round=r)])
    assert np.abs(times - 250).max() < 55
    for count in (0, 41, 1.5, "3"):
        with pytest.raises(ShardmillError, match="from 1 to 40"):
            ids(count, round=0)


def test_weighted_sampling_follows_the_sizes(data):
    clients = data.partition("sizes", shares=[1, 3, 6])
    drawn = [clients.sample(1, round=r, weighted=True)[0].id for r in range(2000)]
    assert np.bincount(drawn) / 2000 == pytest.approx([0.1, 0.3, 0.6], abs=0.03)


def test_clients_pickle_and_a_stored_one_by_path(root):
    options = {"scheme": "natural", "column": "writer", "noise": 0.1}
    stored = shardmill.open_partition(stage(root, "p", **options))
    for clients in (stored, stored.dataset.partition(**options)):
        client, split = pickle.loads(pickle.dumps((clients[3], clients[3]["train"])))
        assert client.name == "w3"
        assert np.array_equal(loaded(client["train"], "image"), loaded(stored[3]["train"], "image"))
        assert np.array_equal(loaded(split, "image"), loaded(stored[3]["train"], "image"))
    assert len(pickle.dumps(stored[3])) < 8 * 330


@pytest.mark.parametrize(
    "scheme",
    [
        lambda labels, rng, clients: labels % clients,
        lambda labels, rng, clients: torch.from_numpy(labels % clients),
        lambda labels, rng, clients: [np.flatnonzero(labels % 2 == c) for c in range(clients)],
        lambda labels, rng, clients: {c: set(np.flatnonzero(labels % 2 == c)) for c in (0, 1)},
        lambda labels, rng, clients: np.tile(np.eye(clients), (3, 1)),
    ],
)
def test_a_function_gives_owners_rows_or_shares(data, scheme):
    clients = data.partition(scheme, clients=2, validation=0.1)
    for client in clients:
        assert all(set(loaded(split, "label") % 2) == {client.id} for split in client.values())
    assert clients.report()["rows_left_out"] == 0


def test_a_function_gets_a_seeded_generator(data):
    def scheme(labels, rng):
        return rng.integers(0, 3, len(labels))

    first, again, other = (rows_of(data.partition(scheme, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned None"),
        ([], "has no clients"),
        (np.zeros(7, int), "7 values of type int64 for 240"),
        (np.full(240, -2), "Number them from 0"),
        ([[0, 1], [1]], "client 0 has row 1, and client 1 has it again"),
        ([[0], [240]], "no row 240"),
        ([[0], [-1]], "no row -1"),
        ([[0.5]], "whole row numbers"),
        ([np.ones(240, bool)], "whole row numbers"),
        (np.full((6, 2), np.nan), "finite"),
    ],
)
def test_a_functions_result_is_checked(data, result, message):
    with pytest.raises(ShardmillError, match=message):
        data.partition(lambda labels, rng: result)


def test_a_function_in_params_is_pinned_by_its_checksum(root):
    (root / "mine.py").write_text("def by(labels, rng, parts):\n    return labels % parts\n")
    entry = {"scheme": "function", "file": "mine.py", "function": "by", "arguments": {"parts": 3}}
    with pytest.raises(ShardmillError, match="checksums:") as refusal:
        stage(root, "p", **entry)
    entry["checksums"] = {"mine.py": re.search(r"sha256:\w+", str(refusal.value))[0]}
    assert shardmill.open_partition(stage(root, "p", **entry)).report()["classes_per_client"] == 2
    with pytest.raises(ShardmillError, match="missing a required argument: 'parts'"):
        stage(root, "p", **entry | {"arguments": {}})
    (root / "mine.py").write_text("raise SystemExit")
    with pytest.raises(ShardmillError, match="does not match its checksum"):
        stage(root, "p", **entry)
