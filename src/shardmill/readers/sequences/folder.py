"""The lines of a folder of sequence files as features and labels, many files at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ragged, list_lengths
from shardmill.ingest.source import LABEL, Source
from shardmill.readers.sequences.joined import File, offsets_of, read_joined
from shardmill.readers.sequences.steps import SequenceLabels, Steps, one_row_each
from shardmill.readers.sequences.times import times
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    Columns,
    file_names,
    folded,
    listed,
    names_among,
)
from shardmill.readers.tables.column_types import FEATURE, TIME, Rows
from shardmill.readers.tables.features import Channels
from shardmill.readers.tables.header import USUAL_NAME
from shardmill.readers.tables.labels import LabelPer
from shardmill.readers.tables.layout import Dialect, Needs
from shardmill.readers.tables.lines import BLOCK
from shardmill.readers.tables.numbers import holds_words
from shardmill.store.columns import LABEL_FILE, Ragged


@dataclass(frozen=True, kw_only=True)
class Lines(Dialect, Steps):
    """What the lines of a sequence's files hold."""

    label_column: Column | Columns | None = None
    """The column of labels, in the label files if there are any; -1 is the last."""
    targets_from: Column | None = None
    """Instead of `label_column`: regression, with this column and all after it as the target."""
    label_per: LabelPer = "step"
    """One label for each `step`, one for the whole `sequence`, or just the `last` step's."""
    label_header: bool | None = None
    """Whether label files have a header. By default, as `header` says or as the files show."""
    align: Literal["equal", "start", "end"] | None = None
    """Where features and labels of different lengths meet. `equal` allows one length for all."""
    time: Column | None = None
    """A column of numbers or dates to store as `time`, and not as a feature."""
    skip_empty_rows: bool = False
    """Whether a row such as `,,` is a gap in the file, and not a step with no values."""

    @property
    def targets(self) -> bool:
        return self.regression or self.targets_from is not None


class Pair(NamedTuple):
    """The files of one sequence. Where it has no label file, that one's name is empty."""

    features: File
    labels: File


