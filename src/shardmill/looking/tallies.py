"""What adds up over a dataset's shards: classes, lengths and missing values. It needs no numba."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from shardmill.looking.meaning import Meaning
from shardmill.looking.reading import Stretch, items_of, on_all_cores, stretches
from shardmill.store.columns import size_column
from shardmill.store.files import Files


@dataclass
class Tallies:
    classes: Counter[int] = field(default_factory=Counter)
    lengths: dict[tuple[str, str], Counter[int]] = field(default_factory=dict)
    """By column and unit, how many rows have each length."""
    missing: Counter[tuple[str, int | None]] = field(default_factory=Counter)
    """By column and channel: numbers that are NaN, and rows that are empty."""

    def add(self, other: "Tallies") -> None:
        self.classes.update(other.classes)
        self.missing.update(other.missing)
        for key, counts in other.lengths.items():
            self.lengths.setdefault(key, Counter()).update(counts)


def class_counts(files: Files) -> dict[str, dict[str, int]]:
    """For each split with labels, how often each class occurs. Only the labels are read."""
    meaning = Meaning.of(files.manifest)
    name = meaning.class_column

    def scan(stretch: Stretch) -> Tallies:
        found = Tallies()
        for _, values in stretch.runs(name) if name and name in stretch.shard.values else ():
            found.classes.update(occurrences(items_of(values)))
        return found

    return named_counts(meaning, by_split(files, scan))


def by_split(files: Files, scan: Callable[[Stretch], Tallies]) -> dict[str, Tallies]:
    tallies = {split: Tallies() for split in files.manifest.splits}
    every = [stretch for split in tallies for stretch in stretches(files, split)]
    for stretch, found in zip(every, on_all_cores(files, scan, every), strict=True):
        tallies[stretch.split].add(found)
    return tallies


def named_counts(meaning: Meaning, tallies: dict[str, Tallies]) -> dict[str, dict[str, int]]:
    seen = sorted({number for found in tallies.values() for number in found.classes})
    names = meaning.classes or {number: str(number) for number in seen}
    return {
        split: {name: found.classes[number] for number, name in names.items()}
        for split, found in tallies.items()
        if found.classes
    }


def count_gaps(found: Tallies, name: str, items: np.ndarray, channels: bool) -> None:
    if items.size and np.isnan(items.min()):
        gaps = np.flatnonzero(np.isnan(items))
        if channels and items.ndim > 1:
            counts = occurrences(gaps % items.shape[-1])
            found.missing.update({(name, channel): count for channel, count in counts.items()})
        else:
            found.missing[name, None] += len(gaps)


def count_lengths(found: Tallies, stretch: Stretch, name: str, tokens: bool) -> None:
    column = stretch.files.manifest.columns[name]
    lengths = np.diff(stretch.offsets(name))
    if column.encoded:
        sizes = np.concatenate([items_of(run) for _, run in stretch.runs(size_column(name))])
        measures = {"pixels high": sizes[:, 0], "pixels wide": sizes[:, 1]}
        measures = {} if column.role == "mask" else measures | {"kB": -(-lengths // 1000)}
    else:
        units = {"features": "steps", "multilabel": "classes"}
        unit = "bytes" if column.kind == "string" else units.get(column.role, "values")
        measures = {"tokens" if tokens else unit: lengths}
        if column.group == "boxes":
            name, measures = "boxes", {"boxes": lengths}
    for unit, values in measures.items():
        found.lengths[name, unit] = Counter(occurrences(values))
    if column.kind == "string" and (empty := int(np.count_nonzero(lengths == 0))):
        found.missing[name, None] += empty


def occurrences(numbers: np.ndarray) -> dict[int, int]:
    """How often each number occurs. Negative ones mean that there is none."""
    numbers = numbers.reshape(-1)
    numbers = numbers[numbers >= 0] if numbers.min(initial=0) < 0 else numbers
    if numbers.max(initial=0) < len(numbers):
        counts = np.bincount(numbers.astype(np.intp, copy=False))
        values = np.flatnonzero(counts)
        counts = counts[values]
    else:
        values, counts = np.unique_counts(numbers)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))
