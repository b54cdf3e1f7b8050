"""A split, or some of its rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch import from_numpy

from shardmill.api.clients import Partition, partition_dataset
from shardmill.base.checks import whole
from shardmill.base.errors import OutOfRange, ShardmillError
from shardmill.base.keys import key
from shardmill.loading import selection
from shardmill.loading.assembly.attention import NoCache
from shardmill.loading.assembly.chunks import assemble
from shardmill.loading.assembly.fields import NO_CACHE
from shardmill.loading.assembly.recipe import Recipe
from shardmill.loading.derived.mixed import MixedTable
from shardmill.loading.derived.packed import PackedTable
from shardmill.loading.loader import Loader
from shardmill.loading.rows import drawn
from shardmill.loading.settings import Settings, takes
from shardmill.loading.transfer import CPU, Transfer, single_rows
from shardmill.loading.view import View, checked_places
from shardmill.store.columns import INDEX, LABEL_FILE, SOURCE_FILE, SOURCE_LINE, Ragged
from shardmill.store.tables.joining import join_tables
from shardmill.store.tables.windows import forecast_windows

_SOURCES = {"file": SOURCE_FILE, "line": SOURCE_LINE, "label_file": LABEL_FILE}
_FEW = 24
"""Fewer rows than this are copied faster one by one than gathered."""
_LONGEST_BLOCK = 1 << 24
_MOST_MIXED = 1 << 50


class Split(View):
    """Rows of a dataset. Choosing from them copies no data, and a split pickles by path."""

    def __repr__(self) -> str:
        return f"Split({len(self):,} rows of {', '.join(self.columns)})"

    def __getitem__(self, wanted: Any) -> Any:
        """A number gives a row, a list a batch, a slice a split, and a name a column's tensor."""
        if type(wanted) is int and 0 <= wanted < self._plain_rows:
            row, values = wanted if self._rows is None else self._rows.item(wanted), {}
            for name, read in self._item_readers:
                values[name] = from_numpy(read(row))
            return values
        if isinstance(wanted, slice):
            return self.subset(wanted)
        if isinstance(wanted, str):
            recipe = Recipe(self, Settings(columns=[wanted]), CPU)
            return self._batch(recipe, np.arange(len(self)))[wanted]
        if isinstance(wanted, Integral) or getattr(wanted, "ndim", 1) == 0:
            return self.__getitems__([int(wanted)])[0]
        return self._batch(self._recipe, checked_places(wanted, len(self)))

    def __getitems__(self, wanted: Sequence[int]) -> list[dict[str, Any]]:
        """Single rows, as a stock `DataLoader` asks for them."""
        plain = self._plain_rows
        if len(wanted) < _FEW and all(type(row) is int and 0 <= row < plain for row in wanted):
            return [self[row] for row in wanted]
        places = checked_places(wanted, len(self))
        edges = np.arange(len(places) + 1)
        chunk = assemble(self._recipe, places, edges, None, self.table.pages())
        if NO_CACHE in chunk and NO_CACHE not in self.columns:
            chunk[NO_CACHE] = [[NoCache()]] * len(places)
        return single_rows(chunk)

    def __add__(self, other: "Split") -> "Split":  # type: ignore[override]
        return concat([self, other])

    @takes(Settings)
    def loader(self, settings: Settings) -> Loader:
        """A `DataLoader` of these rows. `Settings` describes the options."""
        return Loader(self, settings)

    def column(self, name: str) -> Any:
        """A column as stored: an array, a list of arrays if it is ragged, or a list of strings."""
        if name == INDEX:
            return self.indices.copy()
        if not isinstance(values := self.read(name), Ragged):
            return values
        return values.strings() if self.columns[name].kind == "string" else list(values)

    def by_index(self, indices: Any) -> "Split":
        """The rows with these values of `index`, in that order."""
        wanted = np.asarray(indices.cpu() if hasattr(indices, "cpu") else indices).reshape(-1)
        if wanted.size and wanted.dtype.kind not in "iu":
            raise ShardmillError("by_index takes whole numbers. For a mask, use subset.")
        if self.is_entire:
            places, found = wanted, (wanted >= 0) & (wanted < len(self))
        else:
            order = np.argsort(self.indices, kind="stable")
            found = np.isin(wanted, self.indices)
            places = order[self.indices.searchsorted(wanted[found], sorter=order)]
        if not found.all():
            raise OutOfRange(f"No row of this split has the index {wanted[~found][0]}.")
        return self.subset(places)

    def subsample(
        self, fraction: float, seed: int = 0, least: int = 1, stratify: bool | str = False
    ) -> "Split":
        """A random `fraction` of the rows, in stored order, and no fewer than `least` of them."""
        if not (isinstance(fraction, Real) and 0 <= float(fraction) <= 1):
            raise ShardmillError(f"fraction must lie between 0 and 1, and is {fraction!r}.")
        count = min(max(round(fraction * len(self)), whole("least", least, 0)), len(self))
        sizes, seed = np.array([count, len(self) - count]), key(whole("seed", seed, None), "parts")
        if not stratify:
            return self.subset(drawn(seed, len(self), 0, count))
        classes = selection.groups_of(self, stratify)
        return self.subset(selection.deal_rows(sizes, seed, classes) == 0)

    def random_split(
        self,
        parts: Sequence[float],
        seed: int = 0,
        stratify: bool | str = False,
        by: str | None = None,
    ) -> list["Split"]:
        """Random parts of given fractions or counts, which hold every row once.

        `stratify` gives all parts the same mix of classes, or of a named column. `by` names a
        column whose equal values stay together, so the sizes are then only near those asked for.
        Windows that overlap go in unbroken stretches, less those that would share steps with a
        smaller part.
        """
        sizes, table = selection.part_sizes(parts, len(self)), self.table
        seed = key(whole("seed", seed, None), "parts")
        if by and stratify:
            raise ShardmillError("Parts are stratified or by group. Pass one of stratify and by.")
        if not (by or stratify or table.reach):
            spans = pairwise([0, *sizes.cumsum().tolist()])
            return [self.subset(drawn(seed, len(self), *span)) for span in spans]
        if by:
            dealt = selection.deal_groups(sizes, seed, selection.groups_of(self, by))
        else:
            classes = selection.groups_of(self, stratify) if stratify else None
            dealt = selection.deal_rows(sizes, seed, classes)
            if table.reach:
                dealt = selection.in_stretches(table, self.rows, dealt, seed, classes)
        if table.reach:
            dealt = selection.without_overlap(table, self.rows, dealt)
        return [self.subset(dealt == part) for part in range(len(sizes))]

    def windows(
        self, length: int, horizon: int = 0, stride: int = 1, across_gaps: bool | int = False
    ) -> "Split":
        """Sliding windows that never cross a sequence. `target` holds the next `horizon` steps.

        None spans a gap in the times, unless `across_gaps` is True or is at least the number of
        steps that are missing there. After a split by time, a window with a horizon may start in
        an earlier split, and its target lies in this one.
        """
        if self._edits:
            raise ShardmillError("Cut windows before editing rows, not after.")
        sizes = whole("length", length, 1), whole("horizon", horizon, 0), whole("stride", stride, 1)
        missing = inf if across_gaps is True else whole("across_gaps", across_gaps or 0, 0)
        table = forecast_windows(self.table, *sizes, missing)
        rows = None if self.is_entire else table.within(self.rows)
        return Split(table, rows, _hidden=self._hidden)

    def packed(self, length: int, cut: bool = True, eos_id: int | None = None) -> "Split":
        """Blocks of `length` tokens for a language model, which hold every token once.

        Documents lie end to end, each followed once by the end-of-text token: the tokenizer's, or
        `eos_id`. With `cut=False` whole rows are fitted together instead. Rows that have their own
        `labels`, as chats do, keep them and get no token of the tokenizer's added.
        """
        length = whole("length", length, 1, _LONGEST_BLOCK)
        eos_id = None if eos_id is None else whole("eos_id", eos_id, 0, 2**63 - 1)
        return Split(PackedTable(self, length, bool(cut), eos_id))

    def partition(
        self, scheme: Any, held_out: Mapping[str, "Split"] | None = None, **options: Any
    ) -> Partition["Split"]:
        """Divide these rows among clients, as their `train`. `held_out` names further splits."""
        others = {} if held_out is None else held_out
        sound = isinstance(others, Mapping) and all(isinstance(s, Split) for s in others.values())
        if not sound or "train" in others:
            raise ShardmillError("held_out takes other splits by name, as in {'test': split}.")
        return partition_dataset({"train": self, **others}, scheme, **options)

    def sources(self, indices: Any = None) -> list[dict[str, Any]]:
        """Where the rows with these values of `index` came from: `file`, `line`, `label_file`."""
        rows = self if indices is None else self.by_index(indices)
        found = {k: rows.column(name) for k, name in _SOURCES.items() if name in self.columns}
        if not found:
            raise ShardmillError("This dataset's reader notes no files: its rows go by `index`.")
        lists = [
            values if isinstance(values, list) else values.tolist() for values in found.values()
        ]
        return [dict(zip(found, row, strict=True)) for row in zip(*lists, strict=True)]

    def by_source(self, references: Iterable[Mapping[str, Any]]) -> "Split":
        """The rows that came from these files and lines, given as `sources` gives them."""
        places: dict[tuple[Any, Any], list[int]] = {}
        for place, source in enumerate(self.sources()):
            places.setdefault((source.get("file"), source.get("line")), []).append(place)
        wanted = [(reference.get("file"), reference.get("line")) for reference in references]
        for file, line in wanted:
            if (file, line) not in places:
                raise OutOfRange(f"No row of this split came from the file {file!r}, line {line}.")
        return self.subset([place for source in wanted for place in places[source]])

    @cached_property
    def _recipe(self) -> Recipe:
        return Recipe(self, Settings(), CPU)

    @cached_property
    def _plain_rows(self) -> int:
        """How many rows can be copied straight from the map: all or none."""
        return len(self) if self._recipe.as_stored else 0

    @cached_property
    def _item_readers(self) -> list[tuple[str, Callable[[int], np.ndarray]]]:
        return [(name, self.table.item_reader(name)) for name in self._recipe.columns]

    def _batch(self, recipe: Recipe, places: np.ndarray) -> dict[str, Any]:
        chunk = assemble(recipe, places, np.array([0, len(places)]), None, self.table.pages())
        return dict(zip(chunk, next(iter(Transfer(chunk))), strict=True))


