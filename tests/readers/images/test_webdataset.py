import gzip
import json

import numpy as np
import pytest

from layouts import encoded, noise, tarred
from shardmill import ShardmillError
from stored import build, put, same

PIXELS = noise(3, 5, 6, 3)


def tar(files):
    return tarred(files.items())


def members(*rows):
    files = {}
    for row in rows:
        files[f"./a.b/{row}.PNG"] = encoded(PIXELS[row])
        files[f"./a.b/{row}.cls"] = b"%d\n" % (row % 2)
        files[f"./a.b/{row}.txt"] = f"café {row}".encode()
        files[f"./a.b/{row}.json"] = json.dumps({"by": f"p{row}", "score": row / 2 or 0}).encode()
    return files


@pytest.mark.parametrize("reader", ["webdataset", "image-folder"])
def test_members_become_columns_and_each_tar_a_shard(tmp_path, reader):
    put(tmp_path / "in/train-0.tar", tar(members(0)))
    put(tmp_path / "in/train-1.tar.gz", gzip.compress(tar(members(1, 2) | {"a.b/2.npy": b"?"})))
    data = build(tmp_path / "in", reader, keep=["json.by", "json.score"])
    same(data("image"), PIXELS.transpose(0, 3, 1, 2))
    assert (data("label").tolist(), data("score").tolist()) == ([0, 1, 0], [0, 0.5, 1])
    assert (data("text")[2], data("by")[2]) == ("café 2", "p2")
    assert data("source_file")[1] == "train-1.tar.gz/a.b/1"
    assert [shard.rows for shard in data.manifest.splits["train"]] == [1, 2]
    assert data.manifest.counts == {"members left out: npy": 1}


def test_a_field_to_predict_and_a_mask(tmp_path):
    file = put(tmp_path / "a.tar", tar(members(1) | {"a.b/1.mask.png": encoded(PIXELS[0, ..., 0])}))
    data = build(file, "webdataset", label="json.score", regression=True)
    same(data("label"), np.float32([0.5]))
    same(data("mask"), PIXELS[:1, ..., 0])
    assert json.loads(data("json")[0]) == {"by": "p1", "score": 0.5}


WHOLE = tar(members(0, 1))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (WHOLE[:4096], "a.tar: it is damaged or cut off"),
        (WHOLE[:4096] + b"x" + WHOLE[4097:], "a.tar: it is damaged or cut off"),
        (tar(members(0) | {"1.cls": b"1"}), r"1 in \S+a.tar has no image"),
        (tar(members(0) | {"1.jpg": b"1"}), r"decode the image 1.jpg in \S+a.tar"),
        (tar(members(0) | {"1.png": encoded(PIXELS[1])}), "a.tar/1 has no label"),
    ],
    ids=range(5),
)
def test_faults_are_placed(tmp_path, data, message):
    with pytest.raises(ShardmillError, match=message):
        build(put(tmp_path / "a.tar", data), "webdataset")


def test_names_that_are_not_utf_8_are_stored_with_escapes(tmp_path):
    files = {"caf\udce9.png": encoded(PIXELS[0]), "caf\udce9.\udcff": b"?"}
    data = build(put(tmp_path / "a.tar", tar(files)), "webdataset")
    assert data("source_file")[0] == r"a.tar/caf\xe9"
    assert data.manifest.counts == {r"members left out: \xff": 1}


def test_a_field_that_rows_lack_is_counted(tmp_path):
    data = build(put(tmp_path / "a.tar", tar(members(0, 1))), "webdataset", text="json.captoin")
    assert data.manifest.counts["texts left empty: no json.captoin"] == 2
