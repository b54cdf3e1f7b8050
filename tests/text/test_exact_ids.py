"""Ids against transformers' own."""

import gzip
import json
import random
from itertools import pairwise

import pyarrow as pa
import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from shardmill.text import shortcut
from support import real_data

MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]
AWKWARD = [
    *" " * 24,
    *"\t\n\r\x00\x1c\x7f\x85\xa0\xad\u1680\u180e\u2003\u2028\u3000\u200b\u200c\u200d\ufeff\ufffd",
    *"\u0301\u0308\u0345\u093f\u0e33\u0600\u0d4e\ufe0f\uff9e\u20e3\U000e0020\U0001f3fd\U000110bd",
    *"aAzé¨´İıßΣςǅﬁ①½ｶ中文한\u1112\u1161\u11abक्षม้عربי😀🇩🇪▁Ġ#'\".,-!?019_;:()",
    *["the", "Don't", "'s", "'ll", "ΟΔΟΣ", "unbelievable", "x" * 120, "\r\n", "12345", "##ing"],
    *["[SEP]", "[MASK]", "[UNK]", "<s>", "</s>", "<mask>", "<unk>", "<pad>", "<|endoftext|>"],
    "<extra_id_0>",
]


def awkward(count, seed):
    draw = random.Random(seed)

    def part():
        if draw.random() < 0.9:
            return draw.choice(AWKWARD)
        return chr(draw.choice([draw.randrange(0xD800), draw.randrange(0xE000, 0x20000)]))

    return ["".join(part() for _ in range(draw.randrange(25))) for _ in range(count)]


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
def test_no_shortcut_where_a_step_reaches_across_words(options, put, build, rows):
    from transformers import PreTrainedTokenizerFast

    backend, texts = pipeline(**options), ["a b a b", "b a b", "ab  a b"]
    words = [word.ids for word in backend.encode_batch(["a", " b", " a", " b"])]
    assert sum(words, []) != backend.encode(texts[0]).ids  # noqa: RUF017
    assert not shortcut.is_exact(backend)

    folder = write_texts(put, text=texts)
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder / ".model")
    data = build(folder, "table", folder / ".model", text="text")
    assert rows(data["train"]) == [row.ids for row in backend.encode_batch(texts)]


@pytest.mark.parametrize("pattern", [None, *sorted(shortcut._PATTERNS)], ids=lambda x: len(x or ""))
def test_the_shortcut_in_newer_byte_level_tokenizers(pattern, put, build, rows):
    from transformers import PreTrainedTokenizerFast

    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern)
    if pattern:
        first = pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
        splitter = pre_tokenizers.Sequence([first, splitter])
    texts = awkward(1500, 8)
    backend = pipeline(normalizers.NFC(), splitter, ["  ", "\r\n", "<s>"], texts)
    assert shortcut.is_exact(backend)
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


def test_chunks_join_up_to_their_texts():
    texts = awkward(3000, 5)
    found, firsts = shortcut.chunks(pa.array(["x y", *texts])[1:])
    parts = found.to_pylist()
    assert ["".join(parts[a:b]) for a, b in pairwise(firsts)] == texts
    assert len(parts) > len(texts)


def test_forgetting_words_changes_no_id(monkeypatch, small_bert, put, build, rows):
    folder = write_texts(put, text=awkward(500, 6))
    whole = rows(build(folder, "table", small_bert, text="text")["train"])
    monkeypatch.setattr("shardmill.text.memory.MOST_REMEMBERED", 5)
    monkeypatch.setattr("shardmill.ingest.batch_steps.TASK_BYTES", 500)
    assert rows(build(folder, "table", small_bert, text="text")["train"]) == whole
