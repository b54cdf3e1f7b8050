"""Users who are held out whole, ids that look alike, and splits without labels."""

import json

import numpy as np
import pytest

import shardmill
from partition_cases import CASES, columns, command, loaded, rows_of, stage
from support import run_entry, write


def table(root, rows, **options):
    lines = ["who,x,label", *(f"{who},{n},{n % 2}" for n, who in enumerate(rows))]
    (root / "rows.csv").write_text("\n".join(lines) + "\n", "utf-8")
    options |= {"input": "rows.csv", "reader": "numeric-table", "label": "label", "keep": ["who"]}
    run_entry("materialize", root, root / "data/shards/small", **options)
    return shardmill.open_dataset(root / "data/shards/small")


@pytest.mark.parametrize("options", [{}, {"sample": 3}, {"clients": 2}, {"validation": 0.3}])
def test_the_pooled_test_rows_are_those_of_held_out_users(tmp_path, options):
    data = table(tmp_path, [f"u{n % 20}" for n in range(200)], split={"test": 0.3, "by": "who"})
    clients = shardmill.open_partition(
        stage(tmp_path, "p", scheme="natural", column="who", **options)
    )
    assert clients.pooled["test"].column("who") == data["test"].column("who") != []
    assert len(clients.pooled["train"]) == clients.sizes.sum()
    clients.export(tmp_path / "rows.json")
    back = data.partition("indices", file=tmp_path / "rows.json")
    assert len(back.pooled["test"]) == len(data["test"])


def test_held_out_users_are_pooled_beside_the_clients_and_have_no_skew(tmp_path):
    train = columns(4) | {"writer": ["al", "al", "bo", "cy"]}
    test = columns(4, 4) | {"writer": ["bo", "new", "al", ""]}
    data = shardmill.open_dataset(write(tmp_path / "d", {"train": train, "test": test}))
    options = {"min_size": 2, "skip_missing": True, "rotation": [90], "noise": 0.3}
    pooled = data.partition("natural", column="writer", **options).pooled["test"]
    assert pooled.column("writer") == ["new", "al"]
    assert np.array_equal(loaded(pooled, "image")[0], test["image"][1])
    assert np.array_equal(loaded(pooled, "image")[1, 0], np.rot90(test["image"][2, 0]))


def test_composed_and_decomposed_ids_are_one_client(tmp_path):
    clients = table(tmp_path, ["caf\xe9", "cafe\u0301", "cafe"]).partition("natural", column="who")
    assert (clients.names, clients.sizes.tolist()) == (["cafe", "caf\xe9"], [1, 2])
    assert clients.by_name("cafe\u0301") == clients[1]


def test_ids_that_are_equal_only_as_numbers_are_two_clients(tmp_path):
    clients = table(tmp_path, ["1.1", "1.10", "1.10", "2"]).partition("natural", column="who")
    assert (clients.names, clients.sizes.tolist()) == (["1.1", "1.10", "2"], [1, 2, 1])


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    root = tmp_path_factory.mktemp("unlabelled")
    test = {name: values for name, values in columns(90, 240).items() if name != "label"}
    write(root / "data/shards/small", {"train": columns(240), "test": test})
    return root, shardmill.open_dataset(root / "data/shards/small")


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        *CASES.values(),
        ("natural", {"column": "label"}),
        ("continuous", {"column": "label", "clients": 3}),
    ],
)
def test_a_split_without_labels_is_dealt_whole(unlabelled, data, scheme, options):
    clients, labelled = (each.partition(scheme, **options) for each in (unlabelled[1], data))
    assert rows_of(clients)["train"] == rows_of(labelled)["train"]
    assert clients.classes == labelled.classes
    assert loaded(clients.pooled["test"], "serial").tolist() == list(range(240, 330))
    assert all("label" not in batch for client in clients for batch in client["test"].loader(90))
    assert not clients.class_counts("test").any() and not clients[0].class_counts("test").any()
    assert clients.report()["hellinger"] == labelled.report()["hellinger"]


def test_rows_without_labels_follow_the_clients_sizes(unlabelled):
    for test, sizes in (("matching", [60, 30]), ("even", [45, 45])):
        clients = unlabelled[1].partition("sizes", shares=[2, 1], test=test)
        assert [len(client["test"]) for client in clients] == sizes


def test_a_silo_keeps_a_split_without_labels(unlabelled):
    root = unlabelled[0]
    folder = stage(root, "p", scheme="dirichlet", clients=3, alpha=1)
    assert json.loads((root / "reports/p.json").read_text())["rows"]["test"] == 90
    assert command("show", folder) == command("export", folder, root / "s", "--client", 1) == 0
    silo, client = shardmill.open_dataset(root / "s"), shardmill.open_partition(folder)[1]
    assert "label" in silo["train"].columns and "label" not in silo["test"].columns
    assert np.array_equal(loaded(silo["test"], "image"), loaded(client["test"], "image"))
