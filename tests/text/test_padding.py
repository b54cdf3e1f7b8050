"""Batches are padded as the tokenizer itself would pad them, and every padding has a mask."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import shardmill
import support
from shardmill.store.columns import Ragged

TEXTS = ["the cat sat", "ann", "why did the dog ran paris"]
PLAIN = "KEEP|-1#-1|-1"


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def left_bert(small_bert):
    tokenizer = transformers.AutoTokenizer.from_pretrained(small_bert, padding_side="left")
    tokenizer.save_pretrained(folder := small_bert.with_name(".left"))
    return folder


@pytest.fixture
def xlnet(tmp_path):
    """Its class pads on the left, and its saved files do not say so."""
    marks = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
    vocabulary = [(piece, -1.0) for piece in (*marks, "▁", *"abcdefghijklmnopqrstuvwxyz")]
    names = ["input_ids", "token_type_ids", "attention_mask"]
    tokenizer = transformers.XLNetTokenizer(vocabulary, model_input_names=names)
    tokenizer.save_pretrained(folder := tmp_path / "in" / ".xlnet")
    return folder


@pytest.mark.parametrize("name", ["small_bert", "left_bert", "xlnet"])
@pytest.mark.parametrize("multiple", [1, 8])
def test_a_batch_is_what_the_tokenizer_gives(name, multiple, request, put, build):
    folder = request.getfixturevalue(name)
    rows = [{"a": text, "b": text[:3]} for text in TEXTS * 2]
    data = build(put({"train.jsonl": jsonl(rows)}), "table", folder, text=["a", "b"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for start, batch in zip((0, 2, 4), data["train"].loader(2, pad_multiple=multiple), strict=True):
        texts = ([row[key] for row in rows[start : start + 2]] for key in "ab")
        expected = tokenizer(*texts, padding=True, pad_to_multiple_of=multiple)
        assert {key: values.tolist() for key, values in batch.items()} == dict(expected)


def test_a_stored_tokenizer_that_names_no_side_has_that_of_its_class(xlnet, put, build, tmp_path):
    from shardmill.store.manifest import read_manifest, write_manifest
    from shardmill.store.writer import describe_files

    path = build(put({"train.txt": "\n".join(TEXTS)}), "lines", xlnet).path
    file = path / "assets/tokenizer/tokenizer_config.json"
    config = json.loads(file.read_text())
    config.pop("padding_side", None)
    file.write_text(json.dumps(config))
    (manifest := read_manifest(path)).files.update(describe_files(path, file))
    write_manifest(manifest, path)
    data = shardmill.open_dataset(path)
    (batch,) = data["train"].loader(3)
    assert batch["input_ids"].tolist() == data.tokenizer(TEXTS, padding=True)["input_ids"]


def test_the_classes_that_pad_on_the_left_are_known():
    from shardmill.loading.assembly.fillers import LEFT_PADDERS

    found = {
        node.name.partition("Tokenizer")[0]
        for file in Path(transformers.__file__).parent.glob("models/*/tokenization_*.py")
        if 'padding_side = "left"' in (source := file.read_text(encoding="utf-8"))
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef) and "padding_side = 'left'" in map(ast.unparse, node.body)
    }
    assert {"Llama", "XLNet"} <= found <= LEFT_PADDERS


def test_what_is_aligned_with_the_ids_moves_with_them(small_bert, left_bert, put, build):
    folder = put({"train.conll": "ann\tPER\n\nthe\tO\ncating\tO\nparis\tLOC\n"})
    columns = ["input_ids", "label", "word_index", "chars"]
    right, left = (
        next(
            iter(
                build(folder, "conll", name, streams=["chars"])["train"].loader(2, columns=columns)
            )
        )
        for name in (small_bert, left_bert)
    )
    assert left["attention_mask"].tolist() == [[0, 0, 0, 1, 1, 1], [1] * 6]
    for key in columns:
        assert torch.equal(left[key][0], right[key][0].roll(3, 0))
        assert torch.equal(left[key][1], right[key][1])


def test_positions_point_at_the_same_tokens(small_bert, left_bert, put, build):
    tags = [[PLAIN] * 11 + ["KEEP|0#1|1"], [PLAIN] * 3 + ["DELETE|0#1|1", PLAIN]]
    folder = put(
        {
            "train/sentences.txt": "a b c d e f g h i j | *\ta\nann cat | he *\tann\n",
            "train/tags.txt": "".join(" ".join(row) + "\n" for row in tags),
        }
    )
    right, left = (
        next(iter(build(folder, "rewrite", name)["train"].loader(2, min_length=16)))
        for name in (small_bert, left_bert)
    )
    assert torch.equal(left["action"], right["action"])
    for key in "utterance_index", "span_start", "span_end":
        assert torch.equal(left[key] > 0, real := right[key] > 0)
        ours, theirs = (b["input_ids"].gather(1, b[key].flatten(1)) for b in (left, right))
        assert not torch.equal(left[key], right[key])
        assert torch.equal(ours[real.flatten(1)], theirs[real.flatten(1)])


def test_kept_lists_bring_masks_and_labels_are_padded_to_be_ignored(put, build):
    rows = [
        {"text": "a b c", "labels": [-100, 5, 6], "tags": [0, 0]},
        {"text": "a", "labels": [7], "tags": [1, 0, 2]},
    ]
    train = build(put({"train.jsonl": jsonl(rows)}), "table", text="text")["train"]
    (batch,) = train.loader(2, columns=["labels", "tags"])
    assert {key: values.tolist() for key, values in batch.items()} == {
        "labels": [[-100, 5, 6], [7, -100, -100]],
        "labels_mask": [[True, True, True], [True, False, False]],
        "tags": [[0, 0, 0], [1, 0, 2]],
        "tags_mask": [[True, True, False], [True, True, True]],
    }
    (batch,) = train.loader(2, columns=["tags"], rename={"tags": "labels"})
    assert batch["labels"].tolist() == [[0, 0, -100], [1, 0, 2]]


def test_unsigned_labels_and_a_stored_column_with_the_masks_name(tmp_path):
    lists = Ragged.from_lengths(np.array([1, 0, 200], np.uint8), np.array([2, 1]))
    path = support.write(tmp_path / "d", {"train": {"labels": lists, "labels_mask": lists}})
    (batch,) = shardmill.open_dataset(path)["train"].loader(2, columns=["labels"])
    assert batch["labels"].tolist() == [[1, 0], [200, -100]]
    assert batch["labels_mask_"].tolist() == [[True, True], [True, False]]


def test_a_column_that_is_asked_for_alone_brings_its_groups_mask(put, build):
    train = build(put({"train.txt": "a b\nc\n"}), "lines", streams=["full_ids"])["train"]
    (batch,) = train.loader(2, columns=["full_ids"])
    assert batch["attention_mask"].tolist() == [[1, 1], [1, 0]]
    with pytest.raises(shardmill.ShardmillError, match="min_length"):
        list(train.loader(2, min_length=2**63 - 1, pad_multiple=2))
