"""Encoded images, decoded in the loader. Pillow and torchvision are the oracles."""

import io
import json
import pickle
from collections import Counter
from itertools import product

import h5py
import numpy as np
import pytest
import torch
import zarr
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import shardmill
from photos import mixed_files, opened, picture, saved, turned, write_photos
from shardmill.exports.silo import write_silo
from shardmill.images.decoding import Pictures
from shardmill.images.encoded import MASK, Encoding, as_columns, encode, encode_mask
from support import real_data, write

FILES = list(mixed_files().values())
TRAINING = v2.Compose(
    [
        v2.RandomResizedCrop(40),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.5] * 3, [0.2] * 3),
    ]
)


def planes(image):
    return v2.functional.pil_to_tensor(image)


def images(loader):
    return [image for batch in loader for image in batch["image"]]


def assert_same(found, expected, levels=0):
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=levels)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return shardmill.open_dataset(write_photos(tmp_path_factory.mktemp("photos") / "d", FILES))


@pytest.mark.parametrize("format", ["hdf5", "zarr"])
def test_stock_libraries_read_the_files(tmp_path, format):
    folder = write_photos(tmp_path / "d", FILES, format=format)
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["format_version"] == 2
    path = folder / manifest["splits"]["train"][0]["path"]
    shard = h5py.File(path) if format == "hdf5" else zarr.open_group(path, mode="r")
    offsets = shard["image/offsets"][:]
    for row, file in enumerate(FILES):
        assert shard["image/values"][offsets[row] : offsets[row + 1]].tobytes() == file
        assert tuple(shard["image_size"][row]) == opened(file).size[::-1]


def test_mixed_sizes_come_as_a_list(data):
    train, expected = data["train"], [planes(opened(file)) for file in FILES]
    batches = list(train.loader(4))
    assert all(list(b) == ["image", "label"] and type(b["image"]) is list for b in batches)
    assert_same(images(batches), expected)
    assert_same([train[row]["image"] for row in range(len(train))], expected)
    assert_same(train[[3, 1]]["image"], [expected[3], expected[1]])
    assert train[[]]["image"] == []
    assert [file.tobytes() for file in train.column("image")] == FILES
    assert_same(images(pickle.loads(pickle.dumps(train)).loader(5)), expected)


def test_one_size_comes_as_a_tensor(tmp_path):
    files = [saved(picture(20, 30, seed)) for seed in range(5)]
    train = shardmill.open_dataset(write_photos(tmp_path / "d", files))["train"]
    assert [batch["image"].shape for batch in train.loader(4)] == [(4, 3, 20, 30), (1, 3, 20, 30)]
    assert_same([train[2]["image"]], [planes(opened(files[2]))])


@pytest.mark.parametrize(
    "steps",
    [
        lambda t: [t.Resize(64), t.CenterCrop(56)],
        lambda t: [t.Resize(64, t.InterpolationMode.BICUBIC), t.CenterCrop((31, 63))],
        lambda t: [t.Resize(200), t.CenterCrop(33)],
        lambda t: [t.Resize(30), t.CenterCrop(45)],
        lambda t: [t.Resize((7, 90))],
        lambda t: [t.CenterCrop(101)],
    ],
)
@pytest.mark.parametrize("version", [v1, v2])
def test_resize_and_center_crop_give_torchvision_s_pixels(data, version, steps):
    transform = version.Compose([*steps(version), version.PILToTensor()])
    loader = data["train"].loader(5, transform=transform)
    assert all(torch.is_tensor(batch["image"]) for batch in loader) and not loader.slow_steps
    assert_same(images(loader), [transform(opened(file)) for file in FILES], 1)


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomResizedCrop((50, 35), scale=(0.01, 1)),
        v2.Compose([v2.Resize(60), v2.RandomCrop(48), v2.RandomHorizontalFlip()]),
        v2.Compose([v2.RandomVerticalFlip(), v2.RandomResizedCrop(32)]),
    ],
)
@pytest.mark.parametrize("kind", ["4:4:4", "4:2:0", "sideways"])
def test_random_crops_are_those_of_stored_pixels(tmp_path, transform, kind):
    file = mixed_files()[kind]
    pixels = np.stack([planes(opened(file)).numpy()] * 40)
    folders = (
        write_photos(tmp_path / "a", [file] * 40),
        write(tmp_path / "b", {"train": {"image": pixels}}),
    )
    found, expected = (
        images(shardmill.open_dataset(folder)["train"].loader(16, seed=1, transform=transform))
        for folder in folders
    )
    assert_same(found, expected, 1)
    assert len({image.numpy().tobytes() for image in found}) > 30


