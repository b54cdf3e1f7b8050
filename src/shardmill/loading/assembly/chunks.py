"""Assemble a chunk: several batches at once, in NumPy, with no work for each row in Python."""

from itertools import pairwise
from math import prod
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import DTypeLike

from shardmill.base.errors import ShardmillError
from shardmill.loading.assembly.attention import ATTENTION_KINDS, attention_values
from shardmill.loading.assembly.fillers import POSITIONS
from shardmill.loading.assembly.padding import Frame, Layout, Packed, pad, padded_length
from shardmill.loading.assembly.recipe import WIDE, Recipe
from shardmill.loading.assembly.viewing import Made, make_viewed
from shardmill.store.columns import Column, Ragged, Values
from shardmill.store.pages import Pages

Chunk = dict[str, Packed | list[Any]]
"""Texts and images of mixed sizes come as a list for each batch."""
KEYS = "/keys"
"""Where a chunk may carry the keys of each batch's rows, for its slow steps."""


def assemble(
    recipe: Recipe, places: np.ndarray, edges: np.ndarray, keys: np.ndarray | None, pages: Pages
) -> Chunk:
    """The batches between `edges` of some places in a view. `keys` decide a transform's draws."""
    rows = recipe.view.rows_at(places)
    work = _Work(recipe, rows, edges, pages, keys)
    if not recipe.plans or keys is None:
        return work.chunk(places, {})
    first, *others = make_viewed(recipe.each_view, rows, keys, pages, work.values)
    chunk = work.chunk(places, first)
    for view, made in zip(recipe.further, others, strict=True):
        own = _Work(view, rows, edges, pages, keys).chunk(places, made)
        chunk |= {slot(key, view.number): values for key, values in own.items()}
    return chunk


def slot(key: str, view: int) -> str:
    """Where a chunk has one view's values for a key. The further views follow the first."""
    return f"{key}/{view}" if view else key


