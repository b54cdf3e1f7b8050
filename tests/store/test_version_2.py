"""Format 2 as release 0.2 wrote it: encoded images, masks, boxes, sector sums, no test labels.

Never write `version_2` again: it stands for what users have stored. `write` shows how it was made.
"""

import copy
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from torchvision.transforms import v2

import shardmill
from photos import opened, picture, saved
from shardmill import ShardmillError
from store.test_damage import forge, places
from stored import fuzzing_seeds

VERSION_2 = Path(__file__).with_name("version_2")
FORMATS = "hdf5", "zarr"
SIZES = [(20, 150), (33, 17), (9, 9)]
FEATURES = (np.arange(3 * 11_000) % 251).astype(np.float32).reshape(3, -1, 1)
MASKS = [
    np.arange(height * width, dtype=np.uint8).reshape(height, -1) % 3 for height, width in SIZES
]
BOXES = [[[1.0, 2.0, 8.0, 9.0]] * count for count in (1, 2, 1)]


def write(format):
    kinds = zip(SIZES, ["JPEG", "JPEG", "PNG"], strict=True)
    test = {"image": [saved(picture(*size), kind) for size, kind in kinds]}
    test |= {"mask": MASKS, "boxes": BOXES, "features": FEATURES}
    splits = {"train": test | {"label": ["b", "a", "b"]}, "test": {n: test[n][:2] for n in test}}
    shardmill.write_dataset(VERSION_2 / format, splits, format=format)


@pytest.mark.parametrize("format", FORMATS)
def test_version_2_still_opens(format):
    data = shardmill.open_dataset(VERSION_2 / format)
    assert data.manifest.format_version == 2 and data.manifest.has_sums
    assert data.classes == ["a", "b"] and data["train"].column("label").tolist() == [1, 0, 1]
    assert len(data["test"]) == 2 and "label" not in data["test"][0]
    for number, file in enumerate(data["train"].column("image")):
        row, pixels = data["train"][number], np.asarray(opened(bytes(file)))
        assert pixels.shape[:2] == SIZES[number]
        np.testing.assert_array_equal(row["image"].permute(1, 2, 0), pixels)
        np.testing.assert_array_equal(row["mask"], MASKS[number])
        np.testing.assert_array_equal(row["boxes"], BOXES[number])
        np.testing.assert_array_equal(row["features"], FEATURES[number])
    (crop,) = data["test"].subset([0]).loader(1, transform=v2.CenterCrop(10))
    np.testing.assert_array_equal(crop["image"][0], data["train"][0]["image"][:, 5:15, 70:80])
    for name in data.manifest.files:
        data.files.check(name)


ODD = [
    *(None, True, -1, 0, 1, 2, 3, 8191, 2**31, 2**47, 2**70, 0.5, "", "x", [], [0], [9, 9], {}),
    *("fixed", "ragged", "string", "uint8", "int64", "float32", "O", "rgb", "grey", "ids"),
    *("image", "mask", "boxes", "category", "class", "multilabel", "per_box"),
]
READS = [
    {},
    {"transform": v2.RandomResizedCrop(8), "shuffle": True},
    {"transform": v2.Resize((8, 8)), "shuffle": True, "stream_above": 0, "window": 1},
]


def attempt(path, seed):
    draw = random.Random(seed)

    def change(body):
        for _ in range(draw.randint(1, 2)):
            part = draw.choice(["columns", "splits", None])
            known = [place for place in places(body) if place and part in (place[0], None)]
            *above, last = draw.choice(known or [("counts",)])
            node = body
            for key in above:
                node = node[key]
            near = [node[last] - 1, node[last] + 8] if type(node[last]) is int else ODD
            node[last] = copy.copy(draw.choice(draw.choice([ODD, near])))

    shutil.copy(VERSION_2 / path.name / "manifest.json", path)
    forge(path, change)
    try:
        for split in shardmill.open_dataset(path).values():
            assert len(list(split.loader(1, **draw.choice(READS)))) == len(split) <= 3
    except ShardmillError as error:
        assert str(error)


@pytest.mark.parametrize("format", FORMATS)
def test_a_forged_manifest_reads_or_is_refused(tmp_path, format):
    path = shutil.copytree(VERSION_2 / format, tmp_path / format)
    for seed in fuzzing_seeds(100):
        attempt(path, seed)
