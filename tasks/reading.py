"""What the tokenize and materialize stages do alike with their input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.ingest.building import Site
from shardmill.ingest.keys import digest
from shardmill.ingest.own.code import Code, forget
from shardmill.ingest.passes import Passes
from shardmill.ingest.repeats import dedupe
from shardmill.ingest.source import CLASS, LABEL, Source
from shardmill.params.materialize import Reading
from shardmill.readers import READERS, reader
from shardmill.store.manifest import Manifest
from shardmill.tabular.by_time import reading_options

BRIEF_BYTES = 128 << 10
"""Our readers take less time for so much than forking does. Users' code may take any time."""


def opened(reading: Reading, options: Any, root: Path, site: Site) -> Passes:
    """The rows of an entry's input, as its reader gives them."""
    path = (root / reading.input).absolute()
    options = reading_options(reading.split, options)
    if not reading.own_functions:
        passes = passes_over(reader(reading.reader).read(path, options), reading, site)
        passes.brief_below = BRIEF_BYTES
        return passes

    from shardmill.ingest.own.roles import Roles
    from shardmill.ingest.own.steps import Stepping, Steps
    from shardmill.readers import own

    forget()
    steps = Steps(reading.steps or [], Code.of(root, reading.own_functions))
    if reading.reader not in READERS:
        source = own.read(path, options, reading.reader, steps, site.cache)
        passes = passes_over(source, reading, site)
        passes.used.add(own.SIDE_FILES)
        return passes
    passes = passes_over(reader(reading.reader).read(path, options), reading, site)
    passes.source.infer, passes.processes = Roles().traits, True
    passes.source.traits.setdefault(LABEL, CLASS)
    passes.change(Stepping(steps, passes.source.traits))
    return passes


def passes_over(source: Source, reading: Reading, site: Site) -> Passes:
    if source.encoded and reading.classes is not None:
        raise ShardmillError("These labels are numbered already: set `classes` where they are.")
    source.asked_classes, source.label_map = reading.classes, reading.label_map
    source.wants_input_key = bool(reading.split and not (reading.split.by or reading.split.by_time))
    return Passes(source, site.cache, reading.unit_size)


def content(reading: Reading, root: Path, passes: Passes) -> str:
    """A hash of the input that `passes` has read, and of the user's code."""
    if not reading.own_functions:
        return str(passes.content)
    return digest(passes.content, Code.of(root, reading.own_functions))


def drop_repeats(reading: Reading, passes: Passes, inputs: Sequence[str] | None = None) -> None:
    """Do what `dedupe` asks. `inputs` names the model's input, where the traits do not."""
    if wanted := reading.dedupe:
        names = [wanted] if isinstance(wanted, str) else wanted
        cheap = reading.reader in ("table", "numeric-table") and not reading.steps
        dedupe(passes, inputs if names is True else names, cheap)


def require_train(reading: Reading, manifest: Manifest) -> None:
    if reading.split and reading.split.by_time:
        for split in ("train", *reading.split.held_out):
            if not manifest.splits.get(split):
                raise ShardmillError(
                    f"`split` by time leaves nothing in {split}. Check that its dates lie among "
                    "the input's times, or that the series are long enough for its shares."
                )
    if reading.split and not manifest.splits.get("train"):
        held_out = [split for split in manifest.splits if getattr(reading.split, split, 0)]
        raise ShardmillError(
            f"`split` leaves none of the {sum(map(manifest.rows, held_out)):,} rows in "
            "train. Lower its shares, or give `by` a column with more values."
        )
