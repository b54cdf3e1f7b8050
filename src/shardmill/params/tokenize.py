"""An entry of the `tokenize` section."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardmill.params.materialize import Reading, reader_options
from shardmill.params.parsing import Place, parse, plain
from shardmill.text.options import CHARACTERS, WORDS, Fitted, Pretrained, Tokenizing


@dataclass(frozen=True)
class Entry:
    reading: Reading
    tokenizing: Tokenizing
    vocabulary: Pretrained | Fitted
    options: Any
    """The reader's own `Options`."""
    raw: dict[str, Any]
    """All options as they were given."""


def parse_entry(raw: Mapping[str, Any], place: Place) -> Entry:
    options = reader_options(raw, place)
    fitted = raw.get("tokenizer") in (WORDS, CHARACTERS)
    kind, other = (Fitted, Pretrained) if fitted else (Pretrained, Fitted)
    for key in raw:
        if key in other.__dataclass_fields__ and key not in options.__dataclass_fields__:
            needs = "a Hugging Face tokenizer" if fitted else "`tokenizer: words` or `characters`"
            raise (place / key).error(f"This option needs {needs}.")
    reading, tokenizing, vocabulary, own = parse(raw, place, Reading, Tokenizing, kind, options)
    entry = Entry(reading, tokenizing, vocabulary, own, plain(raw))
    for key, name in (("alphabet", CHARACTERS), ("punctuation", WORDS)):
        if key in raw and tokenizing.tokenizer != name:
            raise (place / key).error(f"This option needs `tokenizer: {name}`.")
    for key in ("max_spans", "long_utterances"):
        if key in raw and entry.reading.reader != "rewrite":
            raise (place / key).error("This option needs `reader: rewrite`.")
    return entry
