"""Number a dataset's classes, by one rule for every reader."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import StrictInt

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.arrow import coded, first_rows, is_ragged, list_lengths, to_arrow
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE, Ragged

MOST_CLASSES = 1_000_000

LabelMap = dict[StrictInt | float | str, StrictInt | float | str]

_FEW = 20
"""Class ids may start this high, and this many real numbers may be classes."""
_SMALL_ID = 100
"""Below it, most ids may have no rows, as in a small sample."""
_MOST_LISTED = 200

_NUMBER = re.compile(r"[+-]?(\d{1,18}(\.\d*)?|\.\d+)([eE][+-]\d\d?)?", re.ASCII)
"""An exponent needs its sign, as programs write it: `4e00` is more likely a code."""
_NUMBER_LIST = re.compile(r"[\[({]?\d+([,;|\s]+\d+)+[,;|]?[\])}]?")
_NO_NUMBER = re.compile(r"(?i)nan|[+-]?inf|n/?a|null|\?|#n/a|#[a-z/0]+[!?]")


def canonical(label: Any) -> Any:
    """One value for the spellings of a label: 1, 1.0, True and " 1" are all 1."""
    if isinstance(label, str):
        label = unicodedata.normalize("NFC", label).strip()
        if not _NUMBER.fullmatch(label):
            return label or None
        label = int(label) if label.lstrip("+-").isdigit() else float(label)
    if isinstance(label, float) and not math.isfinite(label):
        return None
    return int(label) if isinstance(label, int | float) and label == int(label) else label


def relabelling(
    label_map: Mapping[Any, Any] | None, names: Sequence[Any] = ()
) -> Callable[[Any], Any]:
    """From any spelling of a label to the `canonical` one that `label_map` makes of it.

    `names` are the classes that the input declares. Where they are words, an id means its name.
    """
    known = list(map(canonical, names))
    by_id: Mapping[Any, Any] = {}
    if any(isinstance(name, str) for name in known):
        own = set(known)
        by_id = {number: name for number, name in enumerate(known) if number not in own}

    def named(label: Any) -> Any:
        return by_id.get(plain := canonical(label), plain)

    new = {named(old): named(label) for old, label in (label_map or {}).items()}
    if None in new or None in new.values():
        raise ShardmillError("`label_map` has a blank label. To drop or label rows, use `steps`.")
    return lambda label: new.get(plain := named(label), plain)


@dataclass(frozen=True)
class Numbering:
    """The classes in order of id, and the id of each label."""

    classes: list[Any]
    ids: dict[Any, int]

    def encode(self, column: pa.Array) -> pa.Array:
        """A label, or a list of labels, for each row, as int64 ids."""
        labels, codes = coded(_flat(column))
        return _as_ids(column, [self.ids[canonical(x)] for x in labels.to_pylist()], codes)


def guess_ids(column: pa.Array, expected: Sequence[Any]) -> tuple[pa.Array, dict[Any, int]]:
    """Some rows' labels as the ids that all rows are likely to give them, and the id of each."""
    spellings, codes = coded(_flat(column))
    labels = list(map(canonical, spellings.to_pylist()))
    found = list(dict.fromkeys(labels))
    ids = {canonical(label): number for number, label in enumerate(expected)}
    if not ids.keys() >= set(found):
        if all(isinstance(label, int) and 0 <= label < MOST_CLASSES for label in found):
            ids = {label: label for label in found}
        else:
            ids = {label: number for number, label in enumerate(sorted(found, key=str))}
    return _as_ids(column, [ids[x] for x in labels], codes), {label: ids[label] for label in found}


def _as_ids(column: pa.Array, table: list[int], codes: np.ndarray) -> pa.Array:
    ids = np.array(table, np.int64).take(codes)
    if is_ragged(column.type):
        return to_arrow(Ragged.from_lengths(ids, list_lengths(column)))
    return to_arrow(ids)


