"""Rows that a Python program holds or generates, for `write_dataset`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_text
from shardmill.ingest.classes import canonical
from shardmill.ingest.own.chunks import CHUNK_BYTES, chunks
from shardmill.ingest.own.conversion import Conversion
from shardmill.ingest.own.roles import Roles
from shardmill.ingest.own.steps import Steps, converted, rows_of
from shardmill.ingest.source import LABEL, Source
from shardmill.ingest.units import Batches, Facts, held_units
from shardmill.readers.containers import Container
from shardmill.readers.parquet_classes import labels_named

_MOST_UNIT_ROWS = 1 << 17

_held: dict[int, Callable[..., Batches]] = {}
"""The inputs that are being written. Forked workers inherit them, so none is pickled."""
_numbers = count()


@dataclass(frozen=True)
class _Stretch:
    """A unit of rows that can be asked for by number. Its cache lasts for one build."""

    input: int
    split: str
    rows: range
    size: int

    @property
    def before(self) -> dict[str, int]:
        return {self.split: self.rows.start}

    def read(self, facts: Facts) -> Batches:
        return _held[self.input](self.split, self.rows, facts.counts)

    def content(self) -> str:
        return self.split

    def recipe(self) -> str:
        return str(self.rows)

    def stamp(self) -> None:
        return None


@contextmanager
def read(splits: Mapping[str, Container], roles: Roles, steps: Steps) -> Iterator[Source]:
    traits, number = {LABEL: roles.label_traits}, next(_numbers)
    column = next((name for name, role in roles.roles.items() if role == "class"), LABEL)

    def batches(split: str, rows: range | None, counts: Counter[str]) -> Batches:
        conversion = Conversion(roles, traits, counts)
        names = splits[split].classes.get(column, [])
        by_name = source.has_raw_classes and _pass_for_other_ids(names)
        for batch in _batches(splits[split], split, rows, steps, conversion, counts):
            yield split, _named(batch, names, split) if by_name else batch

    def units(unit_size: int) -> Iterator[Any]:
        for split, container in splits.items():
            if container.length is None:
                yield from held_units(batches(split, None, source.counts), unit_size)
                continue
            step = min(max(1, unit_size // container.row_bytes), _MOST_UNIT_ROWS)
            for rows in _parts(range(container.length), step):
                yield _Stretch(number, split, rows, len(rows) * container.row_bytes)

    streams = any(container.length is None for container in splits.values())
    source = Source(traits=traits, infer=roles.traits)
    source.units = units if streams else lambda unit_size: list(units(unit_size))
    source.classes = _classes(splits, column) or None
    _held[number] = batches
    try:
        yield source
    finally:
        del _held[number]


def _classes(splits: Mapping[str, Container], column: str) -> list[Any]:
    """Those that the splits declare. An id must stand for one class in all of them."""
    named = {split: c.classes[column] for split, c in splits.items() if column in c.classes}
    if not named:
        return list(dict.fromkeys(x for c in splits.values() for x in c.categories(column)))
    fullest = max(named, key=lambda split: len(named[split]))
    for split, names in named.items():
        for number, (own, other) in enumerate(zip(names, named[fullest], strict=False)):
            if own != other:
                raise ShardmillError(
                    f"The label {number} is {own!r} in the {split} split, and {other!r} in "
                    f"{fullest}. Give all splits the same classes, or read folders of images with "
                    "prepare(), which goes by their names."
                )
    return named[fullest]


def _pass_for_other_ids(names: Sequence[str]) -> bool:
    """As the folders 0, 1, 10 and 2 do, which torchvision numbers in that order."""
    return any(isinstance(x, int) and x != n for n, x in enumerate(map(canonical, names)))


def _named(batch: pa.RecordBatch, names: list[str], split: str) -> pa.RecordBatch:
    if LABEL not in batch.schema.names or is_text(batch[LABEL].type):
        return batch
    labels = labels_named(names, batch[LABEL], f"The {split} split")
    return batch.set_column(batch.schema.get_field_index(LABEL), LABEL, labels)


def can_fork(splits: Mapping[str, Container]) -> bool:
    torch = sys.modules.get("torch")
    return all(c.forks for c in splits.values()) and not (torch and torch.cuda.is_initialized())


def _batches(
    container: Container,
    split: str,
    rows: range | None,
    steps: Steps,
    conversion: Conversion,
    counts: Counter[str],
) -> Iterator[pa.RecordBatch]:
    done = rows.start if rows else 0
    items: Iterable[Any] = container.items
    if rows and container.columns:
        parts = _parts(rows, max(1, CHUNK_BYTES // container.row_bytes))
        if not steps.functions:
            for part in [rows] if container.dense else parts:
                columns = container.columns(part.start, part.stop)
                yield conversion.batch(columns, partial(_place, split, part.start))
            return
        items = (row for part in parts for row in rows_of(container.python_columns(part)))
    elif rows:
        items = map(container.items.__getitem__, rows)
    for chunk in chunks(items, partial(_place, split, done)):
        yield from converted(chunk, partial(_place, split, done), steps, conversion, counts)
        done += len(chunk)


def _parts(rows: range, step: int) -> Sequence[range]:
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _place(split: str, before: int, number: int) -> str:
    return f"row {before + number} of the {split} split"
