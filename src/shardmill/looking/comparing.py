"""Pair the rows of two versions of a dataset. Shards that both have are not read."""

from bisect import bisect
from collections import defaultdict, deque
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from shardmill.looking.changes import LABEL_BITS, Version, pair_all
from shardmill.looking.meaning import Meaning
from shardmill.looking.reading import Row, Stretch, items_of, on_all_cores, stretches
from shardmill.looking.schema import column_changes, name_changes, renumbering
from shardmill.looking.sides import Side
from shardmill.looking.vocabulary import VOCABULARY, tokens_of
from shardmill.store.columns import CATEGORICAL, CATEGORIES, TEXT_KEY, Ragged, Values
from shardmill.store.files import Files
from shardmill.store.manifest import Manifest
from shardmill.store.tables.hashing import absorb


class Compared(Version):
    """The rows of some shards."""

    def __init__(self, side: Side, some: dict[str, list[Stretch]], others: int) -> None:
        super().__init__({split: _rows(own) for split, own in some.items()}, others)
        self.side, self.stretches = side, [stretch for own in some.values() for stretch in own]
        self.starts = [0, *accumulate(stretch.shard.rows for stretch in self.stretches)]

    def row(self, number: int) -> Row:
        place = bisect(self.starts, number) - 1
        stretch = self.stretches[place]
        return stretch.split, stretch.start + number - self.starts[place]


class Comparison:
    """Rows are the same row if their inputs are equal. Ids count by what they name."""

    def __init__(self, old: Side, new: Side) -> None:
        self._manifests = before, after = old.files.manifest, new.files.manifest
        meanings = Meaning.of(before), Meaning.of(after)
        tokens: list[dict[int, str]] = [{}, {}]
        if before.files.get(VOCABULARY) != after.files.get(VOCABULARY):
            for side in (old, new):
                side.fetch([VOCABULARY] if VOCABULARY in side.files.manifest.files else [])
            tokens = [tokens_of(old.files), tokens_of(new.files)]
        channels = [dict(enumerate(m.attributes.get("channels") or ())) for m in self._manifests]
        values = [_categories(m) for m in self._manifests]
        found = {
            "classes": name_changes(meanings[0].classes, meanings[1].classes),
            "columns": column_changes(before.columns, after.columns),
            "channels": name_changes(*channels),
            "categories": name_changes(*(_flat(own) for own in values)),
            "vocabulary": name_changes(*tokens),
        }
        self.schema: dict[str, Any] = {what: x for what, x in found.items() if any(x.values())}
        """What has changed beside the rows."""

        self._groups = _compared_columns(*meanings, "vocabulary" in self.schema)
        names = [name for group in self._groups for name in group]
        maps = {name: [renumbering(*tokens)] for name in meanings[0].tokens}
        maps[meanings[0].class_column or ""] = [renumbering(*(x.classes for x in meanings))]
        maps[CATEGORICAL] = [renumbering(own, values[1].get(n, {})) for n, own in values[0].items()]
        self._maps = {
            name: own
            for name, own in maps.items()
            if name in names and any(ids is not None for ids in own)
        }
        """For the columns whose ids have moved, the new ones: for all values, or by channel."""

        self._akin = bool(self._groups[0]) or meanings[0].inputs == meanings[1].inputs
        """Whether any row can be in both. Versions with no input in common share none."""
        self.same: list[tuple[Stretch, Stretch]] = []
        """The shards that both versions have."""
        splits = dict.fromkeys([*after.splits, *before.splits])
        left = {s: self._unshared(old.files, new.files, s, names) for s in splits}
        total = max(sum(_rows(both[n]) for both in left.values()) for n in (0, 1))
        self.old = Compared(old, {split: both[0] for split, both in left.items()}, total)
        self.new = Compared(new, {split: both[1] for split, both in left.items()}, total)
        for version in (self.old, self.new):
            version.side.need(version.stretches)
            numbers = range(len(version.stretches))
            list(on_all_cores(version.side.files, partial(self._hash, version), numbers))
        if self._akin:
            pair_all(self.old, self.new)

    def _unshared(
        self, old: Files, new: Files, split: str, names: list[str]
    ) -> tuple[list[Stretch], list[Stretch]]:
        before, after = stretches(old, split), stretches(new, split)
        if self._maps or not self._akin:  # Equal bytes then do not mean equal rows.
            return before, after
        waiting: dict[str, deque[Stretch]] = defaultdict(deque)
        for stretch in before:
            waiting[stretch.signature(names)].append(stretch)
        fresh = []
        for stretch in after:
            if twins := waiting[stretch.signature(names)]:
                self.same.append((twins.popleft(), stretch))
            else:
                fresh.append(stretch)
        return sorted((s for own in waiting.values() for s in own), key=lambda s: s.start), fresh

    def _hash(self, version: Compared, number: int) -> None:
        stretch, place = version.stretches[number], slice(*version.starts[number : number + 2])
        labels, others = np.zeros((2, stretch.shard.rows), np.uint64)
        for names, hashes in zip(self._groups, (version.keys[place], labels, others), strict=True):
            for name in filter(stretch.shard.values.__contains__, names):
                for run, values in stretch.runs(name):
                    absorb(hashes[run], self._comparable(name, values, version is self.old))
        version.details[place] = labels & np.uint64(LABEL_BITS) | others >> np.uint64(32)

    def _comparable(self, name: str, values: Values, old: bool) -> Values:
        """With the new version's ids, and in one type for both versions."""
        columns = [each.columns[name] for each in self._manifests if name in each.columns]
        maps = self._maps.get(name)
        dtype = np.int64 if maps else _common_type([np.dtype(each.dtype) for each in columns])
        with np.errstate(over="ignore"):
            items = items_of(values).astype(dtype, copy=bool(maps))
        if maps and old:
            for ids, own in zip(maps, items.reshape(-1, len(maps)).T, strict=True):
                if ids is not None:
                    known = (own >= 0) & (own < len(ids))
                    own[known] = ids[own[known]]
        if not isinstance(values, Ragged):
            return items
        if maps and columns[0].role == "multilabel":
            items = items[np.lexsort((items, np.arange(len(values)).repeat(values.lengths)))]
        return Ragged(items, values.offsets)


def _common_type(types: list[np.dtype]) -> np.dtype:
    """A decimal that was stored in two widths is equal only in the narrower."""
    if all(dtype.kind == "f" for dtype in types):
        return min(types, key=lambda dtype: dtype.itemsize)
    return np.result_type(*types)


def _categories(manifest: Manifest) -> dict[str, dict[int, str]]:
    found = manifest.attributes.get(CATEGORIES, {})
    return {name: dict(enumerate(f"{name}={x}" for x in own)) for name, own in found.items()}


def _flat(values: dict[str, dict[int, str]]) -> dict[tuple[str, int], str]:
    return {(name, n): value for name, own in values.items() for n, value in own.items()}


def _compared_columns(
    old: Meaning, new: Meaning, other_vocabulary: bool
) -> tuple[list[str], list[str], list[str]]:
    """Those that tell rows apart, the labels, and the others that both versions have."""
    inputs = [name for name in new.inputs if name in old.inputs]
    others = [name for name in new.others if name in old.others]
    if TEXT_KEY in inputs:  # With another vocabulary, a text has other unknown words.
        inputs.remove(TEXT_KEY)
        inputs, others = [TEXT_KEY], others + ([] if other_vocabulary else inputs)
    return inputs, sorted({*old.labels, *new.labels}), others


def _rows(some: list[Stretch]) -> int:
    return sum(stretch.shard.rows for stretch in some)
