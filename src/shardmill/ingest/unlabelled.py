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

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import from_arrow, is_ragged, is_text, to_arrow
from shardmill.ingest.backlog import Backlog
from shardmill.ingest.classes import canonical, place_of
from shardmill.ingest.source import LABEL, Batches, Source
from shardmill.store.columns import LABEL_FILE


@dataclass(frozen=True)
class LabelFacts:
    """What some rows hold for labels. The facts of two runs of rows add up."""

    given: bool = False
    """Whether any label is neither missing nor -1."""
    first_minus_one: str | None = None
    """The place of the first row with -1."""
    first_missing: str | None = None
    """The place of the first row with no label."""

    def __add__(self, later: "LabelFacts") -> "LabelFacts":
        return LabelFacts(
            self.given or later.given,
            self.first_minus_one or later.first_minus_one,
            self.first_missing or later.first_missing,
        )


def unlabelled_splits(facts: Mapping[str, LabelFacts], classes: Sequence[Any] = ()) -> set[str]:
    """The splits whose labels are all missing. -1 is a label where train or `classes` has it."""
    real = _has_minus_one(facts, classes)
    return {
        split
        for split, found in facts.items()
        if split != "train" and not found.given and not (real and found.first_minus_one)
    }


def _has_minus_one(facts: Mapping[str, LabelFacts], classes: Sequence[Any]) -> bool:
    return bool(facts.get("train", LabelFacts()).first_minus_one) or -1 in map(canonical, classes)


def _refuse_stray_minus_one(facts: Mapping[str, LabelFacts], classes: Sequence[Any]) -> None:
    """As a class that train lacks, -1 would move the ids of all others."""
    if "train" in facts and not _has_minus_one(facts, classes):
        for found in facts.values():
            if found.given and found.first_minus_one:
                raise ShardmillError(
                    f"{found.first_minus_one} has the label -1, which no train row has. If it "
                    "means no label, remove the row. If it is a class, list it in `classes`."
                )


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
    waiting: dict[str, Backlog[pa.RecordBatch]] = {}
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
        firsts = [
            place_of(batch, int(flags.argmax()), split, rows[split]) if flags.any() else None
            for flags in (minus_one, missing)
        ]
        facts[split] = facts.get(split, LabelFacts()) + LabelFacts(given, *firsts)
        rows[split] += len(batch)
        if split != "train" and not facts[split].given:
            if split not in waiting:
                waiting[split] = Backlog(scratch)
            waiting[split].append(batch)
        else:
            yield from labelled(split, waiting.pop(split, ()))
            yield from labelled(split, [batch])

    declared = source.classes if classes is None else classes
    listed = declared if isinstance(declared, Sequence) else ()
    bare = unlabelled_splits(facts, listed)
    if not _is_target(source):
        _refuse_stray_minus_one(facts, listed)
    if "train" in facts:  # It may have had no such column, while a later split has.
        yield from labelled("train", ())
    for split in sorted(waiting, key=lambda split: split in bare):
        if split in bare and rows[split] and has_column:
            yield from ((split, _without_labels(batch)) for batch in waiting[split])
        else:
            yield from labelled(split, waiting[split])


def _without_labels(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.drop_columns([name for name in (LABEL, LABEL_FILE) if name in batch.schema.names])


def _is_target(source: Source) -> bool:
    return LABEL in source.traits and source.traits[LABEL].role == "target"


def _survey(batch: pa.RecordBatch, source: Source) -> tuple[bool, np.ndarray, np.ndarray]:
    """Whether any label is given, which rows have -1, and which rows lack their label.

    NaN in a regression target is not given, but its row is whole: a loader can mask it.
    """
    minus_one, missing = np.zeros((2, len(batch)), bool)
    if LABEL not in batch.schema.names or batch[LABEL].type == pa.null():
        return False, minus_one, ~missing
    for values, rows in _levels(batch[LABEL]):
        if values.null_count:
            missing[rows[np.asarray(values.is_null())]] = True
    if values.null_count == len(values):
        return False, minus_one, missing
    if _is_target(source) and not is_text(values.type):
        numbers = np.asarray(from_arrow(values), np.float64)
        minus_one[rows[numbers == -1]] = True
        return bool((numbers[~np.isnan(numbers)] != -1).any()), minus_one, missing
    coded = values.dictionary_encode(null_encoding="encode")
    labels = [canonical(label) for label in coded.dictionary.to_pylist()]
    for special, flags in ((-1, minus_one), (None, missing)):
        if special in labels:
            codes = np.asarray(from_arrow(coded.indices))
            flags[rows[np.array([label == special for label in labels])[codes]]] = True
    return any(label not in (None, -1) for label in labels), minus_one, missing


def _levels(array: pa.Array) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """A column, then the items of its lists and so on, each with the rows that they lie in."""
    rows = np.arange(len(array))
    yield array, rows
    while is_ragged(array.type) or pa.types.is_fixed_size_list(array.type):
        lengths = pc.list_value_length(array)
        lengths = lengths.fill_null(0) if lengths.null_count else lengths
        array, rows = array.flatten(), rows.repeat(np.asarray(from_arrow(lengths)))
        yield array, rows
