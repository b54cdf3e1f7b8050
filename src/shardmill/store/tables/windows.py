"""A table whose rows are windows, cut at load time from the rows of another."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import Ragged, Values
from shardmill.store.pages import Pages
from shardmill.store.table import Cut, Parts, Table
from shardmill.store.tables.multilabel import Multilabel, listed_classes
from shardmill.store.tables.stored import StoredTable


class Windows(Table):
    """No window crosses a row. Columns that are not cut repeat for each window of their row."""

    def __init__(self, base: Table, cuts: Mapping[str, Cut], stride: int) -> None:
        cuts = {name: cut for name, cut in cuts.items() if cut.source not in base.absent}
        self.base, self.parts, self.cuts, self.stride = base, base.parts, cuts, stride
        self.making = f"{base.making}/{cuts}/{stride}"
        self.span_limit, self.joinable = base.span_limit, base.joinable
        sources = sorted({cut.source for cut in cuts.values()})
        self.columns = {
            name: replace(column, served=False) if column.kind == "ragged" else column
            for name, column in base.columns.items()
        }
        for name, cut in cuts.items():
            column = base.column(cut.source)
            if column.kind != "ragged":
                raise ShardmillError(f"Windows need a ragged column, and {cut.source!r} is not.")
            shape = column.shape if cut.length is None else (cut.length, *column.shape)
            role, served = cut.role or column.role, column.served or name != cut.source
            self.columns[name] = replace(
                column, kind="fixed", shape=shape, role=role, served=served, mask=None
            )
        lengths = [base.lengths(source) for source in sources]
        if any((other != lengths[0]).any() for other in lengths[1:]):
            raise ShardmillError(f"Windows need equal lengths in {sources}; cut fewer columns.")
        steps = max(cut.stop for cut in cuts.values())
        self.reach = (steps - 1) // stride
        counts = np.maximum((lengths[0] - steps) // stride + 1, 0)
        self.first = np.concatenate([[0], np.cumsum(counts)])
        """The first window of each row of the base, then the number of windows."""
        self.rows = int(self.first[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Windows, (self.base, self.cuts, self.stride)

    def over(self, parts: Parts) -> Table:
        return Windows(self.base.over(parts), self.cuts, self.stride)

    def check_unchanged(self) -> None:
        self.base.check_unchanged()

    def pages(self, private: bool = False) -> Pages:
        return self.base.pages(private)

    def gather(self, name: str, rows: np.ndarray, pages: Pages) -> Values:
        if name not in self.cuts:
            return self.base.gather(name, self.owners(rows), pages)
        steps = self.gather_spans(name, *self.spans(name, rows, pages), pages)
        return steps.values.reshape(len(rows), *self.columns[name].shape)

    def gather_spans(
        self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages
    ) -> Ragged:
        return self.base.gather_spans(self.source(name), starts, stops, pages)

    def locate(self, name: str, rows: np.ndarray, pages: Pages) -> np.ndarray:
        return self.base.locate(name, self.owners(rows), pages)

    def spans(self, name: str, rows: np.ndarray, pages: Pages) -> tuple[np.ndarray, np.ndarray]:
        owners = self.owners(rows)
        if name not in self.cuts:
            return self.base.spans(name, owners, pages)
        cut = self.cuts[name]
        origins = self.base.spans(cut.source, owners, pages)[0]
        origins += (rows - self.first[owners]) * self.stride
        return origins + cut.start, origins + cut.stop

    def load(self, names: Iterable[str], rows: np.ndarray, pages: Pages) -> None:
        self.base.load(set(map(self.source, names)), np.unique(self.owners(rows)), pages)

    def load_spans(self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages) -> None:
        self.base.load_spans(self.source(name), starts, stops, pages)

    def size(self, name: str) -> int:
        return self.base.size(self.source(name))

    def owners(self, rows: np.ndarray) -> np.ndarray:
        return self.first[1:].searchsorted(rows, "right")

    def within(self, rows: np.ndarray) -> np.ndarray:
        """The windows that lie in these rows of the base, in order."""
        starts, counts = self.first[rows], self.first[rows + 1] - self.first[rows]
        return np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)

    @cached_property
    def row_bytes(self) -> float:
        return self.base.row_bytes * self.base.rows / max(self.rows, 1)

    @cached_property
    def block_edges(self) -> np.ndarray:
        return np.unique(self.first[self.base.block_edges])


def forecast_windows(table: Table, length: int, horizon: int, stride: int) -> Windows:
    """Windows of the model's input and of all that has a value for each of its steps."""
    ragged = {name: column for name, column in table.columns.items() if column.kind == "ragged"}
    main = next((name for name, column in ragged.items() if column.served), None)
    if main is None:
        raise ShardmillError("Windows are cut from sequences, and these rows all have one shape.")
    steps, group = table.lengths(main), ragged[main].group or main
    cuts = {}
    for name, column in ragged.items():
        if (column.group or name) == group:
            if (table.lengths(name) == steps).all():
                cuts[name] = Cut(name, 0, length)
            elif column.served:
                raise ShardmillError(
                    f"Windows need a value of {name!r} for each step of {main!r}. Build the "
                    "dataset with one label for each sequence, or one for each step."
                )
    if horizon:
        role = "target" if ragged[main].role == "features" else None
        cuts["target"] = Cut(main, length, horizon, role)
    windows = Windows(table, cuts, stride)
    if not windows.rows:
        raise ShardmillError(
            f"A window needs {length + horizon} steps, and the longest sequence has "
            f"{steps.max(initial=0)}. Lower `length` or `horizon`."
        )
    return windows


def open_table(parts: Parts) -> Table:
    """The table of stored splits, cut into windows if the dataset was built to be.

    The manifest asks for that with the attribute `windows`: `{"stride": 1, "cuts": {NAME: Cut}}`.
    """
    table = (Multilabel if listed_classes(parts[0][0].manifest) else StoredTable)(parts)
    if windows := table.manifest.attributes.get("windows"):
        cuts = {name: Cut(**cut) for name, cut in windows["cuts"].items()}
        return Windows(table, cuts, windows["stride"])
    return table
