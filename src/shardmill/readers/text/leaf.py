"""LEAF's JSON files, which hold each client's rows."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from math import prod
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches
from pydantic import Field, PositiveInt

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.source import BATCH_BYTES, CLASS, FEATURES, IMAGE, LABEL, Source
from shardmill.ingest.splits import NamedSplits, visible_files
from shardmill.ingest.units import Facts
from shardmill.readers.arrays.pixels import channels_first
from shardmill.readers.stretches import Part
from shardmill.readers.text import planning
from shardmill.readers.text_files import Encoded, open_text

CLIENT = "client"

ALPHABET = "\n !\"&'(),-.0123456789:;>?ABCDEFGHIJKLMNOPQRSTUVWXYZ[]abcdefghijklmnopqrstuvwxyz}"

Columns = dict[str, Any]
"""Arrays of numbers and lists of text."""

_FEMNIST = (28, 28)
_TWEET = 4
"""The place of the text in a row of Sent140, after the id, the date, the query and the user."""


@dataclass(frozen=True, kw_only=True)
class Options(Encoded, NamedSplits):
    """LEAF's JSON files under `train/` and `test/`: rows of numbers, windows of text, or tweets."""

    shape: Annotated[list[PositiveInt], Field(min_length=1, max_length=3)] | None = None
    """A row of numbers as `[height, width]` or `[height, width, channels]` is an `image`, and as
    `[count]` is `features`. By default 784 numbers are a 28×28 image and others are features."""


def read(path: Path, options: Options) -> Source:
    files = [f for f in visible_files(path) if f == path or ".json" in f.name.lower()[-9:]]
    if not files:
        raise ShardmillError(f"{path} has no .json files. Give the folder of train/ and test/.")
    source = Source((), traits={"image": IMAGE, "features": FEATURES, LABEL: CLASS})
    runs = planning.runs_by_split(path, files, options, lambda split: partial(_batches, options))
    planning.plan(source, path, files, runs)
    return source


def _batches(options: Options, parts: Sequence[Part], facts: Facts) -> Iterator[pa.RecordBatch]:
    """Many clients to a batch: Sent140 has 660,000, with two or three rows each."""
    for _, alike in groupby(_clients(parts[0].path, options, facts), _form):
        for clients in constrained_batches(alike, BATCH_BYTES, get_len=_size, strict=False):
            yield _joined(clients)


def _size(columns: Columns) -> int:
    return sum(
        values.nbytes if isinstance(values, np.ndarray) else sum(map(len, filter(None, values)))
        for values in columns.values()
    )


def _form(columns: Columns) -> dict[str, tuple[int, ...]]:
    return {name: getattr(values, "shape", ())[1:] for name, values in columns.items()}


def _joined(clients: tuple[Columns, ...]) -> pa.RecordBatch:
    def column(name: str) -> Any:
        parts = [client[name] for client in clients]
        if isinstance(parts[0], np.ndarray):
            return np.concatenate(parts)
        values = list(chain(*parts))
        return pa.array(values, pa.string()) if None in values else values

    return record_batch({name: column(name) for name in clients[0]})


def _clients(file: Path, options: Options, facts: Facts) -> Iterator[Columns]:
    for user, rows in _users(file, options.encoding).items():
        place = f"{file}, user {user!r}"
        x, y = (rows.get("x"), rows.get("y")) if isinstance(rows, dict) else (None, None)
        if y is None and isinstance(x, list | np.ndarray):
            y = [None] * len(x)
        if not (isinstance(x, list | np.ndarray) and isinstance(y, list) and len(x) == len(y)):
            raise ShardmillError(f"{place}: `x` and `y` must be lists of one length.")
        if not y:
            facts.counts["clients with no rows in a file"] += 1
            continue
        try:
            if isinstance(x, np.ndarray):
                columns = _numbers(x, options, place) | _labels(y, place)
            elif all(map(_is_tweet, x)):
                columns = {"text": [row[_TWEET] for row in x]} | _labels(y, place)
            else:
                columns = {"text": _runs(x, y, facts.attributes, place)}
            # JSON can spell half a surrogate pair, which UTF-8 cannot.
            "".join(
                [user, *columns.get("text", ()), *filter(None, columns.get(LABEL, ()))]
            ).encode()
        except UnicodeError as error:
            raise ShardmillError(f"{place}: {error}. Remove that character.") from error
        yield columns | {CLIENT: [user] * len(next(iter(columns.values())))}


