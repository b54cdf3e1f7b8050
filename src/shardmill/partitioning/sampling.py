"""The clients of one round."""

from typing import Any

import numpy as np

from shardmill.base.checks import whole
from shardmill.partitioning.draws import stream
from shardmill.partitioning.schemes import plain


def sample_clients(
    sizes: np.ndarray, count: Any, round: Any, seed: Any, weighted: bool
) -> np.ndarray:
    """Ascending client numbers, with none twice. A larger `count` keeps those of a smaller."""
    count, round, seed = plain([count, round, seed])
    whole("`round`", round, 0)
    whole("`seed`", seed, 0, 2**64)
    if isinstance(count, float) and 0 < count <= 1:
        count = max(1, int(count * len(sizes) + 0.5))
    whole("`count`", count, 1, len(sizes))
    keys = stream(seed, f"round {round}").random_sample(len(sizes))
    if weighted:  # The first to ring of exponential clocks, which run as fast as the sizes.
        keys = -np.log1p(-keys) / sizes
    return np.sort(np.argpartition(keys, count - 1)[:count])