class LabelCensus:
    """Collects the labels of all splits, with the place where each was first seen."""

    def __init__(self) -> None:
        self._places: dict[Any, str] = {}
        self._spellings: Counter[Any] = Counter()
        self._tags = False
        self._lengths: set[int] = set()
        """The least and the most labels in a row, for each batch of lists."""

    def add(self, batch: pa.RecordBatch, name: str, split: str, rows_before: int) -> None:
        self._tags = is_ragged(batch[name].type)
        if self._tags and len(lengths := list_lengths(batch[name])):
            self._lengths |= {int(lengths.min()), int(lengths.max())}
        labels, codes = coded(_flat(batch[name]))
        found = labels.to_pylist()
        new = {label for label in found if label not in self._spellings}
        self._spellings.update(dict(zip(found, np.bincount(codes).tolist(), strict=True)))
        if not new:
            return
        ends = np.cumsum(list_lengths(batch[name]) if self._tags else [])
        for label, first in zip(found, first_rows(codes).tolist(), strict=True):
            if label in new:
                row = first
                if self._tags:
                    row = int(ends.searchsorted(first, "right"))
                place = place_of(batch, row, split, rows_before)
                if canonical(label) is None:
                    raise ShardmillError(f"{place} has no label. Give it one, or remove the row.")
                self._places.setdefault(canonical(label), place)
        self._check_size()

    def extend(self, later: "LabelCensus") -> None:
        """Add the labels of rows that follow these."""
        for label, place in later._places.items():
            self._places.setdefault(label, place)
        self._spellings.update(later._spellings)
        self._tags |= later._tags
        self._lengths |= later._lengths
        self._check_size()

    def _check_size(self) -> None:
        if len(self._places) > MOST_CLASSES:
            raise ShardmillError(f"There are over {MOST_CLASSES:,} classes. Is `label` right?")

    def refuse_flags(self) -> None:
        """As lists of classes, `[0, 1, 0]` and `[1, 0, 0]` would both be the classes 0 and 1."""
        if len(self._lengths) == 1 and max(self._lengths) > 2 and self._places.keys() == {0, 1}:
            raise ShardmillError(
                f"{self._places[1]} has a 0 or a 1 for each class, as all rows do. `multilabel` "
                "takes a list of the classes that a row has, such as [0, 2] for [1, 0, 1]. Convert "
                "the labels, or set `regression` instead to keep them as they are."
            )

    @property
    def labels(self) -> list[Any]:
        return list(self._places)

    def number(
        self,
        declared: Sequence[Any] | int | None,
        label_map: Mapping[Any, Any] | None = None,
        names: Sequence[Any] = (),
    ) -> Numbering:
        """The classes of the labels as `relabelling` gives them, and the id of each as it was."""
        if not label_map:
            return self._numbering(declared)
        relabelled, mapped = relabelling(label_map, names), LabelCensus()
        mapped._tags = self._tags
        for label, place in self._places.items():
            mapped._places.setdefault(relabelled(label), place)
        for label, rows in self._spellings.items():
            mapped._spellings[relabelled(label)] += rows
        if declared is None and names:
            declared = list(dict.fromkeys(map(relabelled, names)))
        new = mapped._numbering(declared)
        return Numbering(new.classes, {old: new.ids[relabelled(old)] for old in self._places})

    def _numbering(self, declared: Sequence[Any] | int | None) -> Numbering:
        """Non-negative integers keep their values; other labels are numbered in sorted order.

        `declared` gives the count instead, or the classes in order. A list of words for labels
        that are all integers gives the names of ids 0, 1, 2 and so on.
        """
        found = self._places
        integral = all(isinstance(label, int) for label in found)
        words = [label for label in found if isinstance(label, str)]
        if (declared is None or isinstance(declared, int)) and self._strays(words):
            raise ShardmillError(
                f"{found[words[0]]} has the label {words[0]!r} among numbers. Give it a label, "
                "remove the row, or list it in `classes` if it is a class."
            )
        if declared is None and words and not self._tags:
            _refuse_lists(found)
        if declared is None and found and not words:
            _refuse_quantities(found, self._spellings.total())
        if declared is None and integral and min(found, default=0) >= 0:
            declared = max(found, default=-1) + 1
        if declared is None or (isinstance(declared, int) and not integral):
            _refuse_lookalikes(found)
            numeric = not any(isinstance(label, str) for label in found)
            classes = sorted(found, key=None if numeric else str)
            if declared is not None and (numeric or len(classes) != declared):
                odd = next(label for label in classes if not isinstance(label, int))
                raise ShardmillError(
                    f"{found[odd]} has label {odd!r}, which is not a class id below {declared}. "
                    "Correct it, or list the labels in `classes`."
                )
        else:
            classes = list(range(declared) if isinstance(declared, int) else declared)
        keys = [canonical(label) for label in classes]
        if len(set(keys)) < len(keys):
            raise ShardmillError("`classes` lists a class twice. List each once.")
        if integral and any(isinstance(key, str) for key in keys) and not found.keys() <= set(keys):
            keys = list(range(len(classes)))
        ids = {key: number for number, key in enumerate(keys)}
        for label, place in found.items():
            if label not in ids:
                raise ShardmillError(
                    f"{place} has label {label!r}, which is not one of the {len(ids)} classes. "
                    f"{suggest(label, ids)} Correct the label, or `classes`."
                )
        return Numbering(classes, ids)

    def _strays(self, words: list[str]) -> bool:
        """Whether words among numbers, which shift the ids, are gaps or too rare for classes."""
        numbers = len(self._places) - len(words)
        if not (words and numbers):
            return False
        rows = sum(n for label, n in self._spellings.items() if isinstance(canonical(label), str))
        rare = 4 * rows * numbers <= self._spellings.total() - rows
        return rare or all(map(_NO_NUMBER.fullmatch, words))


