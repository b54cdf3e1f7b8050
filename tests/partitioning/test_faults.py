"""Faults that users of other partitioners have reported. test_properties.py has that of seeds."""

import json

import numpy as np
import pytest
from scipy.stats import beta

from partition_cases import labelled, loaded, rows_of


def all_rows(clients, split="train"):
    return sorted(row for rows in rows_of(clients)[split] for row in rows)


@pytest.mark.parametrize("count", [100, 500, 7])
def test_stratified_loses_no_row_to_rounding(tmp_path, count):
    data = labelled(tmp_path / "d", np.arange(100).repeat(500))
    clients = data.partition("stratified", clients=count)
    assert all_rows(clients) == list(range(50_000))
    assert np.ptp(clients.class_counts(), axis=0).max() <= 1
    assert np.ptp(clients.sizes) <= 1


def test_iid_sizes_differ_by_one_at_most(tmp_path):
    clients = labelled(tmp_path / "d", np.zeros(50_000, int)).partition("iid", clients=7)
    assert set(clients.sizes) == {7142, 7143}
    assert clients.sizes.sum() == 50_000


@pytest.mark.parametrize("seed", range(5))
def test_a_tight_min_size_is_reached_by_counted_moves(tmp_path, seed):
    data = labelled(tmp_path / "d", np.arange(2).repeat(50))
    clients = data.partition("dirichlet", clients=10, alpha=0.01, min_size=10, seed=seed)
    assert clients.sizes.tolist() == [10] * 10
    assert all_rows(clients) == list(range(100))
    # The same draw with `min_size` 1 shows the sizes before the moves, but for its own few moves.
    loose = data.partition("dirichlet", clients=10, alpha=0.01, seed=seed)
    lacking = np.maximum(10 - loose.sizes, 0).sum()
    assert clients.report()["rows_moved"] == lacking + loose.report()["rows_moved"] > 0
    assert clients.report()["classes_per_client"] < 1.5


@pytest.mark.parametrize("scheme", ["dirichlet", "client-dirichlet"])
def test_a_tiny_alpha_gives_no_nan(tmp_path, scheme):
    data = labelled(tmp_path / "d", np.arange(62).repeat(4))
    with np.errstate(invalid="raise", divide="raise", over="raise"):
        clients = data.partition(scheme, clients=8, alpha=0.001)
    assert all_rows(clients) == list(range(248))
    assert clients.sizes.min() > 0
    assert "NaN" not in json.dumps(clients.report())


def test_iid_shuffles_sorted_data(tmp_path):
    clients = labelled(tmp_path / "d", np.arange(2).repeat(100)).partition("iid", clients=2)
    for client in clients:
        assert np.bincount(loaded(client["train"], "label"), minlength=2).min() > 30


@pytest.mark.parametrize("alpha", [0.1, 100])
def test_loaded_skew_is_what_theory_says(tmp_path, alpha):
    """A client's share of a class is Beta(α, 9α) among 10 clients."""
    data = labelled(tmp_path / "d", np.arange(100).repeat(1000))
    clients = [
        c for s in range(5) for c in data.partition("dirichlet", clients=10, alpha=alpha, seed=s)
    ]
    labels = [loaded(client["train"], "label", shuffle=True) for client in clients]
    shares = np.array([np.bincount(part, minlength=100) for part in labels]) / 1000
    assert shares.var() == pytest.approx(beta(alpha, 9 * alpha).var(), rel=0.1)


@pytest.mark.parametrize(
    ("scheme", "options"),
    [("disjoint-classes", {}), ("classes-per-client", {"classes": 1}), ("shards", {"shards": 1})],
)
def test_test_rows_have_the_clients_train_classes(tmp_path, scheme, options):
    data = labelled(tmp_path / "d", np.arange(500) % 10, np.arange(100) * 7 % 10)
    clients = data.partition(scheme, clients=10, **options)
    for client in clients:
        train, test = (set(loaded(client[split], "label")) for split in ("train", "test"))
        assert len(train) == 1
        assert test == train
    assert all_rows(clients, "test") == list(range(100))