class _Work:
    """The making of one chunk, which reads each column once."""

    def __init__(
        self,
        recipe: Recipe,
        rows: np.ndarray,
        edges: np.ndarray,
        pages: Pages,
        keys: np.ndarray | None,
    ) -> None:
        self._keys = keys
        self._recipe, self._rows, self._edges, self._pages = recipe, rows, edges, pages
        self.bounds: list[int] = edges.tolist()
        self._read: dict[str, Values] = {}
        self._values: dict[str, Values] = {}
        self._longest: dict[str, np.ndarray] = {}
        self._frames: dict[str, Frame] = {}

    def chunk(self, places: np.ndarray, made: Made) -> Chunk:
        """`made` are the columns that a transform has changed."""
        recipe = self._recipe
        for name, changed in made.items():
            if not isinstance(changed, list):
                self._values[name] = changed
        chunk: Chunk = {}
        for key, (kind, name) in recipe.fields.items():
            if kind == "index":
                chunk[key] = Packed(recipe.view.indices_at(places), self.bounds)
            elif kind == "lengths":
                chunk[key] = Packed(self.lengths(name), self.bounds)
            elif kind in ATTENTION_KINDS:
                values = cast(np.ndarray, self.values(name))
                chunk[key] = attention_values(kind, values, self._edges)
            elif kind == "values" and name in made:
                chunk[key] = self._transformed(name, made[name])
            elif name in recipe.photos:
                chunk[key] = self._batched(recipe.photos[name].make(self._rows, None, self._pages))
            elif recipe.columns[name].kind == "string":
                texts = cast(Ragged, self.values(name)).strings()
                chunk[key] = [texts[start:stop] for start, stop in pairwise(self.bounds)]
            else:
                chunk[key] = self.laid_out(kind, name)
        return chunk

    def values(self, name: str) -> Values:
        if name not in self._values:
            if name not in self._read:
                self._read |= self._recipe.table.gather_with(name, self._rows, self._pages)
            values = self._read.pop(name)
            if normalizer := self._recipe.normalizers.get(name):
                values = _with_items(values, normalizer.apply(_items(values)))
            self._values[name] = self._recipe.view.apply_edits(name, values, self._rows, self._keys)
        return self._values[name]

    def lengths(self, name: str) -> np.ndarray:
        if name in self._recipe.columns:
            return cast(Ragged, self.values(name)).lengths
        starts, stops = self._recipe.table.spans(name, self._rows, self._pages)
        return stops - starts

    def _transformed(
        self, name: str, made: Values | list[np.ndarray]
    ) -> Packed | list[list[torch.Tensor]]:
        recipe = self._recipe
        if not isinstance(made, Ragged):
            return self._batched(made)
        if not (recipe.following and recipe.plans[recipe.following.image].rowwise):
            return self.laid_out("values", name)
        # Slow steps may yet drop boxes, so these are padded after them.
        items, dtype = self._served_items("values", name, made.values)
        return self._batched(list(Ragged(items.astype(dtype), made.offsets)))

    def _batched(self, rows: np.ndarray | list[np.ndarray]) -> Packed | list[list[torch.Tensor]]:
        if not isinstance(rows, list):
            return Packed(rows, self.bounds)
        tensors = [torch.from_numpy(row) if isinstance(row, np.ndarray) else row for row in rows]
        return [tensors[start:stop] for start, stop in pairwise(self.bounds)]

    def laid_out(self, kind: str, name: str) -> Packed:
        """A column's values, its mask or what was observed of it, padded if it is ragged."""
        recipe, values = self._recipe, self.values(name)
        column, settings = recipe.columns[name], recipe.settings
        items, dtype = self._served_items(kind, name, _items(values))
        layout = recipe.layout
        if settings.channels_first and column.role != "ids":
            layout = "channels_first"
        if isinstance(values, Ragged):
            filler, frame = recipe.fillers[name], self._frame(name, values, layout)
            if filler.follows_ids and kind == "values":
                items = self._moved_with_ids(name, values)
            fill = filler.value if kind == "values" and name not in recipe.one_hot else 0
            if fill < 0 and np.dtype(dtype).kind == "u":
                dtype = np.int64
            kept = self._kept(column) if kind == "values" and column.trim else None
            return pad(None if kind == "mask" else items, frame, dtype, fill, kept)
        steps = None if layout == "batch_first" else recipe.fixed_steps(name)
        if not steps:
            return Packed(np.ascontiguousarray(items, dtype), self.bounds)
        offsets, widths = np.arange(len(items) + 1), np.full(len(self.bounds) - 1, steps)
        frame = Frame(offsets * steps, np.zeros_like(offsets), self._edges, widths, layout)
        return pad(items.reshape(len(items) * steps, *items.shape[2:]), frame, dtype)

    def _frame(self, name: str, values: Ragged, layout: Layout) -> Frame:
        """Where a ragged column's steps go. Its mask has the same frame."""
        if (frame := self._frames.get(name)) is None:
            recipe = self._recipe
            longest = self._longest_of(recipe.columns[name].group or name)
            widths = padded_length(self._most(longest), recipe.settings)
            shifts = np.zeros(len(longest), np.int64)
            if recipe.align == "end":
                shifts += longest - values.lengths
            if recipe.fillers[name].left:
                shifts += self._padding(longest)
            frame = self._frames[name] = Frame(values.offsets, shifts, self._edges, widths, layout)
        return frame

    def _served_items(
        self, kind: str, name: str, items: np.ndarray
    ) -> tuple[np.ndarray, DTypeLike]:
        """The items of a batch, and the type that it holds them in."""
        column = self._recipe.columns[name]
        if kind == "mask":
            return items, np.int64 if column.role == "ids" else bool
        if kind == "observed":
            return ~np.isnan(items), bool
        if sizes := self._recipe.one_hot.get(name):
            if column.role == "class":
                return items[..., None] == np.arange(sizes[0]), np.float32
            marks = np.zeros((*items.shape[:-1], sum(sizes)), np.float32)
            np.put_along_axis(marks, items + np.cumsum([0, *sizes[:-1]]), 1, -1)
            return marks, np.float32
        if column.role in WIDE:
            return items, np.int64
        if self._recipe.gaps and column.role in ("features", "target"):
            items = np.where(np.isnan(items), 0, items)
        return items, items.dtype

    def _padding(self, lengths: np.ndarray) -> np.ndarray:
        """How many steps each row lacks of its batch's width."""
        widths = padded_length(self._most(lengths), self._recipe.settings)
        return np.repeat(widths, np.diff(self._edges)) - lengths

    def _moved_with_ids(self, name: str, positions: Ragged) -> np.ndarray:
        """Positions in `input_ids`, once that has been padded on the left."""
        shifts = np.repeat(self._padding(self.lengths("input_ids")), positions.lengths)
        if (marker := POSITIONS[name]) is None:
            return positions.values + shifts
        return positions.values + shifts[:, None] * (_items(self.values(marker)) > 0)

    def _longest_of(self, group: str) -> np.ndarray:
        """Each row's longest stream in a group."""
        if group not in self._longest:
            lengths = [self.lengths(name) for name in self._recipe.groups[group]]
            if self._recipe.align == "equal" and len(self._rows) and np.ptp(lengths):
                raise ShardmillError(
                    f"align='equal' needs one length, and {self._recipe.groups[group]} have from "
                    f"{np.min(lengths)} to {np.max(lengths)} steps. Choose 'start' or 'end'."
                )
            self._longest[group] = np.max(lengths, 0) if len(lengths) > 1 else lengths[0]
        return self._longest[group]

    def _kept(self, column: Column) -> np.ndarray:
        counts = cast(Ragged, self.values(cast(str, column.trim)))
        spans = pairwise(counts.offsets[self._edges].tolist())
        most = [int(counts.values[start:stop].max(initial=1)) for start, stop in spans]
        return np.minimum(most, prod(column.shape))

    def _most(self, per_row: np.ndarray) -> np.ndarray:
        if not len(per_row):
            return np.zeros(len(self.bounds) - 1, np.int64)
        return np.maximum.reduceat(per_row, self._edges[:-1])


def _items(values: Values) -> np.ndarray:
    return values.values if isinstance(values, Ragged) else values


def _with_items(values: Values, items: np.ndarray) -> Values:
    return Ragged(items, values.offsets) if isinstance(values, Ragged) else items
