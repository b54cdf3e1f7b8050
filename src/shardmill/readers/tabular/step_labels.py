"""Labels on the lines of a sequence's own file or of a paired one, and how they align."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import is_ragged, list_lengths
from shardmill.readers.source import LABEL
from shardmill.readers.tabular.cells import Cells, folded, listed, names_among
from shardmill.readers.tabular.features import FEATURE, Column, Columns
from shardmill.readers.tabular.header import USUAL_NAME
from shardmill.readers.tabular.joined import File, JoinedReader, offsets_of
from shardmill.readers.tabular.labels import LabelPer, is_labelled, sequence_labels
from shardmill.readers.tabular.layout import Needs
from shardmill.readers.tabular.numbers import holds_words
from shardmill.readers.tabular.rows import Rows
from shardmill.readers.tabular.steps import Steps
from shardmill.store.columns import LABEL_FILE


@dataclass(frozen=True, kw_only=True)
class LabelLines(Steps):
    """Where the labels stand in a sequence's files."""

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

    @property
    def targets(self) -> bool:
        return self.regression or self.targets_from is not None


class StepLabels:
    """Reads labels as the `first` pairs of files have them, or, with none, as `cells` has."""

    def __init__(
        self,
        options: LabelLines,
        reader: JoinedReader,
        first: Sequence[tuple[File, File]],
        cells: Cells,
    ) -> None:
        self._options = options
        self._reader = _label_reader(options, reader, first) if first else None
        self._first: tuple[str, int] | None = None
        if self._reader:
            cells = next(self._reader.read([first[0][1]], Counter()))
        self._model = cells.files[0], self._rest(cells)

    def columns(self, cells: Cells) -> Column | list[Column] | None:
        """The columns of labels, in the first file's order."""
        (file, names), found = self._model, self._rest(cells)
        if set(map(folded, found)) != set(map(folded, names)):
            raise ShardmillError(
                f"{cells.files[0]} has the label columns {found[:20]}, where {file} has "
                f"{names[:20]}. Give all files the same, or set `label_column`."
            )
        if len(names) > 1 and not self._options.targets:
            raise ShardmillError(
                f"{file} has {len(names)} columns, and a class comes from one. Set `label_column`, "
                "or `regression: true`."
            )
        return list(names) if len(names) > 1 else names[0] if names else self._options.label_column

    def read(
        self, split: str, cells: Cells, files: Sequence[File], counts: Counter[str]
    ) -> list[tuple[pa.Array, Cells]]:
        """The labels of the sequences in `cells`, in pieces, with the cells that they came from."""
        how = self._options.label_per, self._options.targets, self._options.missing
        return [
            sequence_labels(block, columns, offsets_of(block), *how)
            for block in (self._reader.read(files, counts) if self._reader else [cells])
            if (columns := self.columns(block)) is not None
            and (how == ("step", True, "mask") or is_labelled(split, block, columns))
        ]

    def check_lengths(self, rows: Rows) -> None:
        """Refuse what `align` does not allow, given the rows that came before."""
        steps, files, align = rows.columns[FEATURE].lengths, rows.cells.files, self._options.align
        labels = rows.columns.get(LABEL)
        if align in (None, "equal") and labels is not None and is_ragged(labels.type):
            lengths = list_lengths(labels)
            for at in np.flatnonzero(lengths != steps)[:1]:
                raise ShardmillError(
                    f"{files[at]} has {steps[at]} steps, but {rows.columns[LABEL_FILE][at]} has "
                    f"{lengths[at]}. Set `align: start` or `align: end`, or `label_per: sequence` "
                    "for one label a sequence."
                )
        self._first = self._first or (files[0], steps[0])
        for at in np.flatnonzero(steps != self._first[1])[:1] if align == "equal" else []:
            raise ShardmillError(
                f"{files[at]} has {steps[at]} steps and {self._first[0]} has {self._first[1]}, but "
                "`align: equal` allows one length. Set `align: start` or `align: end`."
            )

    def _rest(self, cells: Cells) -> list[str]:
        """The columns of labels, where they depend on how many the file has."""
        names, start = list(cells.columns), self._options.targets_from
        if start is not None:
            return names[names.index(cells.name(start)) :]
        return names if self._reader and self._options.label_column is None else []


def _label_reader(
    options: LabelLines, features: JoinedReader, first: Sequence[tuple[File, File]]
) -> JoinedReader:
    header = features.dialect.header if options.label_header is None else options.label_header
    reader = JoinedReader(
        replace(features.dialect, names=None, header=header),
        Needs(names_among(options.label_column, options.targets_from), numeric=True),
        features.empty_steps if options.label_per == "step" else "skip",
    )
    if header is None and not reader.needs.names and not options.targets:
        column = (listed(options.label_column) or [0])[0]
        if _words_have_header(reader, features, first, column):
            return replace(reader, dialect=replace(reader.dialect, header=True))
    return reader


def _words_have_header(
    labels: JoinedReader, features: JoinedReader, first: Sequence[tuple[File, File]], column: Column
) -> bool:
    """Above numbers a header is plain to see. Above words it looks like one more label."""
    tops, below, longer = set(), set(), True
    for steps, file in first:
        cells = next(labels.read([file], Counter()))
        if "0" not in cells.columns or len(cells) < 2 or not holds_words(cells[column]):
            return False
        top, *rest = cells[column].to_pylist()
        tops.add(top.strip())
        below.update(rest)
        if len(tops) > 1 or tops & below:
            return False
        longer &= len(cells) != len(next(features.read([steps], Counter())))
    if USUAL_NAME.fullmatch(top := tops.pop()):
        return True
    if longer:
        raise ShardmillError(
            f"{first[0][1][0]} starts with {top!r}, which may be a header or a label. Set "
            "`label_header: true` or `label_header: false`."
        )
    return False
