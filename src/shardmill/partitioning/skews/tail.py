"""`imbalance`: drop train rows until the classes' sizes fall off exponentially."""

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning.apportion import Cells, deal
from shardmill.partitioning.chosen import Chosen
from shardmill.partitioning.data import TRAIN, Data, Labels
from shardmill.partitioning.draws import stream

DROPPED = "train rows dropped for the long tail"


def long_tail(data: Data) -> tuple[Data, np.ndarray | None]:
    """The data that a scheme divides, and the train rows that it keeps, unless those are all."""
    if (factor := data.common.imbalance) == 1:
        return data, None
    labels = data.labels()
    if len(labels.present) < 2:
        raise ShardmillError("`imbalance` needs train rows of two classes or more. Remove it.")
    ranked = labels.present[np.argsort(-labels.totals[labels.present], kind="stable")]
    sizes = labels.totals[ranked]
    if sizes[0] < factor:
        raise ShardmillError(
            f"The largest class has {sizes[0]:,} train rows, so the smallest would keep none. "
            f"Use an `imbalance` of at most {sizes[0]:,}."
        )
    # The last bits of a power differ between machines, and must not decide a whole number.
    wanted = (sizes[0] * factor ** -np.linspace(0, 1, len(sizes)) + 1e-6).astype(np.int64)
    counts = Cells(ranked, np.zeros_like(ranked), np.minimum(wanted, sizes))
    kept = np.flatnonzero(deal(labels.rows, counts, stream(data.common.seed, "imbalance")) == 0)
    thinned = Data({**data.tables, TRAIN: Chosen(data.train, kept)}, data.common, data.root)
    thinned.classes = data.classes | {TRAIN: Labels(labels.ids[kept], labels.names)}
    return thinned, kept
