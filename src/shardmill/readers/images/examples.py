"""Image files with all that is known about them, and their units."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.ingest.arrow import record_batch, to_arrow
from shardmill.ingest.units import Batches, Facts, FileUnit, groups, readable
from shardmill.readers.images.coco import Objects
from shardmill.readers.images.decoding import Decoder, ImageReader, Picture
from shardmill.readers.images.listing import file_sizes
from shardmill.readers.images.targets import read_mask
from shardmill.store.columns import SOURCE_FILE


@dataclass
class Examples:
    """Rows of one split. Each field has an entry for each, or none at all."""

    split: str
    files: list[str]
    columns: dict[str, pa.Array] = field(default_factory=dict)
    masks: list[str] = field(default_factory=list)
    objects: list[Objects] = field(default_factory=list)

    def pictures(self, root: Path) -> Iterator[Picture]:
        """The images alone, each read when it is asked for."""
        for name in self.files:
            file_sizes(root, [name])
            with readable():
                yield Picture(f"{root}/{name}", (root / name).read_bytes())


def units(
    root: Path, all_examples: Sequence[Examples], reader: ImageReader, unit_size: int
) -> list[FileUnit]:
    """A unit has its images, then their masks, and as settings only what is known about these."""
    made = []
    for examples in all_examples:
        sizes = file_sizes(root, examples.files)
        if examples.masks:
            sizes += file_sizes(root, examples.masks)
        shares = np.maximum(sizes, reader.decoder.row_bytes) / unit_size
        for run in groups(examples.files, shares):
            files = examples.files[run] + examples.masks[run]
            columns = _packed({name: array[run] for name, array in examples.columns.items()})
            settings = examples.split, run.stop - run.start, columns, examples.objects[run]
            made.append(FileUnit(reader, root, files, int(sizes[run].sum()), settings))
    return made


def _packed(columns: dict[str, pa.Array]) -> bytes:
    """Bytes that depend on these rows alone, which those of a slice do not."""
    batch = record_batch({name: pa.concat_arrays([array]) for name, array in columns.items()})
    return bytes(batch.schema.serialize()) + bytes(batch.serialize())


def read_unit(unit: FileUnit, decoder: Decoder, facts: Facts) -> Batches:
    split, rows, packed, objects = unit.settings
    paths, contents = unit.paths, unit.contents
    masks = [partial(read_mask, *mask) for mask in zip(paths[rows:], contents[rows:], strict=True)]
    targets = masks or [partial(x.targets, path) for x, path in zip(objects, paths, strict=False)]
    pictures = list(starmap(Picture, zip_longest(paths[:rows], contents[:rows], targets)))
    known = pa.ipc.open_stream(packed).read_next_batch()
    columns = decoder.columns(pictures, facts.counts)
    columns |= dict(zip(known.schema.names, known.columns, strict=True))
    yield split, record_batch(columns | {SOURCE_FILE: texts(unit.files[:rows])})


def texts(names: Sequence[str]) -> pa.Array:
    """File names need not be UTF-8, and Arrow's strings must be."""
    if not "".join(names).isascii():
        names = [os.fsencode(name).decode(errors="backslashreplace") for name in names]
    return to_arrow(list(names))