def _users(file: Path, encoding: str) -> dict[str, Any]:
    """Each user's rows, in the order of `users`. `num_samples` is wrong in LEAF's test files."""
    with open_text(file, encoding=encoding) as stream:
        text = stream.read()
    if not text or text.isspace():
        return {}
    try:
        document = json.loads(text, object_pairs_hook=_compact)
    except (ValueError, RecursionError) as error:
        raise ShardmillError(f"{file} is not sound JSON: {error}. Get a whole copy.") from error
    if not isinstance(document, dict) or not isinstance(document.get("user_data"), dict):
        raise ShardmillError(f"{file} has no `user_data`, as LEAF's files do. Move it away.")
    data = document["user_data"]
    users = document.get("users", list(data))
    if not isinstance(users, list) or sorted(map(str, users)) != sorted(data):
        raise ShardmillError(f"{file}: `users` must list each key of `user_data` once.")
    return {user: data[user] for user in map(str, users)}


def _compact(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object, with rows of numbers as an array: Python's floats take eight times as much."""
    node = dict(pairs)
    if len(node) < len(pairs):
        raise ValueError("an object has a key twice, which would hide rows")
    x = node.get("x")
    if isinstance(x, list) and x and isinstance(x[0], list):
        # Rows that stay lists are text, or a fault that the caller reports with the user.
        with suppress(ArithmeticError, TypeError, ValueError), np.errstate(over="raise"):
            if (values := np.array(x, np.float32)).size:
                node["x"] = values
    return node


def _numbers(x: np.ndarray, options: Options, place: str) -> Columns:
    found = x.shape[1:]
    shape = options.shape or (_FEMNIST if found in (_FEMNIST, (prod(_FEMNIST),)) else None)
    if shape and prod(shape) != prod(found):
        raise ShardmillError(f"{place}: rows have {prod(found):,} numbers. Correct `shape`.")
    x = x.reshape(len(x), *(shape or found))
    return {"image": channels_first(x, place)} if shape and len(shape) > 1 else {"features": x}


def _labels(y: list[Any], place: str) -> Columns:
    if not all(isinstance(label, int | float | str | None) for label in y):
        raise ShardmillError(f"{place}: `y` must hold one class for each row.")
    y = [int(label) if isinstance(label, bool) else label for label in y]
    return {LABEL: [None if label is None else str(label) for label in y]}


def _is_tweet(row: Any) -> bool:
    return isinstance(row, list) and len(row) > _TWEET and set(map(type, row)) == {str}


def _runs(x: list[Any], y: list[Any], attributes: dict[str, Any], place: str) -> list[str]:
    """The unbroken texts whose windows, each with the character after it, are `x` and `y`."""
    width = attributes.setdefault("window", len(x[0]) if isinstance(x[0], str) else 0)
    attributes["alphabet"] = ALPHABET
    runs: list[list[str]] = []
    expected = None
    for row, (window, following) in enumerate(zip(x, y, strict=True)):
        text = isinstance(window, str) and isinstance(following, str)
        if not (text and 0 < len(window) == width and len(following) == 1):
            raise ShardmillError(
                f"{place}, row {row}: `x` must hold lists of numbers of one length that fit "
                "float32, texts of one length with the next character in `y`, or rows of Sent140. "
                "Correct the row."
            )
        if window != expected:
            runs.append([window])
        runs[-1].append(following)
        expected = window[1:] + following
    return ["".join(run) for run in runs]
