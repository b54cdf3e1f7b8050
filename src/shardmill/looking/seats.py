"""Pair the seats of two partitions. A seat is one client's hold on one row."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import accumulate
from typing import Any, cast

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.base.keys import key, row_keys
from shardmill.looking.changes import ROWS_AT_ONCE, Version, pair_all
from shardmill.looking.comparing import Comparison
from shardmill.looking.matching import UNPAIRED
from shardmill.looking.reading import Row, stretches
from shardmill.looking.schema import name_changes
from shardmill.looking.sides import Side
from shardmill.partitioning.assignment import Seats
from shardmill.partitioning.data import TRAIN
from shardmill.partitioning.plan import ROWS, PartitionPlan
from shardmill.partitioning.skews.labels import RELABELLED, LabelNoise
from shardmill.store.table import Table
from shardmill.store.tables.windows import open_table

BySplit = dict[str, np.ndarray]


class Seated(Version):
    """A partition's seats, whose details stand for their clients."""

    def __init__(self, side: Side, plan: PartitionPlan, splits: list[str], others: int) -> None:
        self.side, self.plan = side, plan
        lists = 1 if plan.features else plan.clients  # Clients with features share their rows.
        self._ends = {split: held.sizes[:lists].cumsum() for split, held in plan.splits.items()}
        sizes = {
            split: int(self._ends[split][-1]) if split in self._ends else 0 for split in splits
        }
        super().__init__(sizes, others)
        self.contents = np.zeros(len(self.details), np.uint64)
        self._owners: BySplit = {}

    def fill(self, numbers: BySplit, edits: BySplit) -> None:
        """From each stored row's number and, in the new version, how its details have changed."""
        files, clients = self.side.files, np.array(list(map(key, self.plan.names)), np.uint64)
        for split, held in self.plan.splits.items():
            place, own, owners = self.places[split], numbers[held.source], None
            if "windows" in files.manifest.attributes:
                self.side.need(stretches(files, held.source))
                table = open_table([(files, held.source)])
                owners = self._owners[held.source] = table.owners(np.arange(table.rows))
            for part, rows in _in_parts(cast(Table, held.lists), place.stop - place.start):
                if not 0 <= rows.min() <= rows.max() < len(own if owners is None else owners):
                    raise ShardmillError(f"A partition names rows that {files.folder} lacks.")
                if owners is not None:
                    self.keys[place][part] = row_keys(1, rows - owners.searchsorted(owners[rows]))
                    rows = owners[rows]
                self.keys[place][part] ^= row_keys(2, own[rows].astype(np.int64))
                holders = self._ends[split].searchsorted(np.arange(part.start, part.stop), "right")
                self.details[place][part] = clients[holders]
                if edits:
                    self.contents[place][part] = edits[held.source][rows]
            if split == TRAIN and RELABELLED in self.plan.counts:
                noise = LabelNoise(self.plan.common, "", len(files.manifest.classes or ()))
                self.contents[place] ^= noise.steps(Seats.of(held.load())).astype(np.uint64) << 32

    def row(self, number: int) -> Row:
        """The stored row of a seat."""
        split, client, place = self._place(number)
        held = self.plan.splits[split]
        row, owners = held[client][place], self._owners.get(held.source)
        return held.source, int(row if owners is None else owners[row])

    def seat(self, number: int) -> dict[str, Any]:
        split, client, _ = self._place(number)
        return {"split": split, "client": self.plan.names[client]}

    def _place(self, number: int) -> tuple[str, int, int]:
        """The split, the client, and the place in its list, counted from the end."""
        split = next(name for name, place in self.places.items() if number < place.stop)
        number -= self.places[split].start
        client = int(self._ends[split].searchsorted(number, "right"))
        return split, client, number - int(self._ends[split][client])


def seated(
    old: Side, new: Side, plans: tuple[PartitionPlan, PartitionPlan]
) -> tuple[Seated, Seated, dict[str, Any]]:
    """The paired seats, and what has changed beside them."""
    *numbers, edits, schema = _numbered(Comparison(old, new))
    splits = list(dict.fromkeys([*plans[1].splits, *plans[0].splits]))
    total = max(sum(int(held.sizes.sum()) for held in plan.splits.values()) for plan in plans)
    before, after = Seated(old, plans[0], splits, total), Seated(new, plans[1], splits, total)
    before.fill(numbers.pop(0), {})
    after.fill(numbers.pop(), edits)
    del edits  # Pairing needs its memory.
    pair_all(before, after)
    return before, after, schema | _plan_changes(*plans)


def _in_parts(lists: Table, seats: int) -> Iterator[tuple[slice, np.ndarray]]:
    """A stored partition's row numbers, end to end, each part with its place among them."""
    for start in range(0, seats, ROWS_AT_ONCE):
        part, pages = slice(start, min(start + ROWS_AT_ONCE, seats)), lists.pages(private=True)
        yield part, lists.gather_spans(ROWS, np.array([start]), np.array([part.stop]), pages).values


def _plan_changes(old: PartitionPlan, new: PartitionPlan) -> dict[str, Any]:
    before, after = ({"scheme": p.scheme} | p.options | asdict(p.common) for p in (old, new))
    both = {name: [before.get(name), after.get(name)] for name in after | before}
    found = {
        "clients": name_changes(*(dict(enumerate(map(str, p.names))) for p in (old, new))),
        "settings": {name: values for name, values in both.items() if values[0] != values[1]},
    }
    return {what: changes for what, changes in found.items() if any(changes.values())}


def _numbered(rows: Comparison) -> tuple[BySplit, BySplit, BySplit, dict[str, Any]]:
    """For each stored row of the old and the new version, a number that only its partner shares;
    for each of the new, the bits in which its details have changed; and the other changes."""
    manifests = [version.side.files.manifest for version in (rows.old, rows.new)]
    total = sum(manifest.rows(split) for manifest in manifests for split in manifest.splits)
    numbers = np.arange(total, dtype=np.min_scalar_type(total))
    sizes = (manifest.rows(split) for manifest in manifests for split in manifest.splits)
    parts = iter(np.split(numbers, list(accumulate(sizes))))
    old, new = ({split: next(parts) for split in manifest.splits} for manifest in manifests)
    edits = {split: np.zeros(len(own), np.uint64) for split, own in new.items()}
    for before, after in rows.same:
        old[before.split][before.place] = new[after.split][after.place]
    compared = np.concatenate([numbers[:0], *(old[s.split][s.place] for s in rows.old.stretches)])
    for stretch, start in zip(rows.new.stretches, rows.new.starts, strict=False):
        sources = rows.new.partners[start : start + stretch.shard.rows]
        kept = np.flatnonzero(sources != UNPAIRED)
        new[stretch.split][stretch.start + kept] = compared[sources[kept]]
        bits = rows.old.details[sources[kept]] ^ rows.new.details[start + kept]
        edits[stretch.split][stretch.start + kept[bits != 0]] = bits[bits != 0]
    return old, new, edits, rows.schema
