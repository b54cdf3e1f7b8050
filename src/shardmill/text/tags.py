"""A label for each word, as in named-entity tagging."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.batch_steps import extended
from shardmill.ingest.classes import place_of
from shardmill.ingest.source import LABEL
from shardmill.readers.text.token_columns import TOKENS
from shardmill.store.columns import Ragged, Traits
from shardmill.text import steps
from shardmill.text.alignment import Alignment, align
from shardmill.text.spans import shorten
from shardmill.text.steps import INPUT_IDS, NO_LABEL, TOKEN_TYPES
from shardmill.text.template import Template, share


@dataclass(frozen=True)
class Tags(steps.TextStep):
    """Each word's label goes on its first piece. Other tokens get none."""

    template: Template
    tagged: bool
    """Whether words have labels. If not, a row may have one."""

    @property
    def traits(self) -> dict[str, Traits]:
        tags = Traits(role="class", served=True, pad=NO_LABEL, group=TOKENS)
        return {
            **super().traits,
            **({LABEL: tags} if self.tagged else {}),
            "word_index": Traits(role="ids", pad=-1, group=TOKENS),
        }

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        aligned = align(self.tokenizer, batch[self.columns[0]])
        pieces, template = aligned.pieces, self.template
        kept = share(pieces.lengths[:, None], template.room(self.options.max_length))
        places = shorten(
            Ragged(np.arange(len(pieces.values)), pieces.offsets), kept[:, 0], self.side
        )
        words, firsts = aligned.owners(places.values)
        steps.count_cuts(counts, pieces.lengths - places.lengths)

        def framed(values: np.ndarray, dtype: np.dtype, filler: int | None = None) -> Ragged:
            return template.join([Ragged(values, places.offsets)], dtype, filler)

        within = words - np.repeat(aligned.first_words[:-1], places.lengths)
        made: dict[str, Any] = {
            INPUT_IDS: framed(pieces.values[places.values], self.tokenizer.dtype),
            "word_index": framed(within, np.dtype(np.int32), -1),
        }
        if tagged := self.tagged and LABEL in batch.schema.names:
            labels = np.where(firsts, self._tags(batch, aligned)[words], NO_LABEL)
            made[LABEL] = framed(labels, np.dtype(np.int32), NO_LABEL)
            counts["word labels truncated"] += int(aligned.first_words[-1] - firsts.sum())
        self.count_unfit(counts, made[INPUT_IDS])
        if self.tokenizer.token_types:
            made[TOKEN_TYPES] = template.token_types(kept)
        return extended(batch, made, replaced=[LABEL] if tagged else [])

    def _tags(self, batch: pa.RecordBatch, aligned: Alignment) -> np.ndarray:
        tags, sizes = steps.ragged(batch, LABEL), np.diff(aligned.first_words)
        if (uneven := tags.lengths != sizes).any():
            row = int(uneven.argmax())
            raise ShardmillError(
                f"{place_of(batch, row, '', 0)} has {tags.lengths[row]} labels for {sizes[row]} "
                "words. Give each word one."
            )
        return tags.values