class Folder:
    """Learns the columns from the `first` files, and holds all others to them."""

    def __init__(self, first: list[Pair], options: Lines, source: Source) -> None:
        self.options, self.paired = options, bool(first[0].labels[0])
        named = names_among(options.label_column, options.targets_from)
        others = names_among(options.time, options.keep, options.columns, options.ignore)
        others += names_among(options.named_categorical)
        needs = Needs(others if self.paired else named + others, numeric=True)
        if not options.skip_empty_rows:
            needs = replace(needs, empty_rows="error" if options.missing == "error" else "keep")
        head = model = read_joined([first[0].features], options, needs, Counter())
        self.first_file, self.first_length = head.files[0], len(head)
        self.needs, self.label_needs = needs, replace(needs, names=named)
        if options.label_per != "step":
            self.label_needs = replace(self.label_needs, empty_rows="skip")
        if self.paired:
            header = options.header if options.label_header is None else options.label_header
            self.label_dialect = replace(options, names=None, header=header)
            if header is None and not named and not options.targets and self._has_header(first):
                self.label_dialect = replace(self.label_dialect, header=True)
            model = read_joined([first[0].labels], self.label_dialect, self.label_needs, Counter())
        self.label_file, self.label_names = model.files[0], self._open_ended(model)
        if len(self.label_names) > 1 and not options.targets:
            raise ShardmillError(
                f"{self.label_file} has {len(self.label_names)} columns, and a class comes from "
                "one. Set `label_column`, or `regression: true`."
            )
        names = self.label_names
        self.label = (
            list[Column](names) if names[1:] else names[0] if names else options.label_column
        )
        own = [] if self.paired else listed(self.label)
        used = listed(own, options.time, options.keep)
        self.channels = Channels(head, options, used, source, steps=True)
        self.needs = replace(needs, floats=self.channels.floats)
        self.elsewhere = self.needs.beside_train(head, own)

    @property
    def fingerprint(self) -> object:
        """The first files' names are only for messages, and so is their length unless it binds."""
        unbound = {"first_file", "label_file", *["first_length"] * (self.options.align != "equal")}
        return {name: value for name, value in vars(self).items() if name not in unbound}

    def read(
        self, split: str, pairs: Iterable[Pair], labels: SequenceLabels, counts: Counter[str]
    ) -> Iterator[Rows]:
        """A row for each pair, in order."""
        for chunk in constrained_batches(pairs, BLOCK, get_len=_characters, strict=False):
            start, size = 0, len(chunk)
            while some := chunk[start : start + size]:
                try:
                    rows = self._rows(split, some, labels, found := Counter[str]())
                except ShardmillError:
                    if len(some) == 1:
                        raise
                    size = len(some) // 2  # Narrow down on a file with its own layout, or a fault.
                else:
                    counts.update(found)
                    self._check_lengths(rows)
                    yield rows
                    start, size = start + size, 2 * size

    def _rows(
        self, split: str, pairs: Sequence[Pair], labels: SequenceLabels, counts: Counter[str]
    ) -> Rows:
        options, needs = self.options, self.needs if split == "train" else self.elsewhere
        cells = read_joined([pair.features for pair in pairs], options, needs, counts)
        offsets, label_files = offsets_of(cells), [pair.labels for pair in pairs]
        steps = Ragged(self.channels.read(cells), offsets)
        made: dict[str, Any] = {FEATURE: self.channels.filled(cells, steps, counts)}
        made |= self.channels.words(cells, offsets)
        if options.time is not None:
            made[TIME] = Ragged(times(cells, options.time, options.dates), offsets)
        kept = one_row_each(cells, offsets, options.keep)
        if self.label is None or (self.paired and not label_files[0][0]):
            return Rows(split, made, kept)
        if self.paired:
            cells = read_joined(label_files, self.label_dialect, self.label_needs, counts)
        if set(map(folded, found := self._open_ended(cells))) != set(map(folded, self.label_names)):
            raise ShardmillError(
                f"{cells.files[0]} has the label columns {found[:20]}, where {self.label_file} has "
                f"{self.label_names[:20]}. Give all files the same, or set `label_column`."
            )
        made[LABEL] = labels.of_steps(split, cells, self.label, offsets_of(cells))
        if self.paired and made[LABEL] is not None:
            made[LABEL_FILE] = file_names(cells.files)
        return Rows(split, made, kept)

    def _check_lengths(self, rows: Rows) -> None:
        """Refuse what `align` does not allow."""
        steps, labels, files = rows.made[FEATURE].lengths, rows.made.get(LABEL), rows.kept.files
        lengths = labels.lengths if isinstance(labels, Ragged) else steps
        if isinstance(labels, pa.Array) and is_ragged(labels.type):
            lengths = list_lengths(labels)
        if self.options.align in (None, "equal") and (lengths != steps).any():
            at = int(np.argmax(lengths != steps))
            raise ShardmillError(
                f"{files[at]} has {steps[at]} steps, but {rows.made[LABEL_FILE][at]} has "
                f"{lengths[at]}. Set `align: start` or `align: end`, or `label_per: sequence` "
                "for one label a sequence."
            )
        if self.options.align == "equal" and (steps != self.first_length).any():
            at = int(np.argmax(steps != self.first_length))
            raise ShardmillError(
                f"{files[at]} has {steps[at]} steps and {self.first_file} has {self.first_length}, "
                "but `align: equal` allows one length. Set `align: start` or `align: end`."
            )

    def _open_ended(self, cells: Cells) -> list[str]:
        """The columns of labels, where they depend on how many the file has."""
        names, start = list(cells.columns), self.options.targets_from
        if start is not None:
            return names[names.index(cells.name(start)) :]
        return names if self.paired and self.options.label_column is None else []

    def _has_header(self, first: list[Pair]) -> bool:
        """Above numbers a header is plain to see. Above words it looks like one more label."""
        tops, below, longer = set(), set(), True
        for steps, file in first:
            cells = read_joined([file], self.label_dialect, self.label_needs, Counter())
            column = cells[listed(self.options.label_column, 0)[0]]
            if "0" not in cells.columns or len(cells) < 2 or not holds_words(column):
                return False
            tops.add(column[0].as_py().strip())
            below.update(column[1:].to_pylist())
            if len(tops) > 1 or tops & below:
                return False
            longer &= len(cells) != len(read_joined([steps], self.options, self.needs, Counter()))
        if not (usual := USUAL_NAME.fullmatch(top := tops.pop())) and longer:
            raise ShardmillError(
                f"{first[0].labels[0]} starts with {top!r}, which may be a header or a label. Set "
                "`label_header: true` or `label_header: false`."
            )
        return bool(usual)


def _characters(pair: Pair) -> int:
    return len(pair.features[1]) + len(pair.labels[1]) + 100
