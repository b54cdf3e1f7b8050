"""What the steps that turn a batch of text into a batch of ids have in common."""

from collections import Counter
from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa

from shardmill.ingest.arrow import from_arrow
from shardmill.readers.text.token_columns import ids
from shardmill.store.columns import Ragged, Traits
from shardmill.text.options import Tokenizing
from shardmill.text.tokenizer import Tokenizer

INPUT_IDS, TOKEN_TYPES, MASK = "input_ids", "token_type_ids", "attention_mask"
LABELS = "labels"
TARGETS = "targets"
"""The group of `labels` that are not aligned with `input_ids`."""
NO_LABEL = -100
"""What `torch.nn.CrossEntropyLoss` ignores."""


@dataclass(frozen=True)
class TextStep:
    tokenizer: Tokenizer
    columns: tuple[str, ...]
    """Those of text. Most steps take one."""
    options: Tokenizing

    @property
    def traits(self) -> dict[str, Traits]:
        """Those of a model's inputs."""
        types = {TOKEN_TYPES: ids()} if self.tokenizer.token_types else {}
        return {INPUT_IDS: ids(self.tokenizer.pad, mask=MASK), **types}

    @property
    def side(self) -> str:
        """The side that a long text loses."""
        return self.options.truncate or self.tokenizer.truncate

    def count_unknown(self, counts: Counter[str], rows: Ragged) -> None:
        # GPT-2 has no unknown token, and names its end of text as one.
        if (unknown := self.tokenizer.unknown) not in (None, self.tokenizer.separator):
            counts["unknown tokens"] += int(np.count_nonzero(rows.values == unknown))

    def count_unfit(self, counts: Counter[str], rows: Ragged) -> None:
        """Note the finished rows that the model cannot take, and the tokens that it lacks."""
        self.count_unknown(counts, rows)
        if limit := self.tokenizer.limit:
            over = int(np.count_nonzero(rows.lengths > limit))
            counts[f"rows over the model's {limit} tokens: set max_length"] += over


def count_cuts(counts: Counter[str], lost: np.ndarray) -> None:
    """Note the tokens that each row has lost."""
    counts["rows truncated"] += int((lost > 0).sum())
    counts["tokens truncated"] += int(lost.sum())


def ragged(batch: pa.RecordBatch, name: str) -> Ragged:
    return cast(Ragged, from_arrow(batch[name]))
