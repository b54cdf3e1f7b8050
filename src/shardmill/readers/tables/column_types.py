"""The type in which each column is stored, settled from facts about all of its rows.

Units store their rows in the types of the input's first rows, or wider ones where they must. Once
the facts of all are known, the few that chose otherwise than the whole are read again.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ragged, is_text, record_batch
from shardmill.ingest.source import CLASS, FEATURES, LABEL, TARGET, Source
from shardmill.ingest.units import Batches, Facts, FileUnit
from shardmill.readers.tables.cells import Cells, as_text, folded
from shardmill.readers.tables.kept import Held, held_in, keyed_names, narrowed
from shardmill.store.columns import INDEX, SOURCE_FILE, SOURCE_LINE, Ragged, Traits

FEATURE, TIME = "features", "time"

Precision = Literal["auto", "float32", "float64"]

MOST_ERROR = 0.01
MOST_ERROR_IN_RANGE = 0.001

_NOTE = "column types"
_RESERVED = (LABEL, INDEX, SOURCE_FILE, SOURCE_LINE, "")


class Rows(NamedTuple):
    split: str
    made: dict[str, Any]
    """The reader's own columns: Arrow for text and classes, NumPy or `Ragged` for numbers."""
    kept: Cells
    """The rows' places, and the columns that are stored so that a partition can name them."""


@dataclass(frozen=True)
class _Types:
    precision: Precision
    numbers: dict[str, str] = field(default_factory=dict)
    """The dtype of each of the reader's own columns of numbers."""
    kept: dict[str, tuple[str, pa.DataType]] = field(default_factory=dict)
    """The stored name and type of each kept column, by its key."""
    certain: tuple[str, ...] = ()
    """The keys of the kept columns whose type no other rows can change."""


@dataclass
class _Seen:
    """What some rows hold, and the types that they were given."""

    rows: int = 0
    extremes: dict[str, np.ndarray] = field(default_factory=dict)
    times: set[str] = field(default_factory=set)
    made: set[str] = field(default_factory=set)
    names: dict[str, str] = field(default_factory=dict)
    held: dict[str, Held] = field(default_factory=dict)
    given: list[_Types] = field(default_factory=list)

    def extend(self, later: "_Seen") -> None:
        self.rows += later.rows
        self.times |= later.times
        self.made |= later.made
        for name, found in later.extremes.items():
            self.extremes[name] = np.fmax(self.extremes.get(name, found), found)
        for key, name in later.names.items():
            self.names.setdefault(key, name)
        for key, held in later.held.items():
            self.held[key] = self.held.get(key, Held()) + held

    def types(self, precision: Precision) -> _Types:
        numbers = {x: "float64" if _blurred(y) else "float32" for x, y in self.extremes.items()}
        if self.times:
            numbers[TIME] = np.result_type(*self.times).name
        taken, kept = {*_RESERVED, *map(folded, self.made)}, {}
        for key, name in self.names.items():
            kept[key] = _free_name(name, taken), self.held.get(key, Held()).type(self.rows)
        certain = tuple(key for key, held in self.held.items() if held.text)
        return _Types(precision, numbers, kept, certain)

    def settled(self, source: Source, precision: Precision) -> _Types:
        """The types, given that these are all rows."""
        for name, found in self.extremes.items():
            source.counts[f"channels of {name} that need float64"] = _blurred(found)
        return replace(self.types(precision), certain=tuple(self.names))


def read_in_units(
    source: Source,
    first: Rows,
    precision: Precision,
    plan: Callable[[int], Iterable[FileUnit]],
    check: Callable[[Sequence[Facts]], None] = lambda facts: None,
) -> None:
    """Give `source` the traits of its `first` rows, and the units of `plan`.

    Their reader is `typed_rows`, and their settings a function from a unit and its facts to `Rows`.
    `check` sees the facts of all units, to refuse what does not agree.
    """
    _describe(first.made, source)
    top = _survey(first, _Types(precision))[0]
    guess = top.types(precision)

    def settle(units: list[FileUnit], facts: list[Facts]) -> list[FileUnit]:
        check(facts)
        whole = _Seen(names=top.names, held={key: top.held[key] for key in guess.certain})
        for found in facts:
            whole.extend(found.notes[_NOTE])
        types = whole.settled(source, precision)
        return [
            unit
            if all(_agrees(given, types) for given in found.notes[_NOTE].given)
            else replace(unit, settings=(unit.settings[0], types))
            for unit, found in zip(units, facts, strict=True)
        ]

    source.units = lambda size: [replace(x, settings=(x.settings, guess)) for x in plan(size)]
    source.settle = settle


def typed_rows(unit: FileUnit, facts: Facts) -> Batches:
    """The reader of the units of `read_in_units`."""
    read, types = unit.settings
    seen = facts.notes[_NOTE] = _Seen()
    for rows in read(unit, facts):
        found, arrays = _survey(rows, types)
        seen.extend(found)
        if (given := _widened(types, found)) not in seen.given:
            seen.given.append(given)
        yield rows.split, _batch(rows, given, arrays)


def stored(blocks: Iterable[Rows], source: Source, precision: Precision) -> Batches:
    """Rows that are all in memory at once, as record batches of one schema."""
    whole, waiting = _Seen(), []
    for rows in blocks:
        found, arrays = _survey(rows, _Types(precision))
        whole.extend(found)
        waiting.append((rows, arrays))
        _describe(rows.made, source)
    types = whole.settled(source, precision)
    for rows, arrays in waiting:
        yield rows.split, _batch(rows, types, arrays)


