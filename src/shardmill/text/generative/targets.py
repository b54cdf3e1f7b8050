"""The text that an encoder-decoder is to write, as its `labels`."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.ingest.batch_steps import extended
from shardmill.readers.text.token_columns import ids
from shardmill.store.columns import Ragged, Traits
from shardmill.text import steps
from shardmill.text.pieces.encoder import ragged_ids
from shardmill.text.spans import shorten
from shardmill.text.steps import INPUT_IDS, LABELS, NO_LABEL, TARGETS
from shardmill.text.template import Template

_LABEL = np.dtype(np.int32)


@dataclass(frozen=True)
class Targets(steps.TextStep):
    template: Template
    """That of a target, which may name another language than the source's."""

    @property
    def traits(self) -> dict[str, Traits]:
        return {LABELS: ids(NO_LABEL, TARGETS)}

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        texts, side = self._encoded(batch[self.columns[0]]), self.tokenizer.truncate
        room = self.template.room(self.options.max_target_length, "max_target_length")
        kept = np.minimum(texts.lengths, room or texts.lengths)
        counts["targets truncated"] += int((kept < texts.lengths).sum())
        counts["targets with no token"] += int((kept == 0).sum())
        labels = self.template.join([shorten(texts, kept, side)], _LABEL)
        self.count_unknown(counts, labels)
        return extended(batch, {LABELS: labels}, () if self.options.keep_text else self.columns)

    def _encoded(self, texts: pa.Array) -> Ragged:
        if call := self.tokenizer.own_call:  # As Marian's, which has a second vocabulary.
            rows = call(text_target=texts.to_pylist(), add_special_tokens=False)
            return ragged_ids(rows[INPUT_IDS], _LABEL)
        return self.tokenizer.texts(texts)
