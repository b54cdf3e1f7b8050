"""What each scheme and option means, and what it says when it cannot."""

import numpy as np
import pytest

import shardmill
from partition_cases import labelled, loaded, rows_of
from shardmill.store.columns import Ragged
from support import write


@pytest.fixture(scope="module")
def ten(tmp_path_factory):
    """Ten classes of 100 train and 20 test rows."""
    return labelled(tmp_path_factory.mktemp("ten") / "d", np.arange(1000) % 10, np.arange(200) % 10)


def test_blocks_keep_classes_on_their_clients(ten):
    table = ten.partition("dirichlet", clients=8, alpha=0.01, blocks=2, min_size=50).class_counts()
    assert table[:4, 5:].sum() == table[4:, :5].sum() == 0
    table = ten.partition("dirichlet", clients=2, alpha=1, blocks=[[9], range(9)]).class_counts()
    assert table.tolist() == [[0] * 9 + [100], [100] * 9 + [0]]


def test_alpha_for_each_client(ten):
    sizes = ten.partition("dirichlet", clients=2, alpha=[1e6, 3e6]).sizes
    assert sizes.tolist() == pytest.approx([250, 750], abs=5)


def test_client_dirichlet_keeps_given_sizes_and_counts_the_rest(ten):
    clients = ten.partition("client-dirichlet", counts=[500, 30, 7], alpha=0.1)
    assert clients.sizes.tolist() == [500, 30, 7]
    assert clients.report()["counts"]["train rows left out"] == 463


def test_disjoint_classes_in_order_with_some_shared(ten):
    table = ten.partition("disjoint-classes", clients=4, order="sorted", shared=0.2).class_counts()
    assert np.array_equal(table[:, :8], np.eye(4).repeat(2, 1) * 100)
    assert (table[:, 8:] == 25).all()


@pytest.mark.parametrize("alpha", [None, 0.001])
@pytest.mark.parametrize(("clients", "classes"), [(4, 3), (5, 2), (33, 7), (100, 10)])
def test_classes_per_client_is_exact(ten, clients, classes, alpha):
    made = ten.partition("classes-per-client", clients=clients, classes=classes, alpha=alpha)
    table = made.class_counts()
    assert ((table > 0).sum(1) == classes).all()
    assert (table.sum(0) == 100).all()
    assert alpha or all(np.ptp(column[column > 0]) <= 1 for column in table.T)


def test_shards(ten):
    assert set(ten.partition("shards", clients=10).class_counts().flat) <= {0, 50, 100}
    assert ten.partition("shards", clients=3, shards=4, shard_size=20).sizes.tolist() == [80] * 3


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"shares": [1, 3]}, [1, 3]),
        ({"counts": [900, 100]}, [9, 1]),
        ({"clients": 10, "major": 6, "rho": 0.15}, [0.15] * 6 + [0.025] * 4),
        ({"clients": 4, "law": "linear"}, [1, 2, 3, 4]),
        ({"clients": 4, "law": "square"}, [1, 4, 9, 16]),
        ({"clients": 4, "law": "exponential"}, np.exp([1, 2, 3, 4])),
        ({"clients": 4, "law": "power", "exponent": 2}, [1, 1 / 4, 1 / 9, 1 / 16]),
    ],
)
def test_sizes(ten, options, shares):
    quotas = 1000 * np.array(shares) / sum(shares)
    assert np.abs(ten.partition("sizes", **options).sizes - quotas).max() < 1


def test_a_reports_table_gives_the_same_table_as_a_matrix(data):
    table = data.partition("dirichlet", clients=5, alpha=0.5).report()["table"]["train"]
    by_name = dict(reversed(list(zip(data.classes, table, strict=True))))
    for matrix in (table, np.array(table), by_name):
        assert (
            data.partition("matrix", matrix=matrix, unit="rows").class_counts().T.tolist() == table
        )


def test_a_natural_id_is_one_client_in_every_split(tmp_path):
    splits = {
        "train": {"who": ["zoe", "al", "zoe", "bo", "al", "zoe"]},
        "test": {"who": ["zoe", "aa", "bo"]},
    }
    data = shardmill.open_dataset(write(tmp_path / "d", splits))
    clients = data.partition("natural", column="who")
    assert clients.names == ["al", "bo", "zoe"]
    assert rows_of(clients) == {"train": [[1, 4], [3], [0, 2, 5]], "test": [[], [2], [0]]}
    assert clients.by_name("zoe") == clients[2]
    assert list(clients[0]["test"].loader(4, columns=["who"])) == []
    assert clients.report()["rows_left_out"] == 1
    assert data.partition("natural", column="who", min_size=2).names == ["al", "zoe"]
    assert len(data.partition("natural", column="who", sample=2)) == 2


def test_natural_groups_and_the_iid_control(data):
    writers = np.array(data["train"].column("writer"))
    grouped = data.partition("natural", column="writer", clients=4)
    assert [", ".join(sorted(set(writers[c["train"].rows]))) for c in grouped] == grouped.names
    control = data.partition("natural", column="writer", reshuffle=True)
    assert control.sizes.tolist() == np.unique(writers, return_counts=True)[1].tolist()
    assert all(len(set(writers[client["train"].rows])) > 4 for client in control)


def test_continuous_orders_as_strictly_as_asked(data):
    def ages(strictness):
        clients = data.partition("continuous", clients=4, column="age", strictness=strictness)
        return [loaded(client["train"], "age") for client in clients]

    assert (np.diff(np.concatenate([np.sort(part) for part in ages(1)])) >= 0).all()
    spreads = [np.std([part.mean() for part in ages(strictness)]) for strictness in (0, 0.5, 1)]
    assert spreads[0] + 5 < spreads[1] < spreads[2] - 5


