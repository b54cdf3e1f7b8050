"""A dataset's tokenizer, without transformers, which takes seconds to import."""

from typing import Any

from shardmill.store.files import Files
from shardmill.store.manifest import ASSETS

_FILE = "tokenizer/tokenizer.json"
VOCABULARY = f"{ASSETS}/{_FILE}"


def tokenizer_of(files: Files) -> Any:
    """A `tokenizers.Tokenizer`, or None if the dataset has none."""
    if VOCABULARY not in files.manifest.files:
        return None
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(files.asset(_FILE)))


def tokens_of(files: Files) -> dict[int, str]:
    tokenizer = tokenizer_of(files)
    return {number: token for token, number in tokenizer.get_vocab().items()} if tokenizer else {}
