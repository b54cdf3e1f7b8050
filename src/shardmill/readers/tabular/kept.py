"""The columns that a reader was told nothing about, kept so that a partition can name them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.readers.arrow import from_arrow, is_ragged, is_text, to_arrow
from shardmill.readers.source import LABEL
from shardmill.readers.tabular.cells import Cells, flags, folded, matches
from shardmill.readers.tabular.numbers import holds_words, try_numbers
from shardmill.readers.tabular.typed import as_text, holds_numbers
from shardmill.store.columns import INDEX, SOURCE_FILE, SOURCE_LINE

# Leading zeros, a plus sign, more digits than a float holds, or a word: an id, not a quantity.
_ID = (
    r"\s*(?:-?0\d.*|\+\d+|-?\d{16,}|\d+[eE]\d+|(?i:true|false)|\([^.,]*|[^.,]*\d-|\d+(?: \d+)+)\s*"
)


MOST_SPELLINGS = 100_000


@dataclass
class _Seen:
    name: str
    types: set[pa.DataType] = field(default_factory=set)
    filled: int = 0
    spellings: np.ndarray = field(default_factory=lambda: np.empty(0, complex))
    """Each number with, as its imaginary part, how many decimals it was written with."""
    many: bool = False
    """Whether there were too many to remember, so that `spellings` holds just the decimals."""
    padded: bool = False

    def spell(self, text: pa.Array, numbers: pa.Array) -> None:
        """Turn to text if two spellings, such as 1.1 and 1.10, would become one number."""
        given = pc.utf8_trim_whitespace(text.filter(numbers.is_valid()))
        different = pc.unique(given)
        values = np.asarray(from_arrow(numbers.drop_null().take(pc.index_in(different, given))))
        # pandas writes 7 as 7.0 in a file that has a gap in the column.
        fractions = pc.replace_substring_regex(different, r"^[^.,]*[.,]0$|^.*[.,]|^[^.,]*$", "")
        self.padded |= bool(flags(pc.ends_with(fractions, "0")).any())
        spelled = values + 1j * np.asarray(from_arrow(pc.binary_length(fractions)))
        self.many |= len(self.spellings) + len(spelled) > MOST_SPELLINGS
        spelled = np.concatenate([self.spellings, spelled])
        self.spellings = np.unique(1j * spelled.imag if self.many else spelled)
        merges = (np.diff(self.spellings.real) == 0).any() and (self.padded or not self.many)
        if merges or len(np.unique(values)) < len(values):
            self.types.add(pa.string())


class KeptColumns:
    """Finds one type for each column from all its rows. Text becomes a number only without loss."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {folded(x) for x in (*taken, LABEL, INDEX, SOURCE_FILE, SOURCE_LINE, "")}
        self._seen: dict[str, _Seen] = {}
        self._rows = 0

    def see(self, cells: Cells) -> None:
        self._rows += len(cells)
        for key, name in _keyed(cells.columns).items():
            if key not in self._seen:
                stored = name
                while folded(stored) in self._taken:
                    stored += "_"
                self._taken.add(folded(stored))
                self._seen[key] = _Seen(stored)
            seen = self._seen[key]
            if not any(map(is_text, seen.types)):
                array = _narrowed(cells, name)
                if array.null_count < len(array):
                    seen.types.add(array.type)
                if is_text(cells.columns[name].type) and holds_numbers(array.type):
                    seen.spell(cells.columns[name], array)
                seen.filled += len(array) - array.null_count

    def convert(self, cells: Cells) -> dict[str, pa.Array]:
        """The columns of rows that were seen, once all rows have been."""
        keyed, columns = _keyed(cells.columns), {}
        for key, seen in self._seen.items():
            kind = self._type(seen)
            if key not in keyed:
                columns[seen.name] = pa.nulls(len(cells), kind)
            elif is_text(kind):
                columns[seen.name] = as_text(cells.columns[keyed[key]])
            else:
                columns[seen.name] = _narrowed(cells, keyed[key]).cast(kind, safe=False)
        return columns

    def _type(self, seen: _Seen) -> pa.DataType:
        if len(seen.types) == 1 and seen.filled == self._rows and not any(map(is_text, seen.types)):
            return next(iter(seen.types))
        numeric = seen.types and all(map(holds_numbers, seen.types))
        return pa.float64() if numeric and pa.uint64() not in seen.types else pa.string()


def _keyed(names: Iterable[str]) -> dict[str, str]:
    """Files may spell a name differently, and one file may have two names that differ in case."""
    keyed: dict[str, str] = {}
    for name in names:
        key = folded(name)
        while key in keyed:
            key += "\0"
        keyed[key] = name
    return keyed


def _narrowed(cells: Cells, name: str) -> pa.Array:
    array = cells.columns[name]
    if cells.typed:
        if pa.types.is_int64(array.type) and array.null_count and _is_large(array.drop_null()):
            return as_text(array)
        return as_text(array) if pa.types.is_nested(array.type) and not _is_vector(array) else array
    with suppress(pa.ArrowInvalid):
        whole = array.cast(pa.int64())
        same = flags(pc.equal(whole.cast(pa.string()), array)).all()
        return whole if same and not _is_large(whole) else array
    if holds_words(array):
        return array
    (values,), bad = try_numbers(cells, [name])
    if bad.any() or matches(array, _ID).any():
        return array
    gaps = np.isnan(values)
    return pa.array(values, mask=gaps) if gaps.any() else to_arrow(values)


def _is_vector(array: pa.Array) -> bool:
    lists = is_ragged(array.type) or pa.types.is_fixed_size_list(array.type)
    return lists and holds_numbers(array.type.value_type) and not array.flatten().null_count


def _is_large(array: pa.Array) -> bool:
    """Whether a gap in another block, which makes the column float64, would change a value."""
    values = np.asarray(from_arrow(array))
    return bool(((values > 2**53) | (values < -(2**53))).any())
