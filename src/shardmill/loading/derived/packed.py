"""A table whose rows are blocks of one length, filled with documents at load time."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.base.jit import kernel
from shardmill.loading.assembly.fillers import NO_LABEL
from shardmill.loading.derived.ending import IDS, lacking_end, shared_end
from shardmill.loading.derived.layouts import Documents, EndToEnd, Fitted, Layout
from shardmill.loading.view import View
from shardmill.store.buffers import allocate
from shardmill.store.columns import Column, Values
from shardmill.store.pages import Pages
from shardmill.store.table import PACKED, PACKED_COLUMNS, READ_BYTES, Fill, Table

LABELS = "labels"


class _Pieces(NamedTuple):
    """The parts of documents that make up some blocks."""

    spans: dict[str, tuple[np.ndarray, np.ndarray]]
    ended: np.ndarray
    """Whether the end-of-text token is put after each."""
    edges: np.ndarray
    """Each block's first piece, then the number of pieces."""


class PackedTable(Table):
    """Positions restart at each piece of a document and at the padding, where nothing is learnt."""

    joinable = False

    def __init__(self, view: View, length: int, cut: bool, end: int | None) -> None:
        self._arguments, self._length = (view, length, cut, end), length
        self._base, self.parts = view.table, view.table.parts
        self._stored = _token_columns(view)
        if end is None and LABELS not in self._stored:  # A chat's template has closed its turns.
            end = shared_end(view)
        self._documents = Documents(view, lacking_end(view, end))
        self._end, self._pad = end or 0, view.columns[IDS].pad
        self._layout: Layout = (EndToEnd if cut and len(view) else Fitted)(self._documents, length)
        self.rows = self._layout.blocks
        held = sum(np.dtype(view.columns[name].dtype).itemsize for name in self._stored)
        self.swelling = 3 * 8 / held
        self.making = f"/packed/{view.fingerprint}/{self._stored}/{length}/{cut}/{end}"
        column = Column(
            kind="fixed", dtype="int64", shape=(length,), role="ids", served=True, group=PACKED
        )
        self.columns = dict.fromkeys(PACKED_COLUMNS, column)

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedTable, self._arguments

    def pages(self, private: bool = False) -> Pages:
        return self._base.pages(private)

    def check_unchanged(self) -> None:
        self._base.check_unchanged()

    def gather(self, name: str, rows: np.ndarray, pages: Pages) -> Values:
        return self.gather_with(name, rows, pages)[name]

    def gather_with(self, name: str, rows: np.ndarray, pages: Pages) -> dict[str, Values]:
        out = [allocate((len(rows), self._length), np.int64) for _ in self.columns]
        self.filler(rows, np.arange(len(rows)), pages)(0, *out)
        return dict(zip(self.columns, out, strict=True))

    def filler(self, rows: np.ndarray, seats: np.ndarray, pages: Pages) -> Fill:
        spans, ended, edges = self._pieces(rows, pages)
        read = {name: self._base.gather_spans(name, *span, pages) for name, span in spans.items()}
        ids, labels = read[IDS], read.get(LABELS, read[IDS])
        pieces = ids.values, labels.values, ids.offsets, ended, edges
        return partial(_fill, *pieces, self._end, self._pad, seats)

    def load(self, names: Iterable[str], rows: np.ndarray, pages: Pages) -> None:
        for first in range(0, len(rows), 4096):
            for name, span in self._pieces(rows[first : first + 4096], pages).spans.items():
                self._base.load_spans(name, *span, pages)

    def size(self, name: str) -> int:
        return self.rows * self._length * 8

    @cached_property
    def row_bytes(self) -> float:
        """With the other rows' bytes that are read along, where the documents are scattered."""
        view, own = self._documents.view, self._length * len(self._stored)
        own *= np.dtype(view.columns[IDS].dtype).itemsize
        if not self.rows:
            return own
        first, last = view.rows_at(np.array([0, len(view) - 1])).tolist()
        share = max(abs(last - first) + 1, len(view)) / self._base.rows
        around = sum(map(self._base.size, self._stored)) * share
        return min(around / self.rows, own + len(view) * READ_BYTES / self.rows)

    @cached_property
    def block_edges(self) -> np.ndarray:
        firsts = self._layout.neighbourhoods(max(int(READ_BYTES / self.row_bytes), 1))
        return np.append(firsts, self.rows)

    def _pieces(self, rows: np.ndarray, pages: Pages) -> _Pieces:
        places, edges, skips = self._layout.contents(rows)
        documents, view = self._documents.view.rows_at(places), self._documents.view
        spans = {name: self._base.spans(name, documents, pages) for name in self._stored}
        lengths = spans[IDS][1] - spans[IDS][0]
        if LABELS in spans and (spans[LABELS][1] - spans[LABELS][0] != lengths).any():
            raise _unaligned(view)
        added = self._documents.added(places)
        kept, lows, highs, ended, edges = _clip(lengths, added, edges, skips, self._length)
        firsts = {name: starts[kept] for name, (starts, _) in spans.items()}
        return _Pieces({name: (at + lows, at + highs) for name, at in firsts.items()}, ended, edges)


