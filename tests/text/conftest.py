import zipfile
from itertools import count

import pytest

import shardmill
from support import real_data, run_entry

LETTERS = "abcdefghijklmnopqrstuvwxyz"
PIECES = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"|*.,?", *LETTERS],
    *(f"##{letter}" for letter in LETTERS),
    *["the", "cat", "dog", "sat", "ran", "ann", "paris", "why", "did", "he", "##ing"],
]


@pytest.fixture
def put(tmp_path):
    """Write {path: text or bytes} below the folder `in`."""

    def put(files):
        for name, content in files.items():
            (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "in"

    return put


@pytest.fixture
def build(tmp_path):
    """Tokenize and materialize, and open the result."""
    numbers = count()

    def build(input, reader, tokenizer="words", storage=None, **options):
        tokens = tmp_path / f"tokens{next(numbers)}"
        options |= {"input": str(input), "reader": reader, "tokenizer": str(tokenizer)}
        run_entry("tokenize", tmp_path, tokens, **options)
        shards = tokens.with_suffix(".shards")
        run_entry(
            "materialize", tmp_path, shards, input=tokens.name, reader="tokens", **storage or {}
        )
        return shardmill.open_dataset(shards)

    return build


@pytest.fixture
def refusal(build):
    """The message with which a build stops."""

    def refusal(*arguments, **options):
        with pytest.raises(shardmill.ShardmillError) as caught:
            build(*arguments, **options)
        return str(caught.value)

    return refusal


@pytest.fixture
def small_bert(tmp_path):
    """A WordPiece tokenizer of letters and a few words, in a hidden folder of the input."""
    from transformers import BertTokenizer

    folder = tmp_path / "in" / ".bert"
    BertTokenizer({piece: n for n, piece in enumerate(PIECES)}).save_pretrained(folder)
    return folder


@pytest.fixture
def unzipped(tmp_path):
    def unzipped(name):
        with zipfile.ZipFile(real_data(name)) as archive:
            archive.extractall(tmp_path / "unzipped")
        return tmp_path / "unzipped"

    return unzipped


@pytest.fixture(scope="session")
def rows():
    """A ragged column as lists."""
    return lambda split, name="input_ids": [row.tolist() for row in split.column(name)]


@pytest.fixture
def small_encoder(small_bert):
    """A BERT with random weights, saved beside `small_bert`."""
    import torch
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(PIECES), num_hidden_layers=1, **sizes)).eval()
    model.save_pretrained(small_bert)
    return model
