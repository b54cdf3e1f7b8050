"""Users' row steps: each takes a row, and gives a row, a list of rows or None."""

import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from operator import is_
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from shardmill.base.errors import ShardmillError
from shardmill.images import pictures
from shardmill.ingest import arrow
from shardmill.ingest.batch_steps import gathered, sliced
from shardmill.ingest.classes import place_of
from shardmill.ingest.own import draws, images
from shardmill.ingest.own.code import ALONE, Code, fault
from shardmill.ingest.own.conversion import Conversion, Row, columns_of
from shardmill.ingest.own.roles import Roles
from shardmill.ingest.own.values import Place, holds_numbers
from shardmill.ingest.source import INPUT_KEY
from shardmill.ingest.units import Batches, Facts, numbered
from shardmill.store.columns import Ragged, Traits, stored_with

SLICE_BYTES = 2 << 20
"""The rows that are Python objects at one time. Decoded images take many times as much."""

_IMMUTABLE, _CONTAINERS = {str, int, float}, (np.ndarray, list, dict)

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200
_short.maxdict = 20


@dataclass(frozen=True)
class Steps:
    """Functions, or their names in `code`."""

    functions: Sequence[str | Callable[[Row], Any]] = ()
    code: Code | None = None

    def running(self) -> AbstractContextManager[Any]:
        return self.code.importable() if self.code else ALONE

    def run(
        self, rows: Sequence[Row], place: Place, counts: Counter[str]
    ) -> tuple[list[Row], list[int]]:
        """The rows that come out, and the number of the row that each was made from."""
        made: list[Row] = []
        origins: list[int] = []
        with self.running(), ExitStack() as stack:
            steps = [self._named(number) for number in range(len(self.functions))]
            if seeded := any(draws.may_draw(step) for _, step in steps):
                stack.enter_context(draws.Draws().drawing())

            def through(row: Row, number: int, start: int) -> None:
                for depth in range(start, len(steps)):
                    name, step = steps[depth]
                    try:
                        result = step(row)
                        result = list(result) if isinstance(result, Iterator) else result
                    except (Exception, SystemExit) as error:
                        cause = fault(error, self.code.folder if self.code else None)
                        raise _failure(name, cause, place(number), row) from error
                    if type(result) is dict:
                        row = result
                        continue
                    several = [] if result is None else _as_rows(result)
                    if several is None:
                        cause = f"It returned {_short.repr(result)}, and must return a row as a "
                        cause += "dict, a list of rows, or None to drop the row."
                        raise _failure(name, cause, place(number), row)
                    if not several:
                        counts[f"rows dropped: step {name}"] += 1
                    for each in several:
                        through(each, number, depth + 1)
                    return
                made.append(row)
                origins.append(number)

            for number, row in enumerate(rows):
                if seeded:
                    draws.seed(draws.seed_of(row))
                through(row, number, 0)
        return made, origins

    def _named(self, number: int) -> tuple[str, Callable[[Row], Any]]:
        step = self.functions[number]
        if isinstance(step, str):
            assert self.code
            return step, self.code.function(step)
        name = getattr(step, "__name__", type(step).__name__)
        return (f"{number + 1}, a lambda" if name == "<lambda>" else name), step


def copied(row: Mapping[str, Any]) -> Row:
    """A row that stays as it is when the first is changed in place, as a reused buffer is."""
    return {name: v if type(v) in _IMMUTABLE else _copy(v) for name, v in row.items()}


def _copy(value: Any) -> Any:
    if isinstance(value, _CONTAINERS):
        return value.copy()
    if isinstance(value, Image.Image):
        return images.copy(value)
    return value.detach().clone() if hasattr(value, "detach") else value


def _as_rows(result: Any) -> list[Row] | None:
    rows = [result] if isinstance(result, Mapping) else result
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        return [copied(row) for row in rows]
    return None


def _failure(step: str, cause: str, place: str, row: Row) -> ShardmillError:
    return ShardmillError(
        f"The step {step} failed. {cause} Its input was {place}: {_short.repr(row)}"
    )


def converted(
    rows: Sequence[Row], place: Place, steps: Steps, conversion: Conversion, counts: Counter[str]
) -> Iterator[pa.RecordBatch]:
    """Python rows after the steps as a batch, if any are left."""
    if steps.functions:
        rows, origins = steps.run(rows, place, counts)
        place = partial(_origin, place, origins)
    if rows:
        yield conversion.batch(columns_of(rows), place)


def _origin(place: Place, origins: list[int], number: int) -> str:
    return place(origins[number])


def rows_of(columns: Mapping[str, Iterable[Any]]) -> list[Row]:
    return list(map(dict, map(zip, repeat(list(columns)), zip(*columns.values(), strict=True))))


@dataclass(frozen=True)
class Stepping:
    """The change that takes a reader's rows through steps."""

    steps: Steps
    traits: Mapping[str, Traits]

    @property
    def fingerprint(self) -> object:
        """Later changes add traits of their own, which do not touch these rows."""
        return self.steps, [item for item in self.traits.items() if item[1].encoded]

    def __call__(self, batches: Batches, facts: Facts) -> Batches:
        conversion = Conversion(Roles(), self.traits, facts.counts)
        parts = (
            part
            for split, batch in gathered(batches)
            for part in sliced([(split, batch)], batch.schema.names, SLICE_BYTES)
        )
        for split, batch, before in numbered(parts, facts):
            place = partial(place_of, batch, split=split, rows_before=before)
            given = self._python_columns(batch)
            rows, origins = self.steps.run(rows_of(given), place, facts.counts)
            if not rows:
                continue
            columns, taken = columns_of(rows), arrow.to_arrow(np.array(origins))
            for name, values in columns.items():
                kind = batch.schema.field(name).type if name in given else None
                if kind and pa.types.is_nested(kind):
                    if arrow.is_ragged(kind):
                        conversion.types.setdefault(name, kind)
                elif kind and all(map(is_, values, map(given[name].__getitem__, origins))):
                    columns[name] = batch[name].take(taken)  # Unchanged, in its own type.
            if INPUT_KEY in batch.schema.names:  # What is made from one image stays in one split.
                columns[INPUT_KEY] = batch[INPUT_KEY].take(taken)
            yield split, conversion.batch(columns, partial(_origin, place, origins))

    def _python_columns(self, batch: pa.RecordBatch) -> dict[str, list[Any]]:
        traits = Roles().traits(self.traits, batch.schema)
        sides = [side for name in traits for side in stored_with(name, traits[name])[1:]]
        names = [name for name in batch.schema.names if name not in (INPUT_KEY, *sides)]
        return {name: _python_values(batch[name], traits[name]) for name in names}


def _python_values(array: pa.Array, traits: Traits) -> list[Any]:
    if not holds_numbers(array.type) or array.null_count:
        return list(array.to_pylist())
    values = arrow.from_arrow(array)
    if traits.encoded == "ids":
        return [pictures.read_ids(row.tobytes()).copy() for row in values]
    if traits.encoded:
        grey = traits.encoded == "grey"
        return [images.opened(row.tobytes(), grey, traits.background) for row in values]
    if isinstance(values, Ragged):
        return list(Ragged(values.values.copy(), values.offsets))
    if traits.role == "image" and values.dtype == np.uint8 and values.shape[-3] in (1, 3):
        return list(map(pictures.as_picture, values))
    return list(values.copy())
