"""What holds for every scheme."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon

import shardmill
from partition_cases import CASES, loaded, rows_of, stage
from shardmill.partitioning.schemes import SCHEMES
from support import ROOT, write

GOLDEN = Path(__file__).parent / "recorded/golden.json"

alphas = st.sampled_from([1e-6, 0.01, 0.5, 100])
counts = st.integers(1, 9)
orders = st.sampled_from(["random", "sorted"])


def options(**strategies):
    return st.fixed_dictionaries(strategies)


OPTIONS = {
    "iid": options(clients=counts),
    "stratified": options(clients=counts),
    "dirichlet": options(
        clients=st.integers(2, 9), alpha=alphas, balance=st.booleans(), blocks=st.integers(1, 2)
    ),
    "client-dirichlet": options(clients=counts, alpha=alphas, sigma=st.sampled_from([0, 1, 50])),
    "disjoint-classes": options(clients=counts, order=orders, shared=st.sampled_from([0, 0.5, 1])),
    "classes-per-client": options(
        clients=counts, classes=st.integers(1, 4), order=orders, alpha=st.none() | alphas
    ),
    "shards": options(clients=counts, shards=st.integers(1, 3)),
    "sizes": options(
        clients=counts,
        law=st.sampled_from(["linear", "square", "exponential", "lognormal", "power", "dirichlet"]),
    ),
    "matrix": options(matrix=st.lists(st.sampled_from([[0, 1, 5], [2, 0, 0]]), min_size=7)),
    "natural": options(
        column=st.just("writer"), clients=st.integers(1, 3), reshuffle=st.booleans()
    ),
    "continuous": options(clients=counts, column=st.just("age"), strictness=st.floats(0, 1)),
    "vertical": options(clients=st.integers(1, 4), shuffle=st.booleans()),
}
COMMON = options(
    seed=st.integers(0, 2**64),
    min_size=st.sampled_from([1, 1, 3]),
    test=st.sampled_from(["matching", "even", "none"]),
    validation=st.sampled_from([0, 0.3]),
    overlap=st.sampled_from([0, 0, 0.25]),
)


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """From 9 to 400 rows; rare classes, gaps in the labels, and test classes that train lacks."""
    rng, found = np.random.default_rng(0), []
    for rows, labels in [(9, [5]), (30, [3, 4, 9]), (97, list("abcdefg")), (400, [-2, 0, 7, 100])]:
        shares = rng.dirichlet(np.ones(len(labels)))
        splits = {
            split: {
                "features": rng.random((size, 4), np.float32),
                "label": rng.choice(labels, size, p=shares if split == "train" else None).tolist(),
                "writer": np.arange(size) % 3 * 10,
                "age": rng.integers(0, 5, size),
            }
            for split, size in [("train", rows), ("test", rows // 3)]
        }
        found.append(shardmill.open_dataset(write(tmp_path_factory.mktemp("drawn") / "d", splits)))
    return found


def test_the_suite_reaches_every_scheme():
    twelve = set(SCHEMES) - {"indices", "function", "niid-bench"}
    assert len(twelve) == 12
    assert set(OPTIONS) == twelve == {scheme for scheme, _ in CASES.values()}


@pytest.mark.parametrize("scheme", OPTIONS)
@settings(max_examples=30)
@given(drawn=st.data())
def test_rows_are_disjoint_and_complete_and_reported_as_loaded(datasets, scheme, drawn):
    data = datasets[drawn.draw(st.integers(0, len(datasets) - 1))]
    asked = drawn.draw(OPTIONS[scheme]) | drawn.draw(COMMON)
    if scheme == "matrix":
        asked["matrix"] = asked["matrix"][: len(np.unique(loaded(data["train"], "label")))]
    try:
        clients = data.partition(scheme, **asked)
    except shardmill.ShardmillError:
        assume(False)  # Hypothesis fails the test if nothing is ever possible.

    report, copies = clients.report(), len(clients) if scheme == "vertical" else 1
    rows = {split: [loaded(client[split], "index") for client in clients] for split in clients[0]}
    assert min(map(len, rows["train"])) >= asked["min_size"]
    assert ("validation" in rows, "test" in rows) == (
        asked["validation"] > 0,
        asked["test"] != "none",
    )

    times = np.bincount(np.concatenate(rows["train"] + rows.get("validation", [])))
    assert len(times) == len(data["train"])
    assert set(times) <= {copies, copies + bool(asked["overlap"])}
    assert report["rows_repeated"] == (times > copies).sum()
    assert not set(np.concatenate(rows["train"])) & set(
        np.concatenate(rows.get("validation", [[]]))
    )
    if "test" in rows:
        assert np.bincount(np.concatenate(rows["test"])).tolist() == [copies] * len(data["test"])
    assert report["rows_left_out"] == len(data["test"]) * ("test" not in rows)

    for split in rows:
        labels = [loaded(client[split], "label") for client in clients]
        table = np.array([np.bincount(part, minlength=len(data.classes)) for part in labels])
        assert report["table"][split] == table.T.tolist() == clients.class_counts(split).T.tolist()
        assert report["sizes"][split] == table.sum(1).tolist()
        assert (clients[-1].class_counts(split) == table[-1]).all()
        assert len(set(clients.pooled[split].rows)) == len(set(np.concatenate(rows[split])))

    table = clients.class_counts()
    sizes, pooled = table.sum(1), table.sum(0) / table.sum()
    own = table / sizes[:, None]
    hellinger = np.linalg.norm(np.sqrt(own) - np.sqrt(pooled), axis=1) / np.sqrt(2)
    with np.errstate(invalid="ignore"):  # SciPy takes the root of -1e-17 for equal mixes.
        distances = np.nan_to_num([jensenshannon(mix, pooled, 2) for mix in own])
    gini = np.abs(sizes[:, None] - sizes).mean() / sizes.mean() / 2
    assert [report[key] for key in ("hellinger", "jensen_shannon", "size_gini")] == pytest.approx(
        [hellinger.mean(), distances.mean(), gini], abs=1e-5
    )


@pytest.mark.parametrize("case", CASES)
def test_golden_rows_through_python_and_through_params(root, case):
    """The recorded rows are a promise to users: a change to them needs a new stage revision."""
    scheme, asked = CASES[case]
    stored = shardmill.open_partition(stage(root, case, scheme=scheme, seed=3, **asked))
    made = stored.dataset.partition(scheme, seed=3, **asked)
    golden = json.loads(GOLDEN.read_text())[case]
    assert rows_of(made) == rows_of(stored) == golden["rows"]
    assert (made.plan.features or [None])[-1] == golden["features"]
    assert (
        stored.report() == made.report() == json.loads((root / f"reports/{case}.json").read_text())
    )


def test_another_process_gets_the_same_rows(data):
    script = """
import json, random, sys, numpy, shardmill
from partition_cases import CASES, rows_of
random.seed(1), numpy.random.seed(1)
data = shardmill.open_dataset(sys.argv[1])
made = {case: data.partition(scheme, **asked) for case, (scheme, asked) in CASES.items()}
print(json.dumps({case: rows_of(clients) for case, clients in made.items()}))
"""
    env = os.environ | {"PYTHONHASHSEED": "77", "PYTHONPATH": str(ROOT / "tests")}
    theirs = subprocess.check_output([sys.executable, "-c", script, data.path], env=env)
    assert json.loads(theirs) == {
        case: rows_of(data.partition(scheme, **asked)) for case, (scheme, asked) in CASES.items()
    }


@pytest.mark.parametrize("case", CASES)
def test_global_random_state_is_left_alone_and_the_seed_matters(data, case):
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]

    scheme, asked = CASES[case]
    before, torch_before = state(), torch.get_rng_state()
    first, second = (data.partition(scheme, seed=seed, **asked) for seed in (0, 1))
    first.sample(2, round=0)
    assert state() == before
    assert torch.equal(torch.get_rng_state(), torch_before)
    same = (rows_of(first), first.plan.features) == (rows_of(second), second.plan.features)
    assert same == (case == "natural")
