"""The `leaf` and `tff` readers, whose files say which client holds each row."""

import gzip
import json

import h5py
import numpy as np
import pytest

from layouts import noise, tff
from shardmill import ShardmillError, open_dataset
from stored import build, put, same
from support import real_data, run_entry


def leaf(**users):
    data = {user: {"x": x, "y": y} for user, (x, y) in users.items()}
    return json.dumps({"users": list(users), "num_samples": [99], "user_data": data}).encode()


def test_leaf_images(tmp_path):
    pixels = noise(5, 784) / 255
    rows = pixels.tolist()
    put(tmp_path / "in/train/all_data_0.json", leaf(w2=(rows[:2], [3, 61]), w0=([], [])))
    put(tmp_path / "in/train/all_data_1.json.gz", gzip.compress(leaf(w1=(rows[2:4], [0, 3]))))
    put(tmp_path / "in/test/all_data_0.json", leaf(w2=(rows[4:], [7])))
    data = build(tmp_path / "in", "leaf")
    same(data("image"), pixels[:4].reshape(4, 1, 28, 28).astype(np.float32))
    assert data("label").tolist() == [3, 61, 0, 3]
    assert (data("client"), data("client", "test")) == (["w2", "w2", "w1", "w1"], ["w2"])
    assert data.manifest.counts == {"clients with no rows in a file": 1}


def test_leaf_features_and_shapes(tmp_path):
    rows = np.arange(24, dtype=np.float32).reshape(2, 12)
    file = put(tmp_path / "a.json", leaf(u=(rows.tolist(), [1.0, 0])))
    same(build(file, "leaf")("features"), rows)
    images = rows.reshape(2, 2, 2, 3).transpose(0, 3, 1, 2)
    same(build(file, "leaf", shape=[2, 2, 3])("image"), images)
    with pytest.raises(ShardmillError, match="rows have 12 numbers"):
        build(file, "leaf", shape=[5, 5])


def test_leaf_shakespeare_holds_every_window_of_the_files(tmp_path):
    (tmp_path / "in").symlink_to(real_data("shakespeare/leaf"))
    data = build(tmp_path / "in", "leaf")
    for split, count in {"train": 41_990, "test": 3_881}.items():
        expected = []
        for file in sorted((tmp_path / "in" / split).iterdir()):
            with (gzip.open if file.suffix == ".gz" else open)(file, "rt") as stream:
                document = json.load(stream)
            for user in document["users"]:
                rows = document["user_data"][user]
                expected += [(user, x + y) for x, y in zip(rows["x"], rows["y"], strict=True)]
        texts = zip(data("client", split), data("text", split), strict=True)
        assert [(u, t[n : n + 81]) for u, t in texts for n in range(len(t) - 80)] == expected
        assert len(expected) == count


def test_leaf_tweets_are_tokenized_with_their_class_and_client(tmp_path):
    def tweets(user, *texts):
        return [["1467810369", "Mon Apr 06", "NO_QUERY", user, text] for text in texts]

    users = {"al": (tweets("al", "so good", "bad"), [1, 0]), "bo": (tweets("bo", "good"), [1])}
    put(tmp_path / "in/train/a.json", leaf(**users))
    run_entry("tokenize", tmp_path, tmp_path / "ids", input="in", reader="leaf", tokenizer="words")
    data = open_dataset(build(tmp_path / "ids", "tokens").path)
    batch = next(iter(data.partition("natural", column="client").by_name("al")["train"].loader(2)))
    assert batch["label"].tolist() == [1, 0]
    assert data.tokenizer.decode(batch["input_ids"][0]) == "so good"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (leaf(u=([[1]], [0]))[:-3], "a.json is not sound JSON"),
        (leaf(u=([[1e300]], [0])), "user 'u', row 0: .* fit float32"),
        (b"[" * 100_000, "a.json is not sound JSON"),
        (b'{"user_data": {"u": {}, "u": {}}}', "a key twice"),
        (b"[]", "has no `user_data`"),
        (b'{"users": ["a"], "user_data": {}}', "must list each key"),
        (leaf(u=([[1], [2]], [0])), "user 'u': `x` and `y` must be lists of one length"),
        (leaf(u=([[1], [2, 3]], [0, 0])), "user 'u', row 0"),
        (leaf(u=([[1]], [[0, 1]])), "one class for each row"),
        (leaf(u=(["ab", "b"], ["c", "d"])), "user 'u', row 1"),
        (leaf(u=(["a\ud800"], ["c"])), "Remove that character"),
        (leaf(u=([[1]], [0]), v=([[1, 2]], [0])), "same columns, types and shapes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_leaf_files(tmp_path, data, message):
    with pytest.raises(ShardmillError, match=message):
        build(put(tmp_path / "a.json", data), "leaf")


def test_tff_snippets(tmp_path):
    def snippets(*texts):
        return {"snippets": np.array(texts, h5py.string_dtype())}

    roles = {"LEAR": snippets("Blow, winds", "né"), "FOOL": snippets("Nuncle"), "MUTE": snippets()}
    data = build(put(tmp_path / "a.h5", tff(roles)), "tff")
    assert data("text") == ["Nuncle", "Blow, winds", "né"]
    assert data("client") == ["FOOL", "LEAR", "LEAR"]
    assert data.manifest.counts == {"clients with no rows in a file": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda g: g.create_dataset("age", data=[1]),
            "client 'w': the arrays must have equal rows",
        ),
        (lambda g: g.create_dataset("age", (2,), "f4"), "'age' was not written whole"),
        (lambda g: g.update(age=h5py.ExternalLink("other.h5", "/")), "no links to other places"),
        (lambda g: g.file.move("examples", "data"), "does not hold a group at /examples"),
        (lambda g: g.create_dataset("label", data=np.eye(2)), "'label' cannot be float64"),
    ],
)
def test_bad_tff_files(tmp_path, change, message):
    with h5py.File(put(tmp_path / "a.h5", tff({"w": {"pixels": noise(2, 4, 4)}})), "r+") as root:
        change(root["examples/w"])
    with pytest.raises(ShardmillError, match=message):
        build(tmp_path / "a.h5", "tff")
