"""What tells a transformers model to keep the documents of a packed row apart."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from shardmill.loading.assembly.padding import Packed

ATTENTION_KINDS = ("cache", "borders", "longest")


class NoCache(torch.Tensor):
    """`use_cache` of a single row: an empty tensor that is false, also once it is stacked.

    Collators would turn `False` into a tensor of several values, which has no truth value.
    """

    def __bool__(self) -> bool:
        return False


def attention_values(kind: str, positions: np.ndarray, edges: np.ndarray) -> Packed | list[Any]:
    """A value for each batch of the rows that have these `position_ids`."""
    if kind == "cache":  # With its default cache, a model ignores that the positions restart.
        return [False] * (len(edges) - 1)
    batches = [positions[start:stop].ravel() for start, stop in pairwise(edges.tolist())]
    if kind == "longest":
        return [int(batch.max(initial=-1)) + 1 for batch in batches]
    borders = [np.append(np.flatnonzero(batch == 0), len(batch)) for batch in batches]
    ends = np.cumsum([0, *map(len, borders)])
    return Packed(np.concatenate(borders, dtype=np.int32), ends.tolist())
