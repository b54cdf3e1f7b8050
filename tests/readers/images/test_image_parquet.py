import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from layouts import encoded, noise, parquet
from shardmill import ShardmillError
from stored import build, put, same

PIXELS = noise(4, 5, 6, 3)
PICTURES = [encoded(pixels) for pixels in PIXELS]


@pytest.mark.parametrize("names", [["dog", "cat"], ["7", "1"], ["1", "0"]])
def test_a_hub_layout_keeps_its_ids_and_names(tmp_path, names):
    put(tmp_path / "in/README.md", b"# Pets")
    for name, rows in {"train-0": [0, 1], "train-1": [2], "test-0": [3]}.items():
        data = parquet([PICTURES[row] for row in rows], names, label=[row % 2 for row in rows])
        put(tmp_path / f"in/data/{name}.parquet", data)
    data = build(tmp_path / "in", "image-parquet")
    same(data("image"), PIXELS[:3].transpose(0, 3, 1, 2))
    assert (data("label").tolist(), data("label", "test").tolist()) == ([0, 1, 0], [1])
    assert data.manifest.classes == names


def test_a_plain_table_keeps_the_columns_that_can_be_stored(tmp_path):
    columns = {
        "photo": PICTURES,
        "mask": PICTURES[::-1],
        "kind": pa.array(list("baab")).dictionary_encode(),
        "age": [1.5, 2, 3, 4],
        "boxes": [{"x": 1}] * 4,
    }
    pq.write_table(pa.table(columns), file := tmp_path / "a.parquet")
    with pytest.raises(ShardmillError, match=r"Set `image`\. Choose from: photo, mask"):
        build(file, "image-parquet")
    data = build(file, "image-parquet", image="photo", label="kind")
    assert (data("label").tolist(), data("age").tolist()) == ([1, 0, 0, 1], columns["age"])
    assert data.manifest.counts == {"columns left out: boxes": 1, "columns left out: mask": 1}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (parquet([*PICTURES, b"junk"]), {}, r"decode the image in row 4 of \S+a.parquet"),
        (parquet([*PICTURES, None]), {}, "no image in row 4"),
        (parquet(PICTURES, label=[0, 1, None, 0]), {}, "a.parquet, line 3 has no label"),
        (parquet(PICTURES, ["3", "4"], label=[0, 1, 3, 0]), {}, "label 3, and names 2 classes"),
        (parquet(PICTURES, label=[[0]] * 4), {}, "one class for each row"),
        (parquet(PICTURES, kind=[0] * 4), {"label": "knid"}, "Did you mean 'kind'"),
        (parquet(PICTURES)[:-9], {}, r"Cannot read \S+a.parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tables(tmp_path, data, options, message):
    with pytest.raises(ShardmillError, match=message):
        build(put(tmp_path / "a.parquet", data), "image-parquet", **options)
