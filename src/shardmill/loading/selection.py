"""Choose places in a view: at random, by class, or by weight."""

import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.loading import permutation
from shardmill.loading.view import View
from shardmill.partitioning.apportion import scatter
from shardmill.partitioning.data import last_labels, number_values
from shardmill.store.columns import CLASS_ROLES
from shardmill.store.table import Table, no_labels
from shardmill.store.tables.multilabel import class_lists, rarest


def groups_of(view: View, column: str | bool) -> np.ndarray:
    """A number from 0 for each row: that of its value in `column`, or for True of its class."""
    classes = [name for name, found in view.columns.items() if found.role in CLASS_ROLES]
    if not isinstance(column, str):
        if not classes:
            if view.table.absent:
                raise no_labels(next(iter(view.table.absent)))
            raise ShardmillError("This split has no class labels. Name a column to go by.")
        column = "label" if "label" in classes else classes[0]
    if column in classes and view.columns[column].role == "multilabel":
        lists = class_lists(view.table, column, view.rows)
        return rarest(lists, np.bincount(lists.values)) + 1
    values, found = view.read(column), view.columns[column]
    if column in classes:
        return last_labels(values) + 1
    if found.kind == "ragged" or np.prod(found.shape) != 1:
        raise ShardmillError(f"Column {column!r} has several values in a row. Name one with one.")
    return number_values(values)[0]


def row_weights(view: View, weights: Any) -> np.ndarray:
    if isinstance(weights, str):
        if weights != "balanced":
            raise ShardmillError(
                f'weights is a number for each row or "balanced", not {weights!r}.'
            )
        classes = groups_of(view, True)
        return 1 / np.bincount(classes)[classes]
    values = np.array(weights.tolist() if hasattr(weights, "cpu") else weights, np.float64)
    if values.shape != (len(view),):
        raise ShardmillError(
            f"weights needs a number for each of the {len(view):,} rows, and has the shape "
            f'{values.shape}. For equal classes pass "balanced".'
        )
    if len(values) and not (values.min() >= 0 and 0 < values.sum() < np.inf):
        raise ShardmillError("weights must be finite and not negative, and not all 0.")
    return values


def part_sizes(parts: Sequence[float], rows: int) -> np.ndarray:
    """Counts that sum to `rows`, from such counts or from fractions that sum to 1."""
    if np.ndim(parts) == 1 and all(isinstance(part, Real) and part >= 0 for part in parts):
        if all(isinstance(part, Integral) for part in parts) and sum(parts) == rows:
            return np.array(parts, np.int64)
        if abs(sum(parts) - 1) < 1e-6:
            ends = np.rint(np.cumsum(parts) / sum(parts) * rows).astype(np.int64)
            return np.diff(ends, prepend=0)
    raise ShardmillError(
        f"The parts must be fractions that sum to 1, or counts that sum to {rows:,}. "
        f"They are {parts!r}."
    )


def deal_rows(sizes: np.ndarray, seed: int, classes: np.ndarray | None) -> np.ndarray:
    """The part that each row falls to, at random and with like shares of every class."""
    rows = int(sizes.sum())
    order, seats = permutation.shuffled(seed, rows), np.repeat(np.arange(len(sizes)), sizes)
    if classes is not None:
        # Line the rows up by class, and space each part's seats evenly along the line.
        order = order[np.argsort(classes[order], kind="stable")]
        within = np.arange(rows) - (np.cumsum(sizes) - sizes)[seats]
        seats = seats[np.argsort((within + 0.5) / sizes[seats], kind="stable")]
    return scatter(seats, order)


def deal_groups(sizes: np.ndarray, seed: int, groups: np.ndarray) -> np.ndarray:
    """The part that each row falls to, when groups stay whole and each wanted part gets one."""
    counts = np.bincount(groups)
    present, wanted = np.flatnonzero(counts), np.flatnonzero(sizes)
    if len(present) < len(wanted):
        raise ShardmillError(
            f"{len(present)} groups cannot fill {len(wanted)} parts. Ask for fewer parts, or "
            "group by another column."
        )
    order = present[permutation.shuffled(seed, len(present))]
    middles = np.cumsum(counts[order]) - counts[order] / 2
    ends = middles.searchsorted(np.cumsum(sizes[wanted])) - np.arange(1, len(wanted) + 1)
    ends = np.maximum.accumulate(ends.clip(0, len(present) - len(wanted)))
    parts = np.zeros(len(counts), np.int64)
    parts[order] = np.repeat(wanted, np.diff(ends, prepend=0) + 1)
    return parts[groups]


def in_stretches(
    table: Table, rows: np.ndarray, parts: np.ndarray, seed: int, classes: np.ndarray | None
) -> np.ndarray:
    """`parts` dealt anew, so that each takes whole sequences and the least number are cut."""
    sequences = table.owners(rows)
    turns = permutation.permute(seed, int(sequences.max(initial=0)) + 1, sequences)
    classes = np.zeros_like(parts) if classes is None else classes
    return scatter(parts[np.lexsort((parts, classes))], np.lexsort((rows, turns, classes)))


def without_overlap(table: Table, rows: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """`parts`, with -1 for each window that shares a step with a smaller part."""
    parts, sizes = parts.copy(), np.bincount(parts)
    taken = np.zeros(len(rows), bool)
    for part in sorted(np.flatnonzero(sizes), key=lambda part: (sizes[part], -part)):
        parts[taken & (parts == part)] = -1
        if not (parts == part).any():
            raise ShardmillError(
                f"Each of the {sizes[part]:,} windows of part {part + 1} shares steps with another "
                "part. Ask for fewer or larger parts, or for shorter windows."
            )
        taken |= table.touching(rows[parts == part])[rows]
    if dropped := int((parts < 0).sum()):
        warnings.warn(
            f"{dropped:,} of {len(rows):,} windows are in no part: they share steps with another.",
            stacklevel=3,
        )
    return parts
