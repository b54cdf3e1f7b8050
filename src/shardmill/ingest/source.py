"""What a reader returns."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.units import Batches, Facts, Unit, held_units
from shardmill.store.columns import CLASS_ROLES, LABEL_FILE, Traits

LABEL = "label"
LABEL_COLUMNS = (LABEL, LABEL_FILE)

INPUT_KEY = "__input_key__"
"""A column of uint64 hashes of the model's input, by which `split` holds rows out. Never stored."""

BATCH_BYTES = 16 << 20
"""About how much a reader should put in one record batch."""

MOST_ROW_BYTES = 256 << 20

IMAGE = Traits(role="image", served=True)
FEATURES = Traits(role="features", served=True)
TARGET = Traits(role="target", served=True)
CLASS = Traits(role="class", served=True)

TraitsOf = Callable[[pa.Schema], Mapping[str, Traits]]


@dataclass
class Source:
    """Rows on their way into a dataset.

    A reader gives `units`, which workers read apart. One whose input can only be read from its
    start to its end gives `batches` instead. By its first batch it has set the traits, and it may
    fill the other fields until its last.
    """

    batches: Batches = ()
    """All have one schema, except that those of a split without labels may lack `label`."""
    traits: dict[str, Traits] = field(default_factory=dict)
    """By column. A column with none is stored, and served only when asked for."""
    classes: Sequence[Any] | int | None = None
    """The classes that the input declares. The entry's `classes` comes first."""
    encoded: bool = False
    """Whether the `class` column holds final ids already, negative ones meaning no label."""
    dropped_as: str | None = None
    """Where the format itself marks rows as having no label: the count under which such rows are
    dropped from a labelled split. Otherwise they are an error."""
    wants_input_key: bool = False
    """Set by the stage. A reader whose options change the input, as `size` does, then adds
    `INPUT_KEY` from the input as it was."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """JSON facts for the manifest."""
    assets: dict[str, Path | bytes] = field(default_factory=dict)
    """Side files, or folders of them, to store with the shards."""
    counts: Counter[str] = field(default_factory=Counter)
    """What was dropped, cut or filled outside any unit, by reason."""
    units: Callable[[int], Iterable[Unit]] | None = None
    """From about the most bytes that a unit should have to the units, in stored order. A list lets
    the build say how much time is left."""
    settle: Callable[[list[Any], list[Facts]], Sequence[Any]] = lambda units, facts: units
    """Sees all units with their facts after the first pass, and gives the units as they should have
    been. Those that it replaces are read again, say with a wider type."""
    asked_classes: Sequence[Any] | int | None = None
    """Set by the stage: the entry's `classes`."""
    label_map: Mapping[Any, Any] | None = None
    """Set by the stage: the entry's `label_map`."""
    categorical: dict[str, str] = field(default_factory=dict)
    """The input's columns whose values the stage numbers, each with its name in the batches."""
    likely_classes: Sequence[Any] = ()
    """Classes in their likely order. They only help drafts to guess their ids."""
    infer: Callable[[Mapping[str, Traits], pa.Schema], Mapping[str, Traits]] | None = None
    """For rows from users' code, whose columns are not known ahead: from `traits` and the schema of
    some rows to the traits of those. Their form may differ from unit to unit."""

    def traits_of(self) -> TraitsOf:
        """A function for workers, which follows later changes to `traits`."""
        return partial(self.infer or _as_declared, self.traits)

    @property
    def declared_classes(self) -> Sequence[Any] | int | None:
        return self.classes if self.asked_classes is None else self.asked_classes

    @property
    def has_raw_classes(self) -> bool:
        """Whether `label`, if the rows have one, holds classes that the build has to number."""
        return not self.encoded and self.traits.get(LABEL, Traits()).role in CLASS_ROLES

    def plan(self, unit_size: int) -> Iterable[Unit]:
        return self.units(unit_size) if self.units else held_units(self.batches, unit_size)

    def write_assets(self, folder: Path) -> None:
        """Copy the side files into `folder`, which is made only if there are any."""
        for name, asset in self.assets.items():
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(asset, bytes):
                target.write_bytes(asset)
            elif asset.is_dir():
                shutil.copytree(asset, target, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(asset, target)


def _as_declared(traits: Mapping[str, Traits], schema: pa.Schema) -> Mapping[str, Traits]:
    return traits


@contextmanager
def reading(file: Path, *faults: type[Exception]) -> Iterator[None]:
    """Name `file` in the errors that a library raises on it: `faults`, and the usual ones."""
    faults = (OSError, ValueError, *faults)
    try:
        yield
    except faults as error:
        raise ShardmillError(f"Cannot read {file}: {error}. Get a sound copy of it.") from error


def rows_per_batch(row_bytes: int, place: str) -> int:
    """How many rows of a size that a file declares to read at once."""
    if not 0 < row_bytes <= MOST_ROW_BYTES:
        raise ShardmillError(
            f"{place} declares rows of {row_bytes:,} bytes; a row may have 1 to "
            f"{MOST_ROW_BYTES:,}. Check that the file is sound, or cut its rows smaller."
        )
    return max(1, BATCH_BYTES // row_bytes)
