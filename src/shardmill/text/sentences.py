"""Sentences, pairs and triples: joined as the model expects, or each in its own column."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.ingest.batch_steps import extended
from shardmill.readers.text import token_columns
from shardmill.store.columns import Ragged, Traits
from shardmill.text import steps
from shardmill.text.pieces.encoder import ragged_ids
from shardmill.text.spans import shorten
from shardmill.text.steps import INPUT_IDS, TOKEN_TYPES
from shardmill.text.template import Template, share

TEXT_LENGTHS = "text_lengths"
"""The tokens that each text has in a joined row, which lets the row be taken apart."""


@dataclass(frozen=True)
class Sentences(steps.TextStep):
    template: Template
    """For one text if they are `separate`, else for all."""

    @property
    def traits(self) -> dict[str, Traits]:
        pad = self.tokenizer.pad
        if self.options.separate:
            return {
                f"{name}_ids": token_columns.ids(pad, name, f"{name}_mask") for name in self.columns
            }
        return super().traits

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        made: dict[str, Any] = {}
        lost = np.zeros(len(batch), np.int64)
        separate = self.options.separate
        for names in [(name,) for name in self.columns] if separate else [self.columns]:
            texts = [self.tokenizer.texts(batch[name]) for name in names]
            lengths = np.stack([text.lengths for text in texts], axis=1)
            kept = share(lengths, self.template.room(self.options.max_length))
            lost += (lengths - kept).sum(axis=1)
            counts["texts with no token"] += int((lengths == 0).sum())
            if self.tokenizer.own_call and len(names) <= 2:
                ids, types = self._by_own_code(self.tokenizer.own_call, [batch[n] for n in names])
            else:
                texts = [shorten(text, kept[:, n], self.side) for n, text in enumerate(texts)]
                ids, types = self.template.join(texts, self.tokenizer.dtype), None
                if len(names) > 1:
                    made[TEXT_LENGTHS] = kept.astype(np.uint32)
            self.count_unfit(counts, ids)
            made[f"{names[0]}_ids" if separate else INPUT_IDS] = ids
            if self.tokenizer.token_types and not separate:
                made[TOKEN_TYPES] = self.template.token_types(kept) if types is None else types
        steps.count_cuts(counts, lost)
        return extended(batch, made)

    def _by_own_code(self, call: Any, texts: list[pa.Array]) -> tuple[Ragged, Ragged]:
        rows = call(
            *(text.fill_null("").to_pylist() for text in texts),
            side=self.side,
            truncation=self.options.max_length is not None,
            max_length=self.options.max_length,
            return_token_type_ids=True,
        )
        return (
            ragged_ids(rows[INPUT_IDS], self.tokenizer.dtype),
            ragged_ids(rows[TOKEN_TYPES], np.dtype(np.uint8)),
        )
