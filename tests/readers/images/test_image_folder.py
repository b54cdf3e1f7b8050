"""The `image-folder` reader, and the decoding that `image-parquet` shares."""

import io
import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision.datasets import ImageFolder

from layouts import encoded, noise
from shardmill import ShardmillError
from shardmill.images.pictures import read_pixels
from shardmill.readers.images.decoding import Decoder, Decoding, Picture
from stored import build, put, same

PIXELS = noise(12, 20, 3)
PICTURE = Image.fromarray(PIXELS)


def folder_of(root, *names):
    for seed, name in enumerate(names):
        put(root / name, encoded(noise(4, 4, 3, seed=seed)))
    return root


def decoded(data, **options):
    """`[height, width, channel]`."""
    pictures = [Picture("x", data)]
    images = Decoder.like(Decoding(**options), pictures).columns(pictures, Counter())["image"]
    return images[0].transpose(1, 2, 0)


def assert_near(actual, expected, most):
    assert actual.shape == np.shape(expected)
    assert np.abs(actual.astype(int) - np.asarray(expected)).max() <= most


def test_rows_are_those_of_torchvision(tmp_path, format):
    kinds = [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        *(("JPEG", mode, {}) for mode in ("L", "CMYK")),
        *(("PNG", mode, {}) for mode in ("RGB", "L", "P", "1")),
        *((kind, "RGB", {}) for kind in ("WEBP", "BMP", "TIFF", "PPM")),
    ]
    for number, (kind, mode, options) in enumerate(kinds * 3):
        picture = Image.fromarray(noise(12, 20, 3, seed=number)).convert(mode)
        folder = ["dog", "cat", "cat/old", "Émeu 2"][number % 4]
        put(tmp_path / f"in/{folder}/{number}.{kind}", encoded(picture, kind, **options))
    data, oracle = (
        build(tmp_path / "in", "image-folder", format=format),
        ImageFolder(tmp_path / "in"),
    )
    same(data("image"), np.stack([picture for picture, _ in oracle]).transpose(0, 3, 1, 2))
    assert data("label").tolist() == oracle.targets
    assert data.manifest.classes == oracle.classes
    assert [str(tmp_path / "in" / f) for f in data("source_file")] == [f for f, _ in oracle.samples]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_images_upright(kind, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    plain = np.asarray(Image.open(io.BytesIO(encoded(PICTURE, kind))))
    turned = plain.transpose(1, 0, 2) if orientation > 4 else plain
    flips = [(), (1,), (0, 1), (0,)][(orientation - 1) % 4]
    same(decoded(encoded(PICTURE, kind, exif=exif)), np.flip(turned, flips))


@pytest.mark.parametrize("background", [0, 255])
def test_transparency_shows_the_background(background):
    alpha = noise(12, 20, 1)
    blend = PIXELS * (alpha / 255) + background * (1 - alpha / 255)
    assert_near(decoded(encoded(np.dstack([PIXELS, alpha])), background=background), blend, 1)
    palette = Image.fromarray(np.array([[0, 1]], np.uint8), "P")
    palette.putpalette([9, 9, 9, 50, 60, 70])
    for kind in ("PNG", "GIF"):
        pixels = decoded(encoded(palette, kind, transparency=0), background=background)
        assert pixels.tolist() == [[[background] * 3, [50, 60, 70]]]


def test_grey_and_sixteen_bits():
    same(decoded(encoded(PIXELS), mode="grey")[..., 0], np.asarray(PICTURE.convert("L")))
    deep = np.array([[0, 0x1234, 0xFFFF]], np.uint16)
    for kind in ("PNG", "TIFF", "PPM"):
        assert decoded(encoded(deep, kind), mode="grey").ravel().tolist() == [0, 0x12, 0xFF]


@given(
    source=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    fit=st.sampled_from(["crop", "stretch"]),
    mode=st.sampled_from(["RGB", "L"]),
)
def test_resizing_is_that_of_pillow(source, size, fit, mode):
    picture = Image.fromarray(noise(*source, 3)).convert(mode)
    resize = ImageOps.fit if fit == "crop" else Image.Image.resize
    expected = np.atleast_3d(resize(picture, size[::-1], Image.Resampling.BILINEAR))
    options = {"size": size, "fit": fit, "mode": "rgb" if mode == "RGB" else "grey"}
    assert_near(decoded(encoded(picture), **options), expected, 1)


def test_padding_keeps_the_whole_image():
    expected = ImageOps.pad(PICTURE, (10, 10), Image.Resampling.BILINEAR, (7, 7, 7))
    assert_near(decoded(encoded(PICTURE), size=10, fit="pad", background=7), expected, 1)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("shape", [(803, 601), (130, 900), (500, 375)])
def test_a_large_jpeg_that_is_scaled_while_decoding(orientation, shape):
    (exif := Image.Exif())[0x0112] = orientation
    data = encoded(Image.fromarray(noise(4, 5, 3)).resize(shape), "JPEG", exif=exif, quality=95)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    expected = ImageOps.fit(upright, (40, 60), Image.Resampling.BILINEAR)
    assert_near(decoded(data, size=(60, 40)), expected, 10)


def test_the_loss_of_a_scan_s_low_bits_is_counted(tmp_path):
    put(tmp_path / "in/a/1.png", encoded(np.array([[0, 4095]], np.uint16)))
    counts = build(tmp_path / "in", "image-folder").manifest.counts
    assert counts == {"images cut from 16 bits to 8": 1}


def test_pixels_of_mixed_sizes_need_a_size(tmp_path):
    put(folder_of(tmp_path / "in", "a/1.png") / "b/2.png", encoded(PIXELS))
    with pytest.raises(
        ShardmillError, match=r"b/2.png is 12 pixels high.*a/1.png is 4 by 4. Set `s"
    ):
        build(tmp_path / "in", "image-folder", store="pixels")
    assert build(tmp_path / "in", "image-folder", size=[5, 6])("image").shape == (2, 3, 5, 6)


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        ("a/1.png b/deep/2.png", {"train": "a b"}),
        (
            "Train/a/1.png val/b/1.png seg_test/a/1.png",
            {"train": "a", "validation": "b", "test": "a"},
        ),
        ("pets/v2/train/a/1.png pets/v2/test/b/1.png", {"train": "a", "test": "b"}),
        ("seg_train/seg_train/a/1.png seg_test/seg_test/b/1.png", {"train": "a", "test": "b"}),
        ("pets/a/1.png pets/b/1.png", {"train": "a b"}),
        ("car/1.png train/1.png", {"train": "car train"}),
        ("test/car/1.png train/car/1.png train/train/1.png", {"train": "car train", "test": "car"}),
    ],
)
def test_layouts(tmp_path, names, rows):
    data = build(folder_of(tmp_path / "in", *names.split()), "image-folder")
    classes = data.manifest.classes
    assert {s: " ".join(classes[n] for n in data("label", s)) for s in data.rows} == rows


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("1.png a/2.png", "in/1.png is in no class's folder"),
        ("train/a/1.png test/a/1.png test/2.png", "test/2.png is in no class's folder"),
        ("train/1.png test/2.png", "labelled: false"),
        ("train/a/1.png test/a/1.png extra/a/1.png", "'extra' .* belongs to no split"),
        ("train/a/images/1.png train/b/images/1.png val/images/1.png", "no class of train"),
        ("train/cat/1.png test/Cat/1.png", "looks like"),
        ("a/1.png a/2.HEIC", "2.HEIC cannot be decoded"),
        ("a/1.txt", "has no images"),
    ],
)
def test_unclear_layouts(tmp_path, names, message):
    with pytest.raises(ShardmillError, match=message):
        build(folder_of(tmp_path / "in", *names.split()), "image-folder")


