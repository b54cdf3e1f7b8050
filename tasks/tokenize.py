"""The tokenize stage: a reader's text becomes ids, in Arrow files that `materialize` stores."""

from collections import Counter
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest import batch_steps as passes
from shardmill.ingest.arrow import is_ragged, is_text
from shardmill.ingest.backlog import Backlog
from shardmill.ingest.classes import LabelCensus, Numbering
from shardmill.ingest.holdout import WHOLE_ROW, with_input_key
from shardmill.ingest.side_files import SideFiles
from shardmill.ingest.source import CLASS, LABEL, Batches, Source
from shardmill.ingest.unlabelled import settle_labels
from shardmill.params.tokenize import Entry
from shardmill.readers import reader
from shardmill.readers.text import resources
from shardmill.readers.text_files import UTF8
from shardmill.readers.tokens import write_tokens
from shardmill.store.columns import Traits
from shardmill.store.staging import staged
from shardmill.text import windows
from shardmill.text.job import Job, holds_lists
from shardmill.text.options import CHARACTERS, Fitted


def run(entry: Entry, root: Path, out: Path) -> str:
    """Build one entry of the workspace at `root` into `out`, and say what was built."""
    with staged(out) as folder:
        source = tokenized(entry, root, folder.parent)
        rows = write_tokens(source, folder)
        if entry.reading.split and not rows["train"]:
            raise ShardmillError("`split` leaves no row in train. Lower its shares.")
        if source.counts[windows.TOO_SHORT] == rows.total():
            raise ShardmillError(
                f"No text of {entry.reading.input} is longer than the window. Lower `window`, or "
                "make longer texts with `join` or `whole`."
            )
    counts = [(what, count) for what, count in sorted(source.counts.items()) if count]
    parts = [f"{split}: {count:,} rows" for split, count in rows.items()]
    return "; ".join(parts + [f"{what}: {count:,}" for what, count in counts])


def tokenized(entry: Entry, root: Path, scratch: Path) -> Source:
    """The entry's rows as ids. Its tokenizer is ready; the rows are encoded as they are read."""
    path = (root / entry.reading.input).absolute()
    side_files = SideFiles(root.absolute(), path, entry.tokenizing.checksums)
    source = reader(entry.reading.reader).read(path, entry.options)
    if not entry.tokenizing.window:
        settle_labels(source, entry.reading.classes, scratch)
    columns, schema = _text_columns(source, entry)
    entry = _with_defaults(entry, source.attributes)
    _check(entry, columns, holds_lists(schema, columns[0]))
    _arrange(source, entry, columns, side_files)
    if source.traits.get(LABEL) == CLASS and not entry.tokenizing.window:
        _survey_labels(source, entry.reading.classes, holds_lists(schema, LABEL), scratch)
    options, rewrites = entry.tokenizing, entry.reading.reader == "rewrite"
    job = Job(source, schema, columns, options, entry.vocabulary, rewrites, side_files, scratch)
    job.tokenize()
    return source


def _text_columns(source: Source, entry: Entry) -> tuple[tuple[str, ...], pa.Schema]:
    """The columns to tokenize, and the schema of the rows."""
    batches = iter(passes.gathered(source.batches))
    if not (first := next(batches, None)):
        raise ShardmillError(f"{entry.reading.input} has no rows. Check `input` and `reader`.")
    source.batches, schema = chain([first], batches), first[1].schema
    fields = [field for field in schema if field.name != LABEL]
    for field in fields:
        if is_ragged(field.type) and is_text(field.type.value_type):
            return (field.name,), schema
    texts = [field.name for field in fields if is_text(field.type)]
    served = [name for name in texts if source.traits.get(name, Traits()).served]
    if not (columns := served or [name for name in texts if name == "text"]):
        raise ShardmillError(
            f"`reader: {entry.reading.reader}` finds no text in {entry.reading.input}. Move the "
            "entry to the `materialize` section."
        )
    return tuple(columns), schema


