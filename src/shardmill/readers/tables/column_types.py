"""The type in which each column is stored, settled from facts about all of its rows."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import from_arrow, is_ragged, is_text, record_batch
from shardmill.ingest.backlog import after_all
from shardmill.ingest.source import CLASS, FEATURES, LABEL, TARGET, Source
from shardmill.ingest.units import Batches
from shardmill.readers.tables.cells import Cells, as_text, flags, folded, holds_numbers, matches
from shardmill.readers.tables.numbers import holds_words, try_numbers
from shardmill.store.columns import INDEX, SOURCE_FILE, SOURCE_LINE, Ragged, Traits

FEATURE, TIME = "features", "time"

Precision = Literal["auto", "float32", "float64"]

MOST_ERROR = 0.01
MOST_ERROR_IN_RANGE = 0.001
MOST_SPELLINGS = 100_000

# Leading zeros, a plus sign, more digits than a float holds, or a word: an id, not a quantity.
_ID = (
    r"\s*(?:-?0\d.*|\+\d+|-?\d{16,}|\d+[eE]\d+|(?i:true|false)|\([^.,]*|[^.,]*\d-|\d+(?: \d+)+)\s*"
)


class Rows(NamedTuple):
    split: str
    made: dict[str, Any]
    """The reader's own columns: Arrow for text and classes, NumPy or `Ragged` for numbers."""
    kept: Cells
    """The rows' places, and the columns that are stored so that a partition can name them."""


def stored(
    blocks: Iterable[Rows], source: Source, precision: Precision, wait: bool = True
) -> Batches:
    """The rows as record batches of one schema. Unless they must `wait`, no type is in doubt."""
    extremes: dict[str, np.ndarray] = {}
    kept: dict[str, _Facts] = {}
    names: dict[str, str] = {}
    taken = {LABEL, INDEX, SOURCE_FILE, SOURCE_LINE, ""}
    time_types, total = set(), 0

    def surveyed() -> Iterator[Rows]:
        nonlocal total
        for split, made, cells in blocks:
            made = {name: column for name, column in made.items() if column is not None}
            for name, values in _numeric(made).items():
                if name == TIME:
                    time_types.add(values.dtype)
                elif precision == "auto":
                    found = _extremes(values)
                    extremes[name] = np.fmax(extremes.get(name, found), found)
            taken.update(map(folded, made))
            for key, name in _keyed(cells).items():
                if key not in names:
                    names[key] = _free_name(name, taken)
                if not any(map(is_text, kept.setdefault(key, _Facts()).types)):
                    kept[key] += _facts(cells, name)
            total += len(cells)
            yield Rows(split, made, cells)

    types: dict[str, pa.DataType] = {}
    for split, made, cells in after_all(surveyed(), _size) if wait else surveyed():
        types = types or {key: facts.type(total) for key, facts in kept.items()}
        _describe(made, source)
        for name, values in _numeric(made).items():
            kind = np.result_type(*time_types) if name == TIME else precision
            if name in extremes:
                blurred = _blurred(extremes[name])
                source.counts[f"channels of {name} that need float64"] = blurred
                kind = "float64" if blurred else "float32"
            made[name] = _as_type(made[name], values, kind)
        keyed = _keyed(cells)
        others = {names[x]: _as_kept(cells, keyed.get(x), kind) for x, kind in types.items()}
        yield split, record_batch(made | others | cells.sources())


def _numeric(made: dict[str, Any]) -> dict[str, np.ndarray]:
    values = {name: x.values if isinstance(x, Ragged) else x for name, x in made.items()}
    return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}


def _size(rows: Rows) -> int:
    columns = (*(rows.made | _numeric(rows.made)).values(), *rows.kept.columns.values())
    return sum(column.nbytes for column in columns)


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
    """By channel: the largest rounding error, the greatest value and the negated least."""
    channels = np.ascontiguousarray(values.reshape(len(values), -1).T)
    with np.errstate(over="ignore"):
        errors = np.abs(channels - channels.astype(np.float32))
    greatest, least = np.fmax.reduce(channels, 1), np.fmin.reduce(channels, 1)
    return np.array([np.fmax.reduce(errors, 1), greatest, -least])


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