def test_images_with_no_labels(tmp_path):
    data = build(
        folder_of(tmp_path / "in", "train/1.png", "test/x/2.png"), "image-folder", labelled=False
    )
    assert data.rows == {"train": 1, "test": 1}
    assert list(data.manifest.columns) == ["image", "source_file"]


def test_stray_files_are_passed_over_and_losses_counted(tmp_path):
    odd = os.fsdecode(b"a/caf\xe9.jpg")
    root = folder_of(
        tmp_path / "in", odd, "a/._1.png", "__MACOSX/a/1.png", ".ipynb_checkpoints/1.png"
    )
    for name in (".DS_Store", "a/Thumbs.db", "a/notes.txt", "README"):
        put(root / name, b"text")
    (root / "empty").mkdir()
    frames = [Image.new("L", (4, 4), grey) for grey in (10, 200)]
    put(root / "b/film.gif", encoded(frames[0], "GIF", save_all=True, append_images=frames[1:]))
    data = build(root, "image-folder")
    assert data("source_file") == ["a/caf\\xe9.jpg", "b/film.gif"]
    assert Counter(data("image")[1].ravel().tolist()) == {10: 48}
    assert data.manifest.counts == {
        "files skipped: no image suffix": 2,
        "images cut to their first frame": 1,
    }


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"<html>Not found</html>",
        b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n",
        b"P5 60000 60000 255 ",
        encoded(PIXELS)[:-20],
        flipped(encoded(PIXELS), 300),
        encoded(PIXELS, "JPEG")[:-40],
        encoded(PIXELS, "JPEG", progressive=True)[:-40],
        encoded(PIXELS, "WEBP")[:-40],
        encoded(np.zeros((4, 4), np.float32), "TIFF"),
    ],
    ids=lambda data: repr(data[:10]),
)
def test_a_corrupt_image_is_named(tmp_path, data):
    put(folder_of(tmp_path / "in", "a/1.png") / "b/bad.jpg", data)
    with pytest.raises(ShardmillError, match=r"image \S+/in/b/bad.jpg: .*Replace or remove it"):
        build(tmp_path / "in", "image-folder", size=4)


def test_the_bytes_do_not_depend_on_the_cores_or_the_place(tmp_path, monkeypatch):
    checksums = set()
    for cores in (1, 5):
        monkeypatch.setattr("shardmill.ingest.executor.cores", lambda cores=cores: cores)
        monkeypatch.setattr("shardmill.tasks.reading.BRIEF_BYTES", 0)
        root = folder_of(tmp_path / f"in{cores}", *(f"{n % 3}/{n}.png" for n in range(90)))
        checksums.add(build(root, "image-folder", size=6, shard_size=3000).manifest.checksum)
    assert len(checksums) == 1


def test_folders_that_spell_one_number_are_not_merged(tmp_path):
    with pytest.raises(ShardmillError, match=r"'1\.1' and '1\.10' spell one number"):
        build(folder_of(tmp_path / "in", "1.1/a.png", "1.10/a.png", "1.2/a.png"), "image-folder")


@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.sampled_from(["L", "RGB"]),
    st.booleans(),
    st.fixed_dictionaries({"subsampling": st.integers(0, 2), "progressive": st.booleans()}),
)
def test_a_plain_jpeg_has_the_values_that_pillow_gives(size, mode, grey, options):
    data = encoded(Image.fromarray(noise(*size, 3)).convert(mode), "JPEG", **options)
    expected = np.atleast_3d(Image.open(io.BytesIO(data)).convert("L" if grey else "RGB"))
    assert np.array_equal(read_pixels(data, grey, 255, None, Counter())[..., :3], expected)
