"""What `store` keeps of a file, in each reader of images."""

import io

import numpy as np
import pytest
from PIL import Image

from layouts import encoded, noise, parquet, tarred
from shardmill import ShardmillError
from shardmill.store.files import Files
from shardmill.store.tables.stored import StoredTable
from stored import build, put


@pytest.fixture(params=["image-folder", "image-parquet", "webdataset"])
def stored(request, tmp_path):
    def stored(pictures, **options):
        files = {f"a/{number:03}.png": data for number, data in enumerate(pictures)}
        if request.param == "image-parquet":
            files = {"a.parquet": parquet(pictures)}
        elif request.param == "webdataset":
            files = {"a.tar": tarred(files.items())}
        for name, data in files.items():
            put(tmp_path / "in" / name, data)
        return build(tmp_path / "in", request.param, **options)

    return stored


def files_in(data, split="train"):
    return [row.tobytes() for row in StoredTable([(Files(data.path), split)]).read("image")]


@pytest.mark.parametrize("odd", [1, 49])
def test_mixed_sizes_keep_the_files_wherever_the_odd_one_lies(stored, odd):
    arrays = [noise(9 if n == odd else 8, 8, 3, seed=n) for n in range(50)]
    pictures = list(map(encoded, arrays))
    data = stored(pictures, unit_size=3000)
    assert files_in(data) == pictures
    mean = np.concatenate(arrays).mean((0, 1)) / 255
    np.testing.assert_allclose(data.manifest.stats["image"].mean, mean)


def test_jpeg_keeps_the_proportions_within_max_side(stored):
    smooth = Image.fromarray(noise(3, 4, 3))
    pictures = [smooth.resize(size) for size in [(200, 100), (30, 40)]]
    data = stored(list(map(encoded, pictures)), store="jpeg", max_side=50, quality=98)
    opened = [Image.open(io.BytesIO(file), formats=["JPEG"]) for file in files_in(data)]
    assert [picture.size for picture in opened] == [(50, 25), (30, 40)]
    assert np.abs(np.asarray(opened[1], int) - np.asarray(pictures[1])).mean() < 5


def test_no_store_moves_a_row_to_another_split(stored):
    pictures = [encoded(noise(8, 8, 3, seed=n), ("PNG", "JPEG")[n % 2]) for n in range(20)]
    stores = [{"size": 4}, {"store": "original"}, {"store": "jpeg", "mode": "grey"}]
    built = [stored(pictures, split={"test": 0.5}, **options) for options in stores]
    assert built[0].rows == built[1].rows == built[2].rows
    assert len({tuple(data("source_file", "test")) for data in built}) == 1


@pytest.mark.parametrize("store", ["original", "jpeg"])
def test_a_damaged_file_is_named(stored, store):
    whole = encoded(noise(40, 40, 3), "JPEG")
    with pytest.raises(ShardmillError, match=r"decode the image .*(001\.png|row 1)"):
        stored([whole, whole[:-200]], store=store)


@pytest.mark.parametrize("options", [{"store": "original", "size": 4}, {"max_side": 4}])
def test_options_of_another_store_are_refused(tmp_path, options):
    with pytest.raises(ShardmillError, match="`store: "):
        build(tmp_path / "in", "image-folder", **options)
