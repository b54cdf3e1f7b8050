"""Sequences in one long table: a row for each time step, with an id that groups them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import row_bytes, to_arrow
from shardmill.readers.classes import LabelCensus
from shardmill.readers.parquet_classes import class_names, named_labels
from shardmill.readers.source import BATCH_BYTES, LABEL, Source
from shardmill.readers.tabular.cells import Cells, ColumnRef, blank, distinct, listed
from shardmill.readers.tabular.features import (
    FEATURE,
    TIME,
    Channels,
    Column,
    Columns,
    check_label,
    numeric_source,
)
from shardmill.readers.tabular.files import TableFiles, read_tables
from shardmill.readers.tabular.labels import LabelPer, count_labels, is_labelled, sequence_labels
from shardmill.readers.tabular.rows import Rows, concatenated, with_kept_columns
from shardmill.readers.tabular.steps import Steps, one_row_each
from shardmill.readers.tabular.times import times
from shardmill.readers.tabular.typed import as_text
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
    source = Source([])
    batches = with_kept_columns(_sequences(path, options, source), None)
    return numeric_source(source, batches, options, True, options.regression)


def _sequences(path: Path, options: Options, source: Source) -> Iterator[Rows]:
    cells, values, splits, channels, options = _whole_table(path, options, source)
    groups = _groups(cells, splits, listed(options.id))
    if source.dropped_as:
        rows = _of_labelled_sequences(cells, groups, splits, options, source)
        cells, values, groups = cells.take(rows), values[rows], groups[rows]
    stamps = None if options.time is None else times(cells, options.time, options.dates)
    if (order := _order(groups, stamps)) is not None:
        cells, values, groups = cells.take(order), values[order], groups[order]
        stamps = None if stamps is None else stamps[order]
    offsets = np.concatenate([[0], np.flatnonzero(np.diff(groups)) + 1, [len(groups)]])

    columns = {FEATURE: to_arrow(channels.steps(cells, values, offsets, source.counts))}
    if stamps is not None:
        columns[TIME] = to_arrow(Ragged(stamps, offsets))
        repeats = np.flatnonzero((np.diff(stamps) == 0) & (np.diff(groups) == 0))
        if len(repeats) and options.same_time == "error":
            raise ShardmillError(
                f"{cells.place(repeats[0] + 1)} has the same id and time as "
                f"{cells.place(repeats[0])}. Remove one, check `id`, or set `same_time: keep`."
            )
    facts = one_row_each(cells, offsets, listed(options.keep))
    ids = {cells.name(x): cells[x].take(to_arrow(offsets[:-1])) for x in listed(options.id)}
    facts = replace(facts, columns=ids | facts.columns)
    splits, census = splits[facts.owners], LabelCensus()
    pieces = np.cumsum(row_bytes(columns[FEATURE])) // BATCH_BYTES
    cuts = np.flatnonzero((splits[1:] != splits[:-1]) | (pieces[1:] != pieces[:-1])) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(facts)]):
        split, edges = str(splits[start]), offsets[start : stop + 1]
        made = {name: column[start:stop] for name, column in columns.items()}
        steps = cells.take(np.arange(edges[0], edges[-1]))
        how = options.label_per, options.regression, options.missing
        masked = how == ("step", True, "mask")
        if options.label is not None and (masked or is_labelled(split, steps, options.label)):
            made[LABEL], given = sequence_labels(steps, options.label, edges - edges[0], *how)
            if not options.regression:
                count_labels(census, made[LABEL], given, split)
        yield Rows(split, made, facts.take(np.arange(start, stop)), [])
    census.number(options.classes or source.classes)


def _whole_table(
    path: Path, options: Options, source: Source
) -> tuple[Cells, np.ndarray, np.ndarray, Channels, Options]:
    """All cells that are not features, the features, and the split of each of the cells' files.

    The options come back with the first file's names for their columns, which the cells have.
    """
    roles = {role: getattr(options, role) for role in ("id", "time", "label", "keep")}
    used = [column for columns in roles.values() for column in listed(columns)]
    wanted, labels = (
        [*used, *listed(options.columns), *listed(options.ignore)],
        listed(options.label),
    )
    blocks, values, splits = list[Cells](), [], []
    for split, cells in read_tables(path, options, wanted, labels, source.counts, numeric=True):
        if not blocks:
            channels = Channels.of(cells, options, used)
            channels.report(source)
            names = {column: cells.name(column) for column in used}
        if labels and not options.regression and cells.metadata:
            cells = _with_named_classes(cells, labels[0], source)
        values.append(channels.read(cells, used))
        blocks.append(replace(cells, columns={name: cells[x] for x, name in names.items()}))
        splits.append(split)
    for role, columns in roles.items():
        roles[role] = [names[x] for x in columns] if type(columns) is list else names.get(columns)
    named = replace(options, **roles)
    return concatenated(blocks), np.concatenate(values), np.array(splits), channels, named


def _with_named_classes(cells: Cells, label: ColumnRef, source: Source) -> Cells:
    """Where a Parquet file names its classes, a step with -1 is one that gives no label."""
    if not (names := class_names(cells.metadata, cells.name(label))):
        return cells
    named = named_labels(source, names, cells[label], cells.files[0])
    return replace(cells, columns=cells.columns | {cells.name(label): named})


def _groups(cells: Cells, splits: np.ndarray, ids: list[ColumnRef]) -> np.ndarray:
    """Each row's sequence, numbered in order of appearance. No sequence crosses a split."""
    outer = np.unique(splits if ids else np.array(cells.files), return_inverse=True)[1]
    groups = distinct(to_arrow(outer))[1][cells.owners]
    for column in ids:
        spellings, codes = distinct(as_text(cells[column]))
        if (absent := blank(spellings)).any():
            place = cells.place(int(absent[codes].argmax()))
            raise ShardmillError(f"{place} has no id in column {column!r}. Give every row its id.")
        plain = pc.utf8_trim_whitespace(pc.utf8_normalize(spellings, "NFKC"))
        # pandas writes the id 7 as 7.0 where a file has a gap in that column.
        codes = distinct(pc.replace_substring_regex(plain, r"^(\d+)\.0$", r"\1"))[1][codes]
        groups = distinct(to_arrow(groups * len(spellings) + codes))[1] if groups.any() else codes
    return groups


def _of_labelled_sequences(
    cells: Cells, groups: np.ndarray, splits: np.ndarray, options: Options, source: Source
) -> np.ndarray:
    """The rows without those of sequences that lack labels, in the splits that have labels."""
    given = ~blank(cells[listed(options.label)[0]])
    needed = np.bincount(groups) if options.label_per == "step" else 1
    lacking = np.bincount(groups, given) < needed
    labelled = np.isin(splits, ["train", *splits[np.unique(cells.owners[given])]])
    dropped = lacking[groups] & labelled[cells.owners]
    if dropped.all():
        raise ShardmillError(f"No sequence in {cells.files[0]} has a label. Drop `label`.")
    source.counts[str(source.dropped_as)] += len(np.unique(groups[dropped]))
    return np.flatnonzero(~dropped)


def _order(groups: np.ndarray, stamps: np.ndarray | None) -> np.ndarray | None:
    """The rows by sequence and time, or None where they are in that order already."""
    onward = np.diff(groups)
    if (onward >= 0).all() and (stamps is None or (stamps[1:] >= stamps[:-1])[onward == 0].all()):
        return None
    return np.lexsort([groups] if stamps is None else [stamps, groups])