def _refuse_quantities(places: dict[Any, str], rows: int) -> None:
    """Years and postcodes would give mostly empty classes, and measurements one for each row."""
    labels = sorted(places)
    odd = next((label for label in labels if not isinstance(label, int)), labels[-1])
    if not isinstance(odd, int):
        fits = len(labels) <= _FEW and len(labels) <= max(2, rows // 2)
        fault = f"one of {len(labels):,} different numbers that would each be a class"
    elif labels[0] >= 0:
        unused = odd + 1 - len(labels)
        fits = labels[0] <= _FEW and (odd < _SMALL_ID or unused <= len(labels))
        fault = f"too large for a class id: {unused:,} of {odd + 1:,} classes would have no rows"
    else:
        fits = len(labels) <= _FEW or odd - labels[0] < 2 * len(labels)
        fault = f"one of {len(labels):,} scattered numbers that would each be a class"
    if not fits:
        ids = isinstance(odd, int) and labels[0] >= 0 and odd < MOST_CLASSES
        raise ShardmillError(
            f"{places[odd]} has label {odd!r}, {fault}. If the labels are classes, add "
            f"{_classes_line(labels)}{f', or `classes: {odd + 1}` to keep them as ids' * ids}. "
            "For numbers to predict, use a reader with `regression: true`."
        )


def _refuse_lists(places: dict[Any, str]) -> None:
    """`0,1,11` is several labels, and so is `cat|dog` beside `cat` and `dog`."""
    for label in places:
        if isinstance(label, str):
            parts = [canonical(p.strip(" '\"")) for p in re.split("[,;|]", label.strip("[](){}"))]
            if _NUMBER_LIST.fullmatch(label) or sum(part in places for part in parts) > 1:
                raise ShardmillError(
                    f"{places[label]} has label {label!r}, which looks like several. If it is, "
                    "read it from a table with `multilabel: true` and, unless it is in brackets, "
                    "`label_separator`. To make each combination "
                    f"a class, add {_classes_line(sorted(places, key=str))}."
                )


def _classes_line(labels: list[Any]) -> str:
    listed = json.dumps(labels[:_MOST_LISTED], ensure_ascii=False)[:-1]
    return f"`classes: {listed}{', …' * (len(labels) > _MOST_LISTED)}]`"


def lookalikes(labels: Iterable[Any]) -> dict[str, str]:
    """Each label that looks like an earlier one, with that one.

    `Cat` beside `cat` is a slip more often than a class. `A` beside `a` is an alphabet.
    """
    firsts: dict[str, str] = {}
    twins: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str) and len(label) > 1:
            plain = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
            if (first := firsts.setdefault(plain, label)) != label:
                twins[label] = first
    return twins


def _refuse_lookalikes(places: dict[Any, str]) -> None:
    if twins := dict(islice(lookalikes(places).items(), _MOST_LISTED)):
        label, first = next(iter(twins.items()))
        raise ShardmillError(
            f"{places[label]} has label {label!r}, which looks like {first!r} ({places[first]}). "
            f"Give them one spelling, as `label_map: {json.dumps(twins, ensure_ascii=False)}` "
            "does, or, if they are two classes, list all classes in `classes`."
        )


def place_of(batch: pa.RecordBatch, row: int, split: str, rows_before: int) -> str:
    """Where a row came from, for a message."""
    if SOURCE_FILE not in batch.schema.names:
        return f"Row {rows_before + row} of the {split} split"
    line = f", line {batch[SOURCE_LINE][row]}" if SOURCE_LINE in batch.schema.names else ""
    return f"{batch[SOURCE_FILE][row]}{line}"


def _flat(column: pa.Array) -> pa.Array:
    return column.flatten() if is_ragged(column.type) else column
