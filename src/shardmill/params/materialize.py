"""An entry of the `materialize` section."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, Any

from pydantic import ByteSize, Field, StrictInt

from shardmill.base.errors import ShardmillError
from shardmill.ingest.classes import MOST_CLASSES, LabelMap
from shardmill.ingest.drafts import Storage
from shardmill.ingest.holdout import Holdout
from shardmill.ingest.own.code import FUNCTION_NAME
from shardmill.ingest.units import UNIT_BYTES
from shardmill.params.parsing import Place, choice, parse
from shardmill.readers import READERS, reader


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What to read, in `tokenize` and in `materialize`."""

    input: Annotated[str, Field(min_length=1)]
    """The file or folder to read, from the workspace's root."""
    reader: str
    """The format of the input, or a function of your own in `steps/`, such as `scans.read`.
    `materialize` needs none for the output of `tokenize`."""
    steps: list[str] | None = None
    """Functions in `steps/`, such as `clean.keep_long`, that change or drop each row as read."""
    dedupe: bool | str | list[str] = False
    """Drop exact repeats: `true` compares the model's input, and names compare those columns."""
    classes: list[StrictInt | float | str] | Annotated[int, Field(gt=0, le=MOST_CLASSES)] | None = (
        None
    )
    """The classes in order of id, or their number. By default they come from the labels."""
    label_map: LabelMap | None = None
    """New labels for some of the old ones, to mend or merge classes. `classes` lists the new."""
    split: Holdout | None = None
    """Hold out validation or test rows from `train`."""
    unit_size: Annotated[ByteSize, Field(gt=0, le=1 << 30)] = ByteSize(UNIT_BYTES)
    """About the most input that one worker reads at a time. No shard spans two such units."""

    def __post_init__(self) -> None:
        for step in self.steps or ():
            if not FUNCTION_NAME.fullmatch(step):
                raise ShardmillError(
                    f"{step!r} names no step. Write `clean.keep_long` for the function `keep_long` "
                    "in steps/clean.py."
                )
        if len({isinstance(old, str) for old in self.label_map or ()}) > 1:  # DVC sorts the keys.
            raise ShardmillError("`label_map` maps numbers and words. Put the numbers in quotes.")
        if self.reader == "tokens" and (self.steps or self.dedupe):
            raise ShardmillError("`steps` and `dedupe` see text. Move them to `tokenize`.")

    @property
    def own_functions(self) -> list[str]:
        """The names of those in `steps/` that the entry runs."""
        return [self.reader] * (self.reader not in READERS) + (self.steps or [])


@dataclass(frozen=True)
class Entry:
    reading: Reading
    storage: Storage
    options: Any
    """The reader's own `Options`."""


def parse_entry(raw: Mapping[str, Any], place: Place) -> Entry:
    if str(raw.get("input")).removeprefix("./").startswith("data/tokens/"):
        raw = {"reader": "tokens", **raw}
    return Entry(*parse(raw, place, Reading, Storage, reader_options(raw, place)))


def reader_options(raw: Mapping[str, Any], place: Place) -> Any:
    """The `Options` of an entry's reader. No code of the user's runs."""
    if FUNCTION_NAME.fullmatch(str(raw.get("reader"))):
        return import_module("shardmill.readers.own").Options
    return reader(choice(raw, "reader", READERS, place)).Options
