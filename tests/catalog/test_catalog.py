"""Each image data set of the catalog, from a mirror through its real download and reader."""

import hashlib
import io

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from torchvision import datasets
from torchvision.datasets.utils import extract_archive

import layouts
from shardmill import ShardmillError
from shardmill.catalog import CATALOG, images
from stored import Stored, same
from support import fashion_mnist, run_entry

FILES = {
    "mnist": layouts.mnist,
    "fashion-mnist": layouts.mnist,
    "cifar10": layouts.cifar10,
    "cifar100": layouts.cifar100,
    "svhn": layouts.svhn,
    "cifar-mnist": lambda: layouts.mnist() | layouts.cifar10(),
    "pathmnist": layouts.pathmnist,
    "fed-isic2019": layouts.fed_isic2019,
    "femnist": layouts.femnist,
}


@pytest.fixture
def built(site, tmp_path, format):
    def build(name, files=None, **options):
        entries = CATALOG[name].params(name)
        download = entries["download"]
        if name in FILES:
            site.files = files or FILES[name]()
            sums = {n: f"md5:{hashlib.md5(data).hexdigest()}" for n, data in site.files.items()}
            download |= {"mirrors": [site.address], "checksums": sums}
        run_entry("download", tmp_path, tmp_path / "data/raw" / name, **download)
        options = entries["materialize"] | {"format": format} | options
        run_entry("materialize", tmp_path, tmp_path / "shards", **options)
        return Stored(tmp_path / "shards")

    return build


@pytest.fixture
def oracle(site, tmp_path, monkeypatch):
    """The images and labels that a torchvision class reads from the mirror's files."""
    for module in (datasets.cifar, datasets.svhn):
        monkeypatch.setattr(module, "check_integrity", lambda *_: True)

    def read(kind, split):
        root = tmp_path / "torchvision"
        folder = root / kind.__name__ / "raw" if issubclass(kind, datasets.MNIST) else root
        if not folder.exists() or not any(folder.glob("*.*")):
            folder.mkdir(parents=True, exist_ok=True)
            for name, data in site.files.items():
                (folder / name).write_bytes(data)
                if name.endswith(".gz"):
                    extract_archive(folder / name, folder)
        data = kind(root, split if kind is datasets.SVHN else split == "train")
        pictures, labels = zip(*data, strict=True)
        pixels = np.stack([np.atleast_3d(picture) for picture in pictures])
        return pixels.transpose(0, 3, 1, 2), np.array(labels), getattr(data, "classes", None)

    return read


def test_every_entry_is_tested_here():
    assert {*FILES, "synthetic"} == set(images.ENTRIES)


def test_addresses_and_checksums_are_those_of_torchvision():
    def listed(name):
        return {frozenset((s.url, *s.mirrors, s.checksum[4:])) for s in CATALOG[name].sources}

    for name, kind in {"mnist": datasets.MNIST, "fashion-mnist": datasets.FashionMNIST}.items():
        theirs = [(*(m + file for m in kind.mirrors), md5) for file, md5 in kind.resources]
        assert listed(name) == set(map(frozenset, theirs))
    for name, kind in {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}.items():
        assert listed(name) == {frozenset((kind.url, kind.tgz_md5))}
    svhn = datasets.SVHN.split_list
    assert listed("svhn") == {frozenset(svhn[split][::2]) for split in ("train", "test")}
    assert listed("cifar-mnist") == listed("mnist") | listed("cifar10")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("mnist", datasets.MNIST),
        ("fashion-mnist", datasets.FashionMNIST),
        ("cifar10", datasets.CIFAR10),
        ("cifar100", datasets.CIFAR100),
        ("svhn", datasets.SVHN),
    ],
)
def test_rows_are_those_that_torchvision_reads(built, oracle, name, kind):
    data = built(name)
    assert list(data.rows) == ["train", "test"]
    for split in data.rows:
        pixels, labels, classes = oracle(kind, split)
        same(data("image", split), pixels)
        same(data("label", split), labels)
    assert data.manifest.classes == (list(range(10)) if name in ("mnist", "svhn") else classes)


def test_the_real_fashion_mnist(built, site, oracle, format):
    data = built("fashion-mnist", {f.name: f.read_bytes() for f in fashion_mnist().glob("*.gz")})
    assert data.rows == {"train": 60_000, "test": 10_000}
    pixels, labels, _ = oracle(datasets.FashionMNIST, "test")
    same(data("image", "test"), pixels)
    same(data("label", "test"), labels)
    assert np.bincount(data("label")).tolist() == [6000] * 10
    stats = data.manifest.stats["image"]
    assert [*stats.mean, *stats.std] == pytest.approx([0.2860, 0.3530], abs=1e-4)


