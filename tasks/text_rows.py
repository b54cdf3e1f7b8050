"""A `tokenize` entry's rows, from its reader to their ids."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ragged, is_text
from shardmill.ingest.batch_steps import extended, gathered
from shardmill.ingest.building import Site
from shardmill.ingest.holdout import WHOLE_ROW, Holdout, key_by, with_input_key
from shardmill.ingest.labels import Labels, note_labels, settled_labels, without_labels
from shardmill.ingest.own.code import forget
from shardmill.ingest.passes import Passes
from shardmill.ingest.side_files import SideFiles
from shardmill.ingest.source import INPUT_KEY, LABEL, Source
from shardmill.ingest.strata import hold_out
from shardmill.ingest.units import Batches, Facts
from shardmill.params.tokenize import Entry
from shardmill.readers.text import resources
from shardmill.readers.text_files import UTF8
from shardmill.store.columns import TEXT_KEY, Traits
from shardmill.tabular.by_time import hold_out_latest
from shardmill.tasks.reading import drop_repeats, opened
from shardmill.text import windows
from shardmill.text.generative.chats import key_by_prompt
from shardmill.text.generative.given_ids import key_by_unpadded
from shardmill.text.job import CHAT, Job, holds_ids, holds_lists, holds_tags
from shardmill.text.options import CHARACTERS, Fitted
from shardmill.text.steps import MASK


def tokenized(entry: Entry, root: Path, site: Site, later: Holdout | None = None) -> Passes:
    """The entry's rows as ids. `later` is the hold-out of the entry that stores them."""
    path = (root / entry.reading.input).absolute()
    side_files = SideFiles(root.absolute(), path, entry.tokenizing.checksums)
    passes = opened(entry.reading, entry.options, root, site)
    source, schema = passes.source, passes.schema()
    source.infer = None  # Tokenizing says what is served.
    forget()  # Any steps have run on the first rows, and will again.
    if schema is None:
        check = "`steps`" if entry.reading.steps else "`input` and `reader`"
        raise ShardmillError(f"{entry.reading.input} has no rows. Check {check}.")
    columns = _text_columns(source, schema, entry)
    entry = _with_defaults(entry, source.attributes)
    _check(entry, columns, holds_lists(schema, columns[0]))
    # A window's label is its next token.
    passes.change(_unlabelled if entry.tokenizing.window else note_labels(source))
    padded = holds_ids(schema, columns[0]) and holds_ids(schema, MASK)
    if padded and (entry.reading.split or later):
        passes.change(partial(key_by_unpadded, columns[0]))
    _arrange(passes, entry, columns, side_files, later)
    if source.has_raw_classes and holds_tags(source, schema) and not entry.tokenizing.window:
        _number_tags(passes)
    options, rewrites = entry.tokenizing, entry.reading.reader == "rewrite"
    job = Job(
        passes, schema, columns, options, entry.vocabulary, rewrites, side_files, site.scratch
    )
    job.tokenize()
    if later and later.by == WHOLE_ROW:  # The rows that `materialize` reads have ids.
        hold_out(passes, later)
    return passes


def _text_columns(source: Source, schema: pa.Schema, entry: Entry) -> tuple[str, ...]:
    fields = [field for field in schema if field.name != LABEL]
    for field in fields:
        ids = entry.reading.reader == "table" and source.traits.get(field.name, Traits()).served
        if is_ragged(field.type) and (ids or is_text(field.type.value_type)):
            return (field.name,)
    texts = [field.name for field in fields if is_text(field.type)]
    served = [name for name in texts if source.traits.get(name, Traits()).served]
    if not (columns := served or [name for name in texts if name == "text"]):
        raise ShardmillError(
            f"`reader: {entry.reading.reader}` finds no text in {entry.reading.input}. Move the "
            "entry to the `materialize` section."
        )
    return tuple(columns)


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


def _arrange(
    passes: Passes, entry: Entry, columns: tuple[str, ...], files: SideFiles, later: Holdout | None
) -> None:
    """Put the rows in their final splits, which comes before anything is fitted."""
    tokenizing, holdout = entry.tokenizing, entry.reading.split
    if tokenizing.resources:
        encoding = getattr(entry.options, "encoding", UTF8)
        found = [resources.read_resource(files.path(n), encoding) for n in tokenizing.resources]
        resources.declare(passes.source, found)
        passes.regroup(lambda batches: resources.attach(gathered(batches), found), "Reading")
    if key := tokenizing.join:
        passes.regroup(lambda batches: windows.joined(gathered(batches), key, columns), "Reading")
    group = passes.source.attributes.pop("split_by", None)
    if isinstance(entry.vocabulary, Fitted) and not (
        entry.vocabulary.alphabet or tokenizing.window
    ):
        passes.change(partial(_with_text_key, columns))
    if tokenizing.window:  # A hold-out cuts these texts.
        drop_repeats(entry.reading, passes, columns)
    if (holdout or later) and passes.source.attributes.get(CHAT):
        passes.change(partial(key_by_prompt, columns[0]))
    elif holdout or later:
        passes.change(partial(key_by, [group] if group else columns))
    if holdout and holdout.by_time:
        hold_out_latest(passes, holdout, entry.options)
    elif holdout and holdout.by not in (None, WHOLE_ROW):
        hold_out(passes, holdout)
    elif holdout and tokenizing.window and not holdout.stratify:
        passes.change(partial(windows.hold_out_ends, holdout, columns[0], tokenizing))
    elif holdout:
        hold_out(passes, replace(holdout, by=group or holdout.by))
    if later and later.by_time:
        hold_out_latest(passes, later, entry.options)
    elif later and later.by != WHOLE_ROW:
        hold_out(passes, later)
    if not tokenizing.window:
        target = passes.source.attributes.get("target")
        drop_repeats(entry.reading, passes, [name for name in columns if name != target])


def _with_text_key(columns: tuple[str, ...], batches: Batches, facts: Facts) -> Batches:
    for split, batch in batches:
        keys = with_input_key(batch.select(columns), columns)[INPUT_KEY]
        yield split, extended(batch, {TEXT_KEY: keys})


def _unlabelled(batches: Batches, facts: Facts) -> Batches:
    return ((split, without_labels(batch)) for split, batch in batches)


def _number_tags(passes: Passes) -> None:
    """The labels of words are numbered before tokenizing, since some tokens get none."""
    source = passes.source
    labels = settled_labels(source, passes.facts("Reading tags"))
    source.classes, source.asked_classes, source.encoded = labels.classes, None, True
    source.label_map = None
    passes.change(partial(_numbered, labels))


def _numbered(labels: Labels, batches: Batches, facts: Facts) -> Batches:
    for split, batch in batches:
        if split in labels.absent or not labels.numbering:
            yield split, without_labels(batch)
        elif len(batch):
            yield split, extended(batch, {LABEL: labels.numbering.encode(batch[LABEL])}, [LABEL])
