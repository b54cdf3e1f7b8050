"""A table whose rows are drawn from several views, by weight."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from math import prod
from threading import local
from typing import Any, Self, cast

import numpy as np

from shardmill.loading.derived.agreeing import shared_columns
from shardmill.loading.derived.weave import Weave
from shardmill.loading.rows import MOST_MARKS, Spread
from shardmill.loading.view import View
from shardmill.store import gather
from shardmill.store.buffers import allocate
from shardmill.store.columns import Column, Ragged, Values
from shardmill.store.pages import Pages
from shardmill.store.table import READ_BYTES, Fill, Table

SOURCE = "source"


class Strand:
    """One source's draws: laps of all its rows, then as many as are lacking, from across them."""

    def __init__(self, view: View, draws: int) -> None:
        self.view, self.draws = view, draws
        rest = draws % len(view) if draws else 0
        self.in_laps = draws - rest
        self.rest = view.subset(Spread(len(view), rest) if rest else slice(0))

    def rows(self, draws: np.ndarray) -> np.ndarray:
        """The rows of the view's table."""
        rows = self.view.rows_at(draws % max(len(self.view), 1))
        if (late := draws >= self.in_laps).any():
            rows[late] = self.rest.rows_at(draws[late] - self.in_laps)
        return rows


class _Pages(Pages):
    """Those of each source, and edited rows that have been located."""

    def __init__(self, each: list[Pages], shares: Callable[[], list[float]]) -> None:
        self.each, self._shares = each, shares
        self.edited = local()

    def start(self, earlier: Self) -> None:
        for pages, others in zip(self.each, earlier.each, strict=True):
            pages.start(others)

    def expect(self, size: float) -> None:
        for pages, share in zip(self.each, self._shares(), strict=True):
            pages.expect(size * share)

    def borrow(self, other: Self) -> None:
        for pages, others in zip(self.each, other.each, strict=True):
            pages.borrow(others)