def test_coarse_labels_of_cifar100(built):
    fine = built("cifar100")
    labels, coarse_labels = fine("label"), fine("coarse_label")
    coarse = built("cifar100", label="coarse")
    same(coarse("label"), (layouts.noise(25, seed=20) % 20).astype(np.int64))
    same(coarse("label"), coarse_labels)
    same(coarse("fine_label"), labels)
    assert coarse.manifest.classes == [f"coarse_{n}" for n in range(20)]


def test_cifar_mnist_is_one_after_the_other(built, oracle):
    data = built("cifar-mnist")
    for split in ("train", "test"):
        digits, digit_labels, _ = oracle(datasets.MNIST, split)
        photos, photo_labels, names = oracle(datasets.CIFAR10, split)
        padded = np.pad(digits, [(0, 0), (0, 0), (2, 2), (2, 2)]).repeat(3, axis=1)
        same(data("image", split), np.concatenate([padded, photos]))
        same(data("label", split), np.concatenate([digit_labels, photo_labels + 10]))
    assert data.manifest.classes == [*range(10), *names]


def test_pathmnist(built, site):
    data = built("pathmnist")
    arrays = np.load(io.BytesIO(site.files["pathmnist.npz"]))
    for split, key in {"train": "train", "validation": "val", "test": "test"}.items():
        same(data("image", split), arrays[f"{key}_images"].transpose(0, 3, 1, 2))
        same(data("label", split), arrays[f"{key}_labels"][:, 0].astype(np.int64))
    assert len(data.manifest.classes) == 9


def test_fed_isic2019(built, site):
    data = built("fed-isic2019")
    for split in ("train", "test"):
        table = pq.read_table(io.BytesIO(site.files[f"{split}-00000-of-00001.parquet"])).to_pydict()
        for stored, cell in zip(data("image", split), table["image"], strict=True):
            whole = np.asarray(Image.open(io.BytesIO(cell["bytes"]))).transpose(2, 0, 1)
            left = (whole.shape[2] - 224) // 2
            same(stored, whole[:, :, left : left + 224])
        assert data("label", split).tolist() == table["label"]
        assert data("center", split).tolist() == table["center"]
    assert len(data.manifest.classes) == 8


def test_femnist(built, tmp_path):
    data = built("femnist")
    for split in ("train", "test"):
        with h5py.File(tmp_path / f"data/raw/femnist/fed_emnist_{split}.h5") as root:
            writers = root["examples"].items()
            same(data("image", split)[:, 0], np.concatenate([g["pixels"] for _, g in writers]))
            assert data("label", split).tolist() == [n for _, g in writers for n in g["label"]]
            assert data("client", split) == [name for name, g in writers for _ in g["label"]]
    assert [data.manifest.classes[n] for n in (9, 10, 35, 36, 61)] == [9, "A", "Z", "a", "z"]


def test_synthetic_has_the_stated_clusters(built):
    data = built("synthetic")
    assert data.rows == {"train": 32_000, "test": 6_400}
    features = data("features").astype(np.float64)
    np.testing.assert_allclose([features.mean(0), features.std(0)], [[0] * 5, [1] * 5], atol=1e-5)
    assert data("label")[::2000].tolist() == [0, 1] * 4 + [2, 3] * 4

    corners = [(-4, 4), (4, 4), (-4, -4), (4, -4)]
    centres = np.array([(x + n, y - n) for x, y in corners for n in range(4)])
    mixed = [[0.25, 0.15], [0.15, 0.25]]
    spreads = np.repeat([np.diag([0.05, 0.45]), mixed, mixed, np.diag([0.25, 0.05])], 4, axis=0)
    covariances = spreads.transpose(0, 2, 1) @ spreads
    scale = np.sqrt(centres.var(0) + covariances.mean(0).diagonal())
    points = features[:, :2] * scale + centres.mean(0)
    clusters = points.reshape(16, 2000, 2)
    np.testing.assert_allclose(clusters.mean(1), centres, atol=0.04)
    np.testing.assert_allclose([np.cov(c.T) for c in clusters], covariances, atol=0.02)
    x, y = points.T
    for column, values in enumerate([x * x, y * y, x * y], 2):
        assert np.corrcoef(features[:, column], values)[0, 1] > 0.9999


def test_a_mirror_must_have_the_published_bytes(site, tmp_path):
    site.files = layouts.cifar10()
    with pytest.raises(ShardmillError, match=f"expected md5:{datasets.CIFAR10.tgz_md5}"):
        run_entry("download", tmp_path, tmp_path / "raw", catalog="cifar10", mirrors=site.address)
    assert not (tmp_path / "raw").exists()