def _with_defaults(entry: Entry, attributes: dict[str, Any]) -> Entry:
    """The window and alphabet that the input declares, if the entry names none."""
    window, alphabet = attributes.pop("window", None), attributes.pop("alphabet", None)
    tokenizing, vocabulary = entry.tokenizing, entry.vocabulary
    if tokenizing.tokenizer == CHARACTERS and vocabulary == Fitted():
        vocabulary = Fitted(alphabet=alphabet)
    tokenizing = replace(tokenizing, window=tokenizing.window or window)
    return replace(entry, tokenizing=tokenizing, vocabulary=vocabulary)


def _check(entry: Entry, columns: tuple[str, ...], split_words: bool) -> None:
    """Refuse options that do not fit the rows."""
    options = entry.tokenizing
    if split_words and (options.separate or options.join):
        raise ShardmillError("Lists of words are one stream. Drop `separate` and `join`.")
    if not options.window:
        if options.stride > 1 or options.targets != "next":
            raise ShardmillError("`stride` and `targets` need a `window`. Add one.")
        return
    given = vars(options) | vars(entry.vocabulary) | vars(entry.reading) | vars(entry.options)
    for key in ("max_length", "separate", "streams", "embed", "classes", "label"):
        if given.get(key):
            raise ShardmillError(f"Windows are cut from whole texts and take no `{key}`. Drop it.")
    if len(columns) > 1 or split_words:
        raise ShardmillError("`window` needs a reader that gives one column of plain text.")


def _arrange(source: Source, entry: Entry, columns: tuple[str, ...], files: SideFiles) -> None:
    """Put the rows in their final splits, which comes before anything is fitted."""
    tokenizing, holdout = entry.tokenizing, entry.reading.split
    if tokenizing.resources:
        encoding = getattr(entry.options, "encoding", UTF8)
        found = [resources.read_resource(files.path(n), encoding) for n in tokenizing.resources]
        resources.declare(source, found)
        source.batches = resources.attach(source.batches, found)
    if tokenizing.window:  # A window's label is its next token.
        source.batches = ((s, passes.extended(b, {}, replaced=[LABEL])) for s, b in source.batches)
    if tokenizing.join:
        source.batches = windows.joined(source.batches, tokenizing.join, columns)
    # Also with no `split` here: that of `materialize` must not go by ids, which refitting changes.
    group = source.attributes.pop("split_by", None)
    key = [group] if group else columns
    source.batches = ((split, with_input_key(batch, key)) for split, batch in source.batches)
    if not holdout:
        return
    if holdout.by not in (None, WHOLE_ROW):
        source.batches = holdout.apply(source.batches)
    elif tokenizing.window:
        source.batches = windows.hold_out_ends(source.batches, holdout, columns[0], tokenizing)
    else:
        source.batches = replace(holdout, by=group or holdout.by).apply(source.batches)


def _survey_labels(source: Source, declared: Any, of_words: bool, scratch: Path) -> None:
    """Check labels against the classes. Those of words are numbered now: some tokens get none."""
    census, seen = LabelCensus(), Counter[str]()

    def checked(batches: Batches) -> Batches:
        for split, batch in batches:
            if LABEL in batch.schema.names:
                census.add(batch, LABEL, split, seen[split])
            seen[split] += len(batch)
            yield split, batch
        source.classes = source.classes if declared is None else declared
        census.number(source.classes)

    source.batches = checked(source.batches)
    if of_words:
        rows, numbering = Backlog(scratch, source.batches), census.number(source.classes)
        source.classes, source.encoded = numbering.classes, True
        source.batches = ((split, _numbered(batch, numbering)) for split, batch in rows)


def _numbered(batch: pa.RecordBatch, numbering: Numbering) -> pa.RecordBatch:
    if LABEL not in batch.schema.names:
        return batch
    return passes.extended(batch, {LABEL: numbering.encode(batch[LABEL])}, [LABEL])
