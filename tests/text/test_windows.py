"""Next-token windows."""

import json

import h5py
import pytest

from shardmill.catalog import CATALOG
from shardmill.readers.text.leaf import ALPHABET
from support import real_data


def spelled(data, split):
    """Each window with its label, as text."""
    return [
        "".join(data.classes[n] for n in [*window, label])
        for batch in split.loader(4096)
        for window, label in zip(batch["input_ids"].tolist(), batch["label"].tolist(), strict=True)
    ]


def test_leaf_shakespeare(build):
    folder = real_data("shakespeare/leaf")
    data = build(folder, "leaf", "characters")
    assert (len(data["train"]), len(data["test"])) == (41_990, 3_881)
    assert "".join(data.classes[:80]) == ALPHABET
    clients = data.partition("natural", column="client")
    assert len(clients) == 10
    for split in data:
        users = json.loads(next((folder / split).iterdir()).read_text())["user_data"]
        for name, user in users.items():
            expected = [x + y for x, y in zip(user["x"], user["y"], strict=True)]
            assert spelled(data, clients.by_name(name)[split]) == expected


def test_no_character_is_in_two_splits(put, build, rows):
    text = "".join(chr(0x4E00 + n) for n in range(1000))
    folder = put({"roles.csv": f"role,text\nLear,{text}\n"})
    options = {"text": "text", "window": 80, "alphabet": text}
    data = build(folder, "table", "characters", split={"validation": 0.1, "test": 0.2}, **options)
    seen = {name: {*"".join(spelled(data, split))} for name, split in data.items()}
    assert seen == {"train": {*text[:700]}, "validation": {*text[700:800]}, "test": {*text[800:]}}
    assert rows(data["train"].subset([0]), "tokens") == [list(range(700))]


def test_roles_are_joined_and_stored_once(tmp_path, build):
    roles = {"Lear": ["a" * 50, "b" * 50], "Fool": ["c" * 81], "Page": ["d"]}
    (folder := tmp_path / "raw").mkdir()
    for split in ("train", "test"):
        with h5py.File(folder / f"shakespeare_{split}.h5", "w") as file:
            for role, snippets in roles.items():
                file[f"examples/{role}/snippets"] = snippets
    data = build(folder, **CATALOG["shakespeare"].tokenize)
    lear = "\n".join(roles["Lear"])
    assert spelled(data, data["test"]) == ["c" * 81] + [lear[n : n + 81] for n in range(21)]
    assert data.manifest.rows("train") == 3
    assert data.counts["texts too short for a window"] == 2


@pytest.mark.parametrize("block", [1, 30, 1 << 20])
def test_runs_are_joined_across_batches(block, put, build, monkeypatch):
    monkeypatch.setattr("shardmill.ingest.batch_steps.TASK_BYTES", block)
    keys = ["a", "aa", "aab", "b", "cd", "d", "e", "a"]
    files = {
        f"{n}.csv": "k,t,u\n" + "".join(f"{key},t{n},u{n}\n" for key in group)
        for n, group in enumerate(keys)
    }
    train = build(put(files), "table", text=["t", "u"], join="k", keep_text=True)["train"]
    assert train.column("k") == list("abcdea")
    assert train.column("t") == ["t0\nt1\nt1\nt2\nt2", "t2\nt3", "t4", "t4\nt5", "t6", "t7"]
    assert train.column("u") == [text.replace("t", "u") for text in train.column("t")]


def test_what_join_refuses(put, refusal, monkeypatch):
    folder = put({"a.csv": "k,t,y\n1,a,0\n2,b,1\n2,c,0\n"})
    assert "a.csv, line 4 is joined" in refusal(folder, "table", text="t", label="y", join="k")
    monkeypatch.setattr("shardmill.text.windows.MOST_JOINED_BYTES", 1)
    assert "a.csv, line 3 starts a text of over" in refusal(folder, "table", text="t", join="k")


@pytest.mark.parametrize("share", [0.2, 0.21, 0.22, 0.23])
def test_no_word_is_cut_between_splits(share, put, build):
    words = [f"word{n}" for n in range(40)]
    options = {"window": 3, "split": {"test": share}, "keep_text": True}
    data = build(put({"a.txt": " ".join(words)}), "lines", **options)
    assert [w for name in ("train", "test") for w in data[name].column("text")[0].split()] == words


def test_a_label_for_each_step(put, build):
    folder = put({"book.txt": "a b c d e f g h"})
    data = build(folder, "lines", window=3, stride=2, targets="shifted")
    batch = next(iter(data["train"].loader(8)))
    assert data.tokenizer.batch_decode(batch["input_ids"]) == ["a b c", "c d e", "e f g"]
    assert data.tokenizer.batch_decode(batch["label"]) == ["b c d", "d e f", "f g h"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 2, "max_length": 5}, "take no `max_length`"),
        ({"window": 2, "label": "b"}, "take no `label`"),
        ({"window": 2, "text": ["a", "b"]}, "one column"),
        ({"window": 3}, "is longer than the window"),
        ({"stride": 2}, "need a `window`"),
        ({"join": "c"}, "no column (in `join`) 'c'"),
    ],
)
def test_options_that_do_not_fit(options, message, put, refusal):
    assert message in refusal(put({"a.csv": "a,b\nx y z,w\n"}), "table", **{"text": "a"} | options)
