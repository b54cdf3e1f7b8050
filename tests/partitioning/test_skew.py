"""Label skew against Flower Datasets, and feature skew against torchvision."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import v2

import shardmill
from partition_cases import labelled, loaded
from support import write

FLOWER = json.loads((Path(__file__).parent / "recorded/flower.json").read_text())


@pytest.mark.parametrize("case", FLOWER["cases"], ids=lambda case: str(case["options"]))
def test_dirichlet_skew_matches_flower_datasets_in_distribution(tmp_path, case):
    data = labelled(tmp_path / "d", np.arange(FLOWER["rows"]) % 10)

    def agreement(options):
        tables = np.array([data.partition(**options, seed=s).class_counts() for s in range(150)])
        roots = np.sqrt(tables / tables.sum(2, keepdims=True)) - np.sqrt(0.1)
        distances = np.linalg.norm(roots, axis=2).mean(1) / np.sqrt(2)
        pairs = [(distances, "hellinger"), (tables.sum(2).std(1), "size_deviation")]
        return min(ks_2samp(ours, case[key]).pvalue for ours, key in pairs)

    assert agreement(case["options"]) > 0.005
    assert agreement(case["options"] | {"alpha": case["options"]["alpha"] * 1.5}) < 0.005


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
