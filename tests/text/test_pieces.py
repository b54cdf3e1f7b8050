"""The kernels against `tokenizers`, for each kind of normalizer, pre-tokenizer and model."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as normal
from tokenizers import pre_tokenizers as pre

from odd_text import AWKWARD, TAME, awkward
from shardmill.text.pieces import encoder, memo, pipeline

SOURCE = Path(json.__file__).with_name("decoder.py").read_text()
TRAINING = [*awkward(300, 0), *awkward(300, 1, TAME), SOURCE]
ADDED = [
    AddedToken("<s>", normalized=False),
    AddedToken("<mask>", lstrip=True),
    AddedToken("THE", single_word=True),
    AddedToken("é😀"),
]


def trained(kind, normalizer, splitter, added=ADDED, **options):
    byte_level = "ByteLevel" in str(splitter)
    backend, settings = Tokenizer(kind(**options)), {"vocab_size": 900, "show_progress": False}
    backend.normalizer, backend.pre_tokenizer = normalizer, splitter
    if kind is models.Unigram:
        trainer = trainers.UnigramTrainer(**settings, unk_token="?", special_tokens=[])
        trainer.vocab_size = 1500
    else:
        letters = pre.ByteLevel.alphabet()[3:] if byte_level else []
        extra = {} if kind is models.WordLevel else {"initial_alphabet": letters}
        trainer = getattr(trainers, f"{kind.__name__.replace('BPE', 'Bpe')}Trainer")
        trainer = trainer(**settings, **extra, special_tokens=["[UNK]"])
    backend.train_from_iterator(TRAINING, trainer)
    backend.add_tokens(added)
    return backend


def newer(pattern):
    bytewise = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), bytewise])


def marked(scheme):
    return pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme=scheme)])


GPT2, (LLAMA, QWEN, LATER_QWEN) = pre.ByteLevel(add_prefix_space=False), map(newer, pipeline.SPLITS)
BARE = normal.Sequence([normal.NFKD(), normal.StripAccents(), normal.Lowercase()])
PIPELINES = {
    "gpt2": lambda: trained(models.BPE, None, GPT2),
    "prefix space": lambda: trained(models.BPE, None, pre.ByteLevel(add_prefix_space=True)),
    "runs of spaces": lambda: trained(models.BPE, normal.NFC(), GPT2, ["  ", "\r\n", "<s>"]),
    "llama": lambda: trained(models.BPE, None, LLAMA, ignore_merges=True),
    "qwen": lambda: trained(models.BPE, normal.NFC(), QWEN),
    "later qwen": lambda: trained(models.BPE, None, LATER_QWEN),
    "bert": lambda: trained(models.WordPiece, normal.BertNormalizer(), pre.BertPreTokenizer()),
    "cased bert": lambda: trained(
        models.WordPiece, normal.BertNormalizer(lowercase=False), pre.BertPreTokenizer()
    ),
    "short words": lambda: trained(
        models.WordPiece, BARE, pre.Whitespace(), max_input_chars_per_word=5
    ),
    "unigram": lambda: trained(models.Unigram, normal.NFKC(), marked("always")),
    "bare unigram": lambda: trained(models.Unigram, normal.NFD(), marked("never")),
    "words": lambda: trained(models.WordLevel, normal.NFC(), pre.Whitespace(), unk_token="[UNK]"),
    "letter pairs": lambda: trained(models.BPE, None, pre.Whitespace(), unk_token="[UNK]"),
}


def long_runs(seed):
    draw = random.Random(seed)
    runs = [part * draw.randrange(1, 400) + draw.choice(TAME) for part in TAME + AWKWARD[24:]]
    return [*runs, draw.randbytes(5000).hex(), "a" * 50_000, " " * 50_000 + "a"]


def check(backend, texts, encode=None):
    encode = encode or encoder.encoder(backend, np.dtype(np.uint32))
    ours = encode(pa.array(["skipped", *texts])[1:])
    theirs = backend.encode_batch_fast(texts, add_special_tokens=False)
    for text, found, expected in zip(texts, ours, theirs, strict=True):
        assert found.tolist() == expected.ids, ascii(text[:300])


@pytest.mark.parametrize("name", PIPELINES)
def test_ids_equal_those_of_tokenizers(name):
    backend = PIPELINES[name]()
    assert (pipeline.read(backend).model is None) == (name == "letter pairs")
    check(backend, [*awkward(1500, 2), *awkward(2500, 3, TAME), *long_runs(4), SOURCE, ""])


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"]
)
def test_real_vocabularies_on_code_and_long_runs(name, hub):
    windows = SOURCE.replace("\n", "\r\n")
    backend = hub(name).backend_tokenizer
    backend.no_truncation()  # An earlier call leaves its settings in the tokenizer.
    backend.no_padding()
    check(backend, [*awkward(2500, 5, TAME), *long_runs(6), SOURCE, windows])


@pytest.mark.parametrize("name", ["gpt2", "bert", "unigram"])
def test_code_needs_no_call_of_tokenizers(name, monkeypatch):
    backend = PIPELINES[name]()
    monkeypatch.setattr(encoder, "whole_texts", None)
    check(backend, ["def f(x):\n\treturn x['a'] + 1  # Isn't it?\n", "café 中文"])


@pytest.mark.parametrize("name", ["gpt2", "letter pairs"])
def test_a_full_memo_changes_no_id_in_any_thread(name, monkeypatch):
    monkeypatch.setattr(memo, "SLOTS", 64)
    backend = PIPELINES[name]()
    encode = encoder.encoder(backend, np.dtype(np.uint32))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: check(backend, awkward(200, seed % 4), encode), range(9)))


def test_no_texts_and_missing_ones():
    encode = encoder.encoder(PIPELINES["gpt2"](), np.dtype(np.uint16))
    assert len(encode(pa.array([], pa.string()))) == 0
    assert encode(pa.array([None, "a", ""])).lengths.tolist() == [0, 1, 0]
