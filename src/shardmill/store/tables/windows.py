"""A table whose rows are windows, cut at load time from the rows of another."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any, cast

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import LABEL_ROLES, Ragged, Values
from shardmill.store.pages import Pages
from shardmill.store.table import Cut, Parts, Table
from shardmill.store.tables.history import FIRST_STEP, History
from shardmill.store.tables.multilabel import Multilabel, listed_classes
from shardmill.store.tables.stored import StoredTable

TIME_GAPS = "time_gaps"
"""The ragged column with two numbers for each gap: the step after it, and the steps it lacks."""


class Windows(Table):
    """No window crosses a row. Columns that are not cut repeat for each window of their row."""

    def __init__(
        self,
        base: Table,
        cuts: Mapping[str, Cut],
        stride: int,
        most_missing: float = inf,
        back: int = 0,
    ) -> None:
        """No window spans a gap of over `most_missing` steps in the times. One may start `back`
        steps before its row, among those that an earlier split has of the same sequence."""
        cuts = {name: cut for name, cut in cuts.items() if cut.source not in base.absent}
        self.base, self.parts, self.cuts, self.stride = base, base.parts, cuts, stride
        self.making = f"{base.making}/{cuts}/{stride}"
        self._limits = most_missing, back
        if self._limits != (inf, 0):
            self.making += f"/{self._limits}"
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
        self._history = History(base, sources[0]) if back and base.rows else None
        self._stored = self._history.table if self._history else base
        self._lay_out(lengths[0], steps)

    def _lay_out(self, lengths: np.ndarray, steps: int) -> None:
        """Number the windows along the runs of steps that have no gap."""
        history, (most_missing, back) = self._history, self._limits
        ends = history.ends if history else lengths.cumsum()
        origins = np.concatenate([[0], ends])[:-1]
        starts = np.maximum(origins, ends - lengths - back)
        self.with_gaps = int(np.maximum((ends - starts - steps) // self.stride + 1, 0).sum())
        """How many windows there would be if gaps did not count."""
        owners, stops = np.arange(len(ends)), ends
        if most_missing < inf:
            gaps = cast(Ragged, self._stored.read(TIME_GAPS, history.pieces if history else None))
            firsts = (history.first[:-1] if history else origins).repeat(gaps.lengths)
            at = (firsts + gaps.values[:, 0])[gaps.values[:, 1] > most_missing]
            rows = ends.searchsorted(at, "right")
            at, rows = at[at > starts[rows]], rows[at > starts[rows]]
            starts, stops = np.insert(starts, rows + 1, at), np.insert(ends, rows, at)
            owners = np.insert(owners, rows, rows)
        counts = np.maximum((stops - starts - steps) // self.stride + 1, 0)
        self._run_first, self._run_owners = np.concatenate([[0], counts.cumsum()]), owners
        self._run_shifts = starts - self._run_first[:-1] * self.stride
        if not history:  # Where a row's steps are stored is looked up later.
            self._run_shifts -= origins[owners]
        self.first = self._run_first[owners.searchsorted(np.arange(len(ends) + 1))]
        """The first window of each row of the base, then the number of windows."""
        self.rows = int(self.first[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Windows, (self.base, self.cuts, self.stride, *self._limits)

    def over(self, parts: Parts) -> Table:
        return Windows(self.base.over(parts), self.cuts, self.stride, *self._limits)

    def check_unchanged(self) -> None:
        self._stored.check_unchanged()

    def pages(self, private: bool = False) -> Pages:
        return self._stored.pages(private)

    def gather(self, name: str, rows: np.ndarray, pages: Pages) -> Values:
        if name not in self.cuts:
            return self._stored.gather(name, self.owners(rows), pages)
        steps = self.gather_spans(name, *self.spans(name, rows, pages), pages)
        return steps.values.reshape(len(rows), *self.columns[name].shape)

    def gather_spans(
        self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages
    ) -> Ragged:
        if self._history and name in self.cuts:
            return self._history.gather(self.source(name), starts, stops, pages)
        return self._stored.gather_spans(self.source(name), starts, stops, pages)

    def locate(self, name: str, rows: np.ndarray, pages: Pages) -> np.ndarray:
        return self._stored.locate(name, self.owners(rows), pages)

    def spans(self, name: str, rows: np.ndarray, pages: Pages) -> tuple[np.ndarray, np.ndarray]:
        if name not in self.cuts:
            return self._stored.spans(name, self.owners(rows), pages)
        cut, runs = self.cuts[name], self._run_first[1:].searchsorted(rows, "right")
        origins = rows * self.stride + self._run_shifts[runs]
        if not self._history:
            origins += self.base.spans(cut.source, self._run_owners[runs], pages)[0]
        return origins + cut.start, origins + cut.stop

    def load(self, names: Iterable[str], rows: np.ndarray, pages: Pages) -> None:
        names = set(names)
        # Whole sequences are quicker to plan, but from a server they may cost far more.
        by_steps = names & self.cuts.keys() if self._history or self.remote else set()
        self._stored.load(
            set(map(self.source, names - by_steps)), np.unique(self.owners(rows)), pages
        )
        for name in by_steps:
            self.load_spans(name, *self.spans(name, rows, pages), pages)

    def load_spans(self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages) -> None:
        if self._history and name in self.cuts:
            starts, stops = self._history.stored(self.source(name), starts, stops, pages)
        self._stored.load_spans(self.source(name), starts, stops, pages)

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


def forecast_windows(
    table: Table, length: int, horizon: int, stride: int, most_missing: float = 0
) -> Windows:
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
    # The labels of earlier steps, and a window with no horizon, are another split's targets.
    labelled = any(ragged[name].role in LABEL_ROLES for name in cuts if name in ragged)
    looks_back = FIRST_STEP in table.columns and table.joinable and horizon and not labelled
    most_missing = most_missing if TIME_GAPS in table.columns else inf
    windows = Windows(table, cuts, stride, most_missing, length if looks_back else 0)
    if 2 * windows.rows < windows.with_gaps:
        lost = (
            f"{windows.with_gaps - windows.rows:,} of {windows.with_gaps:,} windows would span a "
            "gap in the times, and are left out. To keep them, pass across_gaps=True, or the "
            "number of missing steps to allow. If these are no gaps, build with `time_step`."
        )
        if not windows.rows:
            raise ShardmillError(lost)
        warnings.warn(lost, stacklevel=3)
    if not windows.rows:
        raise ShardmillError(
            f"A window needs {length + horizon} steps, and the longest sequence has "
            f"{steps.max(initial=0)}{' in this split' * bool(looks_back)}. Lower `length` or "
            "`horizon`."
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