@dataclass(frozen=True)
class _Facts:
    """What some rows of a kept column hold. The facts of two runs of rows add up."""

    types: frozenset[pa.DataType] = frozenset()
    filled: int = 0
    decimals: frozenset[int] = frozenset()
    """The numbers of decimals that its numbers are written with."""
    padded: bool = False
    """Whether any decimals end in 0. Only then can two spellings be one number."""
    spellings: tuple[np.ndarray, ...] | None = ()
    """Each number, with how many decimals it has as its imaginary part. None: too many to keep."""

    def __add__(self, other: "_Facts") -> "_Facts":
        spellings = None
        if self.spellings is not None and other.spellings is not None:
            both = self.spellings + other.spellings
            spellings = both if sum(map(len, both)) <= MOST_SPELLINGS else None
        types, filled = self.types | other.types, self.filled + other.filled
        decimals, padded = self.decimals | other.decimals, self.padded or other.padded
        return _Facts(types, filled, decimals, padded, spellings)

    def type(self, rows: int) -> pa.DataType:
        """Text, unless numbers lose nothing. 1.1 and 1.10 must not become one."""
        merges = self.padded and len(self.decimals) > 1
        if merges and self.spellings:
            merges = (np.diff(np.unique(np.concatenate(self.spellings)).real) == 0).any()
        if merges or not self.types or any(map(is_text, self.types)):
            return pa.string()
        if len(self.types) == 1 and self.filled == rows:
            return next(iter(self.types))
        numeric = all(map(holds_numbers, self.types)) and pa.uint64() not in self.types
        return pa.float64() if numeric else pa.string()


def _facts(cells: Cells, name: str) -> _Facts:
    written, array = cells.columns[name], _narrowed(cells, name)
    filled = len(array) - array.null_count
    facts = _Facts(frozenset([array.type] if filled else []), filled)
    if not is_text(written.type) or is_text(array.type):
        return facts
    values = np.asarray(from_arrow(pc.unique(array.drop_null())))
    if pa.types.is_integer(array.type):
        return replace(facts, decimals=frozenset([0]), spellings=(values,))
    # Both are in order of appearance, so they pair up unless two spellings are one number.
    written = pc.unique(pc.utf8_trim_whitespace(written.filter(array.is_valid())))
    if len(written) > len(values):
        return _Facts(frozenset([pa.string()]))
    # pandas writes 7 as 7.0 in a file that has a gap in the column.
    fractions = pc.replace_substring_regex(written, r"^[^.,]*[.,]0$|^.*[.,]|^[^.,]*$", "")
    sizes = np.asarray(from_arrow(pc.binary_length(fractions)))
    padded = bool(flags(pc.ends_with(fractions, "0")).any())
    return _Facts(facts.types, filled, frozenset(np.unique(sizes)), padded, (values + 1j * sizes,))


def _as_kept(cells: Cells, name: str | None, kind: pa.DataType) -> pa.Array:
    if name is None:
        return pa.nulls(len(cells), kind)
    return as_text(cells[name]) if is_text(kind) else _narrowed(cells, name).cast(kind, safe=False)


def _narrowed(cells: Cells, name: str) -> pa.Array:
    """A kept column in the narrowest type that these rows allow."""
    array = cells.columns[name]
    if cells.typed:
        if pa.types.is_int64(array.type) and array.null_count and _is_large(array.drop_null()):
            return as_text(array)
        return as_text(array) if pa.types.is_nested(array.type) and not _is_vector(array) else array
    if holds_words(array):
        return array
    with suppress(pa.ArrowInvalid):
        array[:200].cast(pa.int64())  # A failing cast of it all is slow.
        whole = array.cast(pa.int64())
        same = flags(pc.equal(whole.cast(pa.string()), array)).all()
        return whole if same and not _is_large(whole) else array
    values = try_numbers(cells, name)
    if np.isinf(values).any() or matches(array, _ID).any():
        return array
    valid = pa.py_buffer(np.packbits(~np.isnan(values), bitorder="little"))
    return pa.Array.from_buffers(pa.float64(), len(values), [valid, pa.py_buffer(values)])


def _is_vector(array: pa.Array) -> bool:
    lists = is_ragged(array.type) or pa.types.is_fixed_size_list(array.type)
    return lists and holds_numbers(array.type.value_type) and not array.flatten().null_count


def _is_large(array: pa.Array) -> bool:
    """Whether a gap in another block, which makes the column float64, would change a value."""
    values = np.asarray(from_arrow(array))
    return bool(((values > 2**53) | (values < -(2**53))).any())


def _keyed(cells: Cells) -> dict[str, str]:
    """Files may spell a name differently, and one file may have two names that differ in case."""
    keyed: dict[str, str] = {}
    for name in cells.columns:
        key = folded(name)
        while key in keyed:
            key += "\0"
        keyed[key] = name
    return keyed


def _free_name(name: str, taken: set[str]) -> str:
    while folded(name) in taken:
        name += "_"
    taken.add(folded(name))
    return name
