"""NIID-Bench's settings, against rows recorded from its code."""

import gzip
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import kstest
from torchvision.transforms import v2

import shardmill
from partition_cases import labelled, loaded, rows_of
from shardmill import ShardmillError, params
from support import ROOT, fashion_mnist, run_entry, write

EXAMPLE = ROOT / "examples/niid-bench/params.yaml"
RECORDED = json.loads((Path(__file__).parent / "recorded/niid_bench.json").read_text())


def digest(clients):
    return hashlib.sha256(str(rows_of(clients)["train"]).encode()).hexdigest()[:16]


def test_the_rows_are_those_of_its_code(tmp_path):
    file = fashion_mnist() / "train-labels-idx1-ubyte.gz"
    data = labelled(tmp_path / "d", np.frombuffer(gzip.decompress(file.read_bytes())[8:], "u1"))
    found = [[options, digest(data.partition("niid-bench", **options))] for options, _ in RECORDED]
    assert found == RECORDED


def test_the_example_gives_the_papers_settings(tmp_path):
    """Debian's copy of the data stands in for the download."""
    params.load(EXAMPLE)
    written = params.read(EXAMPLE)
    (tmp_path / "data/raw").mkdir(parents=True)
    (tmp_path / "data/raw/fashion-mnist").symlink_to(fashion_mnist())
    for section, folder in [("materialize", "shards"), ("partition", "partitions")]:
        for name, entry in written[section].items():
            run_entry(section, tmp_path, tmp_path / "data" / folder / name, **entry)
    expected = {
        o["partition"]: rows for o, rows in RECORDED if (o["clients"], o["seed"]) == (10, 0)
    }
    for name, entry in written["partition"].items():
        clients = shardmill.open_partition(tmp_path / "data/partitions" / name)
        assert digest(clients) == expected[entry["partition"]]
    assert {entry["partition"] for entry in written["partition"].values()} == {*expected}
    clients = shardmill.open_partition(tmp_path / "data/partitions/noise")
    noise = clients[9]["test"][:500]["image"] - clients.dataset["test"][:500]["image"] / 255
    assert noise.std() == pytest.approx(0.1, rel=0.01)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    black = {"image": np.zeros((300, 1, 8, 8), np.uint8)}
    data = write(tmp_path_factory.mktemp("niid") / "d", {"train": black, "test": black})
    return shardmill.open_dataset(data).partition(
        "niid-bench", partition="homo", clients=3, noise=0.4
    )


def test_noise_is_not_clipped_and_each_client_has_all_test_rows(noisy):
    assert loaded(noisy[0]["train"], "image").dtype == np.float32
    assert not loaded(noisy[0]["train"], "image").any()
    assert not loaded(noisy.pooled["test"], "image").any()
    tests = []
    for client, deviation in zip(noisy[1:], [0.2, 0.4], strict=True):
        assert client["test"].indices.tolist() == list(range(300))
        for split in client.values():
            values = loaded(split, "image", seed=0).ravel()
            assert kstest(values / deviation, "norm").pvalue > 0.001
        tests.append(values)
    assert abs(np.corrcoef(tests)[0, 1]) < 0.03


@pytest.mark.parametrize("transform", [None, v2.ToDtype(torch.float32, scale=True)])
def test_noise_is_drawn_anew_by_the_loaders_seed_and_epoch(noisy, transform):
    def noise(**options):
        return loaded(noisy[2]["train"], "image", transform=transform, **options).ravel()

    assert np.array_equal(noise(seed=1), noise(seed=1))
    table = np.corrcoef([noise(seed=1), noise(seed=1, epoch=1), noise(seed=2)])
    assert np.abs(table - np.eye(3)).max() < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition": "noniid-labeldri"}, "Did you mean 'noniid-labeldir'"),
        ({"partition": "noniid-#label7"}, "from 1 to 6"),
        ({"partition": "noniid-#label1"}, "at least 6 clients"),
        ({"partition": "homo", "seed": 2**32}, "`seed` must be"),
        ({"partition": "noniid-labeldir", "clients": 30}, "draws until every client has 10"),
        ({"partition": "iid-diff-quantity", "clients": 30}, "draws until every client has 10"),
    ],
)
def test_what_its_code_cannot_do_is_refused(data, options, message, monkeypatch):
    monkeypatch.setattr("shardmill.partitioning.schemes.niid_bench._MOST_WORK", 1)
    with pytest.raises(ShardmillError, match=message):
        data.partition("niid-bench", **{"clients": 3} | options)
