"""An entry of the `materialize` section."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import ByteSize, Field, StrictInt

from shardmill.base.errors import ShardmillError
from shardmill.ingest.classes import MOST_CLASSES
from shardmill.ingest.holdout import Holdout
from shardmill.params.parsing import Place, choice, parse
from shardmill.readers import READERS, reader
from shardmill.store.manifest import Compression, Format

_CODECS = {"hdf5": "gzip", "zarr": "zstd"}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What to read, in `tokenize` and in `materialize`."""

    input: Annotated[str, Field(min_length=1)]
    """The file or folder to read, from the workspace's root."""
    reader: str
    """The format of the input. `materialize` needs none for the output of `tokenize`."""
    classes: list[StrictInt | float | str] | Annotated[int, Field(gt=0, le=MOST_CLASSES)] | None = (
        None
    )
    """The classes in order of id, or their number. By default they come from the labels."""
    split: Holdout | None = None
    """Hold out validation or test rows from `train`."""


@dataclass(frozen=True, kw_only=True)
class Storage:
    """How to store rows."""

    format: Format = "hdf5"
    """The file format of the shards."""
    compression: Compression = "none"
    """`gzip` for HDF5, `zstd` for Zarr. Uncompressed shards load fastest."""
    shard_size: Annotated[ByteSize, Field(gt=0, le=1 << 30)] = ByteSize(128 << 20)
    """The uncompressed size at which a shard ends, such as `64MiB`; at most `1GiB`."""

    def __post_init__(self) -> None:
        if self.compression not in ("none", codec := _CODECS[self.format]):
            raise ShardmillError(f"With `format: {self.format}`, use `compression: {codec}`.")


@dataclass(frozen=True)
class Entry:
    reading: Reading
    storage: Storage
    options: Any
    """The reader's own `Options`."""


def parse_entry(raw: Mapping[str, Any], place: Place) -> Entry:
    if str(raw.get("input")).removeprefix("./").startswith("data/tokens/"):
        raw = {"reader": "tokens", **raw}
    options = reader(choice(raw, "reader", READERS, place)).Options
    return Entry(*parse(raw, place, Reading, Storage, options))