@pytest.mark.parametrize("grey", [False, True])
def test_every_orientation_comes_upright(tmp_path, grey):
    image, mode = picture(150, 211), "L" if grey else "RGB"
    files = [saved(image.convert(mode), exif=turned(number)) for number in range(10)]
    folder = write_photos(tmp_path / "d", files, Encoding(grey=grey))
    train, upright = (
        shardmill.open_dataset(folder)["train"],
        [opened(f).convert(mode) for f in files],
    )
    assert all(map(len, train.column("image_tiles")))
    assert_same(images(train.loader(4)), map(planes, upright))
    places = [[10, 17], [120, 3], [64, 118]]
    found = Pictures("image", train.columns["image"], {n: train.read(n) for n in train.columns})
    for row, (top, left) in product(range(len(files)), places):
        pixels, (y, x) = found.part(row, (top, left, top + 20, left + 30))
        expected = np.atleast_3d(upright[row])[y : y + len(pixels), x : x + pixels.shape[1]]
        box = np.s_[top - y : top - y + 20, left - x : left - x + 30, : len(mode)]
        assert (
            min(top - y, left - x) >= 0 and pixels[box].shape[:2] == (20, 30) and len(pixels) < 60
        )
        np.testing.assert_array_equal(pixels[box], expected[box])


@pytest.mark.parametrize(
    ("steps", "kind"),
    [
        ([v2.RandomHorizontalFlip(1), v2.Resize((20, 20))], torch.Tensor),
        ([v2.Pad(3), v2.ToDtype(torch.float32)], list),
        ([v2.Resize(32)], list),
        ([lambda image: 255 - image, v2.Resize((20, 20))], torch.Tensor),
        ([v2.RandomVerticalFlip(1), lambda image: image[:1]], list),
        ([v2.Resize((20, 20)), lambda image: image[:1]], torch.Tensor),
        ([v2.RandomChoice([v2.Resize((150, 210)), v2.CenterCrop(9)], [1, 0])], torch.Tensor),
    ],
)
def test_pipelines_that_begin_in_other_ways(data, steps, kind):
    transform = v2.Compose(steps)
    batches = list(data["train"].loader(7, transform=transform))
    assert all(type(batch["image"]) is kind for batch in batches)
    assert_same(images(batches), [transform(planes(opened(file))) for file in FILES], 1)


def test_a_step_for_pil_images_gets_them(data):
    transform = v1.Compose([lambda image: image.rotate(90), v1.CenterCrop(30), v1.ToTensor()])
    loader = data["train"].loader(4, transform=transform)
    assert_same(images(loader), [transform(opened(file)) for file in FILES])


@pytest.mark.parametrize("store", ["original", "jpeg"])
def test_grey_and_the_background(tmp_path, store):
    clear = saved(Image.new("RGBA", (9, 8), (9, 9, 9, 0)), "PNG")
    encoding = Encoding(store=store, grey=True, background=70, quality=100)
    folder = write_photos(tmp_path / "d", [*FILES, clear], encoding)
    crop = v2.CenterCrop(8)
    expected = [planes(crop(opened(file).convert("L"))) for file in FILES]
    found = images(shardmill.open_dataset(folder)["train"].loader(4, transform=crop))
    assert_same(found, [*expected, torch.full((1, 8, 8), 70).byte()], 2 * (store == "jpeg"))


