"""Ids against transformers' own."""

import gzip
import json

import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from odd_text import awkward
from support import real_data

MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "answerdotai/ModernBERT-base",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]


def write_texts(put, **columns):
    lines = (
        json.dumps(dict(zip(columns, row, strict=True)))
        for row in zip(*columns.values(), strict=True)
    )
    return put({"rows.jsonl": "\n".join(lines)})


def check(data, rows, expected):
    assert rows(data["train"]) == expected["input_ids"]
    assert ("token_type_ids" in data.columns) == ("token_type_ids" in expected)
    if "token_type_ids" in expected:
        assert rows(data["train"], "token_type_ids") == expected["token_type_ids"]


def snli_dev():
    with gzip.open(real_data("snli/snli_1.0_dev.jsonl.gz")) as file:
        pairs = [json.loads(line) for line in file]
    return [pair["sentence1"] for pair in pairs], [pair["sentence2"] for pair in pairs]


@pytest.mark.parametrize("name", MODELS)
def test_ids_equal_transformers(name, hub, put, build, rows):
    tokenizer = hub(name)
    a, b = (real + awkward(2500, seed) for seed, real in enumerate(snli_dev()))
    folder, limit = write_texts(put, a=a, b=b), 32

    pairs = build(folder, "table", name, text=["a", "b"], max_length=limit)
    check(pairs, rows, tokenizer(a, b, truncation=True, max_length=limit))
    assert pairs.counts["rows truncated"] > 100

    singles = build(folder, "table", name, text=["a", "b"], separate=True, max_length=40)
    for column, texts in (("a_ids", a), ("b_ids", b)):
        expected = tokenizer(texts, truncation=True, max_length=40)["input_ids"]
        assert rows(singles["train"], column) == expected
    assert (singles.vocab_size, len(singles.attributes["tokenizer"]["revision"])) == (
        len(tokenizer),
        40,
    )


@pytest.mark.parametrize("limit", [None, 5, 6, 11, 12])
@pytest.mark.parametrize(("side", "theirs"), [("end", "right"), ("start", "left")])
def test_truncation_and_its_counts(limit, side, theirs, small_bert, put, build, rows):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(small_bert, truncation_side=theirs)
    sizes = [(m, n) for m in range(13) for n in range(13)]
    a, b = ([" ".join("abcdefghijklm"[: size[n]]) for size in sizes] for n in (0, 1))
    options = {"text": ["a", "b"], "max_length": limit, "truncate": side}
    data = build(write_texts(put, a=a, b=b), "table", small_bert, **options)
    expected = tokenizer(a, b, truncation=bool(limit), max_length=limit)
    check(data, rows, expected)
    lost = [m + n + 3 - len(ids) for (m, n), ids in zip(sizes, expected["input_ids"], strict=True)]
    assert data.counts.get("tokens truncated", 0) == sum(lost)
    assert data.counts.get("rows truncated", 0) == sum(map(bool, lost))


def pipeline(normalizer=None, splitter=None, added=(), texts=("a b a b  ab a b", "b a b a") * 5):
    backend = tokenizers.Tokenizer(models.BPE(unk_token="?"))
    backend.normalizer, backend.pre_tokenizer = normalizer, splitter
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["?"], show_progress=False)
    backend.train_from_iterator(texts, trainer)
    backend.add_tokens(list(added))
    return backend


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"splitter": pre_tokenizers.ByteLevel(use_regex=False)},
        {"splitter": pre_tokenizers.Metaspace(split=False)},
        {"splitter": pre_tokenizers.Whitespace(), "normalizer": normalizers.Replace("a b", "ab")},
        {"splitter": pre_tokenizers.Whitespace(), "normalizer": normalizers.Prepend("a")},
        {"splitter": pre_tokenizers.Whitespace(), "added": ["a b"]},
    ],
)
def test_texts_stay_whole_where_a_step_reaches_across_words(options, put, build, rows):
    from transformers import PreTrainedTokenizerFast

    backend, texts = pipeline(**options), ["a b a b", "b a b", "ab  a b"]
    words = [word.ids for word in backend.encode_batch(["a", " b", " a", " b"])]
    assert sum(words, []) != backend.encode(texts[0]).ids  # noqa: RUF017

    folder = write_texts(put, text=texts)
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder / ".model")
    data = build(folder, "table", folder / ".model", text="text")
    assert rows(data["train"]) == [row.ids for row in backend.encode_batch(texts)]


@pytest.mark.parametrize(
    "token",
    ["a.b", "at", "cât", tokenizers.AddedToken("cat", single_word=True), "he!", "中文"],
    ids=str,
)
def test_added_tokens_are_found_whole(token, small_bert, put, build, rows):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(small_bert)
    tokenizer.add_tokens([token])
    tokenizer.save_pretrained(small_bert)
    texts = ["a.b a.c", "the cat sat, Cat.", "he! he? cats", "a中文b", *awkward(100, 7)]
    check(build(write_texts(put, a=texts), "table", small_bert, text="a"), rows, tokenizer(texts))


def test_a_tokenizer_written_in_python(put, build, rows):
    from transformers import ByT5Tokenizer

    tokenizer, a, b = ByT5Tokenizer(), awkward(40, 3), awkward(40, 4)
    folder = write_texts(put, a=a, b=b)
    tokenizer.save_pretrained(folder / ".model")
    data = build(folder, "table", folder / ".model", text=["a", "b"], max_length=30)
    check(data, rows, tokenizer(a, b, truncation=True, max_length=30))
