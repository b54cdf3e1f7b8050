"""A test set that is there to be predicted, from each reader's files to batches."""

import json

import h5py
import pytest

import shardmill
from shardmill.exports.nli_hdf5 import export
from support import run_entry

TABLE = {"train.csv": "text,label\na b,0\nc,1\n"}
LINES = {"train.text.txt": "a b\nc\n", "train.label.txt": "0\n1\n", "test.text.txt": "a\nb\n"}
PAIRS = "sentence1\tsentence2\tgold_label\n"
NLI = {"train.tsv": f"{PAIRS}a\tb\t0\nx\ty\t-\nc\td\t1\n"}
SENTENCES = {f"{split}.sent{n}.txt": "a\nb\n" for split in ("train", "test") for n in (1, 2)}
TREES = {"train.txt": "(0 (2 a) (2 b))\n(4 c)\n", "test.txt": "(-1 (-1 a) (-1 b))\n(-1 c)\n"}
COLUMNS = {"text": "text", "label": "label"}


def tweets(**labels):
    rows = [["1", "today", "NO_QUERY", "ann", text] for text in ("a b", "c")]
    return json.dumps({"users": ["ann"], "user_data": {"ann": {"x": rows, **labels}}})


@pytest.mark.parametrize(
    ("reader", "files", "options"),
    [
        ("table", TABLE | {"test.csv": "text,label\na,-1\nb,-1\n"}, COLUMNS),
        ("table", TABLE | {"test.csv": "text,label\na,\nb,\n"}, COLUMNS),
        ("table", TABLE | {"test.csv": "id,text\n1,a\n2,b\n"}, COLUMNS | {"keep": []}),
        ("lines", LINES, {}),
        ("lines", LINES | {"test.label.txt": ""}, {}),
        ("lines", LINES | {"test.label.txt": "\n\n"}, {}),
        ("lines", LINES | {"test.label.txt": "-1\n-1\n"}, {}),
        ("nli", NLI | {"test.tsv": "sentence1\tsentence2\na\tb\nc\td\n"}, {}),
        ("nli", NLI | {"test.tsv": f"{PAIRS}a\tb\thidden\nc\td\thidden\n"}, {}),
        ("nli", NLI | {"test.tsv": f"{PAIRS}a\tb\t-1\nc\td\t-1\n"}, {}),
        ("nli", NLI | {"test.tsv": f"{PAIRS}a\tb\t\nc\td\t\n"}, {}),
        ("nli", SENTENCES | {"train.label.txt": "0\n1\n"}, {}),
        ("sst", TREES, {"binary": True}),
        ("leaf", {"train/a.json": tweets(y=[0, 1]), "test/a.json": tweets()}, {}),
        ("leaf", {"train/a.json": tweets(y=[0, 1]), "test/a.json": tweets(y=[None, None])}, {}),
        ("leaf", {"train/a.json": tweets(y=[0, 1]), "test/a.json": tweets(y=[-1, -1])}, {}),
    ],
)
def test_sentences_to_predict(reader, files, options, put, build):
    data = build(put(files), reader, **options)
    assert (len(data.classes), data["train"].column("label").tolist()) == (2, [0, 1])
    (batch,) = data["test"].loader(8)
    assert (sorted(batch), len(batch["input_ids"])) == (["attention_mask", "input_ids"], 2)


@pytest.mark.parametrize(
    ("reader", "files", "message"),
    [
        ("lines", LINES | {"test.label.txt": "1\n\n"}, "test.label.txt, line 2 is blank"),
        ("nli", NLI | {"test.tsv": f"{PAIRS}a\tb\t\nc\td\t1\n"}, "test.tsv, line 2 has no label"),
        ("sst", TREES | {"test.txt": "(-1 a)\n(2 b)\n"}, "test.txt, line 1 has the label -1"),
        ("conll", {"train.txt": "a X\n", "test.txt": "a X\n\nb\n"}, "test.txt, line 3"),
        ("conll", {"train.txt": "a X\n", "test.txt": "a\n\nb X\n"}, "test.txt, line 3"),
        ("leaf", {"train/a.json": tweets(y=[0, None])}, "has no label"),
        ("rewrite", {"train/sentences.txt": "a | b *\n"}, "has no tags.txt"),
    ],
)
def test_a_label_missing_among_others_is_refused(reader, files, message, put, refusal):
    assert message in refusal(put(files), reader)


@pytest.mark.parametrize(
    ("suffix", "train", "test", "options"),
    [
        ("txt", "a X\nb Y\n", "b\na\n\nb\n", {}),
        ("txt", "word\ttag\na\tX\nb\tY\n", "word\nb\t\na\t\n\nb\t\n", {}),
        ("txt", "a NN X\nb VB Y\n", "b VB\na NN\n\nb VB\n", {}),
        ("txt", "a NN X\nb VB Y\n", "b VB\na NN\n\nb VB\n", {"label_column": 2}),
        ("txt", "a X\nb Y\n", "word tag\nb _\na _\n\nb _\n", {}),
        ("txt", "a X\nb Y\n", "b -1\na -1\n\nb -1\n", {}),
        ("conllu", "1\ta\t_\tX\n2\tb\t_\tY\n", "1\tb\t_\t_\n2\ta\t_\t_\n\n1\tb\t_\t_\n", {}),
    ],
)
def test_words_to_tag(suffix, train, test, options, put, build, rows):
    data = build(put({f"train.{suffix}": train, f"test.{suffix}": test}), "conll", **options)
    assert (data.classes, rows(data["train"], "label")) == (["X", "Y"], [[0, 1]])
    (batch,) = data["test"].loader(8)
    assert (batch["input_ids"].tolist(), "label" in batch) == ([[3, 2], [3, 0]], False)
    assert rows(data["test"], "word_index") == [[0, 1], [0]]


def test_a_narrower_file_may_still_end_with_its_tags(put, build, rows):
    data = build(put({"train.txt": "a NN X\nb VB Y\n", "test.txt": "b Y\na X\n"}), "conll")
    assert rows(data["test"], "label") == [[1, 0]]


def test_utterances_to_rewrite(small_bert, put, build):
    sentence = "ann [SEP] sating | why he ran *\n"
    files = {f"{split}/sentences.txt": sentence for split in ("train", "test")}
    data = build(put(files | {"train/tags.txt": "KEEP|-1#-1 " * 8}), "rewrite", small_bert)
    (train,), (test,) = data["train"].loader(1), data["test"].loader(1)
    assert train.keys() - test.keys() == {"action", "rule", "span_count", "span_start", "span_end"}
    for name in ("input_ids", "utterance_index"):
        assert test[name].tolist() == train[name].tolist()


@pytest.mark.parametrize("column", ["hidden", "absent"])
def test_the_nli_layout_both_ways(column, small_bert, put, build, tmp_path):
    folder = put(NLI | {"test.tsv": "sentence1\tsentence2\na\tb\nc\td\n"})
    export(build(folder, "nli", small_bert).path, out := tmp_path / "out")
    with h5py.File(out / "test.hdf5", "r+") as file:
        assert file["label"][:].tolist() == [-1, -1]
        if column == "absent":
            del file["label"]
    run_entry("materialize", tmp_path, tmp_path / "back", input="out", reader="nli-hdf5")
    data = shardmill.open_dataset(tmp_path / "back")
    assert data["train"].column("label").tolist() == [0, 1]
    (batch,) = data["test"].loader(8)
    assert (len(batch["premise_ids"]), "label" in batch) == (2, False)
