"""Tables of numeric features with a class or a regression target."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from shardmill.errors import ShardmillError
from shardmill.readers.source import LABEL, Source
from shardmill.readers.tabular.cells import Cells, listed
from shardmill.readers.tabular.features import (
    FEATURE,
    Channels,
    Column,
    Columns,
    FeatureColumns,
    check_label,
    numeric_source,
)
from shardmill.readers.tabular.files import TableFiles, read_tables
from shardmill.readers.tabular.gaps import filled, without_missing_ends
from shardmill.readers.tabular.labels import is_labelled, stored_labels, targets
from shardmill.readers.tabular.rows import Rows, with_kept_columns
from shardmill.store.columns import Ragged


@dataclass(frozen=True, kw_only=True)
class Options(TableFiles, FeatureColumns):
    """A table with one example in each row."""

    label: Column | Columns | None = None
    """The column of labels; -1 is the last. With `regression`, several make one target."""
    regression: bool = False
    """Whether the label is a number to predict, and not a class."""
    keep: Columns | None = None
    """Columns to store apart from the features, such as a subject. Columns of text are stored."""
    series: bool = False
    """Whether a row's features are the steps of one series. Missing values at its end are cut."""
    rows_per_class: Annotated[int, Field(gt=0, lt=2**63)] | None = None
    """For a file with no labels that is sorted by class: how many rows each class has."""

    def __post_init__(self) -> None:
        check_label(self.label, self.regression, "`label`")
        if self.rows_per_class and self.label is not None:
            raise ShardmillError("Labels come from `label` or from `rows_per_class`. Drop one.")
        if self.missing in ("forward", "interpolate") and not self.series:
            raise ShardmillError(f"`missing: {self.missing}` is for sequences. Use `mask`.")


def read(path: Path, options: Options) -> Source:
    source = Source([])
    batches = with_kept_columns(_rows(path, options, source), None)
    return numeric_source(source, batches, options, options.series, options.regression)


def _rows(path: Path, options: Options, source: Source) -> Iterator[Rows]:
    labels, keep = listed(options.label), listed(options.keep)
    wanted = [*keep, *listed(options.columns), *listed(options.ignore)]
    channels, file, before = None, None, 0
    for split, cells in read_tables(path, options, wanted, labels, source.counts, numeric=True):
        if not channels:
            channels = Channels.of(cells, options, labels + keep)
            channels.report(source)
        values = channels.read(cells, labels + keep)
        columns: dict[str, Any] = {FEATURE: _features(values, cells, channels, options, source)}
        if options.label is not None and is_labelled(split, cells, labels):
            if options.regression:
                columns[LABEL] = targets(cells, options.label)
            else:
                columns[LABEL] = stored_labels(cells, labels[0], source)
        elif options.rows_per_class:
            before, file = before if cells.files[0] == file else 0, cells.files[0]
            columns[LABEL] = np.arange(before, before := before + len(cells))
            columns[LABEL] //= options.rows_per_class
        used = [*labels, *(options.columns or channels.names), *listed(options.ignore)]
        kept = set(map(cells.name, keep))
        yield Rows(split, columns, cells, [x for x in used if cells.name(x) not in kept])
    if options.series:
        del source.attributes["channels"]


def _features(
    values: np.ndarray, cells: Cells, channels: Channels, options: Options, source: Source
) -> np.ndarray | Ragged:
    if not options.series:
        return channels.steps(cells, values, np.arange(len(values) + 1), source.counts).values
    padded = Ragged(values.reshape(-1, 1), np.arange(len(values) + 1) * values.shape[1])
    steps = without_missing_ends(padded, source.counts)

    def place(step: int, _: int) -> str:
        row = int(steps.offsets.searchsorted(step, "right")) - 1
        return channels.place(cells, row, step - steps.offsets[row])

    return filled(steps, options.missing, source.counts, place)
