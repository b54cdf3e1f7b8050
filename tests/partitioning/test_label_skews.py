"""Wrong labels and long tails."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare, kstest

import shardmill
from partition_cases import CASES, command, labelled, loaded, rows_of, stage
from shardmill import ShardmillError


@pytest.fixture(scope="module")
def balanced(tmp_path_factory):
    """As many rows of each class as CIFAR-10 has."""
    folder = tmp_path_factory.mktemp("balanced") / "d"
    return labelled(folder, np.arange(50_000) % 10, np.arange(1000) % 10)


def steps(split):
    """How far each label of `balanced` has moved."""
    return (split.column("label") - split.indices) % 10


def test_symmetric_noise_gives_an_exact_share_any_other_class(balanced):
    clients = balanced.partition("dirichlet", clients=5, alpha=1, label_noise=0.4)
    for client in clients:
        assert np.count_nonzero(steps(client["train"])) == round(0.4 * client.size)
    pooled = clients.pooled["train"]
    table = np.histogram2d(pooled.indices % 10, steps(pooled), 10)[0]
    assert chisquare(table[:, 1:].ravel()).pvalue > 0.01
    assert clients.report()["counts"] == {"train rows given a wrong label": table[:, 1:].sum()}
    other = balanced.partition("iid", clients=1, label_noise=0.4, seed=1)[0]["train"]
    assert np.mean((steps(other) > 0) & (steps(pooled) > 0)) == pytest.approx(0.16, abs=0.01)


def test_pairwise_noise_gives_the_next_class_at_each_clients_rate(balanced):
    clients = balanced.partition("iid", clients=4, label_noise=[0, 0.45, 1], label_flip="pairwise")
    found = [np.bincount(steps(client["train"]), minlength=2).tolist() for client in clients]
    assert found == [[12_500, 0], [6875, 5625], [0, 12_500], [12_500, 0]]


def test_drawn_rates_are_uniform(balanced):
    clients = balanced.partition("iid", clients=100, label_noise=0.2, label_noise_max=0.7)
    rates = [np.mean(steps(client["train"]) > 0) for client in clients]
    assert kstest(rates, "uniform", (0.2, 0.5)).pvalue > 0.01


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(CASES)), st.floats(0, 1), st.integers(0, 99))
def test_noise_changes_train_labels_and_nothing_else(data, case, rate, seed):
    scheme, options = CASES[case]
    options = options | {"seed": seed} | ({"label_holder": None} if scheme == "vertical" else {})
    clients, plain = (data.partition(scheme, label_noise=r, **options) for r in (rate, 0))
    assert rows_of(clients) == rows_of(plain)
    assert np.array_equal(clients.clean.class_counts(), plain.class_counts())
    for client in clients[:3]:
        for name, split in client.items():
            true, seen = data["test" if name == "test" else "train"].column("label"), split["label"]
            wrong = int(rate * len(split) + 0.5) if name == "train" else 0
            assert (seen.numpy() != true[split.rows]).sum() == wrong
            assert np.array_equal(clients.clean[client.id][name]["label"], true[split.rows])
            assert np.array_equal(np.bincount(seen, minlength=6), client.class_counts(name))
        assert np.array_equal(clients.class_counts()[client.id], client.class_counts())
    first = clients[0]["train"]
    assert first["label"].equal(clients.pooled["train"].by_index(first.indices)["label"])


def test_wrong_labels_are_the_same_however_they_are_read(data, root):
    options = {"clients": 3, "label_noise": 0.5, "imbalance": 4}
    stored = shardmill.open_partition(folder := stage(root, "p", scheme="iid", **options))
    split = data.partition("iid", **options)[1]["train"]
    labels = split.column("label")
    # A release must not change them: they are not stored.
    assert labels[:12].tolist() == [3, 3, 3, 3, 0, 5, 2, 3, 4, 5, 4, 5]
    assert np.array_equal(loaded(pickle.loads(pickle.dumps(stored[1]["train"])), "label"), labels)
    assert [int(split[place]["label"]) for place in range(len(split))] == labels.tolist()
    assert np.array_equal(loaded(split, "label", one_hot=True).argmax(1), labels)
    order = loaded(split, "index", shuffle=True, seed=1)
    assert np.array_equal(
        loaded(split, "label", shuffle=True, seed=1), split.by_index(order)["label"]
    )
    assert command("export", folder, root / "silo", "--client", 1) == 0
    assert np.array_equal(shardmill.open_dataset(root / "silo")["train"]["label"], labels)


def test_a_long_tail_has_the_sizes_of_cifar_10_lt(balanced):
    clients = balanced.partition("dirichlet", clients=10, alpha=0.5, imbalance=100, validation=0.1)
    kept = clients.class_counts().sum(0) + clients.class_counts("validation").sum(0)
    assert kept.tolist() == [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]
    assert clients.class_counts("test").sum(0).tolist() == [100] * 10
    report = clients.report()
    assert report["counts"]["train rows dropped for the long tail"] == 50_000 - 12_406
    assert (report["rows_left_out"], report["rows_repeated"]) == (50_000 - 12_406, 0)


@pytest.mark.parametrize("case", CASES)
def test_every_scheme_divides_the_same_tail(data, case):
    scheme, options = CASES[case]
    rows = rows_of(data.partition(scheme, imbalance=3, **options))
    kept = np.unique(np.concatenate(rows["train"] + rows.get("validation", []))).astype(int)
    assert np.array_equal(kept, data.partition("iid", clients=1, imbalance=3)[0]["train"].rows)


def test_uneven_classes_keep_their_order_of_size(tmp_path):
    data = labelled(tmp_path / "d", np.repeat([0, 1, 2, 3], [50, 80, 3, 30]))
    assert data.partition("iid", clients=1, imbalance=8).class_counts().tolist() == [
        [40, 80, 3, 20]
    ]


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("iid", {"label_noise": 1.5}, "from 0 to 1"),
        ("iid", {"label_noise": 0.5, "label_noise_max": 0.2}, "is below"),
        ("iid", {"label_flip": "pairwise"}, "Add `label_noise`"),
        ("iid", {"label_noise": 0.1, "stable": True}, "as the data grows"),
        ("iid", {"imbalance": 2, "stable": True}, "as the data grows"),
        ("iid", {"imbalance": 0.01}, "from 1 to"),
        ("iid", {"imbalance": 1000}, "would keep none"),
        ("vertical", {"label_noise": [0.1, 0.2]}, "share their labels"),
    ],
)
def test_what_cannot_be_done_is_refused(data, scheme, options, message):
    with pytest.raises(ShardmillError, match=message):
        data.partition(scheme, clients=2, **options)


def test_rows_without_labels_are_refused(data):
    for options, message in [
        ({"label_noise": 1}, "no labels"),
        ({"imbalance": 2}, "needs classes"),
    ]:
        with pytest.raises(ShardmillError, match=message):
            data["train"].without("label").partition("iid", clients=2, **options)