def _token_columns(view: View) -> list[str]:
    """The stored columns that blocks are made of: the ids, and their labels if they have any."""
    columns, table = view.columns, view.table
    ids = columns.get(IDS)
    if not ids or ids.kind != "ragged" or ids.shape or np.dtype(ids.dtype).kind not in "iu":
        raise ShardmillError(
            f"Packing needs a list of token ids in each row's {IDS!r}. These rows of "
            f"{table.files.folder} have other columns, or are windows or packed already. Build "
            "them with a `tokenize` entry that has no `window` or `separate`."
        )
    names = [IDS]
    labels = columns.get(LABELS)
    if labels and ids.served and not labels.served:  # The input's own column, such as its topics.
        labels = None
    if labels and labels.kind == "ragged" and not labels.shape:
        names.append(LABELS)
        rows = view.rows_at(np.arange(min(len(view), 256)))
        if (
            labels.group == "targets"
            or (table.lengths(IDS, rows) != table.lengths(LABELS, rows)).any()
        ):
            raise _unaligned(view)
    if any(map(view.is_edited, names)):
        raise ShardmillError("Rows whose tokens are edited cannot be packed. Edit with `map`.")
    return names


def _unaligned(view: View) -> ShardmillError:
    return ShardmillError(
        f"The `labels` of {view.table.files.folder} are not one for each token, as with a "
        "`target`, so these rows cannot be packed. Load them with max_tokens, which pads little."
    )


@kernel
def _clip(
    lengths: np.ndarray, added: np.ndarray, edges: np.ndarray, skips: np.ndarray, room: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The documents that reach into blocks, the span of each there, and the rest of `_Pieces`."""
    kept, lows, highs = np.empty_like(lengths), np.empty_like(lengths), np.empty_like(lengths)
    ended, firsts, count = np.empty_like(added), np.zeros_like(edges), 0
    for block in range(len(skips)):
        start = -skips[block]
        for document in range(edges[block], edges[block + 1]):
            whole = lengths[document] + added[document]
            low, high = max(-start, 0), min(room - start, whole)
            if low < high:
                kept[count], lows[count], highs[count] = document, low, min(high, lengths[document])
                ended[count] = high > lengths[document]
                count += 1
            start += whole
        firsts[block + 1] = count
    return kept[:count], lows[:count], highs[:count], ended[:count], firsts


@kernel
def _fill(
    ids: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    ended: np.ndarray,
    edges: np.ndarray,
    end: int,
    pad: int,
    seats: np.ndarray,
    first: int,
    all_ids: np.ndarray,
    all_labels: np.ndarray,
    all_positions: np.ndarray,
) -> None:
    """Indices are unsigned, so that the loops need no check for negative ones and vectorise."""
    for block in range(np.searchsorted(seats, first), np.searchsorted(seats, first + len(all_ids))):
        row = seats[block] - first
        own_ids, own_labels, positions = all_ids[row], all_labels[row], all_positions[row]
        at = 0
        for piece in range(edges[block], edges[block + 1]):
            count = offsets[piece + 1] - offsets[piece]
            to, origin = np.uint64(at), np.uint64(offsets[piece])
            for i in range(np.uint64(count)):
                own_ids[to + i], own_labels[to + i] = ids[origin + i], labels[origin + i]
                positions[to + i] = i
            if ended[piece]:
                own_ids[at + count] = own_labels[at + count] = end
                positions[at + count] = count
                count += 1
            own_labels[at] = NO_LABEL  # It would be predicted from the document before.
            at += count
        for i in range(at, len(own_ids)):
            own_ids[i], own_labels[i], positions[i] = pad, NO_LABEL, i - at
