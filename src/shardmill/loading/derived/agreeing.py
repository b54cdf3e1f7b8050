"""Whether the rows of several views can share a batch, and the columns that they then have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.loading.derived.ending import tokenizer_file
from shardmill.loading.view import View
from shardmill.store.columns import CATEGORIES, CLASS_ROLES, Column, Ragged
from shardmill.store.manifest import ASSETS


def shared_columns(views: Sequence[View]) -> dict[str, Column]:
    """The columns that all have alike. Every column that is served must be among them."""
    each, shared = [_columns(view) for view in views], {}
    for name, first in each[0].items():
        columns = [own.get(name) for own in each]
        if all(column and _form(column) == _form(first) for column in columns):
            dtype = np.result_type(*(own[name].dtype for own in each))
            shared[name] = replace(first, dtype="int64" if _too_wide(first, dtype) else dtype.name)
    for number, own in enumerate(each):
        for name in (name for name, column in own.items() if column.served and name not in shared):
            other = next(n for n, c in enumerate(each) if _form(c.get(name)) != _form(own[name]))
            raise ShardmillError(
                f"Mixed splits need the same columns. {name!r} is {_form(own[name])} in split "
                f"{number}, and {_form(each[other].get(name))} in split {other}. Build or pack "
                f"them alike, or leave it out with split.without({name!r})."
            )
    _require_one_meaning(views, shared)
    return shared


def _columns(view: View) -> dict[str, Column]:
    """As they are read: a client's noise or share of the features changes the type or shape."""
    columns = dict(view.columns)
    for name in filter(view.is_edited, columns if len(view) else ()):
        values = view.subset([0]).read(name)
        items = values.values if isinstance(values, Ragged) else values
        columns[name] = replace(columns[name], dtype=items.dtype.name, shape=items.shape[1:])
    return columns


def _form(column: Column | None) -> str:
    """What must agree. Whole numbers may be stored in any width, except in images."""
    if column is None:
        return "absent"
    if column.encoded:
        return f"encoded, as {column.encoded} on {column.background}"
    numbers = np.dtype(column.dtype).kind in "iu" and column.role != "image"
    return f"{column.kind}, of {'integers' if numbers else column.dtype} {list(column.shape)}"


def _too_wide(column: Column, dtype: np.dtype) -> bool:
    """NumPy would hold uint64 and signed numbers together as floats."""
    return np.dtype(column.dtype).kind in "iu" and dtype.kind == "f"


def _require_one_meaning(views: Sequence[View], columns: dict[str, Column]) -> None:
    roles = {column.role for column in columns.values()}
    stored = [files for view in views for files, _ in view.table.parts]
    tokenizers = {
        files.manifest.files.get(f"{ASSETS}/tokenizer/tokenizer.json"): files for files in stored
    }
    tokenizers.pop(None, None)
    read = "ids" in roles and len(tokenizers) > 1
    loaded = [(f, tokenizer_file(f, "tokenizer.json")) for f in tokenizers.values() if read]
    added = [{t["id"]: t["content"] for t in own.get("added_tokens", [])} for _, own in loaded]
    spelt = {number: token for own in added for number, token in own.items()}
    meanings = {
        "classes": [(f, f.manifest.classes) for f in stored if roles & {*CLASS_ROLES}],
        "channels": [(f, f.manifest.attributes.get("channels")) for f in stored],
        "categories": [(f, f.manifest.attributes.get(CATEGORIES)) for f in stored],
        "missing values": [(f, f.manifest.attributes.get("missing")) for f in stored],
        "vocabulary": [(f, own["model"].get("vocab")) for f, own in loaded],
        # One may add tokens that another lacks, but no id may stand for two.
        "added tokens": [(f, spelt | own) for (f, _), own in zip(loaded, added, strict=True)],
    }
    for what, found in meanings.items():
        for files, meaning in found[1:]:
            if meaning != found[0][1]:
                raise ShardmillError(
                    f"{found[0][0].folder} and {files.folder} differ in their {what}, so their "
                    "rows cannot share a batch. Build both with the same settings."
                )
