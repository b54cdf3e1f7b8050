"""The passes that turn a source of text into one of ids, and what they save beside the ids."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import peekable

from shardmill.base.errors import ShardmillError
from shardmill.ingest import batch_steps
from shardmill.ingest.arrow import is_ragged
from shardmill.ingest.passes import Passes
from shardmill.ingest.side_files import SideFiles, fingerprint
from shardmill.ingest.source import LABEL, Source
from shardmill.ingest.units import Batches, Facts
from shardmill.store.columns import Traits
from shardmill.text import fitted, pretrained, streams, vectors
from shardmill.text.embedding import Embedding
from shardmill.text.generative.chats import Chats
from shardmill.text.generative.given_ids import BESIDE, GivenIds, labels_align, rename_mask
from shardmill.text.generative.targets import Targets
from shardmill.text.options import CHARACTERS, Embed, Fitted, Pretrained, Tokenizing
from shardmill.text.rewrites import Rewrites
from shardmill.text.sentences import Sentences
from shardmill.text.steps import LABELS, MASK, ragged
from shardmill.text.tags import Tags
from shardmill.text.tokenizer import TOKENIZER, Tokenizer
from shardmill.text.windows import Runs

CHAT, TARGET = "chat", "target"
"""The attributes in which a reader says that its texts are chats, and names its target."""

_EMBEDDED_BYTES = 16 << 10
"""The ids in one task of the encoder, whose output is over a thousand times their size."""


def holds_tags(source: Source, schema: pa.Schema) -> bool:
    """Whether each word has a label. The several classes of a whole row are no tags."""
    return holds_lists(schema, LABEL) and source.traits.get(LABEL, Traits()).role != "multilabel"


def holds_lists(schema: pa.Schema, name: str) -> bool:
    return name in schema.names and is_ragged(schema.field(name).type)


def holds_ids(schema: pa.Schema, name: str) -> bool:
    return holds_lists(schema, name) and pa.types.is_integer(schema.field(name).type.value_type)


@dataclass(frozen=True)
class Job:
    passes: Passes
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
    def source(self) -> Source:
        return self.passes.source

    @property
    def split_words(self) -> bool:
        """Whether the one column holds lists of words."""
        column = self.columns[0]
        return holds_lists(self.schema, column) and not holds_ids(self.schema, column)

    @property
    def targets(self) -> tuple[str, ...]:
        """The column of text that an encoder-decoder is to write, if there is one."""
        return (self.source.attributes[TARGET],) if TARGET in self.source.attributes else ()

    def tokenize(self) -> None:
        """Turn `source` into one of ids. What needs no look at all rows happens as it is read."""
        options, source = self.options, self.source
        self._check()
        vector_file = self.side_files.path(options.vectors) if options.vectors else None
        tokenizer = self._tokenizer()
        step = self._step(tokenizer)
        source.traits |= dict.fromkeys(self.columns, Traits())
        drop = () if options.keep_text or isinstance(step, GivenIds) else self.columns
        batch_steps.apply(self.passes, step, self.columns, batch_steps.TASK_BYTES, drop)
        if targets := self.targets:
            template = tokenizer.target_template()
            template.room(options.max_target_length, "max_target_length")
            labels = Targets(tokenizer, targets, options, template)
            batch_steps.apply(self.passes, labels, targets, batch_steps.TASK_BYTES)
        if options.keep_text and self.split_words:
            self.passes.change(partial(_as_text, self.columns[0]))
        source.assets[TOKENIZER] = self.scratch / TOKENIZER
        source.attributes |= {"vocab_size": tokenizer.size, "pad_id": tokenizer.pad}
        source.attributes |= {"bos_id": tokenizer.bos, "eos_id": tokenizer.eos}

        ids = {name: traits for name, traits in step.traits.items() if traits.mask}
        if options.streams:
            seen = self._in_train(partial(_count_ids, list(ids), tokenizer.size), "Counting ids")
            views = streams.fit(tokenizer, reduce(np.add, seen), ids, options, vector_file, source)
            batch_steps.apply(self.passes, views, ids, batch_steps.TASK_BYTES // 4)
        if vector_file and "word_ids" not in options.streams:
            tokens = tokenizer.tokens()
            found = vectors.read_vectors(vector_file, options.vectors_encoding, set(tokens))
            vectors.save(source, tokens, found, tokenizer.pad)
        if isinstance(self.vocabulary, Pretrained) and self.vocabulary.embed:
            encoder = self._encoder(tokenizer, self.vocabulary, tuple(ids))
            self.passes.processes = False  # One model, and torch's own threads.
            batch_steps.apply(self.passes, encoder, ids, _EMBEDDED_BYTES)

    def _check(self) -> None:
        """Refuse options that do not fit chats, targets, or ids that were made elsewhere."""
        options = vars(self.options) | vars(self.vocabulary)
        given_ids = holds_ids(self.schema, self.columns[0])
        if options["max_target_length"] and not self.targets:
            raise ShardmillError("`max_target_length` needs a `target`. Add one.")
        if given_ids and isinstance(self.vocabulary, Fitted):
            raise ShardmillError(
                f"`text` names a list of numbers in {self.columns[0]!r}. Set `tokenizer` to the "
                "Hugging Face tokenizer that made these ids, or `text` to their text's column."
            )
        chats = CHAT in self.source.attributes
        for what, present, keys in [
            ("`chat`", chats, ["window", "join", "separate", "streams", "embed"]),
            ("`target`", self.targets, ["window", "join"]),
            ("A column of ids", given_ids, ["embed"]),
        ]:
            if present and (found := [key for key in keys if options.get(key)]):
                raise ShardmillError(f"{what} takes no `{found[0]}`. Drop it.")

    def _in_train(
        self, measure: Callable[[Iterable[pa.RecordBatch]], Any], what: str
    ) -> Iterable[Any]:
        """What `measure` finds in the train rows of each unit that has some."""
        units = self.passes.survey(partial(_of_train, measure), what)
        if not (found := peekable(value for values in units for value in values)):
            raise ShardmillError(
                f"{self.side_files.input} has no train rows, and a vocabulary comes from those "
                "alone. Add a train file, or give a single file as `input`."
            )
        return found

    def _tokenizer(self) -> Tokenizer:
        name, kind, folder = self.options.tokenizer, self.vocabulary, self.scratch / TOKENIZER
        if isinstance(kind, Fitted):
            splitter = fitted.Splitter(
                name == CHARACTERS, kind.lowercase, kind.punctuation == "split"
            )
            counts = Counter[str]()
            count = partial(_count_tokens, splitter, self.columns + self.targets)
            for found in () if kind.alphabet else self._in_train(count, "Counting words"):
                counts.update(found)
            joins = len(self.columns) > 1 and not self.options.separate
            self.source.attributes[TOKENIZER] = {"name": name}
            return fitted.fit(splitter, counts, kind, joins, folder)
        model = self.side_files.model(name)
        tokenizer = pretrained.open_pretrained(model, kind.revision, self.split_words, folder)
        self.source.attributes[TOKENIZER] = _origin(model, pretrained.commit(model, kind.revision))
        return tokenizer

    def _step(self, tokenizer: Tokenizer) -> batch_steps.BatchStep:
        options, source, columns = self.options, self.source, self.columns
        if options.window:
            runs, source.encoded = Runs(tokenizer, columns, options), True
            source.classes = tokenizer.tokens() if options.tokenizer == CHARACTERS else None
            source.attributes["windows"] = runs.windows()
            return runs
        if self.rewrites:
            return Rewrites(tokenizer, columns, options)
        if source.attributes.get(CHAT):
            tokenizer.chat()
            return Chats(tokenizer, columns, options)
        if holds_ids(self.schema, columns[0]):
            return self._given_ids(tokenizer)
        template = tokenizer.template(1 if options.separate else len(columns))
        template.room(options.max_length)
        if self.split_words:
            return Tags(tokenizer, columns, options, template, holds_tags(source, self.schema))
        source.attributes["texts"] = list(columns)
        return Sentences(tokenizer, columns, options, template)

    def _given_ids(self, tokenizer: Tokenizer) -> GivenIds:
        (column,) = self.columns
        beside = tuple(BESIDE[x] for x in BESIDE if x != column and holds_ids(self.schema, x))
        check = partial(labels_align, column)
        aligned = LABELS not in beside or all(self.passes.survey(check, "Reading labels"))
        if holds_ids(self.schema, MASK):
            self.passes.change(rename_mask)
        return GivenIds(tokenizer, self.columns, self.options, beside, aligned)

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


def _of_train(measure: Callable[[Iterable[pa.RecordBatch]], Any], batches: Batches) -> list[Any]:
    train = peekable(batch for split, batch in batch_steps.gathered(batches) if split == "train")
    return [measure(train)] if train else []


def _count_tokens(
    splitter: fitted.Splitter, columns: Sequence[str], train: Iterable[pa.RecordBatch]
) -> Counter[str]:
    parts = batch_steps.sliced((("train", b) for b in train), columns, batch_steps.TASK_BYTES)
    texts = (batch[column] for _, batch in parts for column in columns)
    return splitter.count(pc.list_flatten(t) if is_ragged(t.type) else t for t in texts)


def _count_ids(columns: Sequence[str], size: int, train: Iterable[pa.RecordBatch]) -> np.ndarray:
    return streams.occurrences((ragged(b, name).values for b in train for name in columns), size)


def _as_text(column: str, batches: Batches, facts: Facts) -> Batches:
    """Shards hold no lists of words, so these get a space between them."""
    for split, batch in batches:
        texts = {column: pc.binary_join(batch[column], " ")}
        yield split, batch_steps.extended(batch, texts, [column])


def _origin(model: str | Path, commit: str | None) -> dict[str, Any]:
    return {"name": model.name} if isinstance(model, Path) else {"name": model, "revision": commit}
