"""Which token ends a document, and which documents have it already."""

from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.loading.rows import stretches
from shardmill.loading.view import View
from shardmill.store.files import Files
from shardmill.store.manifest import ASSETS
from shardmill.store.statistics import LAST_IDS

IDS = "input_ids"


def shared_end(documents: View) -> int | None:
    """The end-of-text token of all the datasets that the documents come from."""
    ends = {end_of_text(files): files.folder for files, _ in documents.table.parts}
    if len(ends) > 1:
        first, second, *_ = ends
        raise ShardmillError(
            f"The end-of-text token is {first} in {ends[first]}, and {second} in {ends[second]}. "
            "Pass the one that you want as eos_id=, or pack each split by itself."
        )
    return next(iter(ends))


def end_of_text(files: Files) -> int | None:
    """The id of the tokenizer's end-of-text token, if there is a tokenizer and it has one."""
    if "eos_id" in files.manifest.attributes:
        return files.manifest.attributes["eos_id"]
    # Format 1 has it only in the tokenizer's files. Loading the tokenizer would take seconds.
    config = tokenizer_file(files, "tokenizer_config.json")
    token = (tokenizer_file(files, "special_tokens_map.json") | config).get("eos_token")
    if token is None:
        return None
    text = token["content"] if isinstance(token, dict) else token
    added = [t | {"id": int(n)} for n, t in config.get("added_tokens_decoder", {}).items()]
    for entry in added or tokenizer_file(files, "tokenizer.json").get("added_tokens", []):
        if entry["content"] == text:
            return entry["id"]
    raise ShardmillError(
        f"The tokenizer's files in {files.folder} give no id for {text!r}. Pass "
        "eos_id=data.tokenizer.eos_token_id."
    )


def tokenizer_file(files: Files, name: str) -> dict[str, Any]:
    """A JSON file of the stored tokenizer; empty if there is none."""
    name = f"tokenizer/{name}"
    return files.json_asset(name) if f"{ASSETS}/{name}" in files.manifest.files else {}


def lacking_end(documents: View, end: int | None) -> bool | np.ndarray:
    """Whether the documents need `end` after them: one answer for all, or else one for each.

    The builds' records settle it, unless some rows may end with it and others not. Only then is
    every document's last token read.
    """
    rows = len(documents)
    if end is None or not rows:
        return False
    unknown = [[-1, end]]
    records = (files.manifest.attributes for files, _ in documents.table.parts)
    ranges = [span for record in records for span in record.get(LAST_IDS, unknown)]
    if not any(low <= end <= high for low, high in ranges):
        return True
    if all(low == end == high for low, high in ranges):
        return False
    lacking = np.concatenate([_lack(documents, at, end) for at in stretches(rows, size=4096)])
    return lacking if lacking.any() != lacking.all() else bool(lacking[0])


def _lack(documents: View, places: np.ndarray, end: int) -> np.ndarray:
    table = documents.table
    pages = table.pages()
    starts, stops = table.spans(IDS, documents.rows_at(places), pages)
    lacking = starts == stops
    stops = stops[~lacking]
    lacking[~lacking] = table.gather_spans(IDS, stops - 1, stops, pages).values != end
    return lacking