@pytest.mark.parametrize("many", [False, True])
def test_statistics_weigh_every_pixel_alike(tmp_path, many):
    files = [file.read_bytes() for file in sorted(real_data("photos").iterdir())] if many else FILES
    stats = shardmill.open_dataset(write_photos(tmp_path / "d", files)).manifest.stats["image"]
    pixels = np.concatenate([np.asarray(opened(file)).reshape(-1, 3) for file in files])
    count, pixels = len(pixels), pixels[:: 31 if many else 1] / 255
    expected = [pixels.mean(0), pixels.std(0)]
    np.testing.assert_allclose([stats.mean, stats.std], expected, atol=0.006 if many else 1e-9)
    assert stats.count == [count] * 3


@pytest.mark.parametrize("options", [{}, {"stream_above": 0, "window": 100_000}])
def test_ranks_and_resuming_give_the_same_images(tmp_path, options):
    train = shardmill.open_dataset(write_photos(tmp_path / "d", FILES * 12))["train"]

    def loader(size=8, **ranks):
        columns = ["image", "index"]
        return train.loader(
            size, shuffle=True, seed=3, transform=TRAINING, columns=columns, **options, **ranks
        )

    def by_index(*loaders):
        pairs = [zip(b["index"].tolist(), b["image"], strict=True) for one in loaders for b in one]
        return [image for _, image in sorted((p for b in pairs for p in b), key=lambda p: p[0])]

    whole = by_index(loader())
    assert len(whole) == len(train)
    shared = by_index(*(loader(3, rank=rank, world_size=2) for rank in range(2)))
    # A streamed order, and so each row's position and draws, depends on the number of ranks.
    ranks = [loader(5, rank=rank, world_size=2) for rank in range(2)]
    assert_same(shared, by_index(*ranks) if options else whole)
    assert len(shared) == len(train)
    first, second = loader(), loader()
    begun = [batch for _, batch in zip(range(5), first, strict=False)]
    second.load_state_dict(first.state_dict())
    assert_same(by_index(begun, second), whole)


@pytest.mark.parametrize("skew", [{}, {"rotation": [0, 180]}])
def test_clients_and_their_silos(data, tmp_path, skew):
    client = data.partition("iid", clients=2, **skew)[1]
    expected = [planes(opened(FILES[row])) for row in client["train"].indices]
    expected = [image.flip(1, 2) if skew else image for image in expected]
    write_silo(client, tmp_path / "silo")
    silo, crop = shardmill.open_dataset(tmp_path / "silo"), v2.CenterCrop(40)
    for train in client["train"], silo["train"]:
        assert_same(images(train.loader(4)), expected)
        assert_same(images(train.loader(4, transform=crop)), map(crop, expected))
    mean = torch.cat([image.flatten(1) for image in expected], 1).double().mean(1) / 255
    np.testing.assert_allclose(silo.manifest.stats["image"].mean, mean, atol=0.01)


def test_masks_come_as_ids(tmp_path):
    ids = [np.arange(12, dtype="u1").reshape(3, 4), np.full((2, 2), 700, "u2")]
    columns = as_columns("mask", [encode_mask(mask) for mask in ids])
    train = shardmill.open_dataset(write(tmp_path / "d", {"train": columns}, {"mask": MASK}))[
        "train"
    ]
    assert_same(train[[0, 1]]["mask"], [torch.from_numpy(mask.astype(int)) for mask in ids])
    assert Image.open(io.BytesIO(train.column("mask")[1])).format == "PNG"


@pytest.mark.parametrize("transform", [None, TRAINING])
@pytest.mark.parametrize(
    "fault", [{"data": FILES[0][:700]}, {"data": b"x"}, {"size": (900, 900)}, {"size": (-1, 5)}]
)
def test_a_damaged_row_is_an_error_that_names_it(tmp_path, fault, transform):
    rows = [encode("a", FILES[0], Encoding(), Counter())] * 3
    splits = {"test": as_columns("image", [*rows, rows[0]._replace(**fault)])}
    folder = write(tmp_path / "d", splits, {"image": Encoding().traits()})
    with pytest.raises(shardmill.ShardmillError, match="Cannot decode the image in row 3 of"):
        list(shardmill.open_dataset(folder)["test"].loader(2, transform=transform))
