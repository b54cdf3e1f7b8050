"""Masks and boxes, from paired folders and from COCO's JSON."""

import io
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as runs
from pycocotools.coco import COCO
from torchvision import tv_tensors
from torchvision.transforms import v2

from layouts import encoded, noise
from shardmill import ShardmillError, open_dataset
from shardmill.readers.images.placement import Placement
from shardmill.store.files import Files
from shardmill.store.tables.stored import StoredTable
from stored import build, put, same

PAIRED = {"images": "images/*", "masks": "masks/*"}
IDS = noise(12, 20) % 3 * 100


def column(data, name, split="train"):
    """Each row as an array, with encoded ones opened by Pillow."""
    rows = StoredTable([(Files(data.path), split)]).read(name)
    if kind := data.manifest.columns[name].encoded:
        arrays = [np.asarray(Image.open(io.BytesIO(row))) for row in rows]
        return arrays if kind == "ids" else [array.transpose(2, 0, 1) for array in arrays]
    return list(rows)


def pair(root, mask, image=None):
    put(root / "in/images/a.jpg", image or encoded(noise(12, 20, 3), "JPEG"))
    put(root / "in/masks/a.png", mask)
    return root / "in"


@given(*[st.tuples(st.integers(1, 300), st.integers(1, 300))] * 2)
def test_stretching_is_that_of_torchvision(source, size):
    ids, placement = noise(*source), Placement.of(source, size, "stretch")
    boxes = np.array([[0, 0.25, 0.5, 1]]) * np.tile(source[::-1], 2)
    theirs = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=source)
    mask, theirs = v2.Resize(size)(tv_tensors.Mask(ids), theirs)
    same(placement.mask(ids), mask.numpy())
    np.testing.assert_allclose(placement.boxes(boxes), theirs, atol=1e-3)


@pytest.mark.parametrize("store", ["pixels", "original"])
@pytest.mark.parametrize("kind", ["L", "P", "RGB", "I;16"])
def test_ids_are_stored_as_the_file_has_them(tmp_path, store, kind):
    ids = IDS.astype(np.uint16) * 3 if kind == "I;16" else IDS
    mask = Image.fromarray(ids).convert("RGB") if kind == "RGB" else Image.fromarray(ids)
    if kind == "P":
        mask.putpalette(noise(768).tolist())
    data = build(pair(tmp_path, encoded(mask)), "image-folder", store=store, **PAIRED)
    (batch,) = open_dataset(data.path)["train"].loader(1)
    assert set(batch) == {"image", "mask"}
    same(batch["mask"].numpy(), ids[None].astype(np.int64))


STORES = [
    {"size": [40, 40], "fit": "crop"},
    {"size": [40, 50], "fit": "pad", "background": 0},
    {"size": [30, 50], "fit": "stretch"},
    {"store": "jpeg", "max_side": 48},
]


