"""An entry of the `materialize` section."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import ByteSize, Field, StrictInt

from shardmill.ingest.classes import MOST_CLASSES
from shardmill.ingest.drafts import Storage
from shardmill.ingest.holdout import Holdout
from shardmill.ingest.units import UNIT_BYTES
from shardmill.params.parsing import Place, choice, parse
from shardmill.readers import READERS, reader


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
    unit_size: Annotated[ByteSize, Field(gt=0, le=1 << 30)] = ByteSize(UNIT_BYTES)
    """About the most input that one worker reads at a time. No shard spans two such units."""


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
