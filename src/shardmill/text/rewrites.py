"""Dialogue rewrite tags, moved from words onto pieces."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import to_arrow
from shardmill.ingest.batch_steps import extended
from shardmill.ingest.classes import place_of
from shardmill.readers.text import token_columns
from shardmill.readers.text.rewrite import TAG_COLUMNS
from shardmill.store.columns import Ragged, Traits
from shardmill.text import steps
from shardmill.text.alignment import Alignment, align
from shardmill.text.spans import positions, side_by_side, spans
from shardmill.text.steps import INPUT_IDS, TOKEN_TYPES

_TURN_MARK = "[SEP]"
_UTTERANCE = "utterance"


class Rewrites(steps.TextStep):
    """A row is the opening token, the context and the utterance, with no closing token.

    The reader gives `action`, `rule` and `span_count` for each word of the utterance, and all the
    row's spans in order, as word positions. A split without labels has none of these.
    """

    @property
    def traits(self) -> dict[str, Traits]:
        span = replace(token_columns.ids(group=_UTTERANCE), trim="span_count")
        return {
            **super().traits,
            **dict.fromkeys(["action", "rule"], token_columns.ids(-1, _UTTERANCE)),
            **dict.fromkeys(["span_count", "utterance_index"], token_columns.ids(0, _UTTERANCE)),
            **dict.fromkeys(["span_start", "span_end"], span),
        }

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        opening = [] if self.tokenizer.start is None else [self.tokenizer.start]
        aligned = align(self.tokenizer, self._words(batch[self.columns[0]]))
        pieces = aligned.pieces
        marks = np.flatnonzero(np.asarray(pc.equal(batch[self.columns[0]].flatten(), "|")))
        first_word = marks[marks.searchsorted(aligned.first_words[1:]) - 1] + 1
        begin = aligned.first_pieces[first_word]
        utterance, context = pieces.offsets[1:] - begin, begin - pieces.offsets[:-1]
        room = (self.options.max_length or 2**31) - len(opening) - utterance
        if (room < 0).any():
            return self(self._without_long(batch, room, counts), counts)
        kept = np.minimum(context, room)
        kept_from = pieces.offsets[:-1] if self.side == "end" else begin - kept
        steps.count_cuts(counts, context - kept)
        parts = [spans(pieces.values, kept_from, kept), spans(pieces.values, begin, utterance)]
        ids = side_by_side([*opening, *parts], len(batch), self.tokenizer.dtype)
        self.count_unfit(counts, ids)

        position = np.min_scalar_type(self.options.max_length or 2**31)
        values = {}
        if "action" in batch.schema.names:
            actions = steps.ragged(batch, "action")
            words, firsts = aligned.owners(positions(begin, utterance))
            words += np.repeat(actions.offsets[:-1] - first_word, utterance)
            edges, span_counts = self._spans(batch, aligned, kept_from, kept, len(opening), counts)
            edges = edges[:, words] * firsts[:, None]
            values = {
                "action": actions.values[words],
                "rule": steps.ragged(batch, "rule").values[words] + 1,
                "span_count": np.maximum(span_counts, 1).astype(np.uint8)[words],
                "span_start": edges[0].astype(position),
                "span_end": edges[1].astype(position),
            }
        values["utterance_index"] = positions(len(opening) + kept, utterance).astype(position)
        made = {name: Ragged.from_lengths(each, utterance) for name, each in values.items()}
        if self.tokenizer.token_types:
            made[TOKEN_TYPES] = Ragged(np.zeros(len(ids.values), np.uint8), ids.offsets)
        return extended(batch, {INPUT_IDS: ids, **made}, replaced=TAG_COLUMNS)

    def _words(self, rows: pa.Array) -> pa.Array:
        """The words, with the model's own separator between turns."""
        if self.tokenizer.separator is None:
            return rows
        words, mark = rows.flatten(), self.tokenizer.tokens()[self.tokenizer.separator]
        words = pc.if_else(pc.equal(words, _TURN_MARK), pa.scalar(mark, words.type), words)
        return type(rows).from_arrays(pc.subtract(rows.offsets, rows.offsets[0]), words)

    def _spans(
        self,
        batch: pa.RecordBatch,
        aligned: Alignment,
        kept_from: np.ndarray,
        kept: np.ndarray,
        shift: int,
        counts: Counter[str],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The spans left, as [start or end, utterance word, span], and each word's count."""
        given = steps.ragged(batch, "span_count").values
        starts, ends = steps.ragged(batch, "span_start"), steps.ragged(batch, "span_end")
        row = np.repeat(np.arange(len(batch)), starts.lengths)
        base, origin = aligned.first_words[row], kept_from[row]
        first = aligned.first_pieces[base + starts.values] - origin
        last = aligned.first_pieces[base + ends.values + 1] - 1 - origin
        allowed = positions(np.zeros_like(given), given) < self.options.max_spans
        left = allowed & (first >= 0) & (last < kept[row])
        counts["spans dropped: over max_spans"] += int((~allowed).sum())
        counts["spans dropped: truncated"] += int(allowed.sum() - left.sum())

        owners = np.repeat(np.arange(len(given)), given)[left]
        remaining = np.bincount(owners, minlength=len(given))
        edges = np.zeros((2, len(given), self.options.max_spans), np.int32)
        slots = positions(np.zeros_like(remaining), remaining)
        edges[:, owners, slots] = np.stack([first[left], last[left]]) + shift
        return edges, remaining

    def _without_long(
        self, batch: pa.RecordBatch, room: np.ndarray, counts: Counter[str]
    ) -> pa.RecordBatch:
        long = np.flatnonzero(room < 0)
        if self.options.long_utterances == "refuse":
            raise ShardmillError(
                f"{place_of(batch, long[0], '', 0)}: the utterance alone is {-room[long[0]]} "
                f"tokens over `max_length: {self.options.max_length}`. Raise `max_length`, or "
                "set `long_utterances: drop`."
            )
        counts["rows dropped: utterance over max_length"] += len(long)
        return batch.take(to_arrow(np.flatnonzero(room >= 0)))
