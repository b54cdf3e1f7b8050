"""One pass over a dataset: its class counts, repeats, lengths and missing values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardmill.looking.matching import UNPAIRED, earlier
from shardmill.looking.meaning import Meaning
from shardmill.looking.reading import Row, Stretch, items_of
from shardmill.looking.tallies import (
    Tallies,
    by_split,
    count_gaps,
    count_lengths,
    named_counts,
    occurrences,
)
from shardmill.store.files import Files
from shardmill.store.tables.hashing import absorb

TRAIN = "train"
KINDS = ("leaked", "duplicates", "conflicts")

Remember = Callable[[str, Callable[[], Any]], Any]
"""Gives what a function gave for the same text before, or else calls it."""


@dataclass(frozen=True)
class Repeats:
    """The rows of one split that have the inputs of an earlier row."""

    count: int
    listed: list[tuple[Row, Row]]
    """The first of them, each with the first row that it repeats."""


@dataclass(frozen=True)
class Findings:
    files: Files
    meaning: Meaning
    tallies: dict[str, Tallies]
    repeats: dict[str, dict[str, Repeats]]
    """By each of `KINDS`, and by split."""

    def counts(self, kind: str) -> dict[str, int]:
        return {split: found.count for split, found in self.repeats[kind].items()}

    def figures(self) -> dict[str, Any]:
        """The numbers that `dvc metrics` shows."""
        manifest = self.files.manifest
        return {
            "rows": {split: manifest.rows(split) for split in manifest.splits},
            "class_counts": named_counts(self.meaning, self.tallies),
            "duplicates": sum(self.counts("duplicates").values()),
            "leaked": self.counts("leaked"),
            "conflicts": sum(self.counts("conflicts").values()),
            "counts": manifest.counts,
        }

    def warning(self) -> str:
        """A sentence on the held-out rows that are in train too, if there are any."""
        leaks = [
            f"{count:,} {'row' if count == 1 else 'rows'} of {split}"
            for split, count in self.counts("leaked").items()
            if count
        ]
        return f"Leaked: train has the inputs of {' and '.join(leaks)} too." if leaks else ""


def examine(
    files: Files, listed: int = 0, thorough: bool = False, remember: Remember | None = None
) -> Findings:
    """Count the repeats of each kind, and list up to `listed` of them for each split.

    With `thorough`, lengths and missing values are tallied too.
    """
    manifest, meaning = files.manifest, Meaning.of(files.manifest)
    labelled = {s: manifest.columns_of(s) == manifest.columns for s in manifest.splits}
    # So the first of equal rows is in train if any is, and has a label if any has.
    order = sorted(manifest.splits, key=lambda split: (split != TRAIN, not labelled[split]))
    edges = np.cumsum([0, *map(manifest.rows, order)])
    starts = dict(zip(order, edges.tolist(), strict=False))
    keys, labels = np.empty(edges[-1], np.uint64), np.empty(edges[-1], np.uint32)

    def scan(stretch: Stretch) -> Tallies:
        work = partial(_scan, stretch, meaning, thorough)
        known = meaning.inputs, meaning.labels, meaning.class_column, thorough
        key = f"{known}{stretch.signature([*meaning.inputs, *meaning.labels])}"
        start = starts[stretch.split] + stretch.start
        place = slice(start, start + stretch.shard.rows)
        keys[place], labels[place], found = remember(key, work) if remember else work()
        return found

    tallies = by_split(files, scan)
    first = earlier(keys) if meaning.inputs else np.full(len(keys), UNPAIRED)

    def row(number: int) -> Row:
        split = order[int(edges.searchsorted(number, "right")) - 1]
        return split, number - starts[split]

    def noted(chosen: np.ndarray, firsts: np.ndarray, start: int, base: int = 0) -> Repeats:
        shown = np.flatnonzero(chosen)[:listed].tolist() if listed else []
        pairs = [(row(start + n), row(base + int(firsts[n]))) for n in shown]
        return Repeats(int(np.count_nonzero(chosen)), pairs)

    repeats: dict[str, dict[str, Repeats]] = {kind: {} for kind in KINDS}
    for split in manifest.splits:
        place = slice(start := starts[split], start + manifest.rows(split))
        firsts = within = first[place]
        again = firsts != UNPAIRED
        if start and again.any():
            within = earlier(keys[place])
        repeats["duplicates"][split] = noted(within != UNPAIRED, within, start, start)
        if split != TRAIN and TRAIN in starts:
            repeats["leaked"][split] = noted(again & (firsts < edges[1]), firsts, start)
        if labelled[split]:
            again[again] = labels[place][again] != labels[firsts[again]]
            repeats["conflicts"][split] = noted(again, firsts, start)
    return Findings(files, meaning, tallies, repeats)


def _scan(
    stretch: Stretch, meaning: Meaning, thorough: bool
) -> tuple[np.ndarray, np.ndarray, Tallies]:
    """The hashes of each row's inputs and labels, and the shard's tallies."""
    keys, labels = np.zeros((2, stretch.shard.rows), np.uint64)
    found, columns = Tallies(), stretch.files.manifest.columns
    measured: set[str] = set()
    names = [*meaning.inputs, *meaning.labels, *(meaning.others if thorough else ())]
    for name in filter(stretch.shard.values.__contains__, names):
        floats = thorough and np.dtype(columns[name].dtype).kind == "f"
        if floats or name not in meaning.others:
            for place, values in stretch.runs(name):
                if name not in meaning.others:
                    absorb((keys if name in meaning.inputs else labels)[place], values)
                if name == meaning.class_column:
                    found.classes.update(occurrences(items_of(values)))
                if floats:
                    count_gaps(found, name, items_of(values), columns[name].role == "features")
        group = columns[name].group or name  # Its columns all have one length.
        if thorough and columns[name].kind != "fixed" and group not in measured:
            measured.add(group)
            count_lengths(found, stretch, name, name in meaning.tokens)
    return keys, labels.astype(np.uint32), found
