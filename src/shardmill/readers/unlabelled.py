"""Splits without labels, such as a test set that is there to be predicted.

A reader gives a row that has no label a null or blank `label`, or leaves the column out.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import from_arrow, is_ragged, to_arrow
from shardmill.readers.classes import canonical, place_of
from shardmill.readers.source import LABEL, Batches, Source
from shardmill.readers.spool import Backlog
from shardmill.store.columns import LABEL_FILE


@dataclass(frozen=True)
class LabelFacts:
    """What some rows hold for labels. The facts of two runs of rows add up."""

    given: bool = False
    """Whether any label is neither missing nor -1."""
    minus_one: bool = False
    first_missing: str | None = None
    """The place of the first row with no label."""

    def __add__(self, later: "LabelFacts") -> "LabelFacts":
        return LabelFacts(
            self.given or later.given,
            self.minus_one or later.minus_one,
            self.first_missing or later.first_missing,
        )


def unlabelled_splits(facts: Mapping[str, LabelFacts], classes: Sequence[Any] = ()) -> set[str]:
    """The splits whose labels are all missing. -1 is a label where train or `classes` has it."""
    real = facts.get("train", LabelFacts()).minus_one or -1 in map(canonical, classes)
    return {
        split
        for split, found in facts.items()
        if split != "train" and not found.given and not (real and found.minus_one)
    }


def settle_labels(source: Source, classes: Sequence[Any] | int | None, scratch: Path) -> None:
    """Leave `source` with splits in which every row has a label, and splits with no such column.

    The latter come last: their rows wait in the folder `scratch` until all others are read.
    `classes` is the entry's option.
    """
    if not source.encoded:
        source.batches = _settled(source.batches, source, classes, scratch)


def _settled(
    batches: Batches, source: Source, classes: Sequence[Any] | int | None, scratch: Path
) -> Batches:
    facts: dict[str, LabelFacts] = {}
    waiting: dict[str, Backlog] = {}
    rows: Counter[str] = Counter()
    has_column = False

    def labelled(split: str, parts: Iterable[pa.RecordBatch]) -> Batches:
        place = facts[split].first_missing
        if place and has_column and not source.dropped_as:
            raise ShardmillError(
                f"{place} has no label. Give it one, or remove the row. Only a whole split other "
                "than train can be without labels."
            )
        for part in parts:
            if place and has_column:
                missing = _survey(part, source)[2]
                source.counts[str(source.dropped_as)] += int(missing.sum())
                part = part.take(to_arrow(np.flatnonzero(~missing)))
            if len(part) or not place:
                yield split, part

    for split, batch in batches:
        has_column = has_column or LABEL in batch.schema.names
        given, minus_one, missing = _survey(batch, source)
        place = (
            place_of(batch, int(missing.argmax()), split, rows[split]) if missing.any() else None
        )
        facts[split] = facts.get(split, LabelFacts()) + LabelFacts(given, minus_one, place)
        rows[split] += len(batch)
        if split != "train" and not facts[split].given:
            if split not in waiting:
                waiting[split] = Backlog(scratch)
            waiting[split].append(batch)
        else:
            yield from labelled(split, waiting.pop(split, ()))
            yield from labelled(split, [batch])

    declared = source.classes if classes is None else classes
    bare = unlabelled_splits(facts, declared if isinstance(declared, Sequence) else ())
    if "train" in facts:  # It may have had no such column, while a later split has.
        yield from labelled("train", ())
    for split in sorted(waiting, key=lambda split: split in bare):
        if split in bare and rows[split] and has_column:
            yield from ((split, _without_labels(batch)) for batch in waiting[split])
        else:
            yield from labelled(split, waiting[split])


def _without_labels(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.drop_columns([name for name in (LABEL, LABEL_FILE) if name in batch.schema.names])


def _survey(batch: pa.RecordBatch, source: Source) -> tuple[bool, bool, np.ndarray]:
    """Whether any label is given, whether any is -1, and which rows lack theirs.

    NaN in a regression target is not given, but its row is whole: a loader can mask it.
    """
    if LABEL not in batch.schema.names:
        return False, False, np.ones(len(batch), bool)
    *_, (values, rows) = levels = list(_levels(batch[LABEL]))
    missing = np.zeros(len(batch), bool)
    for level, owners in levels:
        if level.null_count:
            missing[owners[np.asarray(level.is_null())]] = True
    if pa.types.is_null(values.type):
        return False, False, missing
    if LABEL in source.traits and source.traits[LABEL].role == "target":
        numbers = np.asarray(from_arrow(values.drop_null()))
        known = numbers[numbers == numbers]
        return bool((known != -1).any()), bool((known == -1).any()), missing
    coded = values.dictionary_encode(null_encoding="encode")
    labels = [canonical(label) for label in coded.dictionary.to_pylist()]
    if None in labels:
        blank = np.array([label is None for label in labels])
        missing[rows[blank[np.asarray(from_arrow(coded.indices))]]] = True
    return any(label not in (None, -1) for label in labels), -1 in labels, missing


def _levels(array: pa.Array) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """A column, then the items of its lists and so on, each with the rows that they lie in."""
    rows = np.arange(len(array))
    yield array, rows
    while is_ragged(array.type) or pa.types.is_fixed_size_list(array.type):
        lengths = pc.list_value_length(array)
        lengths = lengths.fill_null(0) if lengths.null_count else lengths
        array, rows = array.flatten(), rows.repeat(np.asarray(from_arrow(lengths)))
        yield array, rows
