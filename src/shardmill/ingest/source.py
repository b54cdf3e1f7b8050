"""What a reader returns."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import Traits

LABEL = "label"

INPUT_KEY = "__input_key__"
"""A column of uint64 hashes of the model's input, by which `split` holds rows out. Never stored."""

Batches = Iterable[tuple[str, pa.RecordBatch]]

BATCH_BYTES = 16 << 20
"""About how much a reader should put in one record batch."""

MOST_ROW_BYTES = 256 << 20

IMAGE = Traits(role="image", served=True)
FEATURES = Traits(role="features", served=True)
TARGET = Traits(role="target", served=True)
CLASS = Traits(role="class", served=True)


@dataclass
class Source:
    """Rows on their way into a dataset.

    A reader may fill every other field while `batches` is being consumed.
    """

    batches: Batches
    """(split, rows) in stored order; splits may alternate. All batches have one schema,
    except that those of a split without labels may lack `label`."""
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
    """Whatever was dropped, cut or filled, as {"rows dropped: no gold label": 158}."""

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
