"""Tables of numeric features with a class or a regression target."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import to_arrow
from shardmill.ingest.source import LABEL, Source
from shardmill.readers.tables.cells import Cells, Columns, listed
from shardmill.readers.tables.column_types import FEATURE, Rows
from shardmill.readers.tables.features import Channels, FeatureColumns
from shardmill.readers.tables.files import TableFiles, Tables
from shardmill.readers.tables.gaps import filled, without_missing_ends
from shardmill.readers.tables.labels import LabelColumns
from shardmill.readers.tables.layout import Needs
from shardmill.store.columns import Ragged


@dataclass(frozen=True, kw_only=True)
class Options(TableFiles, FeatureColumns, LabelColumns):
    """A table with one example in each row."""

    keep: Columns | None = None
    """Columns to store apart from the features, such as a subject. Columns of text are stored."""
    series: bool = False
    """Whether a row's features are the steps of one series. Missing values at its end are cut."""
    rows_per_class: Annotated[int, Field(gt=0, lt=2**63)] | None = None
    """For a file with no labels that is sorted by class: how many rows each class has."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rows_per_class and self.label is not None:
            raise ShardmillError("Labels come from `label` or from `rows_per_class`. Drop one.")
        if self.missing in ("forward", "interpolate") and not self.series:
            raise ShardmillError(f"`missing: {self.missing}` is for sequences. Use `mask`.")


def read(path: Path, options: Options) -> Source:
    source = options.source()
    labels, wanted = listed(options.label), listed(options.keep, options.columns, options.ignore)
    tables = Tables(path, options, source, wanted, labels, Needs(numeric=True))
    channels = Channels(tables.head, options, listed(labels, options.keep), source)
    options.declare(source, tables.head)
    if options.series:
        del source.attributes["channels"]
    rows, counted = partial(_rows, options, channels), bool(options.rows_per_class)
    tables.read_apart(rows, not options.regression, channels.floats, options.dtype, counted)
    return source


def _rows(
    options: Options, channels: Channels, split: str, blocks: Iterable[Cells], counts: Counter[str]
) -> Iterator[Rows]:
    used = listed(options.label, options.columns or channels.names, options.ignore)
    before = Counter[str]()
    for cells in blocks:
        features = _features(cells, channels, options, counts)
        label = options.labels_of(split, cells)
        if options.rows_per_class:
            label = to_arrow(
                (before[cells.files[0]] + np.arange(len(cells))) // options.rows_per_class
            )
            before[cells.files[0]] += len(cells)
        kept = set(map(cells.name, listed(options.keep)))
        others = cells.without(column for column in used if cells.name(column) not in kept)
        yield Rows(split, {FEATURE: features, LABEL: label}, others)


def _features(
    cells: Cells, channels: Channels, options: Options, counts: Counter[str]
) -> np.ndarray | Ragged:
    values = channels.read(cells)
    if not options.series:
        return channels.filled(cells, Ragged(values, np.arange(len(cells) + 1)), counts).values
    padded = Ragged(values.reshape(-1, 1), np.arange(len(values) + 1) * values.shape[1])
    steps = without_missing_ends(padded, counts)

    def place(step: int, _: int) -> str:
        row = int(steps.offsets.searchsorted(step, "right")) - 1
        return channels.place(cells, row, step - steps.offsets[row])

    return filled(steps, options.missing, counts, place)
