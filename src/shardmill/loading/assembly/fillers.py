"""On which side each ragged column is padded, and with what."""

from collections.abc import Mapping
from typing import NamedTuple

from shardmill.store.columns import Column
from shardmill.store.files import Files
from shardmill.store.manifest import ASSETS

NO_LABEL = -100
"""What torch's and transformers' losses ignore."""

LEFT_PADDERS = {"CodeLlama", "Cohere", "Ergo", "Gemma", "Llama", "Siglip2", "XLNet"}
"""transformers' classes that pad on the left, though the files that they save name no side."""

POSITIONS = {"utterance_index": None, "span_start": "span_end", "span_end": "span_end"}
"""The rewrite tags that point into `input_ids`, each with the column where 0 means nowhere."""

_CONFIG = "tokenizer/tokenizer_config.json"


class Filler(NamedTuple):
    value: int
    left: bool
    follows_ids: bool
    """Whether the values are positions in `input_ids`, and so move with its padding."""


def find_fillers(
    ragged: Mapping[str, Column], files: Files, rename: Mapping[str, str] | None
) -> dict[str, Filler]:
    """The filler of each ragged column. Beside a tokenizer's ids, it is that tokenizer's way."""
    left, fillers = _pads_on_the_left(files), {}
    for name, column in ragged.items():
        value, kept = column.pad, column.role == "other" and column.group is None
        if kept and "labels" in (name, (rename or {}).get(name)) and column.dtype != "bool":
            value = NO_LABEL
        tag = column.group == "utterance"  # These are counted from the utterance's first piece.
        fillers[name] = Filler(value, left and not tag, left and tag and name in POSITIONS)
    return fillers


def _pads_on_the_left(files: Files) -> bool:
    """Whether the stored tokenizer does. Loading it to ask would take seconds."""
    if f"{ASSETS}/{_CONFIG}" not in files.manifest.files:
        return False
    config = files.json_asset(_CONFIG)
    family = config.get("tokenizer_class", "").partition("Tokenizer")[0]
    side = config.get("padding_side", "left" if family in LEFT_PADDERS else "right")
    return side == "left"
