"""What a partition looks like: sizes, the class × client table, and measures of skew."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.partitioning.apportion import Cells, require_table_fits
from shardmill.partitioning.assignment import Seats
from shardmill.partitioning.build import LEFT_OUT, MOVED, REPEATED, class_counts
from shardmill.partitioning.data import TRAIN, Data, Labels
from shardmill.partitioning.plan import PartitionPlan
from shardmill.partitioning.skews.labels import LabelNoise

MOST_LISTED_CELLS = 2_000_000
"""A larger class × client table is reported by its entries above 0."""


@dataclass(frozen=True)
class Report:
    plan: PartitionPlan
    classes: list[Any]
    cells: dict[str, Cells]
    """The class × client table of each split."""
    metrics: dict[str, Any]
    """The scalars."""

    def content(self) -> dict[str, Any]:
        """The scalars, then the lists, which `dvc metrics` passes over."""
        plan, classes = self.plan, len(self.classes)
        lists = {
            "classes": self.classes,
            "names": plan.names,
            "sizes": {split: held.sizes.tolist() for split, held in plan.splits.items()},
        }
        if classes * plan.clients <= MOST_LISTED_CELLS:
            lists["table"] = {
                split: dense(cells, classes, plan.clients).T.tolist()
                for split, cells in self.cells.items()
            }
        else:
            lists["cells"] = {
                split: [cells.classes.tolist(), cells.clients.tolist(), cells.amounts.tolist()]
                for split, cells in self.cells.items()
            }
        return self.metrics | lists

    def json(self) -> str:
        """`content`, a line for each key."""
        lines = [f" {json.dumps(key)}: {json.dumps(item)}" for key, item in self.content().items()]
        return "{\n" + ",\n".join(lines) + "\n}\n"


def measure(data: Data, plan: PartitionPlan) -> Report:
    cells = {split: split_cells(data, plan, split) for split in plan.splits}
    sizes = plan.splits[TRAIN].sizes
    hellinger, jensen_shannon = _distances(cells[TRAIN], sizes)
    figures = {
        "size_mean": sizes.mean(),
        "size_gini": _gini(sizes),
        "classes_per_client": len(cells[TRAIN].amounts) / plan.clients,
        "hellinger": hellinger.mean(),
        "jensen_shannon": jensen_shannon.mean(),
    }
    metrics = {
        "clients": plan.clients,
        "rows": {split: int(held.sizes.sum()) for split, held in plan.splits.items()},
        "rows_moved": plan.counts.get(MOVED, 0),
        "rows_left_out": sum(plan.counts.get(LEFT_OUT.format(s), 0) for s in data.tables),
        "rows_repeated": sum(plan.counts.get(REPEATED.format(s), 0) for s in data.tables),
        "size_min": int(sizes.min()),
        "size_max": int(sizes.max()),
        # Rounded, because the last bits of a logarithm differ between machines.
        **{name: round(float(figure), 5) for name, figure in figures.items()},
        "counts": plan.counts,
    }
    return Report(plan, data.classes[TRAIN].names, cells, metrics)


def split_cells(data: Data, plan: PartitionPlan, split: str) -> Cells:
    """The entries above 0 of one split's class × client table."""
    held = plan.splits[split]
    lists = held.load()
    seats = Seats.of(lists)
    cells = class_counts(Seats(seats.owners), served_labels(data, plan, split, seats), len(lists))
    if plan.features is None:
        return cells
    everyone = np.tile(np.arange(plan.clients), len(cells.amounts))
    return Cells(cells.classes.repeat(plan.clients), everyone, cells.amounts.repeat(plan.clients))


def served_labels(data: Data, plan: PartitionPlan, split: str, seats: Seats) -> Labels:
    """The class that a loader gives for each of some whole clients' seats."""
    labels = data.classes[plan.splits[split].source]
    ids = seats.pick(labels.ids)
    if split == TRAIN and (noise := LabelNoise.of(data)) and noise.column == data.label:
        ids = noise.moved(ids, noise.steps(seats))
    return Labels(ids, labels.names)


def dense(cells: Cells, classes: int, clients: int) -> np.ndarray:
    """The table as `[client, class]`."""
    require_table_fits(classes, clients, "Ask each client for its own `class_counts()`.")
    table = np.zeros((clients, classes), np.int64)
    table[cells.clients, cells.classes] = cells.amounts
    return table


def _distances(cells: Cells, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each client's Hellinger and Jensen-Shannon (base 2) distance to the pooled classes."""
    own = cells.amounts / sizes[cells.clients]
    pooled = (np.bincount(cells.classes, cells.amounts) / sizes.sum())[cells.classes]

    def per_client(terms: np.ndarray) -> np.ndarray:
        return np.bincount(cells.clients, terms, len(sizes))

    # In both sums, a class that the client lacks adds just its pooled share.
    lacking = 1 - per_client(pooled)
    middle = (own + pooled) / 2
    squares = (np.sqrt(own) - np.sqrt(pooled)) ** 2
    entropies = own * np.log2(own / middle) + pooled * np.log2(pooled / middle)
    first, second = (np.sqrt((per_client(t) + lacking).clip(0) / 2) for t in (squares, entropies))
    return first, second


def _gini(sizes: np.ndarray) -> float:
    ranks = np.arange(1.0 - len(sizes), len(sizes), 2)
    return float((ranks * np.sort(sizes)).sum() / (len(sizes) * int(sizes.sum())))
