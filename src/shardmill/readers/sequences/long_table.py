"""Sequences in one long table: a row for each time step, with an id that groups them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import to_arrow
from shardmill.ingest.classes import LabelCensus
from shardmill.ingest.source import LABEL, Source
from shardmill.readers.sequences.cadence import CADENCE, cadence_of
from shardmill.readers.sequences.steps import SequenceLabels, Steps, one_row_each
from shardmill.readers.sequences.times import order_shown, times
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    Columns,
    as_text,
    blank,
    concatenated,
    distinct,
    listed,
)
from shardmill.readers.tables.column_types import FEATURE, TIME, Rows, stored
from shardmill.readers.tables.features import Channels
from shardmill.readers.tables.files import TableFiles, Tables
from shardmill.readers.tables.labels import LabelPer, check_label
from shardmill.readers.tables.layout import Needs
from shardmill.store.columns import Ragged


@dataclass(frozen=True, kw_only=True)
class Options(TableFiles, Steps):
    """A table whose rows are the time steps of many sequences, in any order."""

    id: Column | Columns | None = None
    """The columns whose values tell the sequences apart. Without any, each file is one sequence."""
    time: Column | None = None
    """The column of numbers or dates that orders the steps. By default they keep their order."""
    same_time: Literal["error", "keep"] = "error"
    """What to do with steps of one sequence that have the same time."""
    label: Column | Columns | None = None
    """The column of labels. With `regression`, several make one target."""
    label_per: LabelPer = "sequence"
    """One label for the whole `sequence`, one for each `step`, or just the `last` step's."""

    def __post_init__(self) -> None:
        check_label(self.label, self.regression, "`label`")


def read(path: Path, options: Options) -> Source:
    source = options.source()
    source.batches = stored(_splits(path, options, source), source, options.dtype)
    return source


def _splits(path: Path, options: Options, source: Source) -> Iterator[Rows]:
    """All sequences of each split."""
    used = listed(options.id, options.time, options.label, options.keep)
    wanted = listed(used, options.columns, options.ignore, options.named_categorical)
    tables = Tables(path, options, source, wanted, listed(options.label), Needs(numeric=True))
    head = tables.head
    channels = Channels(head, options, used, source, steps=True)
    census = LabelCensus()
    names = {head.name(column): column for column in listed(channels.categorical, used)}
    dates = options.dates
    blocks = tables.rows(not options.regression, channels.floats)
    for split, group in groupby(blocks, itemgetter(0)):
        parts, values = [], []
        for _, cells in group:
            values.append(channels.read(cells))
            # Each block gets the first one's columns, but only the used ones need their cells.
            columns = dict.fromkeys(head.columns, pa.nulls(len(cells)))
            parts.append(replace(cells, columns=columns | {x: cells[names[x]] for x in names}))
        cells = concatenated(parts)
        stamps = np.arange(len(cells))
        if options.time is not None:
            dates = dates or order_shown(cells, options.time)  # Train may show what test does not.
            stamps = times(cells, options.time, dates)
        order, offsets = _order(cells, stamps, options)
        steps = np.concatenate(values)
        if order is not None:
            cells, steps, stamps = cells.take(order), steps[order], stamps[order]
        made = {FEATURE: channels.filled(cells, Ragged(steps, offsets), source.counts)}
        made |= channels.words(cells, offsets)
        if options.time is not None:
            made[TIME] = Ragged(stamps, offsets)
            source.attributes.setdefault(CADENCE, cadence_of(made[TIME]))
        if options.label is not None:
            checks = not source.dropped_as
            labels = SequenceLabels(options, options.label_per, options.regression, checks)
            made[LABEL] = labels.of_steps(split, cells, options.label, offsets)
            census.extend(labels.census)
        ids = cells.select(listed(options.id)).take(offsets[:-1])
        facts = one_row_each(cells, offsets, options.keep)
        yield Rows(split, made, replace(facts, columns=ids.columns | facts.columns))
    census.number(options.classes, options.label_map)


def _order(
    cells: Cells, stamps: np.ndarray, options: Options
) -> tuple[np.ndarray | None, np.ndarray]:
    """The rows by sequence and time, unless they are in that order, and where sequences start."""
    groups = _groups(cells, listed(options.id))
    order, rows, onward = None, np.arange(len(cells)), np.diff(groups)
    if (onward < 0).any() or ((stamps[1:] < stamps[:-1]) & (onward == 0)).any():
        order = rows = np.lexsort([stamps, groups])
        stamps, onward = stamps[order], np.diff(groups[order])
    repeats = np.flatnonzero((stamps[1:] == stamps[:-1]) & (onward == 0))
    if len(repeats) and options.same_time == "error":
        raise ShardmillError(
            f"{cells.place(rows[repeats[0] + 1])} has the same id and time as "
            f"{cells.place(rows[repeats[0]])}. Remove one, check `id`, or set `same_time: keep`."
        )
    return order, np.concatenate([[0], np.flatnonzero(onward) + 1, [len(groups)]])


def _groups(cells: Cells, ids: list[Column]) -> np.ndarray:
    """Each row's sequence, numbered in order of appearance."""
    groups = (
        np.zeros(len(cells), np.int64) if ids else distinct(to_arrow(cells.files))[1][cells.owners]
    )
    for column in ids:
        spellings, codes = distinct(as_text(cells[column]))
        cells.refuse(blank(spellings)[codes], f"has no id in column {column!r}. Give it one.")
        plain = pc.utf8_trim_whitespace(pc.utf8_normalize(spellings, "NFKC"))
        # pandas writes the id 7 as 7.0 where a file has a gap in that column.
        codes = distinct(pc.replace_substring_regex(plain, r"^(\d+)\.0$", r"\1"))[1][codes]
        groups = distinct(to_arrow(groups * len(spellings) + codes))[1] if groups.any() else codes
    return groups
