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
from shardmill.readers.tables.numbers import holds_words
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
    labels = listed(options.label)
    wanted = listed(options.keep, options.columns, options.ignore, options.named_categorical)
    tables = Tables(path, options, source, wanted, labels, Needs(numeric=True))
    channels = Channels(tables.head, options, listed(labels, options.keep), source)
    _check_categorical(options, channels, tables.head)
    options.declare(source, tables.head)
    if options.series:
        del source.attributes["channels"]
    rows, counted = partial(_rows, options, channels), bool(options.rows_per_class)
    tables.read_apart(rows, not options.regression, channels.floats, options.dtype, counted)
    return source


def _check_categorical(options: Options, channels: Channels, head: Cells) -> None:
    for name in map(head.name, listed(options.label)):
        if name in channels.categorical:
            raise ShardmillError(f"{name!r} is the label. Take it out of `categorical`.")
    if not channels.names and options.series:
        raise ShardmillError("`series` needs columns of numbers. Take them out of `categorical`.")
    headless = options.header is None and not options.names and "0" in head.columns
    if headless and all(map(holds_words, head.columns.values())):
        raise ShardmillError(
            f"{head.place(0)} has only words, so it may be a header or data. Set `header: true` "
            "or `header: false`."
        )


def _rows(
    options: Options, channels: Channels, split: str, blocks: Iterable[Cells], counts: Counter[str]
) -> Iterator[Rows]:
    used = listed(options.label, options.columns or channels.names, options.ignore)
    before = Counter[str]()
    for cells in blocks:
        features = _features(cells, channels, options, counts)
        made = ({FEATURE: features} if channels.names else {}) | channels.words(cells)
        label = options.labels_of(split, cells)
        if options.rows_per_class:
            label = to_arrow(
                (before[cells.files[0]] + np.arange(len(cells))) // options.rows_per_class
            )
            before[cells.files[0]] += len(cells)
        kept = set(map(cells.name, listed(options.keep)))
        unkept = (column for column in used if cells.name(column) not in kept)
        others = cells.without(listed(unkept, channels.categorical))
        yield Rows(split, made | {LABEL: label}, others)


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