def test_vertical_divides_features_and_hides_the_rest(data):
    clients = data.partition("vertical", shares=[1, 2], label_holder=1)
    first, second = (next(iter(client["train"].loader(240))) for client in clients)
    assert (set(first), set(second)) == ({"image"}, {"image", "label"})
    whole = np.concatenate([first["image"], second["image"]], -1)
    assert first["image"].shape == (240, 1, 6, 2)
    assert np.array_equal(whole, loaded(data["train"], "image"))
    with pytest.raises(shardmill.ShardmillError, match="label"):
        loaded(clients[0]["train"], "label")


def test_test_splits_match_or_are_even(ten):
    matching = ten.partition("dirichlet", clients=5, alpha=0.2)
    assert np.abs(matching.class_counts("test") - matching.class_counts() / 5).max() < 1
    even = ten.partition("dirichlet", clients=5, alpha=0.2, test="even")
    assert (even.class_counts("test") == 4).all()
    assert rows_of(even)["train"] == rows_of(matching)["train"]


def test_validation_has_each_clients_mix(ten):
    whole = ten.partition("dirichlet", clients=5, alpha=1).class_counts()
    clients = ten.partition("dirichlet", clients=5, alpha=1, validation=0.2)
    assert np.array_equal(clients.class_counts() + clients.class_counts("validation"), whole)
    assert np.abs(clients.class_counts("validation") - whole / 5).max() < 1.5


def test_overlap_goes_to_the_next_client(ten):
    plain = rows_of(ten.partition("iid", clients=4))["train"]
    shared = rows_of(ten.partition("iid", clients=4, overlap=0.2))["train"]
    for number, rows in enumerate(shared):
        extra = set(rows) - set(plain[number])
        assert (len(rows), len(extra)) == (300, 50)
        assert extra <= set(plain[number - 1])


def test_sequences_go_by_their_last_label(tmp_path):
    steps = Ragged.from_rows(map(np.array, [[0, 0, 1], [1, 0], [1], [0, 1, 0]]))
    clients = labelled(tmp_path / "d", steps).partition(
        "disjoint-classes", clients=2, order="sorted"
    )
    assert rows_of(clients)["train"] == [[1, 3], [0, 2]]


def test_held_out_windows_share_no_step_with_train(tmp_path):
    steps = Ragged.from_rows([np.arange(100), np.arange(100, 160)])
    cuts = {"x": {"source": "steps", "start": 0, "length": 8}}
    splits = {"train": {"steps": steps, "role": ["a", "b"]}}
    folder = write(tmp_path / "d", splits, attributes={"windows": {"stride": 1, "cuts": cuts}})
    clients = shardmill.open_dataset(folder).partition("natural", column="role", validation=0.2)
    for client, length in zip(clients, (100, 60), strict=True):
        train, held = (set(loaded(client[split], "x").flat) for split in ("train", "validation"))
        assert not train & held
        assert len(train | held) == length
    assert clients.report()["rows_left_out"] == 14


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("dirichelt", {}, "Did you mean 'dirichlet'"),
        ("dirichlet", {"clients": 3, "alfa": 1}, "Did you mean 'alpha'"),
        ("dirichlet", {"clients": 3}, "needs the option `alpha`"),
        ("dirichlet", {"clients": 3, "alpha": 0}, "`alpha` must be"),
        ("dirichlet", {"clients": 3, "alpha": float("nan")}, "`alpha` must be"),
        ("dirichlet", {"clients": 3, "alpha": [1, 2]}, "has 2 values and needs 3"),
        ("dirichlet", {"clients": 3, "alpha": 1, "blocks": [["ant"]]}, "'bee' is in 0 of"),
        ("iid", {"clients": 241}, "at most 240 clients"),
        ("iid", {"clients": 50, "min_size": 10}, "at most 24 clients or a `min_size` of at most 4"),
        ("iid", {"clients": True}, "whole number"),
        ("iid", {"clients": 2, "test": "evn"}, "Did you mean 'even'"),
        ("iid", {"clients": 2, "label": "image"}, "several values in a row"),
        ("disjoint-classes", {"clients": 7}, "at most 6 clients"),
        ("classes-per-client", {"clients": 2, "classes": 2}, "at least 3 clients"),
        ("classes-per-client", {"clients": 2, "classes": 7}, "Train has 6 classes"),
        ("shards", {"clients": 100, "shards": 3}, "`shards` to at most 2"),
        ("sizes", {"counts": [200, 41]}, "train has 240 rows"),
        ("sizes", {"clients": 8, "major": 6, "rho": 0.2}, "`rho` below 0.1667"),
        ("matrix", {"matrix": [[1, 1]]}, "train has 6 classes"),
        ("matrix", {"matrix": [[1, 0]] * 6}, "Client 1 gets 0 train rows"),
        ("natural", {"column": "writter"}, "Did you mean 'writer'"),
        ("natural", {"column": "writer", "clients": 9}, "there are 8 values"),
        ("continuous", {"clients": 2, "column": "writer"}, "holds text"),
        ("vertical", {"clients": 7}, "has 6 features"),
    ],
)
def test_an_impossible_request_says_what_is_possible(data, scheme, options, message):
    with pytest.raises(shardmill.ShardmillError, match=message):
        data.partition(scheme, **options)


def test_spaces_around_a_natural_id_make_no_new_client(tmp_path):
    data = labelled(tmp_path / "d", [0, 1, 0], who=[" Ann Lee ", "Bo", "Ann Lee"])
    clients = data.partition("natural", column="who")
    assert (clients.names, rows_of(clients)["train"]) == (["Ann Lee", "Bo"], [[0, 2], [1]])
