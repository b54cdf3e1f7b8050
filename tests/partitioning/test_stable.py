"""`stable: true` as rows, classes and users are added."""

import numpy as np
import pytest
from scipy import stats

import shardmill
from shardmill import ShardmillError
from support import run_entry, write

NUMBERS = np.arange(4000)
OLD = NUMBERS[(NUMBERS < 1500) | (NUMBERS >= 2500)]


def rows(numbers, dtype):
    new = ~np.isin(numbers % 4000, OLD)
    return {
        "features": np.stack([numbers, numbers % 5], 1).astype(dtype),
        "label": ["ant" if n else f"c{number % 4}" for number, n in zip(numbers, new, strict=True)],
        "who": [f"u{number % 7 if number < 3000 else number % 9}" for number in numbers],
        "serial": numbers,
    }


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """A dataset, and the same with rows of a new first class in its middle and a wider type."""
    root = tmp_path_factory.mktemp("growing")
    return [
        shardmill.open_dataset(
            write(root / dtype, {"train": rows(some, dtype), "test": rows(some + 4000, dtype)})
        )
        for some, dtype in ((OLD, "float32"), (NUMBERS, "float64"))
    ]


def seats(clients, column="serial"):
    return {
        (client.id, split, value)
        for client in clients
        for split in client
        for value in client[split].column(column).tolist()
    }


@pytest.mark.parametrize("more", [{}, {"validation": 0.2, "overlap": 0.1}, {"test": "even"}])
@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("iid", {"clients": 10}),
        ("iid", {"clients": 10, "key": "serial"}),
        ("dirichlet", {"clients": 10, "alpha": 0.5}),
        ("natural", {"column": "who"}),
        ("natural", {"column": "who", "clients": 2}),
    ],
)
def test_old_rows_stay_with_their_clients(versions, scheme, options, more):
    before, after = (seats(v.partition(scheme, stable=True, **options, **more)) for v in versions)
    assert before < after
    assert {value for _, _, value in after} == set(range(8000))


def test_without_it_they_move(versions):
    before, after = (seats(v.partition("iid", clients=10)) for v in versions)
    assert len(before - after) > len(before) / 2


def test_shares_are_those_of_the_scheme_and_test_rows_match(versions):
    data = versions[1]
    assert stats.chisquare(data.partition("iid", clients=20, stable=True).sizes).pvalue > 0.001
    made = [data.partition("dirichlet", clients=4, alpha=2, stable=True, seed=n) for n in range(40)]
    shares = np.concatenate([p.class_counts()[0] / p.class_counts().sum(0) for p in made])
    assert stats.kstest(shares, stats.beta(2, 6).cdf).pvalue > 0.001
    train, test = (made[0].class_counts(split).ravel() for split in ("train", "test"))
    assert np.corrcoef(train, test)[0, 1] > 0.97


def test_only_rows_that_were_lent_for_min_size_can_move(versions):
    options = {"clients": 50, "alpha": 0.02, "min_size": 3, "stable": True}
    before, after = (version.partition("dirichlet", **options) for version in versions)
    assert before.sizes.min() == after.sizes.min() == 3
    lent = sum(p.plan.counts["train rows moved to reach min_size"] for p in (before, after))
    assert len(seats(before) - seats(after)) <= lent / 2


def test_a_new_user_comes_last_whatever_its_name(tmp_path):
    def names(*users):
        data = write(tmp_path / "d", {"train": {"features": np.zeros(len(users)), "who": [*users]}})
        return shardmill.open_dataset(data).partition("natural", column="who", stable=True).names

    assert names("kim", "zoe", "kim") == ["kim", "zoe"]
    assert names("kim", "zoe", "kim", "ada") == ["kim", "zoe", "ada"]


def test_a_refitted_vocabulary_moves_no_text(tmp_path):
    found = []
    for count in (200, 400):
        (tmp_path / "in.txt").write_text("".join(f"w{n // 3} x{n * n}\n" for n in range(count)))
        options = {"reader": "lines", "tokenizer": "words", "split": {"test": 0.3}}
        run_entry("tokenize", tmp_path, tmp_path / "ids", input="in.txt", **options)
        run_entry("materialize", tmp_path, tmp_path / "out", input="ids", reader="tokens")
        clients = shardmill.open_dataset(tmp_path / "out").partition("iid", clients=5, stable=True)
        found.append(seats(clients, "source_line"))
    assert found[0] < found[1]


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("shards", {"stable": True}, "needs one of the schemes"),
        ("dirichlet", {"stable": True, "alpha": 1, "balance": True}, "`balance` moves rows"),
        ("iid", {"key": "serial"}, "is for `stable: true`"),
        ("iid", {"stable": True, "key": "seral"}, "Did you mean 'serial'"),
    ],
)
def test_refusals(versions, scheme, options, message):
    with pytest.raises(ShardmillError, match=message):
        versions[0].partition(scheme, clients=3, **options)
