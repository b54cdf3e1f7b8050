"""Take a fraction of each client's train rows, for validation or for the next client."""

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning import stable
from shardmill.partitioning.apportion import NOBODY, apportion_runs, group
from shardmill.partitioning.assignment import Seats
from shardmill.partitioning.data import TRAIN, Data, Labels
from shardmill.partitioning.draws import Random, shuffle_runs, stream
from shardmill.store.columns import Ragged


def validation(
    data: Data, seats: Seats, clients: int, counts: dict[str, int]
) -> tuple[Seats, Seats]:
    """The train and the validation seats. No train row has data of a validation row."""
    common, sizes = data.common, seats.sizes(clients)
    wanted = np.minimum(_part(sizes, common.validation), sizes - common.min_size)
    if data.train.cuts:
        # Neighbouring windows share steps, so random ones would leave nothing to train on.
        mine = group(seats.owners, clients)
        from_end = np.repeat(mine.offsets[1:], sizes) - np.arange(len(mine.values))
        chosen = np.sort(mine.values[from_end <= np.repeat(wanted, sizes)])
    elif common.stable:
        spare = sizes - common.min_size
        chosen = stable.share_of(data, seats, common.validation, spare, "validation")
    else:
        chosen = _sample(data, seats, wanted, stream(common.seed, "validation"))
    held = seats.only(chosen)
    touched = seats.pick(data.train.touching(held.row_numbers()))
    train = seats.only((seats.owners != NOBODY) & ~touched)
    dropped = sizes.sum() - len(chosen) - len(train.owners)
    counts["train rows dropped: they share data with held-out rows"] = dropped
    if (left := train.sizes(clients)).min() < common.min_size:
        raise ShardmillError(
            f"Client {left.argmin()} keeps {left.min():,} train rows that share no data with the "
            f"held-out rows, and needs {common.min_size:,}. Lower `validation` or `clients`."
        )
    return train, held


def overlap(data: Data, seats: Seats, clients: int) -> Seats:
    """The seats that each client copies to the next; the last copies to the first."""
    common, sizes = data.common, seats.sizes(clients)
    if common.stable:
        chosen = stable.share_of(data, seats, common.overlap, sizes, "overlap")
    else:
        chosen = _sample(data, seats, _part(sizes, common.overlap), stream(common.seed, "overlap"))
    shared = seats.only(chosen)
    return Seats((shared.owners + 1) % clients, shared.rows)


def _part(sizes: np.ndarray, fraction: float) -> np.ndarray:
    return np.asarray(np.floor(sizes * fraction + 0.5), np.int64)


def _sample(data: Data, seats: Seats, wanted: np.ndarray, rng: Random) -> np.ndarray:
    """`wanted[i]` random seats of each client, with the client's mix of classes."""
    labels = data.classes[TRAIN]
    by_class = shuffle_runs(Labels(seats.pick(labels.ids), labels.names).rows, rng).values
    mine = group(seats.owners[by_class], len(wanted))
    taken = apportion_runs(wanted, Ragged(np.ones(len(mine.values)), mine.offsets), rng)
    return np.sort(by_class[mine.values[taken > 0]])
