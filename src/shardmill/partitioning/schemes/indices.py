"""Row numbers from a file, such as the split that a paper published."""

from dataclasses import dataclass

import numpy as np

from shardmill.base.checks import Checked
from shardmill.base.errors import ShardmillError, suggest
from shardmill.partitioning.assignment import Assignment
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.draws import Random
from shardmill.partitioning.given_rows import checked_seats
from shardmill.partitioning.index_files import FEATURES, HELD_OUT, read_indices


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """Row numbers from a file. Splits that it lacks are dealt as `test` says."""

    file: str
    """A JSON or `.npz` file, from the workspace's root."""
    repeats: bool = False
    """Allow a row to be listed more than once, which is otherwise an error."""


def assign(data: Data, options: Options, rng: Random) -> Assignment:
    path = data.root / options.file
    lists, names = read_indices(path)
    if FEATURES in lists:
        raise ShardmillError(
            f"{path} divides features. Give its `features` to the scheme `vertical`."
        )
    clients, seats = len(lists[TRAIN]), {}
    on_repeat = None if options.repeats else "If that is meant, add `repeats: true`."
    for split, found in lists.items():
        source = TRAIN if split == HELD_OUT else split
        if source not in data.tables:
            hint = suggest(split, [*data.tables, HELD_OUT])
            raise ShardmillError(
                f"{path} lists {split!r}, and the dataset has no such split. {hint}"
            )
        seats[split] = checked_seats(found, data.tables[source].rows, f"{path}, {split}", on_repeat)
    train, held = seats.pop(TRAIN), seats.pop(HELD_OUT, None)
    if held and on_repeat and len(both := np.intersect1d(train.row_numbers(), held.row_numbers())):
        raise ShardmillError(f"{path}: row {both[0]} is in {TRAIN} and in {HELD_OUT}. {on_repeat}")
    if (sizes := train.sizes(clients)).min() < data.common.min_size:
        client = int(sizes.argmin())
        raise ShardmillError(
            f"{path}: client {names[client] if names else client!r} has {sizes[client]:,} train "
            f"rows and needs {data.common.min_size:,} (`min_size`). Remove it from the file."
        )
    return Assignment(clients, train, False, seats, held, names)