def _survey(rows: Rows, types: _Types) -> tuple[_Seen, dict[str, pa.Array]]:
    """The facts of some rows, and those of their kept columns that had to be narrowed for it."""
    seen = _Seen(len(rows.kept), made=set(rows.made), names=keyed_names(rows.kept))
    for name, values in _numeric(rows.made).items():
        if name == TIME:
            seen.times.add(values.dtype.name)
        elif types.precision == "auto":
            seen.extremes[name] = _extremes(values)
    arrays = {}
    for key, name in seen.names.items():
        if key not in types.certain:
            arrays[key] = narrowed(rows.kept, name)
            seen.held[key] = held_in(rows.kept.columns[name], arrays[key])
    return seen, arrays


def _widened(types: _Types, seen: _Seen) -> _Types:
    """`types`, but for the columns in which they cannot hold these rows."""
    own = seen.types(types.precision)
    numbers = {x: np.promote_types(types.numbers.get(x, y), y).name for x, y in own.numbers.items()}
    for name, found in seen.extremes.items():
        if not np.isinf(found[0]).any():  # No value overflows.
            numbers[name] = types.numbers.get(name, numbers[name])
    kept = dict(types.kept)
    for key, (name, kind) in types.kept.items():
        if key not in types.certain:
            both = Held(frozenset([kind])) + seen.held.get(key, Held())
            kept[key] = name, both.type(seen.rows)
    taken = {*_RESERVED, *map(folded, [*seen.made, *(name for name, _ in kept.values())])}
    for key in seen.names:
        if key not in kept:
            kept[key] = _free_name(seen.names[key], taken), own.kept[key][1]
    return _Types(types.precision, numbers, kept)


def _agrees(given: _Types, types: _Types) -> bool:
    same_kept = list(given.kept.items()) == list(types.kept.items())
    return same_kept and given.numbers.items() <= types.numbers.items()


def _batch(rows: Rows, types: _Types, arrays: dict[str, pa.Array]) -> pa.RecordBatch:
    columns = {name: column for name, column in rows.made.items() if column is not None}
    for name, values in _numeric(columns).items():
        columns[name] = _as_type(columns[name], values, types.numbers.get(name, types.precision))
    cells, keyed = rows.kept, keyed_names(rows.kept)
    for key, (name, kind) in types.kept.items():
        if key not in keyed:
            columns[name] = pa.nulls(len(cells), kind)
        elif is_text(kind):
            columns[name] = as_text(cells.columns[keyed[key]])
        else:
            array = arrays[key] if key in arrays else narrowed(cells, keyed[key])
            columns[name] = array.cast(kind, safe=False)
    return record_batch(columns | cells.sources())


def _numeric(made: dict[str, Any]) -> dict[str, np.ndarray]:
    values = {name: x.values if isinstance(x, Ragged) else x for name, x in made.items()}
    return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}


def _describe(made: dict[str, Any], source: Source) -> None:
    """Give features, times and labels their traits. Those of a sequence's steps get masks."""
    steps = isinstance(made.get(FEATURE), Ragged)
    if FEATURE in _numeric(made):
        source.traits[FEATURE] = _in_steps(FEATURES, FEATURE) if steps else FEATURES
    if steps:
        source.traits[TIME] = Traits(group="steps")
    if (label := made.get(LABEL)) is not None:
        traits = CLASS if isinstance(label, pa.Array) else TARGET
        if isinstance(label, Ragged) or (steps and traits == CLASS and is_ragged(label.type)):
            traits = _in_steps(traits, LABEL)
        source.traits.setdefault(LABEL, traits)


def _in_steps(traits: Traits, name: str) -> Traits:
    return replace(traits, mask=f"{name}_mask", group="steps")


def _extremes(values: np.ndarray) -> np.ndarray:
    """By channel: the largest rounding error that may matter, the greatest value and the negated
    least."""
    channels = np.ascontiguousarray(values.reshape(len(values), -1).T)
    greatest, least = np.fmax.reduce(channels, 1), np.fmin.reduce(channels, 1)
    found = np.array([np.zeros(len(channels)), greatest, -least])
    bounds = np.fmax(greatest, -least) * 2.0**-24 + 2.0**-149
    with np.errstate(over="ignore"):
        doubt = (bounds >= MOST_ERROR) | (bounds > MOST_ERROR_IN_RANGE * (greatest - least))
        errors = np.abs(channels[doubt] - channels[doubt].astype(np.float32))
    found[0, doubt] = np.fmax.reduce(errors, 1)
    return found


def _blurred(extremes: np.ndarray) -> int:
    """How many channels float32 moves by `MOST_ERROR`, or `MOST_ERROR_IN_RANGE` of their range."""
    error, spread = extremes[0], extremes[1] + extremes[2]
    # A spread that small is the noise of a computed constant, such as 0.1 + 0.2 beside 0.3.
    varies = spread > 1e-12 * np.abs(extremes[1])
    return int(((error >= MOST_ERROR) | (varies & (error > MOST_ERROR_IN_RANGE * spread))).sum())


def _as_type(column: np.ndarray | Ragged, values: np.ndarray, kind: Any) -> np.ndarray | Ragged:
    try:
        with np.errstate(over="raise"):
            values = np.ascontiguousarray(values, kind)
    except FloatingPointError:
        raise ShardmillError("A value is too large for float32. Set `dtype: float64`.") from None
    return Ragged(values, column.offsets) if isinstance(column, Ragged) else values


def _free_name(name: str, taken: set[str]) -> str:
    while folded(name) in taken:
        name += "_"
    taken.add(folded(name))
    return name
