"""The option `split`, and its usual way to hold rows out of train: by a hash of their keys."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import Field, StrictFloat, StrictInt

from shardmill.base.errors import ShardmillError, unknown
from shardmill.ingest.arrow import from_arrow, is_ragged, is_text, to_arrow
from shardmill.ingest.source import INPUT_KEY, TraitsOf
from shardmill.ingest.units import Batches, Facts
from shardmill.store.columns import (
    LABEL_FILE,
    SOURCE_FILE,
    SOURCE_LINE,
    TEXT_KEY,
    Ragged,
    Traits,
    is_answer,
)

WHOLE_ROW = "*"
SPLITS = "test", "validation", "train"

_NO_CONTENT = (SOURCE_FILE, SOURCE_LINE, LABEL_FILE, TEXT_KEY, INPUT_KEY)

Fraction = Annotated[float, Field(ge=0, lt=1)]
Moment = StrictInt | StrictFloat | datetime | date
DateOrder = Literal["day-first", "month-first", "year-first"]


@dataclass(frozen=True, kw_only=True)
class Holdout:
    """Move some of train into other splits, by a hash of each row's key or by time."""

    validation: Fraction = 0
    """The share of train rows that becomes `validation`."""
    test: Fraction = 0
    """The share of train rows that becomes `test`."""
    by: str | list[str] | None = None
    """The columns whose values keep rows together, or `"*"` for all columns as read. By default,
    the model's input: the text, the image or the features. With `time`, the columns that tell
    series apart."""
    stratify: bool | str = False
    """Whether each class gets its share in every split; or a column whose values do."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Another seed gives another split."""
    time: bool | str = False
    """Hold out the latest: `true` for the last steps of each sequence, or a column of times."""
    validation_from: Moment | None = None
    """Instead of a share: the date or time at which `validation` starts."""
    test_from: Moment | None = None
    """Instead of a share: the date or time at which `test` starts."""
    dates: DateOrder | None = None
    """How to read times such as 01/02/2024 in the column `time`, where it does not show it."""

    def __post_init__(self) -> None:
        starts = self.starts()
        if starts and (self.validation or self.test):
            raise ShardmillError("Give shares, or `validation_from` and `test_from`. Not both.")
        if not starts and not 0 < self.validation + self.test < 1:
            raise ShardmillError("`validation` and `test` must add up to more than 0, less than 1.")
        if len(starts) == 2 and starts["validation"] >= starts["test"]:
            raise ShardmillError("`validation_from` must come before `test_from`.")
        if self.by_time and (self.stratify or self.by == WHOLE_ROW):
            raise ShardmillError('A split by time takes no `stratify`, and no `by: "*"`.')

    @property
    def by_time(self) -> bool:
        return bool(self.time or self.starts())

    @property
    def held_out(self) -> list[str]:
        """The splits that it makes, in the order of `SPLITS`."""
        return [split for split in SPLITS[:2] if getattr(self, split) or split in self.starts()]

    def starts(self) -> dict[str, float]:
        """By split, where given: a date is in seconds since 1970, and in UTC if it has no zone."""
        given = {"validation": self.validation_from, "test": self.test_from}
        return {split: _number(moment) for split, moment in given.items() if moment is not None}

    def refuse_present(self, split: str) -> None:
        """`split` is one that the input has."""
        if split in self.held_out:
            option = f"{split}_from" if self.starts() else split
            raise ShardmillError(f"The input has a {split} split already: drop `split.{option}`.")

    def apply(self, batches: Batches, facts: Facts) -> Batches:
        """A row's split depends on its key alone, so it stays put as the input grows.

        Without `by`, the key is the column `INPUT_KEY`, which `with_input_key` adds.
        """
        return (part for split, batch in batches for part in self.divide(split, batch))

    def divide(
        self, split: str, batch: pa.RecordBatch, chosen: np.ndarray | None = None
    ) -> Batches:
        """The rows of one batch, by the split that each goes to.

        `chosen` gives each row its place in `SPLITS`.
        """
        self.refuse_present(split)
        if split != "train":
            yield split, batch
            return
        if (places := chosen) is None:
            edges = [self.test, self.test + self.validation]
            places = np.searchsorted(edges, (self.hashes(batch) >> np.uint64(11)) / 2**53, "right")
        for place, name in enumerate(SPLITS):
            if name == "train" or name in self.held_out:
                yield name, batch.take(to_arrow(np.flatnonzero(places == place)))

    def hashes(self, batch: pa.RecordBatch) -> np.ndarray:
        """Of each row's key and the seed."""
        return _hashes(self._keys(batch), len(batch), self.seed)

    def _keys(self, batch: pa.RecordBatch) -> list[Ragged]:
        known = [name for name in batch.schema.names if name != INPUT_KEY]
        if not self.by and INPUT_KEY in batch.schema.names:
            return [_key_bytes(batch[INPUT_KEY])]
        if not self.by or self.by == WHOLE_ROW:
            return [_key_bytes(batch[name]) for name in known if name not in _NO_CONTENT]
        names = [self.by] if isinstance(self.by, str) else self.by
        if strangers := [name for name in names if name not in known]:
            raise unknown("column (in `split.by`)", strangers[0], known)
        return [_key_bytes(_tidied(batch[name])) for name in names]