def concat(splits: Iterable[Split]) -> Split:
    """The rows of several splits, end to end, with `index` numbered anew from 0.

    They have the columns that all of the splits have, so labels only if none lacks them.
    """
    splits = list(splits)
    if not splits or not all(isinstance(split, Split) for split in splits):
        raise ShardmillError("concat takes a list of one or more splits.")
    if any(split._edits != splits[0]._edits for split in splits):
        raise ShardmillError(
            "These splits are edited in different ways, as clients with feature skew are. "
            "Give each its own loader."
        )
    table, firsts = join_tables([split.table for split in splits])
    hidden = tuple(name for split in splits for name in split._hidden)
    if all(split.is_entire for split in splits) and sum(map(len, splits)) == table.rows:
        return Split(table, None, None, splits[0]._edits, hidden)
    rows = np.concatenate([split.rows + first for split, first in zip(splits, firsts, strict=True)])
    if len(rows) == table.rows and (rows == np.arange(len(rows))).all():
        return Split(table, None, None, splits[0]._edits, hidden)
    return Split(table, rows, np.arange(len(rows)), splits[0]._edits, hidden)


def mix(
    splits: Iterable[Split], weights: Sequence[float] | None = None, rows: int | None = None
) -> Split:
    """`rows` rows from splits with the same columns, by weight in every stretch of an epoch.

    A split repeats no row before it has given them all. The column `source` is its place in the
    list. The weights are by default the splits' sizes, and `rows` the sum of those.
    """
    splits = [] if isinstance(splits, Split) else list(splits)
    if not splits or not all(isinstance(split, Split) for split in splits):
        raise ShardmillError("mix takes a list of one or more splits.")
    asked: Any = list(map(len, splits)) if weights is None else weights
    shares = np.ravel(asked).tolist()
    sound = all(isinstance(share, Real) and 0 <= float(share) < inf for share in shares)
    if not (sound and len(shares) == len(splits) and any(shares)):
        raise ShardmillError(
            f"weights needs a number for each of the {len(splits)} splits, none negative and not "
            f"all 0, and is {asked!r:.80}."
        )
    for number, (split, share) in enumerate(zip(splits, shares, strict=True)):
        if share and not len(split):
            raise ShardmillError(f"Split {number} has no rows. Leave it out, or give it weight 0.")
    rows = sum(map(len, splits)) if rows is None else whole("rows", rows, 1, _MOST_MIXED)
    return Split(MixedTable(splits, list(map(float, shares)), rows))
