"""An encoder's output for each token, computed once and stored by row."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.batch_steps import extended
from shardmill.ingest.classes import place_of
from shardmill.readers.text.token_columns import EMBEDDING, encoder_output
from shardmill.store.columns import Ragged, Traits
from shardmill.text import pretrained, steps
from shardmill.text.options import Embed
from shardmill.text.spans import positions
from shardmill.text.steps import INPUT_IDS, TOKEN_TYPES
from shardmill.text.template import Template
from shardmill.text.tokenizer import Tokenizer

_TOKENS_A_CALL = 4096
_one_at_a_time = Lock()  # torch uses every core for one call.


@dataclass(frozen=True)
class Embedding:
    tokenizer: Tokenizer
    model: str | Path
    options: Embed
    version: object
    """Tells this model from an earlier one of its name."""
    separate: tuple[str, ...]
    """The id columns to join for the encoder, where there is no `input_ids`."""
    templates: tuple[Template, Template]
    """For one text, and for all."""

    @property
    def traits(self) -> dict[str, Traits]:
        return {EMBEDDING: encoder_output(bool(self.separate))}

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch:
        inputs = self._inputs(batch)
        ids, limit = inputs[INPUT_IDS], self.tokenizer.limit
        lengths = ids.lengths
        if limit and len(long := np.flatnonzero(lengths > limit)):
            raise ShardmillError(
                f"{place_of(batch, long[0], '', 0)} has {lengths[long[0]]} tokens, and the "
                f"encoder takes {limit}. Set `max_length` to fit."
            )
        with _one_at_a_time:
            model = _load(self.model, self.options, self.version)
            if self.tokenizer.size > model.get_input_embeddings().num_embeddings:
                raise ShardmillError(
                    f"The model {self.model} has fewer ids than the tokenizer. Use its own."
                )
            width = self._run(model, {INPUT_IDS: np.zeros((1, 1))}).shape[-1]
            states = np.empty((len(ids.values), width), self.options.dtype)
            # Rows of one length need no padding, so a row's output is the model's own for it.
            for length in np.unique(lengths[lengths > 0]).tolist():
                starts, step = ids.offsets[:-1][lengths == length], _TOKENS_A_CALL // length + 1
                for first in range(0, len(starts), step):
                    part = starts[first : first + step]
                    places = positions(part, np.full(len(part), length)).reshape(-1, length)
                    rows = {name: column.values[places] for name, column in inputs.items()}
                    states[places] = self._run(model, rows)
        return extended(batch, {EMBEDDING: Ragged(states, ids.offsets)})

    def _inputs(self, batch: pa.RecordBatch) -> dict[str, Ragged]:
        if not self.separate:
            names = [INPUT_IDS, TOKEN_TYPES] if self.tokenizer.token_types else [INPUT_IDS]
            return {name: steps.ragged(batch, name) for name in names}
        single, joined = self.templates
        texts = [single.strip(steps.ragged(batch, name)) for name in self.separate]
        inputs = {INPUT_IDS: joined.join(texts, self.tokenizer.dtype)}
        if self.tokenizer.token_types:
            inputs[TOKEN_TYPES] = joined.token_types(np.stack([t.lengths for t in texts], axis=1))
        return inputs

    def _run(self, model: Any, rows: dict[str, np.ndarray]) -> np.ndarray:
        import torch

        tensors = {
            name: torch.from_numpy(values.astype(np.int64)).to(model.device)
            for name, values in rows.items()
        }
        mask = torch.ones_like(tensors[INPUT_IDS])
        with torch.inference_mode():
            layers = model(**tensors, attention_mask=mask, output_hidden_states=True).hidden_states
        if not -len(layers) <= self.options.layer < len(layers):
            raise ShardmillError(f"`embed.layer` must be from 0 to {len(layers) - 1}, or -1.")
        return np.asarray(layers[self.options.layer].float().cpu().numpy())


@lru_cache(maxsize=1)
def _load(name: str | Path, options: Embed, version: object) -> Any:
    model = pretrained.load("AutoModel", name, options.revision)
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    try:
        return model.to(options.device).eval()
    except (RuntimeError, AssertionError) as error:
        raise ShardmillError(f"Cannot use `embed.device: {options.device}`: {error}") from error
