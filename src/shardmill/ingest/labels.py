"""Which splits have labels, and which classes: noted in each unit, and settled over all of them.

A reader gives a row that has no label a null or blank `label`, or leaves the column out. A split
other than train in which no row has one, such as a test set to predict, is stored without labels.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import coded, from_arrow, is_ragged, is_text, to_arrow
from shardmill.ingest.classes import LabelCensus, Numbering, canonical, place_of, relabelling
from shardmill.ingest.source import LABEL, LABEL_COLUMNS, Source
from shardmill.ingest.units import Batches, Change, Facts, numbered

_NOTE = "labels"


@dataclass
class _Seen:
    """What the rows of one split hold for labels."""

    column: bool = False
    given: bool = False
    """Whether any label is neither missing nor -1."""
    first_minus_one: str | None = None
    """The place of the first row with -1."""
    first_missing: str | None = None
    """The place of the first row with no label."""
    census: LabelCensus = field(default_factory=LabelCensus)

    def extend(self, later: "_Seen") -> None:
        self.column |= later.column
        self.given |= later.given
        self.first_minus_one = self.first_minus_one or later.first_minus_one
        self.first_missing = self.first_missing or later.first_missing
        self.census.extend(later.census)


@dataclass(frozen=True)
class Labels:
    """What holds for the whole dataset."""

    classes: list[Any] | None
    numbering: Numbering | None = None
    """For labels that are still as they were read."""
    absent: tuple[str, ...] = ()
    """The splits without labels."""
    dropping: tuple[str, ...] = ()
    """The splits with labels whose rows without one are dropped."""


def note_labels(source: Source) -> Change:
    """The change after which a batch has a label in every row, or no such column."""
    if source.encoded:
        return _unchanged
    return partial(_noted, _is_target(source), source.has_raw_classes, source.dropped_as)


def _unchanged(batches: Batches, facts: Facts) -> Batches:
    return batches


def _noted(
    target: bool, classes: bool, dropped_as: str | None, batches: Batches, facts: Facts
) -> Batches:
    splits: dict[str, _Seen] = facts.notes.setdefault(_NOTE, {})
    for split, batch, before in numbered(batches, facts):
        given, minus_one, missing = _survey(batch, target)
        first_minus_one, first_missing = [
            place_of(batch, int(flags.argmax()), split, before) if flags.any() else None
            for flags in (minus_one, missing)
        ]
        seen, column = splits.setdefault(split, _Seen()), LABEL in batch.schema.names
        seen.extend(_Seen(column, given, first_minus_one, first_missing))
        if column and missing.any():
            if split != "train" and not seen.given:  # Other units may tell which it is.
                batch = without_labels(batch)
            elif dropped_as:
                facts.counts[dropped_as] += int(missing.sum())
                batch = batch.take(to_arrow(np.flatnonzero(~missing)))
            else:
                raise _no_label(seen)
        if classes and LABEL in batch.schema.names and len(batch):
            seen.census.add(batch, LABEL, split, before)
        yield split, batch


def settled_labels(source: Source, facts: Sequence[Facts]) -> Labels:
    """Decide from what `note_labels` found in all units."""
    splits: dict[str, _Seen] = {}
    for unit in facts:
        for split, seen in unit.notes.get(_NOTE, {}).items():
            splits.setdefault(split, _Seen()).extend(seen)
    declared = source.declared_classes
    if source.label_map and not (source.has_raw_classes and any(x.column for x in splits.values())):
        raise ShardmillError("`label_map` is for class labels, and these rows have none to map.")
    classes = list(range(declared) if isinstance(declared, int) else declared or ()) or None
    if source.encoded or not any(seen.column for seen in splits.values()):
        return Labels(classes)
    # -1 is a label where train, `classes` or `label_map` has it.
    real = bool(splits.get("train", _Seen()).first_minus_one) or -1 in map(canonical, classes or ())
    real |= -1 in map(canonical, source.label_map or ())
    labelled = {
        split: seen
        for split, seen in splits.items()
        if split == "train" or seen.given or (real and seen.first_minus_one)
    }
    if "train" in splits and not real and not _is_target(source):
        _refuse_minus_one(labelled)
    census = LabelCensus()
    for seen in labelled.values():
        if seen.first_missing and not source.dropped_as:
            raise _no_label(seen)
        census.extend(seen.census)
    numbering = _numbering(source, census) if source.has_raw_classes and labelled else None
    if numbering and not numbering.classes and source.traits[LABEL].role == "multilabel":
        raise ShardmillError("No row has a class. Check `label`.")
    return Labels(
        numbering.classes if numbering else classes,
        numbering,
        absent=tuple(split for split in splits if split not in labelled),
        dropping=tuple(split for split, seen in labelled.items() if seen.first_missing),
    )


def _numbering(source: Source, census: LabelCensus) -> Numbering:
    if source.traits[LABEL].role == "multilabel":
        census.refuse_flags()
    if not source.label_map:
        return census.number(source.declared_classes)
    names = source.classes if isinstance(source.classes, Sequence) else ()
    named = relabelling(None, names)
    found = set(map(named, census.labels))
    for old in source.label_map:
        source.counts[f"labels in label_map that no row has: {old}"] = named(old) not in found
    return census.number(source.asked_classes, source.label_map, names)


def without_labels(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.drop_columns([name for name in LABEL_COLUMNS if name in batch.schema.names])


def _no_label(seen: _Seen) -> ShardmillError:
    return ShardmillError(
        f"{seen.first_missing} has no label. Give it one, or remove the row. Only a whole split "
        "other than train can be without labels."
    )


def _refuse_minus_one(labelled: Mapping[str, _Seen]) -> None:
    """As a class that train lacks, -1 would move the ids of all others."""
    for seen in labelled.values():
        if seen.first_minus_one:
            raise ShardmillError(
                f"{seen.first_minus_one} has the label -1, which no train row has. If it "
                "means no label, remove the row. If it is a class, list it in `classes`."
            )


def _is_target(source: Source) -> bool:
    return LABEL in source.traits and source.traits[LABEL].role == "target"


def _survey(batch: pa.RecordBatch, target: bool) -> tuple[bool, np.ndarray, np.ndarray]:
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
    if target and not is_text(values.type):
        numbers = np.asarray(from_arrow(values), np.float64)
        minus_one[rows[numbers == -1]] = True
        return bool((numbers[~np.isnan(numbers)] != -1).any()), minus_one, missing
    spellings, codes = coded(values)
    labels = [canonical(label) for label in spellings.to_pylist()]
    for special, flags in ((-1, minus_one), (None, missing)):
        if special in labels:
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
