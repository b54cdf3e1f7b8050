"""Chats, with `labels` on what the assistant says."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch, to_arrow
from shardmill.ingest.batch_steps import extended
from shardmill.ingest.classes import place_of
from shardmill.ingest.holdout import with_input_key
from shardmill.ingest.source import INPUT_KEY
from shardmill.ingest.units import Batches, Facts
from shardmill.readers.text.token_columns import TOKENS, ids
from shardmill.store.columns import Ragged, Traits
from shardmill.text import steps
from shardmill.text.chat_template import ChatError
from shardmill.text.spans import shorten, take
from shardmill.text.steps import INPUT_IDS, LABELS, MASK, NO_LABEL

NO_ANSWER = "rows dropped: no token of the assistant's"


@dataclass(frozen=True)
class Chats(steps.TextStep):
    """Takes one column, or the two of a preference pair."""

    @property
    def traits(self) -> dict[str, Traits]:
        traits: dict[str, Traits] = {}
        for column in self.columns:
            group, mask = (column, f"{column}_mask") if len(self.columns) > 1 else (TOKENS, MASK)
            both = ids(self.tokenizer.pad, group, mask), ids(NO_LABEL, group)
            traits |= dict(zip(self._names(column), both, strict=True))
        return traits

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        made: dict[str, Ragged] = {}
        lost, answered = np.zeros(len(batch), np.int64), np.ones(len(batch), bool)
        for column in self.columns:
            whole = self._encoded(batch, column)
            kept = np.minimum(whole[0].lengths, self.options.max_length or whole[0].lengths)
            tokens, labels = (shorten(rows, kept, self.side) for rows in whole)
            made |= dict(zip(self._names(column), (tokens, labels), strict=True))
            lost += whole[0].lengths - kept
            answered &= [(row != NO_LABEL).any() for row in labels]
        rows = np.flatnonzero(answered)
        counts[NO_ANSWER] += len(batch) - len(rows)
        steps.count_cuts(counts, lost[rows])
        made = {name: take(values, rows) for name, values in made.items()}
        for column in self.columns:
            self.count_unfit(counts, made[self._names(column)[0]])
        return extended(batch.take(to_arrow(rows)), made)

    def _names(self, column: str) -> tuple[str, str]:
        pair = len(self.columns) > 1
        return (f"{column}_ids", f"{column}_labels") if pair else (INPUT_IDS, LABELS)

    def _encoded(self, batch: pa.RecordBatch, column: str) -> tuple[Ragged, Ragged]:
        template, written = self.tokenizer.chat(), []
        for row, chat in enumerate(batch[column].to_pylist()):
            try:
                written.append(template.write(json.loads(chat)))
            except ChatError as error:
                raise ShardmillError(f"{place_of(batch, row, '', 0)} {error}") from error
        texts = [text for text, _ in written]
        encodings = template.backend.encode_batch(texts, add_special_tokens=False)
        tokens = Ragged.from_rows(np.array(row.ids, self.tokenizer.dtype) for row in encodings)
        answers = (spans for _, spans in written)
        learnt = np.concatenate(list(map(_overlaps, encodings, answers)))
        labels = np.where(learnt, tokens.values.astype(np.int32), NO_LABEL)
        return tokens, Ragged(labels, tokens.offsets)


def key_by_prompt(column: str, batches: Batches, facts: Facts) -> Batches:
    """Have `split` keep the chats with one prompt together, whatever their answers."""
    for split, batch in batches:
        prompts = pa.array(map(_prompt, batch[column].to_pylist()), pa.large_string())
        keys = with_input_key(record_batch({column: prompts}), [column])[INPUT_KEY]
        yield split, batch.append_column(INPUT_KEY, keys)


def _prompt(chat: str) -> str:
    """All that is said before the first answer to the user."""
    said, asked = [], False
    for message in json.loads(chat):
        if asked and message["role"] == "assistant":
            break
        asked |= message["role"] == "user"
        said.append(message["content"].strip())
    return "\0".join(said)


def _overlaps(encoding: Any, spans: list[tuple[int, int]]) -> np.ndarray:
    """Whether each token has a character in one of some spans, which are in order."""
    tokens = np.array(encoding.offsets, np.int64).reshape(-1, 2)
    starts, ends = np.array([(a, b) for a, b in spans if a < b], np.int64).reshape(-1, 2).T
    return np.asarray(starts.searchsorted(tokens[:, 1]) > ends.searchsorted(tokens[:, 0], "right"))
