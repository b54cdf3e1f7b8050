"""Label skew against Flower Datasets and FedLab, and feature skew against torchvision."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import v2

import shardmill
from partition_cases import loaded
from support import write

RECORDED = Path(__file__).parent / "recorded"
PEERS = json.loads((RECORDED / "peers.json").read_text())["cases"]
MEASURING = runpy.run_path(str(RECORDED / "measuring.py"))


@pytest.fixture(scope="module")
def divided(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers") / "d"
    return shardmill.open_dataset(write(folder, {"train": MEASURING["COLUMNS"]}))


@pytest.mark.parametrize("case", PEERS, ids=lambda c: f"{c['peer']}: {c['options']['scheme']}")
def test_names_in_other_tools_agree_in_distribution_as_the_manual_says(divided, case):
    def agrees(options):
        seeds = range(1000, 1000 + MEASURING["SEEDS"])
        tables = np.array([divided.partition(**options, seed=s).class_counts() for s in seeds])
        for name, ours in MEASURING["measures"](tables).items():
            if name != "hellinger" and np.ptp(case[name]) == 0:  # Set sizes, rounded another way.
                if np.abs(np.subtract(ours, case[name])).max() > 2:
                    return False
            elif ks_2samp(ours, case[name], method="asymp").pvalue < 0.001:
                return False
        return True

    options = case["options"]
    assert agrees(options) == case["agrees"]
    if case["peer"].endswith("DirichletPartitioner"):
        assert not agrees(options | {"alpha": options["alpha"] * 1.5})


@pytest.mark.parametrize("rotation", [90, [0, 20, -50]])
def test_rotation_is_torchvisions(data, rotation):
    clients = data.partition("iid", clients=4, rotation=rotation)
    for client, angle in zip(
        clients, [0, 90, 180, 270] if rotation == 90 else [0, 20, -50, 0], strict=True
    ):
        for name, split in client.items():
            plain = torch.from_numpy(loaded(data[name], "image")[split.rows])
            assert np.array_equal(loaded(split, "image"), v2.functional.rotate(plain, angle))


def test_noise_grows_with_the_client_and_stays_with_the_row(tmp_path):
    rows = {"features": np.ones((3000, 9), np.float32), "label": np.arange(3000) % 2}
    clients = shardmill.open_dataset(write(tmp_path / "d", {"train": rows})).partition(
        "iid", clients=3, noise=0.4
    )
    pooled = loaded(clients.pooled["train"], "features")
    for client, deviation in zip(clients, [0, 0.2, 0.4], strict=True):
        values = loaded(client["train"], "features")
        assert (values.mean(), values.std()) == pytest.approx((1, deviation), abs=0.015)
        assert np.array_equal(values, pooled[client["train"].rows])
    order = loaded(client["train"], "index", shuffle=True, seed=1)
    assert np.array_equal(loaded(client["train"], "features", shuffle=True, seed=1), pooled[order])
    assert np.abs(np.corrcoef(values.T) - np.eye(9)).max() < 0.12


def test_noise_on_images_is_scaled_and_comes_before_the_transform(tmp_path):
    rows = {"image": np.full((400, 1, 8, 8), 128, np.uint8)}
    data = shardmill.open_dataset(write(tmp_path / "d", {"train": rows}))
    split = data.partition("iid", clients=2, noise=0.1)[1]["train"]
    scaled = loaded(split, "image", transform=v2.ToDtype(torch.float32, scale=True))
    assert scaled.std() == pytest.approx(0.1, rel=0.03)
    assert np.allclose(scaled * 255, loaded(split, "image"), atol=1e-3)
