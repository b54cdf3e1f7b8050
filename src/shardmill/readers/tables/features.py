"""Which columns of a table are its features."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import Source
from shardmill.readers.tables.cells import Cells, Column, Columns, folded, listed
from shardmill.readers.tables.column_types import Precision
from shardmill.readers.tables.gaps import Missing, filled
from shardmill.readers.tables.layout import UNNAMED
from shardmill.readers.tables.numbers import holds_words, may_be_rounded, numbers
from shardmill.store.columns import Ragged

# The row numbers that pandas and R write.
_ROW_INDEX = re.compile(rf"{UNNAMED}0|Unnamed: 0(\.\d+)?|__index_level_\d+__")


@dataclass(frozen=True, kw_only=True)
class Numbers:
    """How numbers are stored."""

    missing: Missing = "error"
    """What to do with a missing value: `error`, `mask`, `forward`, `interpolate`, or a number."""
    dtype: Precision = "auto"
    """The type of features and targets. `auto` is float32 unless that would blur a value."""

    def source(self, **attributes: str) -> Source:
        return Source(
            attributes=attributes | ({"missing": "mask"} if self.missing == "mask" else {})
        )


@dataclass(frozen=True, kw_only=True)
class FeatureColumns(Numbers):
    """Which columns are features."""

    columns: Columns | None = None
    """The features in order, by name or by number from 0. By default, all other numeric columns."""
    ignore: Columns | None = None
    """Columns that are not features."""


class Channels:
    """The features that an input's first rows have, which all other rows must have too."""

    def __init__(
        self, head: Cells, options: FeatureColumns, used: Sequence[Column], source: Source
    ) -> None:
        """`used` are the columns that have another use, such as the label."""
        self._options, self._file = options, head.files[0]
        self._unfree = listed(used, options.ignore)
        free = [] if options.columns else list(head.without(self._unfree).columns)
        self._known = dict.fromkeys(map(folded, free))
        self.names = [head.name(column) for column in listed(options.columns)]
        for name in free:
            if _may_be_feature(head, name):
                self.names.append(name)
            else:
                source.counts[f"columns that are not features: {name}"] = 1
        if not self.names:
            raise ShardmillError(
                f"{self._file} has no column of numbers left for the features; its columns are "
                f"{list(head.columns)[:20]}. Check `delimiter` and `skip_lines`, or set `columns`."
            )
        shared = set(map(head.name, used))
        self.floats = tuple(name for name in self.names if name not in shared)
        source.attributes["channels"] = self.names

    @property
    def fingerprint(self) -> object:
        """The first file's name is only for messages."""
        return self._options, self._unfree, self._known, self.names

    def read(self, cells: Cells) -> np.ndarray:
        """Float64 `[row, channel]`, with NaN for what is missing."""
        free = cells.without([] if self._options.columns else self._unfree)
        if not self._options.columns and list(free.columns) != self.names:
            new = (name for name in free.columns if folded(name) not in self._known)
            if any(_may_be_feature(cells, x) for x in new) or not all(map(free.has, self.names)):
                raise ShardmillError(
                    f"{cells.files[0]} has the columns {list(free.columns)[:20]}, where "
                    f"{self._file} has the features {self.names[:20]}. Give all files the same, "
                    "or set `columns`."
                )
        columns = self._options.columns or self.names
        values = numbers(cells, columns, "Or leave the column out with `ignore`.")
        if self._options.dtype == "auto" and may_be_rounded(values):
            for row, at in np.argwhere(np.abs(values) >= 2**53)[:10_000].tolist():
                text = str(cells[columns[at]][row].as_py()).strip()
                if re.fullmatch(r"-?[0-9]{16,20}", text) and int(text) != int(values[row, at]):
                    raise ShardmillError(
                        f"{self.place(cells, row, at)}: {text} has more digits than a float holds. "
                        "Store the column exactly with `time` or `keep`, leave it out with "
                        "`ignore`, or set `dtype: float64` to round it."
                    )
        return values

    def filled(self, cells: Cells, steps: Ragged, counts: Counter[str]) -> Ragged:
        """What `read` gave, cut into sequences, with the missing values dealt with."""
        return filled(steps, self._options.missing, counts, partial(self.place, cells))

    def place(self, cells: Cells, row: int, channel: int) -> str:
        return f"{cells.place(row)}, column {self.names[channel]!r}"


def _may_be_feature(cells: Cells, name: str) -> bool:
    return not _ROW_INDEX.fullmatch(name) and not holds_words(cells.columns[name])