def _number(moment: float | date) -> float:
    if not isinstance(moment, date):
        return moment
    time = datetime.fromisoformat(moment.isoformat())
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def model_inputs(schema: pa.Schema, traits: Mapping[str, Traits]) -> list[str]:
    """The columns that batches hold by default, but for labels, and those that `categorical`
    numbers. Failing those, untokenized text."""
    known = [name for name in schema.names if name in traits]
    served = [name for name in known if traits[name].served or traits[name].role == "category"]
    inputs = [name for name in served if not is_answer(name, traits[name])]
    return inputs or [name for name in schema.names if name == "text"]


def key_by_model_inputs(traits_of: TraitsOf, batches: Batches, facts: Facts) -> Batches:
    for split, batch in batches:
        yield split, with_input_key(batch, model_inputs(batch.schema, traits_of(batch.schema)))


def key_by(inputs: Sequence[str], batches: Batches, facts: Facts) -> Batches:
    return ((split, with_input_key(batch, inputs)) for split, batch in batches)


def with_input_key(batch: pa.RecordBatch, inputs: Sequence[str]) -> pa.RecordBatch:
    """Add `INPUT_KEY`, a hash of the columns `inputs`, unless the reader has.

    It ignores what a tokenizer or the stored type may wipe out, so inputs that end up equal have
    one key: the case and Unicode form of text, spaces around it, whether a number is written
    as a whole one, and digits beyond float32's.
    """
    if INPUT_KEY in batch.schema.names or not inputs:
        return batch
    keys = []
    for name in inputs:
        array = _joined_words(batch[name])
        if is_text(array.type):
            array = pc.utf8_lower(_tidied(array))
        keys.append(_row_bytes(array, rounded=True))
    return batch.append_column(INPUT_KEY, to_arrow(_hashes(keys, len(batch), 0)))


def _hashes(keys: Iterable[Ragged], rows: int, seed: int) -> np.ndarray:
    hashes = [seed] * rows
    for key in keys:
        data, spans = key.values.data, pairwise(key.offsets.tolist())
        hashes = [
            xxhash.xxh3_64_intdigest(data[start:stop], before)
            for (start, stop), before in zip(spans, hashes, strict=True)
        ]
    return np.array(hashes, np.uint64)


def _tidied(array: pa.Array) -> pa.Array:
    """Text as the scheme `natural` tells clients apart: composed, with no spaces around it."""
    if not is_text(array.type):
        return array
    if pc.string_is_ascii(array).false_count:  # Arrow's own NFC does not compose.
        array = to_arrow([unicodedata.normalize("NFC", text or "") for text in array.to_pylist()])
    return pc.utf8_trim_whitespace(array)


def _joined_words(array: pa.Array) -> pa.Array:
    if is_ragged(array.type) and is_text(array.type.value_type):
        return pc.binary_join(array.cast(pa.large_list(pa.string())), " ")
    return array


def _key_bytes(array: pa.Array) -> Ragged:
    if pa.types.is_primitive(array.type):  # The same key, whatever type the reader has inferred.
        array = array.cast(pa.large_string())
    return _row_bytes(_joined_words(array))


def _row_bytes(array: pa.Array, rounded: bool = False) -> Ragged:
    values = from_arrow(array)
    rows = values if isinstance(values, Ragged) else Ragged(values, np.arange(len(values) + 1))
    items = np.ascontiguousarray(rows.values)
    if rounded and items.dtype.kind in "iuf" and items.dtype != np.uint8:
        with np.errstate(over="ignore"):
            items = items.astype(np.float32) + np.float32(0)  # -0 is 0.
    return Ragged(items.reshape(-1).view(np.uint8), rows.offsets * items[:1].nbytes)