class MixedTable(Table):
    """The sources' spans are kept apart by giving each its own range of numbers."""

    joinable = False

    def __init__(self, views: Sequence[View], weights: Sequence[float], rows: int) -> None:
        self._arguments, self.rows = (views, weights, rows), rows
        self.weave = Weave(weights)
        self.strands = [Strand(view, self.weave.count(n, rows)) for n, view in enumerate(views)]
        self._tables = [view.table for view in views]
        self.parts = [part for table in self._tables for part in table.parts]
        self.columns = shared_columns(views) | {SOURCE: Column(kind="fixed", dtype="int64")}
        self.cuts = {name: cut for name, cut in views[0].table.cuts.items() if name in self.columns}
        self.making = f"/mixed/{[view.fingerprint for view in views]}/{weights}/{rows}"
        self._range = max(table.span_limit for table in self._tables)
        self.span_limit = self._range * len(views)
        if not any(view.is_edited(name) for view in views for name in self.columns):
            self.swelling = min(table.swelling for table in self._tables)

    def __reduce__(self) -> tuple[Any, ...]:
        return MixedTable, self._arguments

    def pages(self, private: bool = False) -> Pages:
        return _Pages([table.pages(private) for table in self._tables], self._shares)

    def check_unchanged(self) -> None:
        for table in self._tables:
            table.check_unchanged()

    def gather(self, name: str, rows: np.ndarray, pages: Pages) -> Values:
        return self.gather_with(name, rows, pages)[name]

    def gather_with(self, name: str, rows: np.ndarray, pages: Pages) -> dict[str, Values]:
        found: list[tuple[np.ndarray, dict[str, Values]]] = []
        for source, where, own, own_pages in self._dealt(rows, pages):
            view = self.strands[source].view
            if name == SOURCE:
                found.append((where, {name: np.full(len(own), source)}))
            else:
                read = view.table.gather_with(name, own, own_pages).items()
                found.append((where, {n: view.apply_edits(n, values, own) for n, values in read}))
        names = (
            [n for n in self.columns if all(n in made for _, made in found)] if found else [name]
        )
        return {n: self._merged(n, [(where, made[n]) for where, made in found]) for n in names}

    def filler(self, rows: np.ndarray, seats: np.ndarray, pages: Pages) -> Fill:
        fills = [
            self._tables[source].filler(own, seats[where], own_pages)
            for source, where, own, own_pages in self._dealt(rows, pages)
        ]

        def fill(first: int, *out: np.ndarray) -> None:
            for own in fills:
                own(first, *out)

        return fill

    def locate(self, name: str, rows: np.ndarray, pages: Pages) -> np.ndarray:
        if any(strand.view.is_edited(name) for strand in self.strands):
            values = cast(np.ndarray, self.gather(name, rows, pages))
            setattr(cast(_Pages, pages).edited, name, values)  # Until this thread's next chunk.
            return values.ctypes.data + np.arange(len(values)) * values[:1].nbytes
        addresses = np.empty_like(rows)
        for source, where, own, own_pages in self._dealt(rows, pages):
            addresses[where] = self._tables[source].locate(name, own, own_pages)
        return addresses

    def spans(self, name: str, rows: np.ndarray, pages: Pages) -> tuple[np.ndarray, np.ndarray]:
        starts, stops = np.empty_like(rows), np.empty_like(rows)
        for source, where, own, own_pages in self._dealt(rows, pages):
            low, high = self._tables[source].spans(name, own, own_pages)
            starts[where], stops[where] = low + source * self._range, high + source * self._range
        return starts, stops

    def gather_spans(
        self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages
    ) -> Ragged:
        parts = self._dealt_spans(starts, stops, pages)
        found = [(where, table.gather_spans(name, *own)) for table, where, own in parts]
        return self._merged_spans(name, found)

    def load(self, names: Iterable[str], rows: np.ndarray, pages: Pages) -> None:
        names = [name for name in names if name != SOURCE]
        for source, _, own, own_pages in self._dealt(rows, pages):
            self._tables[source].load(names, own, own_pages)

    def load_spans(self, name: str, starts: np.ndarray, stops: np.ndarray, pages: Pages) -> None:
        for table, _, own in self._dealt_spans(starts, stops, pages):
            table.load_spans(name, *own)

    def touching(self, rows: np.ndarray) -> np.ndarray:
        """A source's row may come several times, and its windows may overlap."""
        own = {at: self.strands[at].rows(draws) for at, _, draws in self.weave.deal(rows)}
        touched = np.zeros(self.rows, bool)
        for at, where, draws in self.weave.deal(np.arange(self.rows)):
            if at in own:
                touched[where] = self._tables[at].touching(own[at])[self.strands[at].rows(draws)]
        return touched

    def size(self, name: str) -> int:
        if name == SOURCE:
            return 8 * self.rows
        return int(self._summed(lambda table: table.size(name) / max(table.rows, 1)))

    @cached_property
    def row_bytes(self) -> float:
        return self._summed(lambda table: table.row_bytes) / self.rows

    @cached_property
    def block_edges(self) -> np.ndarray:
        step = max(int(READ_BYTES / max(self.row_bytes, 1)), self.rows // MOST_MARKS, 1)
        return np.append(np.arange(0, self.rows, step), self.rows)

    def _shares(self) -> list[float]:
        """Each source's share of the bytes that an epoch reads."""
        total = max(self.row_bytes * self.rows, 1)
        return [strand.view.table.row_bytes * strand.draws / total for strand in self.strands]

    def _summed(self, per_row: Callable[[Table], float]) -> float:
        return sum(per_row(strand.view.table) * strand.draws for strand in self.strands)

    def _dealt(
        self, rows: np.ndarray, pages: Pages
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, Pages]]:
        """Each source of some rows, where it stands among them, and its own rows and pages."""
        for source, where, draws in self.weave.deal(rows):
            yield source, where, self.strands[source].rows(draws), cast(_Pages, pages).each[source]

    def _dealt_spans(
        self, starts: np.ndarray, stops: np.ndarray, pages: Pages
    ) -> Iterator[tuple[Table, np.ndarray, tuple[np.ndarray, np.ndarray, Pages]]]:
        sources = starts // self._range
        for source in np.unique(sources).tolist():
            where, first = np.flatnonzero(sources == source), source * self._range
            own = starts[where] - first, stops[where] - first, cast(_Pages, pages).each[source]
            yield self._tables[source], where, own

    def _merged(self, name: str, parts: Sequence[tuple[np.ndarray, Any]]) -> Values:
        column = self.columns[name]
        if column.kind != "fixed":
            return self._merged_spans(name, parts)
        out = allocate((sum(len(where) for where, _ in parts), *column.shape), column.dtype)
        for where, values in parts:
            out[where] = values
        return out

    def _merged_spans(self, name: str, parts: Sequence[tuple[np.ndarray, Ragged]]) -> Ragged:
        column = self.columns[name]
        shape = parts[0][1].values.shape[1:] if parts else column.shape
        rows = sum(len(where) for where, _ in parts)
        items = [np.ascontiguousarray(part.values, column.dtype) for _, part in parts]
        first = np.cumsum([0, *map(len, items)])
        starts, stops = np.empty(rows, np.int64), np.empty(rows, np.int64)
        for (where, part), before in zip(parts, first, strict=False):
            starts[where], stops[where] = part.offsets[:-1] + before, part.offsets[1:] + before
        out = allocate((int(first[-1]), *shape), column.dtype)
        if len(out):
            addresses, size = np.array([a.ctypes.data for a in items]), prod(shape) * out.itemsize
            gather.copy_spans(first, addresses, size, starts, stops, out.ravel().view(np.uint8))
        return Ragged.from_lengths(out, stops - starts)
