"""Which columns of a table are its features."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import to_arrow
from shardmill.ingest.source import LABEL, Source
from shardmill.readers.tables.cells import Cells, Column, Columns, as_text, distinct, folded, listed
from shardmill.readers.tables.column_types import FEATURE, Precision
from shardmill.readers.tables.gaps import Missing, filled
from shardmill.readers.tables.layout import UNNAMED
from shardmill.readers.tables.numbers import holds_words, may_be_rounded, numbers
from shardmill.store.columns import CATEGORICAL, INDEX, SOURCE_FILE, SOURCE_LINE, Ragged, Traits

# The row numbers that pandas and R write.
_ROW_INDEX = re.compile(rf"{UNNAMED}0|Unnamed: 0(\.\d+)?|__index_level_\d+__")
# pandas writes 7 as 7.0 in a file that has a gap in the column.
_WHOLE = re.compile(r"(-?\d+)\.0")
_TAKEN = FEATURE, CATEGORICAL, LABEL, INDEX, SOURCE_FILE, SOURCE_LINE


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
    categorical: bool | str | Columns = False
    """Columns whose values become ids, fitted on train. `true` takes all columns of words."""

    @property
    def named_categorical(self) -> list[Column]:
        return [] if isinstance(self.categorical, bool) else listed(self.categorical)


class Channels:
    """The features that an input's first rows have, which all other rows must have too."""

    def __init__(
        self,
        head: Cells,
        options: FeatureColumns,
        used: Sequence[Column],
        source: Source,
        steps: bool = False,
    ) -> None:
        """`used` are the columns that have another use, such as the label. With `steps`, rows are
        the time steps of sequences."""
        self._options, self._file = options, head.files[0]
        self.categorical = _categorical(head, options, used)
        """The columns that are features by the ids of their values."""
        self._unfree = listed(used, options.ignore, self.categorical)
        free = [] if options.columns else list(head.without(self._unfree).columns)
        self._known = dict.fromkeys(map(folded, free))
        self._chosen = [x for x in listed(options.columns) if head.name(x) not in self.categorical]
        self.names = list(map(head.name, self._chosen))
        for name in free:
            if _may_be_feature(head, name):
                self.names.append(name)
            else:
                source.counts[f"columns that are not features: {name}"] = 1
        if not self.names and (steps or not self.categorical):
            raise ShardmillError(
                f"{self._file} has no column of numbers left for the features; its columns are "
                f"{list(head.columns)[:20]}. Check `delimiter` and `skip_lines`, or set `columns`."
                + " For columns of words, set `categorical: true`."
                * (not steps)
            )
        self._sources = {_read_as(name, steps): name for name in self.categorical}
        if self.categorical:
            source.categorical = {name: read for read, name in self._sources.items()}
            group = "steps" if steps else None
            source.traits |= dict.fromkeys(self._sources, Traits(role="category", group=group))
            source.traits[CATEGORICAL] = Traits(role="category", served=True, group=group)
        shared = set(map(head.name, used))
        self.floats = tuple(name for name in self.names if name not in shared)
        source.attributes["channels"] = self.names

    @property
    def fingerprint(self) -> object:
        """The first file's name is only for messages."""
        return self._options, self._unfree, self._known, self.names, self._sources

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
        if not (columns := self._chosen or self.names):
            return np.zeros((len(cells), 0))
        if (values := cells.plain_numbers(columns)) is not None:
            return values
        remedy = "Or list the column in `categorical`, or leave it out with `ignore`."
        values = numbers(cells, columns, remedy)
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

    def words(self, cells: Cells, offsets: np.ndarray | None = None) -> dict[str, pa.Array]:
        """The categorical columns as text, in lists if sequences start at `offsets`."""
        words = {}
        for read_as, name in self._sources.items():
            values, codes = category_values(cells.single(name, "categories"))
            text = to_arrow(values).take(to_arrow(codes))
            in_lists = offsets is not None
            words[read_as] = (
                pa.LargeListArray.from_arrays(to_arrow(offsets), text) if in_lists else text
            )
        return words

    def filled(self, cells: Cells, steps: Ragged, counts: Counter[str]) -> Ragged:
        """What `read` gave, cut into sequences, with the missing values dealt with."""
        return filled(steps, self._options.missing, counts, partial(self.place, cells))

    def place(self, cells: Cells, row: int, channel: int) -> str:
        return f"{cells.place(row)}, column {self.names[channel]!r}"


def category_values(array: pa.Array) -> tuple[list[str], np.ndarray]:
    """The values of a categorical column in one spelling, and each cell's position among them."""
    spellings, codes = distinct(as_text(array))
    plain = (unicodedata.normalize("NFC", text or "").strip() for text in spellings.to_pylist())
    return [text[:-2] if _WHOLE.fullmatch(text) else text for text in plain], codes


def _categorical(head: Cells, options: FeatureColumns, used: Sequence[Column]) -> list[str]:
    if options.categorical is not True:
        return list(dict.fromkeys(map(head.name, options.named_categorical)))
    free = (
        head.select(options.columns)
        if options.columns
        else head.without(listed(used, options.ignore))
    )
    single = (name for name, array in free.columns.items() if not pa.types.is_nested(array.type))
    # By its distinct values too, since a long run of gaps may come first.
    words = (x for x in single if holds_words(head[x]) or holds_words(distinct(head[x])[0]))
    return [name for name in words if not _ROW_INDEX.fullmatch(name)]


def _read_as(name: str, steps: bool) -> str:
    """A sequence may also keep the column, with one value for all its steps."""
    return f"{name}_steps" if steps else name + "_" * (folded(name) in _TAKEN)


def _may_be_feature(cells: Cells, name: str) -> bool:
    return not _ROW_INDEX.fullmatch(name) and not holds_words(cells.columns[name])
