"""What tells a transformers model to keep the documents of a packed row apart."""

import sys
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from shardmill.base.errors import ShardmillError
from shardmill.loading.assembly.padding import Packed

ATTENTION_KINDS = ("cache", "borders", "longest")


class NoCache(torch.Tensor):
    """`use_cache` of a single row: an empty tensor that is false, also once it is stacked.

    Collators would turn `False` into a tensor of several values, which has no truth value.
    """

    def __bool__(self) -> bool:
        return False

    def tolist(self) -> list[Any]:
        # A tokenizer's `pad` starts with this, and has no other hook. Users may still ask for it.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("transformers."):
            raise ShardmillError(
                "Packed rows need no padding, and a tokenizer's collator would add a mask that "
                "lets their documents attend to each other. Use transformers' "
                "default_data_collator, as in Trainer(…, data_collator=default_data_collator)."
            )
        return super().tolist()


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
