"""The tokenize stage: a reader's text becomes ids, in Arrow files that `materialize` stores."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.params.tokenize import CHARACTERS, Entry, Fitted
from shardmill.readers import reader
from shardmill.readers.arrow import is_ragged, is_text
from shardmill.readers.holdout import WHOLE_ROW, with_input_key
from shardmill.readers.source import LABEL, Source
from shardmill.readers.text_files import UTF8
from shardmill.readers.tokens import write_tokens
from shardmill.readers.unlabelled import settle_labels
from shardmill.store.columns import Traits
from shardmill.store.staging import staged
from shardmill.text import passes, resources, windows
from shardmill.text.job import Job
from shardmill.text.side_files import SideFiles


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
    key = source.attributes.get("split_by")
    entry = _with_defaults(entry, source.attributes)
    job = Job(entry, source, columns, schema, side_files, scratch)
    job.check()
    _arrange(source, entry, columns, (key,) if key else columns, side_files)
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
    """The window, alphabet and key of splits that the input declares, if the entry names none."""
    window, alphabet = attributes.pop("window", None), attributes.pop("alphabet", None)
    tokenizing, vocabulary = entry.tokenizing, entry.vocabulary
    if tokenizing.tokenizer == CHARACTERS and vocabulary == Fitted():
        vocabulary = Fitted(alphabet=alphabet)
    tokenizing = replace(tokenizing, window=tokenizing.window or window)
    reading, key = entry.reading, attributes.pop("split_by", None)
    if key and reading.split and reading.split.by in (None, WHOLE_ROW):
        reading = replace(reading, split=replace(reading.split, by=key))
    return replace(entry, reading=reading, tokenizing=tokenizing, vocabulary=vocabulary)


def _arrange(
    source: Source, entry: Entry, columns: tuple[str, ...], key: tuple[str, ...], files: SideFiles
) -> None:
    """Put the rows in their final splits, which comes before anything is fitted."""
    tokenizing, holdout = entry.tokenizing, entry.reading.split
    if tokenizing.resources:
        encoding = getattr(entry.options, "encoding", UTF8)
        found = [resources.read_resource(files.path(n), encoding) for n in tokenizing.resources]
        resources.declare(source, found)
        source.batches = resources.attach(source.batches, found)
    if tokenizing.window:
        source.batches = windows.unlabelled(source.batches)
    if tokenizing.join:
        source.batches = windows.joined(source.batches, tokenizing.join, columns)
    # Also with no `split` here: that of `materialize` must not go by ids, which refitting changes.
    source.batches = ((split, with_input_key(batch, key)) for split, batch in source.batches)
    if holdout and tokenizing.window and holdout.by in (None, WHOLE_ROW):
        source.batches = windows.hold_out_ends(
            source.batches,
            holdout,
            columns[0],
            tokenizing.window + 1,
            whole_words=tokenizing.tokenizer != CHARACTERS,
        )
    elif holdout:
        source.batches = holdout.apply(source.batches)
