"""Rows that are the time steps of sequences: their labels, and facts about a whole sequence."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, StrictInt

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch, to_arrow
from shardmill.ingest.classes import LabelCensus, LabelMap, canonical, relabelling
from shardmill.ingest.holdout import DateOrder
from shardmill.ingest.source import LABEL
from shardmill.readers.tables.cells import (
    Cells,
    Column,
    Columns,
    as_text,
    blank,
    distinct,
    file_names,
    listed,
)
from shardmill.readers.tables.features import FeatureColumns
from shardmill.readers.tables.gaps import last_rows
from shardmill.readers.tables.labels import (
    LabelPer,
    class_labels,
    is_unlabelled,
    row_labels,
    targets,
)
from shardmill.readers.tables.numbers import numbers
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE, Ragged


@dataclass(frozen=True, kw_only=True)
class Steps(FeatureColumns):
    """Rows that are the time steps of sequences."""

    dates: DateOrder | None = None
    """How to read times such as 01/02/2024, where the column does not show it."""
    time_step: Annotated[float, Field(gt=0)] | None = None
    """The usual time between steps, in seconds for dates. By default each series shows its own."""
    regression: bool = False
    """Whether the label is a number to predict, and not a class."""
    keep: Columns | None = None
    """Columns with one value for each sequence, such as a subject, to store beside the features."""
    classes: list[StrictInt | float | str] | Annotated[int, Field(gt=0)] | None = None
    """The classes in order of id, or their number. A label outside them is refused at its line."""
    label_map: LabelMap | None = None
    """New labels for some of the old ones. `classes` lists the new."""


class SequenceLabels:
    """Makes labels, and checks classes at their own lines: the stage knows a sequence's first."""

    def __init__(
        self, options: Steps, per: LabelPer, regression: bool, checks: bool = True
    ) -> None:
        """Without `checks`, rows may lack their label, and the stage drops them."""
        self._options, self._per, self._regression, self._checks = options, per, regression, checks
        self.census = LabelCensus()

    def of_steps(
        self, split: str, cells: Cells, columns: Column | Columns, offsets: np.ndarray
    ) -> Any:
        """The labels of the sequences that start at `offsets`, or None if they have none.

        A target for each step is `[step, k]`. A sequence's one label may stand on any of its rows.
        """
        masked = self._per == "step" and self._regression and self._options.missing == "mask"
        if not masked and is_unlabelled(split, cells, columns):
            return None
        if self._per == "step" and self._regression:
            return Ragged(targets(cells, listed(columns), masked), offsets)
        if self._per == "step":
            labels = self.of_rows(split, cells, columns)
            return pa.LargeListArray.from_arrays(to_arrow(offsets), labels)
        given = ~np.logical_and.reduce([blank(cells[column]) for column in listed(columns)])
        lasts = last_rows(given, offsets)
        if self._per == "sequence":
            keys = self._keys(cells, listed(columns))
            cells.refuse(
                given & (keys != keys[lasts].repeat(np.diff(offsets), 0)).any(1),
                "has another label than the end of its sequence. Set `label_per: step` to keep "
                "them all, or `label_per: last`.",
            )
        return self.of_rows(split, cells.take(lasts), columns)

    def of_rows(self, split: str, cells: Cells, columns: Column | Columns | None) -> Any:
        labels = row_labels(split, cells, columns, self._regression)
        if not isinstance(labels, pa.Array) or not self._checks:
            return labels
        cells.refuse(blank(labels), "has no label. Give it one, or remove the row.")
        # Only the stage can tell whether -1 means that a split has no labels.
        if split == "train" or canonical(labels[0].as_py()) != -1:
            files = pa.DictionaryArray.from_arrays(to_arrow(cells.owners), file_names(cells.files))
            places = {LABEL: labels, SOURCE_FILE: files, SOURCE_LINE: cells.lines}
            self.census.add(record_batch(places), LABEL, split, 0)
        return labels

    def _keys(self, cells: Cells, columns: list[Column]) -> np.ndarray:
        """Numbers `[row, k]` that are equal where labels are, such as 1 and 1.0."""
        if self._regression:
            return np.nan_to_num(numbers(cells, columns), nan=np.inf)
        (spellings, codes), ids = distinct(class_labels(cells, columns[0])), dict[object, int]()
        relabelled = relabelling(self._options.label_map)
        keys = [ids.setdefault(relabelled(label), len(ids)) for label in spellings.to_pylist()]
        return np.array(keys)[codes, None]


def one_row_each(cells: Cells, offsets: np.ndarray, columns: Columns | None) -> Cells:
    """Each sequence's first place, and its value in `columns`, which any of its rows may hold."""
    facts = {}
    for name, array in cells.select(listed(columns)).columns.items():
        given, codes = ~blank(array), distinct(pc.utf8_trim_whitespace(as_text(array)))[1]
        lasts = last_rows(given, offsets)
        ends = lasts.repeat(np.diff(offsets))
        if (differs := given & (codes != codes[ends])).any():
            raise ShardmillError(
                f"{cells.place(ends[differs.argmax()])} has another {name!r} than "
                f"{cells.place(differs.argmax())}, in the same sequence. `keep` is for columns "
                "with one value for each sequence."
            )
        facts[name] = array.take(to_arrow(lasts))
    return replace(cells.select([]).take(offsets[:-1]), columns=facts)
