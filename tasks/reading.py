"""What the tokenize and materialize stages do alike with their input."""

from pathlib import Path
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.ingest.building import Site
from shardmill.ingest.passes import Passes
from shardmill.params.materialize import Reading
from shardmill.readers import reader
from shardmill.store.manifest import Manifest


def opened(reading: Reading, options: Any, root: Path, site: Site) -> Passes:
    """The rows of an entry's input, as its reader gives them."""
    source = reader(reading.reader).read((root / reading.input).absolute(), options)
    if source.encoded and reading.classes is not None:
        raise ShardmillError("These labels are numbered already: set `classes` where they are.")
    source.asked_classes = reading.classes
    source.wants_input_key = bool(reading.split and not reading.split.by)
    return Passes(source, site.cache, reading.unit_size)


def require_train(reading: Reading, manifest: Manifest) -> None:
    if reading.split and not manifest.splits.get("train"):
        held_out = [split for split in manifest.splits if getattr(reading.split, split, 0)]
        raise ShardmillError(
            f"`split` leaves none of the {sum(map(manifest.rows, held_out)):,} rows in "
            "train. Lower its shares, or give `by` a column with more values."
        )
