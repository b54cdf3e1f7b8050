"""Any box of a JPEG can be decoded alone, and gives Pillow's pixels."""

import io
from collections import Counter

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from photos import mixed_files, opened, picture, saved
from shardmill import ShardmillError
from shardmill.images.encoded import Encoding, encode
from shardmill.images.jpeg import tiles
from stored import fuzzing_seeds
from support import real_data


def check_boxes(data, rng, count):
    file, whole = np.frombuffer(data, np.uint8), np.asarray(opened(data))
    index = tiles.index(file)
    for _ in range(count):
        (top, bottom), (left, right) = (
            sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in whole.shape[:2]
        )
        jpeg, y, x = tiles.cut(file, index, (top, left, bottom, right))
        pixels = simplejpeg.decode_jpeg(jpeg)
        part = pixels[top - y : bottom - y, left - x : right - x]
        np.testing.assert_array_equal(part, whole[top:bottom, left:right])
        assert pixels.shape[0] < bottom - top + 36 and pixels.shape[1] < right - left + 68


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    size=st.tuples(st.integers(1, 150), st.integers(1, 200)),
    mode=st.sampled_from(["RGB", "L"]),
    options=st.fixed_dictionaries(
        {
            "quality": st.sampled_from([5, 75, 100]),
            "subsampling": st.integers(0, 2),
            "restart_marker_rows": st.integers(0, 2),
        }
    ),
    optimize=st.booleans(),
)
def test_a_cut_has_the_pixels_of_the_whole(size, mode, options, optimize):
    optimize = optimize and options["quality"] < 100  # Pillow's buffer is too small for that.
    data = saved(picture(*size).convert(mode), optimize=optimize, **options)
    check_boxes(data, np.random.default_rng(size), 6)


@pytest.mark.parametrize("sampling", ["440", "411"])
def test_rare_kinds_of_subsampling(sampling):
    data = simplejpeg.encode_jpeg(np.array(picture(99, 205)), colorsubsampling=sampling)
    check_boxes(data, np.random.default_rng(0), 50)


def test_real_photos():
    for file in sorted(real_data("photos").iterdir()):
        check_boxes(file.read_bytes(), np.random.default_rng(len(file.name)), 2)


@pytest.mark.parametrize("kind", ["4:4:4", "4:2:0", "restarts", "grey"])
def test_damaged_bytes_and_tiles_give_errors_or_pixels_and_no_crash(kind):
    sound = np.frombuffer(mixed_files()[kind], np.uint8)
    index, rng, refused = tiles.index(sound), np.random.default_rng(0), 0
    box = 20, 20, 80, 130
    for trial in fuzzing_seeds(1500):
        file, entries = (
            sound[: None if trial % 5 else rng.integers(len(sound))].copy(),
            index.copy(),
        )
        target = entries.reshape(-1).view(np.uint8) if trial % 3 == 0 else file
        if len(target):
            reach = min(len(target), 650 if trial % 2 else len(target))
            target[rng.integers(reach, size=3)] = rng.choice([0, 255, rng.integers(256)], 3)
        jpeg = tiles.cut(file, entries, box)[0]
        refused += not len(jpeg)
        if len(tiles.index(file)):  # What passes the walk has a stream that libjpeg finds flawless.
            try:
                simplejpeg.decode_jpeg(file)
            except ValueError as error:
                assert "Corrupt" not in str(error) and "Premature" not in str(error)
    assert 100 < refused < trial


@pytest.mark.parametrize("store", ["original", "jpeg"])
@pytest.mark.parametrize("kind", ["4:2:0", "restarts", "progressive", "CMYK", "PNG"])
def test_a_file_that_is_cut_off_fails_by_name(kind, store):
    data = mixed_files()[kind]
    for length in (0, 100, len(data) // 2, len(data) - 200):
        with pytest.raises(ShardmillError, match=r"Cannot decode the image cats/1\.jpg: "):
            encode("cats/1.jpg", data[:length], Encoding(store=store), Counter())


def test_a_file_without_its_quantisers_fails():
    data = mixed_files()["4:2:0"].replace(b"\xff\xdb", b"\xff\xfe", 2)
    with pytest.raises(ShardmillError, match="Cannot decode"):
        encode("1.jpg", data, Encoding(), Counter())


@pytest.mark.parametrize("kind", mixed_files())
def test_jpeg_keeps_the_proportions_within_max_side(kind):
    data = mixed_files()[kind]
    stored = encode(kind, data, Encoding(store="jpeg", max_side=100, quality=95), Counter())
    found, expected = Image.open(io.BytesIO(stored.data)), opened(data)
    scale = min(1, 100 / max(expected.size))
    assert found.size == stored.size[::-1] == tuple(round(side * scale) for side in expected.size)
    assert found.format == "JPEG" and len(stored.tiles)
    if kind != "tiny":
        error = np.asarray(found, int) - expected.resize(found.size, Image.Resampling.BILINEAR)
        assert np.abs(error).mean() < 11 and np.abs(error.mean((0, 1))).max() < 1
