"""The passes that one `tokenize` entry makes over its rows, and what they save beside the ids."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ShardmillError
from shardmill.params.tokenize import CHARACTERS, Embed, Entry, Fitted, Pretrained
from shardmill.readers.arrow import is_ragged
from shardmill.readers.classes import LabelCensus, Numbering
from shardmill.readers.source import CLASS, LABEL, Source
from shardmill.store.columns import Traits
from shardmill.text import embedding, fitted, passes, pretrained, steps, streams, vectors
from shardmill.text.rewrites import Rewrites
from shardmill.text.sentences import Sentences
from shardmill.text.side_files import SideFiles, fingerprint
from shardmill.text.tags import Tags
from shardmill.text.tokenizer import TOKENIZER, Tokenizer
from shardmill.text.windows import Runs

_EMBEDDED_BYTES = 16 << 10
"""The ids in one task of the encoder, whose output is over a thousand times their size."""


@dataclass(frozen=True)
class Job:
    entry: Entry
    source: Source
    columns: tuple[str, ...]
    """The columns of text."""
    schema: pa.Schema
    """That of the reader's rows."""
    side_files: SideFiles
    scratch: Path

    @property
    def split_words(self) -> bool:
        """Whether the one column holds lists of words."""
        return self._holds_lists(self.columns[0])

    def _holds_lists(self, name: str) -> bool:
        return name in self.schema.names and is_ragged(self.schema.field(name).type)

    def tokenize(self) -> None:
        """Turn `source` into one of ids. What needs no look at all rows happens as it is read."""
        options, source = self.entry.tokenizing, self.source
        vector_file = self.side_files.path(options.vectors) if options.vectors else None
        self._survey_labels()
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
            train = self._replay("ids").split("train")
            views = streams.fit(tokenizer, train, ids, options, vector_file, source)
            passes.apply(source, views, ids, passes.TASK_BYTES // 4)
        if vector_file and "word_ids" not in options.streams:
            tokens = tokenizer.tokens()
            found = vectors.read_vectors(vector_file, options.vectors_encoding, set(tokens))
            vectors.save(source, tokens, found, tokenizer.pad)
        if isinstance(self.entry.vocabulary, Pretrained) and self.entry.vocabulary.embed:
            encoder = self._encoder(tokenizer, self.entry.vocabulary, tuple(ids))
            passes.apply(source, encoder, ids, _EMBEDDED_BYTES)

    def check(self) -> None:
        """Refuse options that do not fit the rows."""
        options = self.entry.tokenizing
        if self.split_words and (options.separate or options.join):
            raise ShardmillError("Lists of words are one stream. Drop `separate` and `join`.")
        if not options.window:
            if options.stride > 1 or options.targets != "next":
                raise ShardmillError("`stride` and `targets` need a `window`. Add one.")
            return
        others = {key: getattr(options, key) for key in ("max_length", "separate", "streams")}
        others |= {
            "embed": getattr(self.entry.vocabulary, "embed", None),
            "classes": self.entry.reading.classes,
            "label": getattr(self.entry.options, "label", None),
        }
        for key in filter(others.get, others):
            raise ShardmillError(f"Windows are cut from whole texts and take no `{key}`. Drop it.")
        if len(self.columns) > 1 or self.split_words:
            raise ShardmillError("`window` needs a reader that gives one column of plain text.")

    def _replay(self, name: str, train: bool = True) -> passes.Replay:
        """Read all rows now, and keep them for another pass."""
        if not isinstance(self.source.batches, passes.Replay):
            self.source.batches = passes.Replay(self.source.batches, self.scratch / name)
        if train and "train" not in self.source.batches:
            raise ShardmillError(
                f"{self.entry.reading.input} has no train rows, and a vocabulary comes from "
                "those alone. Add a train file, or give a single file as `input`."
            )
        return self.source.batches

    def _survey_labels(self) -> None:
        """Check labels against the classes. Tags are numbered now, as some tokens get none."""
        source, census, declared = self.source, LabelCensus(), self.entry.reading.classes

        def see(batch: pa.RecordBatch, split: str, before: int) -> None:
            if LABEL in batch.schema.names:
                census.add(batch, LABEL, split, before)

        def checked(batches: passes.Batches) -> passes.Batches:
            yield from passes.watched(batches, see)
            source.classes = source.classes if declared is None else declared
            census.number(source.classes)

        if source.traits.get(LABEL) != CLASS or self.entry.tokenizing.window:
            return
        source.batches = checked(source.batches)
        if self._holds_lists(LABEL):
            rows = self._replay("tagged", train=False)
            numbering = census.number(source.classes)
            source.classes, source.encoded = numbering.classes, True
            source.batches = ((split, _numbered(batch, numbering)) for split, batch in rows)

    def _tokenizer(self) -> Tokenizer:
        name, kind = self.entry.tokenizing.tokenizer, self.entry.vocabulary
        folder = self.scratch / TOKENIZER
        if isinstance(kind, Fitted):
            splitter = fitted.Splitter(
                name == CHARACTERS, kind.lowercase, kind.punctuation == "split"
            )
            train = () if kind.alphabet else self._replay("text").split("train")
            texts = (batch[column] for batch in train for column in self.columns)
            joins = len(self.columns) > 1 and not self.entry.tokenizing.separate
            self.source.attributes[TOKENIZER] = {"name": name}
            flat = map(pc.list_flatten, texts) if self.split_words else texts
            return fitted.fit(splitter, flat, kind, joins, folder)
        model = self.side_files.model(name)
        tokenizer = pretrained.open_pretrained(model, kind.revision, self.split_words, folder)
        self.source.attributes[TOKENIZER] = _origin(model, pretrained.commit(model, kind.revision))
        return tokenizer

    def _step(self, tokenizer: Tokenizer) -> steps.Step:
        options, source, column = self.entry.tokenizing, self.source, self.columns[0]
        limit = options.max_length, options.truncate or tokenizer.truncate
        if options.window:
            runs, source.encoded = Runs(tokenizer, column, options.window), True
            characters = options.tokenizer == CHARACTERS
            source.classes = tokenizer.tokens() if characters else None
            shifted = options.targets == "shifted"
            source.attributes["windows"] = runs.windows(options.stride, shifted, characters)
            return runs
        if self.entry.reading.reader == "rewrite":
            drop = options.long_utterances == "drop"
            return Rewrites(tokenizer, column, *limit, options.max_spans, drop)
        template = tokenizer.template(1 if options.separate else len(self.columns))
        template.room(options.max_length)
        if self.split_words:
            return Tags(tokenizer, column, template, *limit, self._holds_lists(LABEL))
        source.attributes["texts"] = list(self.columns)
        return Sentences(tokenizer, self.columns, options.separate, template, *limit)

    def _encoder(self, tokenizer: Tokenizer, kind: Pretrained, ids: tuple[str, ...]) -> steps.Step:
        options = kind.embed if isinstance(kind.embed, Embed) else Embed()
        if isinstance(kind.embed, str):
            options = Embed(model=kind.embed)
        if not options.model:
            name = self.entry.tokenizing.tokenizer
            options = replace(options, model=name, revision=options.revision or kind.revision)
        model = self.side_files.model(str(options.model))
        commit = embedding.model_commit(model, options)
        self.source.attributes["encoder"] = _origin(model, commit) | {"layer": options.layer}
        return embedding.Embedding(
            tokenizer,
            model,
            replace(options, revision=commit or options.revision),
            fingerprint(model) if isinstance(model, Path) else commit,
            ids if self.entry.tokenizing.separate else (),
            (tokenizer.template(1), tokenizer.template(len(ids))),
        )


def _numbered(batch: pa.RecordBatch, numbering: Numbering) -> pa.RecordBatch:
    if LABEL not in batch.schema.names:
        return batch
    return steps.extended(batch, {LABEL: numbering.encode(batch[LABEL])}, [LABEL])


def _as_text(batch: pa.RecordBatch, column: str) -> pa.RecordBatch:
    """Shards hold no lists of words, so these get a space between them."""
    return steps.extended(batch, {column: pc.binary_join(batch[column], " ")}, [column])


def _origin(model: str | Path, commit: str | None) -> dict[str, Any]:
    return {"name": model.name} if isinstance(model, Path) else {"name": model, "revision": commit}
