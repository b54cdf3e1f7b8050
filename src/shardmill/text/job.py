"""The passes that turn a source of text into one of ids, and what they save beside the ids."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest import batch_steps as passes
from shardmill.ingest.arrow import is_ragged
from shardmill.ingest.backlog import Backlog
from shardmill.ingest.side_files import SideFiles, fingerprint
from shardmill.ingest.source import LABEL, Source
from shardmill.store.columns import Traits
from shardmill.text import fitted, pretrained, streams, vectors
from shardmill.text.embedding import Embedding
from shardmill.text.options import CHARACTERS, Embed, Fitted, Pretrained, Tokenizing
from shardmill.text.rewrites import Rewrites
from shardmill.text.sentences import Sentences
from shardmill.text.tags import Tags
from shardmill.text.tokenizer import TOKENIZER, Tokenizer
from shardmill.text.windows import Runs

_EMBEDDED_BYTES = 16 << 10
"""The ids in one task of the encoder, whose output is over a thousand times their size."""


def holds_lists(schema: pa.Schema, name: str) -> bool:
    return name in schema.names and is_ragged(schema.field(name).type)


@dataclass(frozen=True)
class Job:
    source: Source
    schema: pa.Schema
    """That of the reader's rows."""
    columns: tuple[str, ...]
    """The columns of text."""
    options: Tokenizing
    vocabulary: Pretrained | Fitted
    rewrites: bool
    """Whether the rows are dialogues with rewrite tags."""
    side_files: SideFiles
    scratch: Path

    @property
    def split_words(self) -> bool:
        """Whether the one column holds lists of words."""
        return holds_lists(self.schema, self.columns[0])

    def tokenize(self) -> None:
        """Turn `source` into one of ids. What needs no look at all rows happens as it is read."""
        options, source = self.options, self.source
        vector_file = self.side_files.path(options.vectors) if options.vectors else None
        tokenizer = self._tokenizer()
        step = self._step(tokenizer)
        source.traits |= dict.fromkeys(self.columns, Traits())
        drop = () if options.keep_text else self.columns
        passes.apply(source, step, self.columns, passes.TASK_BYTES, drop)
        if options.keep_text and self.split_words:
            source.batches = ((s, _as_text(b, self.columns[0])) for s, b in source.batches)
        source.assets[TOKENIZER] = self.scratch / TOKENIZER
        source.attributes |= {"vocab_size": tokenizer.size, "pad_id": tokenizer.pad}

        ids = {name: traits for name, traits in step.traits.items() if traits.mask}
        if options.streams:
            views = streams.fit(tokenizer, self._train(), ids, options, vector_file, source)
            passes.apply(source, views, ids, passes.TASK_BYTES // 4)
        if vector_file and "word_ids" not in options.streams:
            tokens = tokenizer.tokens()
            found = vectors.read_vectors(vector_file, options.vectors_encoding, set(tokens))
            vectors.save(source, tokens, found, tokenizer.pad)
        if isinstance(self.vocabulary, Pretrained) and self.vocabulary.embed:
            encoder = self._encoder(tokenizer, self.vocabulary, tuple(ids))
            passes.apply(source, encoder, ids, _EMBEDDED_BYTES)

    def _train(self) -> Iterator[pa.RecordBatch]:
        """Read all rows now, keep them for the next pass, and give those of train."""
        rows = self.source.batches = Backlog(self.scratch, self.source.batches)
        if not any(split == "train" and len(batch) for split, batch in rows):
            raise ShardmillError(
                f"{self.side_files.input} has no train rows, and a vocabulary comes from those "
                "alone. Add a train file, or give a single file as `input`."
            )
        return (batch for split, batch in rows if split == "train" and len(batch))

    def _tokenizer(self) -> Tokenizer:
        name, kind, folder = self.options.tokenizer, self.vocabulary, self.scratch / TOKENIZER
        if isinstance(kind, Fitted):
            train = () if kind.alphabet else self._train()
            texts = (batch[column] for batch in train for column in self.columns)
            flat = map(pc.list_flatten, texts) if self.split_words else texts
            joins = len(self.columns) > 1 and not self.options.separate
            self.source.attributes[TOKENIZER] = {"name": name}
            return fitted.fit(name == CHARACTERS, flat, kind, joins, folder)
        model = self.side_files.model(name)
        tokenizer = pretrained.open_pretrained(model, kind.revision, self.split_words, folder)
        self.source.attributes[TOKENIZER] = _origin(model, pretrained.commit(model, kind.revision))
        return tokenizer

    def _step(self, tokenizer: Tokenizer) -> passes.BatchStep:
        options, source, columns = self.options, self.source, self.columns
        if options.window:
            runs, source.encoded = Runs(tokenizer, columns, options), True
            source.classes = tokenizer.tokens() if options.tokenizer == CHARACTERS else None
            source.attributes["windows"] = runs.windows()
            return runs
        if self.rewrites:
            return Rewrites(tokenizer, columns, options)
        template = tokenizer.template(1 if options.separate else len(columns))
        template.room(options.max_length)
        if self.split_words:
            return Tags(tokenizer, columns, options, template, holds_lists(self.schema, LABEL))
        source.attributes["texts"] = list(columns)
        return Sentences(tokenizer, columns, options, template)

    def _encoder(self, tokenizer: Tokenizer, kind: Pretrained, ids: tuple[str, ...]) -> Embedding:
        options = kind.embed if isinstance(kind.embed, Embed) else Embed()
        name = kind.embed if isinstance(kind.embed, str) else options.model
        revision = options.revision if name else options.revision or kind.revision
        model = self.side_files.model(name or self.options.tokenizer)
        pretrained.load("AutoConfig", model, revision)  # It must exist, and be in the cache.
        commit = pretrained.commit(model, revision)
        self.source.attributes["encoder"] = _origin(model, commit) | {"layer": options.layer}
        return Embedding(
            tokenizer,
            model,
            replace(options, revision=commit or revision),
            fingerprint(model) if isinstance(model, Path) else commit,
            ids if self.options.separate else (),
            (tokenizer.template(1), tokenizer.template(len(ids))),
        )


def _as_text(batch: pa.RecordBatch, column: str) -> pa.RecordBatch:
    """Shards hold no lists of words, so these get a space between them."""
    return passes.extended(batch, {column: pc.binary_join(batch[column], " ")}, [column])


def _origin(model: str | Path, commit: str | None) -> dict[str, Any]:
    return {"name": model.name} if isinstance(model, Path) else {"name": model, "revision": commit}