@pytest.mark.parametrize("options", STORES, ids=str)
def test_targets_stay_on_their_object_however_exif_turns_it(tmp_path, options):
    pixels = np.zeros((80, 120, 3), np.uint8)
    pixels[10:34, 30:70] = 255
    images, annotations = [], []
    for turn in range(1, 9):
        (exif := Image.Exif())[0x0112] = turn
        put(tmp_path / f"in/images/{turn}.jpg", encoded(pixels, "JPEG", exif=exif))
        put(tmp_path / f"in/masks/{turn}.png", encoded(pixels[..., 0] // 255 * 7))
        images.append({"id": turn, "file_name": f"{turn}.jpg", "height": 80, "width": 120})
        annotations.append({"image_id": turn, "category_id": 1, "bbox": [30, 10, 40, 24]})
    put(tmp_path / "in/a.json", json.dumps({"images": images, "annotations": annotations}).encode())
    paired = build(tmp_path / "in", "image-folder", **PAIRED, **options)
    coco = build(tmp_path / "in", "image-folder", images="images", coco="a.json", **options)
    rows = column(paired, "image"), column(paired, "mask"), column(coco, "boxes")
    for image, mask, (box,) in zip(*rows, strict=True):
        assert set(mask.ravel()) == {0, 7} and mask.shape == image.shape[1:]
        for found in (image[0] > 127, mask):
            ys, xs = found.nonzero()
            np.testing.assert_allclose(
                box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1
            )
    assert paired.manifest.counts["images turned by EXIF, with their masks and boxes"] == 7


def test_a_mask_that_was_drawn_on_the_upright_image_is_not_turned(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    root = pair(tmp_path, encoded(IDS), encoded(noise(20, 12, 3), "JPEG", exif=exif))
    same(build(root, "image-folder", **PAIRED)("mask")[0], IDS)


def test_patterns_pair_within_splits_and_test_may_have_no_masks(tmp_path):
    for number, split in enumerate(["train", "val", "test"]):
        put(tmp_path / f"in/{split}/1.png", encoded(noise(12, 20, 3)))
        if split != "test":
            put(tmp_path / f"in/{split}/1_seg.png", encoded(IDS + number))
    put(tmp_path / "in/train/2_seg.png", encoded(IDS))
    data = build(tmp_path / "in", "image-folder", images="*.png", masks="*_seg.png")
    same(data("mask", "validation")[0], IDS + 1)
    assert data.manifest.counts == {"masks skipped: no image": 1}
    (batch,) = open_dataset(data.path)["test"].loader(1)
    assert set(batch) == {"image"}


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (
            encoded(IDS[:6]),
            r"a.jpg has the height and width \(12, 20\), and \S+a.png is for \(6, 2",
        ),
        (encoded(noise(12, 20, 3)), "a.png has colours"),
        (encoded(IDS, "JPEG"), "a.png is a JPEG"),
        (encoded(IDS)[:-20], r"Cannot decode the image \S+masks/a.png"),
        (encoded(IDS.astype(np.float32) / 7, "TIFF"), "no whole numbers"),
    ],
    ids=range(5),
)
def test_masks_that_hold_no_ids_for_their_image(tmp_path, mask, message):
    with pytest.raises(ShardmillError, match=message):
        build(pair(tmp_path, mask), "image-folder", **PAIRED)


def test_an_image_with_no_mask_is_named(tmp_path):
    put(pair(tmp_path, encoded(IDS)) / "images/b.png", encoded(IDS))
    with pytest.raises(ShardmillError, match=r"images/b\.png has no mask"):
        build(tmp_path / "in", "image-folder", **PAIRED)
    with pytest.raises(ShardmillError, match=r'add `images: "images/\*"` and `masks: "masks/\*"`'):
        build(tmp_path / "in", "image-folder")


def coco_input(root, **changes):
    blob = np.asfortranarray(noise(9, 9) > 200).astype(np.uint8)
    outlines = [
        (5, 3, [[2, 2, 15, 3, 9, 11]], [2, 2, 13, 9]),
        (5, 300, {"size": [12, 20], "counts": [30, 50, 160]}, [2, 0, 5, 12]),
        (6, 3, {"size": [9, 9], "counts": runs.encode(blob)["counts"].decode()}, [0.5, 0, 8, 9]),
    ]
    sizes = {5: (12, 20), 6: (9, 9), 7: (5, 5)}
    for number, size in sizes.items():
        put(root / f"in/val2017/{number}.png", encoded(noise(*size, 3)))
        put(root / f"in/train2017/{number}.png", encoded(noise(*size, 3)))
    document = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "height": h, "width": w}
            for n, (h, w) in sizes.items()
        ],
        "annotations": [
            {
                "id": n,
                "image_id": i,
                "category_id": c,
                "segmentation": s,
                "bbox": b,
                "iscrowd": n % 2,
            }
            | changes
            for n, (i, c, s, b) in enumerate(outlines)
        ],
        "categories": [{"id": 3, "name": "car"}, {"id": 300, "name": "crowd"}],
    }
    for split in ("train", "val"):
        put(root / f"in/annotations/instances_{split}2017.json", json.dumps(document).encode())
    return root / "in"


def test_coco_gives_what_its_own_tools_do(tmp_path):
    data = build(root := coco_input(tmp_path), "image-folder", coco="annotations/instances_*")
    assert data.rows == {"train": 3, "validation": 3}
    assert data.manifest.attributes["categories"] == {"3": "car", "300": "crowd"}
    oracle = COCO(root / "annotations/instances_val2017.json")
    rows = open_dataset(data.path)["validation"]
    for number, image in enumerate(oracle.imgs.values()):
        row, objects = rows[number], oracle.imgToAnns[image["id"]]
        mask = np.zeros((image["height"], image["width"]), np.int64)
        for entry in objects:
            mask[oracle.annToMask(entry) == 1] = entry["category_id"]
        same(np.asarray(row["mask"]), mask)
        boxes = torch.tensor([entry["bbox"] for entry in objects]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        assert row["boxes"].tolist() == boxes.tolist()
        assert row["box_labels"].tolist() == [entry["category_id"] for entry in objects]
        assert row["iscrowd"].tolist() == [entry["iscrowd"] for entry in objects]


def test_boxes_that_are_cropped_away_are_counted(tmp_path):
    root, options = coco_input(tmp_path, bbox=[0, 0, 3, 3]), {"size": 6, "coco_masks": False}
    data = build(root, "image-folder", coco="annotations/instances_train2017.json", **options)
    assert [len(boxes) for boxes in column(data, "boxes")] == [0, 1, 0]
    assert "mask" not in data.manifest.columns
    assert data.manifest.counts["boxes dropped: no area in the stored image"] == 2
    assert data.manifest.counts["images skipped: not in the JSON"] == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_id": 9}, "annotation 0 is for an image that it does not list"),
        ({"bbox": [1, 2]}, "not in COCO's format"),
        ({"segmentation": {"size": [12, 20], "counts": [999]}}, r"outlines for \S+5.png.*add up"),
    ],
)
def test_faults_in_coco_s_json_are_placed(tmp_path, changes, message):
    with pytest.raises(ShardmillError, match=rf"instances_train2017.json.*{message}"):
        build(coco_input(tmp_path, **changes), "image-folder", coco="annotations/*.json")
