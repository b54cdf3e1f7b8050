"""The type of a column that is stored beside the model's input, from facts that add up."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.ingest.arrow import from_arrow, is_ragged, is_text
from shardmill.readers.tables.cells import Cells, as_text, flags, folded, holds_numbers, matches
from shardmill.readers.tables.numbers import holds_words, try_numbers

MOST_SPELLINGS = 100_000

# Leading zeros, a plus sign, more digits than a float holds, or a word: an id, not a quantity.
_ID = (
    r"\s*(?:-?0\d.*|\+\d+|-?\d{16,}|\d+[eE]\d+|(?i:true|false)|\([^.,]*|[^.,]*\d-|\d+(?: \d+)+)\s*"
)


@dataclass(frozen=True)
class Held:
    """What some rows of a kept column hold. The facts of two runs of rows add up."""

    types: frozenset[pa.DataType] = frozenset()
    filled: int = 0
    decimals: frozenset[int] = frozenset()
    """The numbers of decimals that its numbers are written with."""
    padded: bool = False
    """Whether any decimals end in 0. Only then can two spellings be one number."""
    spellings: tuple[np.ndarray, ...] | None = ()
    """Each number, with how many decimals it has as its imaginary part. None: too many to keep."""

    def __add__(self, other: "Held") -> "Held":
        spellings = None
        if self.spellings is not None and other.spellings is not None:
            both = self.spellings + other.spellings
            spellings = both if sum(map(len, both)) <= MOST_SPELLINGS else None
        types, filled = self.types | other.types, self.filled + other.filled
        decimals, padded = self.decimals | other.decimals, self.padded or other.padded
        return Held(types, filled, decimals, padded, spellings)

    @property
    def text(self) -> bool:
        """Whether it is text, whatever other rows hold."""
        return any(map(is_text, self.types))

    def type(self, rows: int) -> pa.DataType:
        """Text, unless numbers lose nothing. 1.1 and 1.10 must not become one."""
        merges = self.padded and len(self.decimals) > 1
        if merges and self.spellings:
            merges = (np.diff(np.unique(np.concatenate(self.spellings)).real) == 0).any()
        if merges or not self.types or self.text:
            return pa.string()
        if len(self.types) == 1 and self.filled == rows:
            return next(iter(self.types))
        numeric = all(map(holds_numbers, self.types)) and pa.uint64() not in self.types
        return pa.float64() if numeric else pa.string()


def held_in(written: pa.Array, array: pa.Array) -> Held:
    """The facts of a column, from its cells and what `narrowed` made of them."""
    filled = len(array) - array.null_count
    facts = Held(frozenset([array.type] if filled else []), filled)
    if not is_text(written.type) or is_text(array.type):
        return facts
    values = np.asarray(from_arrow(pc.unique(array.drop_null())))
    if pa.types.is_integer(array.type):
        return replace(facts, decimals=frozenset([0]), spellings=(values,))
    # Both are in order of appearance, so they pair up unless two spellings are one number.
    written = pc.unique(pc.utf8_trim_whitespace(written.filter(array.is_valid())))
    if len(written) > len(values):
        return Held(frozenset([pa.string()]))
    # pandas writes 7 as 7.0 in a file that has a gap in the column.
    fractions = pc.replace_substring_regex(written, r"^[^.,]*[.,]0$|^.*[.,]|^[^.,]*$", "")
    sizes = np.asarray(from_arrow(pc.binary_length(fractions)))
    padded = bool(flags(pc.ends_with(fractions, "0")).any())
    return Held(facts.types, filled, frozenset(np.unique(sizes)), padded, (values + 1j * sizes,))


def narrowed(cells: Cells, name: str) -> pa.Array:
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


def keyed_names(cells: Cells) -> dict[str, str]:
    """Files may spell a name differently, and one file may have two names that differ in case."""
    keyed: dict[str, str] = {}
    for name in cells.columns:
        key = folded(name)
        while key in keyed:
            key += "\0"
        keyed[key] = name
    return keyed
