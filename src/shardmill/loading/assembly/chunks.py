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
from shardmill.loading.assembly.padding import Frame, Packed, pad, padded_length
from shardmill.loading.assembly.recipe import Recipe
from shardmill.store.columns import Column, Ragged, Values
from shardmill.store.pages import Pages

Chunk = dict[str, Packed | list[Any]]
"""Texts and images of mixed sizes come as a list for each batch."""


def assemble(
    recipe: Recipe, places: np.ndarray, edges: np.ndarray, keys: np.ndarray | None, pages: Pages
) -> Chunk:
    """The batches between `edges` of some places in a view. `keys` decide a transform's draws."""
    work = _Work(recipe, recipe.view.rows_at(places), edges, pages)
    chunk: Chunk = {}
    for key, (kind, name) in recipe.fields.items():
        if kind == "index":
            chunk[key] = Packed(recipe.view.indices_at(places), work.bounds)
        elif kind == "lengths":
            chunk[key] = Packed(work.lengths(name), work.bounds)
        elif kind in ATTENTION_KINDS:
            chunk[key] = attention_values(kind, cast(np.ndarray, work.values(name)), edges)
        elif name in recipe.photos:
            chunk[key] = work.decoded(name, keys)
        elif name in recipe.plans and keys is not None:
            chunk[key] = Packed(work.transformed(name, keys), work.bounds)
        elif recipe.columns[name].kind == "string":
            texts = cast(Ragged, work.values(name)).strings()
            chunk[key] = [texts[start:stop] for start, stop in pairwise(work.bounds)]
        else:
            chunk[key] = work.laid_out(kind, name)
    return chunk


class _Work:
    """The making of one chunk, which reads each column once."""

    def __init__(self, recipe: Recipe, rows: np.ndarray, edges: np.ndarray, pages: Pages) -> None:
        self._recipe, self._rows, self._edges, self._pages = recipe, rows, edges, pages
        self.bounds: list[int] = edges.tolist()
        self._read: dict[str, Values] = {}
        self._values: dict[str, Values] = {}
        self._longest: dict[str, np.ndarray] = {}

    def values(self, name: str) -> Values:
        if name not in self._values:
            if name not in self._read:
                self._read |= self._recipe.table.gather_with(name, self._rows, self._pages)
            values = self._read.pop(name)
            if normalizer := self._recipe.normalizers.get(name):
                values = _with_items(values, normalizer.apply(_items(values)))
            self._values[name] = self._recipe.view.apply_edits(name, values, self._rows)
        return self._values[name]

    def lengths(self, name: str) -> np.ndarray:
        if name in self._recipe.columns:
            return cast(Ragged, self.values(name)).lengths
        starts, stops = self._recipe.table.spans(name, self._rows, self._pages)
        return stops - starts

    def decoded(self, name: str, keys: np.ndarray | None) -> Packed | list[list[torch.Tensor]]:
        images = self._recipe.photos[name].make(self._rows, keys, self._pages)
        if not isinstance(images, list):
            return Packed(images, self.bounds)
        tensors = list(map(torch.from_numpy, images))
        return [tensors[start:stop] for start, stop in pairwise(self.bounds)]

    def transformed(self, name: str, keys: np.ndarray) -> np.ndarray:
        if self._recipe.view.is_edited(name):
            self._values[name] = images = np.ascontiguousarray(self.values(name))
            addresses = images.ctypes.data + np.arange(len(images)) * images[:1].nbytes
        else:
            addresses = self._recipe.table.locate(name, self._rows, self._pages)
        return self._recipe.plans[name].host(addresses, keys)

    def laid_out(self, kind: str, name: str) -> Packed:
        """A column's values, its mask or what was observed of it, padded if it is ragged."""
        recipe, values = self._recipe, self.values(name)
        column, settings = recipe.columns[name], recipe.settings
        items, dtype = self._served_items(kind, column, _items(values))
        layout = recipe.layout
        if settings.channels_first and column.role != "ids":
            layout = "channels_first"
        if isinstance(values, Ragged):
            longest = self._longest_of(column.group or name)
            widths = padded_length(self._most(longest), settings)
            shifts = longest - values.lengths if recipe.align == "end" else np.zeros_like(longest)
            filler = recipe.fillers[name]
            if filler.left:
                shifts += self._padding(longest)
            if filler.follows_ids and kind == "values":
                items = self._moved_with_ids(name, values)
            one_hot = column.role == "class" and settings.one_hot
            fill = filler.value if kind == "values" and not one_hot else 0
            if fill < 0 and np.dtype(dtype).kind == "u":
                dtype = np.int64
            kept = self._kept(column) if kind == "values" and column.trim else None
            frame = Frame(values.offsets, shifts, self._edges, widths, layout)
            return pad(None if kind == "mask" else items, frame, dtype, fill, kept)
        steps = None if layout == "batch_first" else recipe.fixed_steps(name)
        if not steps:
            return Packed(np.ascontiguousarray(items, dtype), self.bounds)
        offsets, widths = np.arange(len(items) + 1), np.full(len(self.bounds) - 1, steps)
        frame = Frame(offsets * steps, np.zeros_like(offsets), self._edges, widths, layout)
        return pad(items.reshape(len(items) * steps, *items.shape[2:]), frame, dtype)

    def _served_items(
        self, kind: str, column: Column, items: np.ndarray
    ) -> tuple[np.ndarray, DTypeLike]:
        """The items of a batch, and the type that it holds them in."""
        if kind == "mask":
            return items, np.int64 if column.role == "ids" else bool
        if kind == "observed":
            return ~np.isnan(items), bool
        if column.role == "class" and self._recipe.settings.one_hot:
            classes = np.arange(len(self._recipe.table.manifest.classes or ()))
            return items[..., None] == classes, np.float32
        if column.role in ("class", "ids"):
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
