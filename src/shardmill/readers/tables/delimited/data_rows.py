"""Which records are rows of data. The others are counted and skipped, or refused at their line."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import to_arrow
from shardmill.readers.tables.cells import Cells, flags, matches
from shardmill.readers.tables.delimited.fields import Fields
from shardmill.readers.tables.delimited.floats import floats
from shardmill.readers.tables.layout import Layout, Needs
from shardmill.readers.tables.numbers import decimal_shown, is_number

_TOTAL = r"(?i:(?:grand )?totals?:?)"


@dataclass(frozen=True)
class Records:
    """A block of one file, or many small files."""

    fields: Fields
    layout: Layout
    places: Cells
    """Each record's file and line."""
    ends_files: bool

    def cells(self, needs: Needs, counts: Counter[str]) -> Cells:
        """The rows of data. What is skipped is added to `counts`."""
        fields, layout, places = self.fields, self.layout, self.places
        filled = ~fields.blank()
        empty, totals = len(filled) - np.count_nonzero(filled), self._totals(filled, needs)
        filled[totals] = False
        steps, again = self._empty_steps(filled, needs), self._headers_again()
        filled[again] = False
        counts["rows skipped: empty"] += int(empty - np.count_nonzero(steps))
        counts["rows skipped: the header again"] += len(again)
        counts["rows skipped: totals"] += len(totals)
        self._check_widths(filled)
        rows = fields.firsts[:-1]
        if not filled.all():
            kept = np.flatnonzero(filled | steps)
            rows, places = np.where(filled, rows, fields.firsts[-1])[kept], places.take(kept)

        likely, data = layout.likely_decimal, fields.data
        if not likely and layout.separator == ";" and b"," in data and b"." in data:
            whole = fields.codes[: fields.size].tobytes()  # What follows is cut anywhere.
            likely = decimal_shown(re.split(r'; ?|[\r"]', whole.decode()))
        places = replace(places, decimal=layout.decimal, likely_decimal=likely)
        return _with_columns(places, fields, rows, layout, needs)

    @cached_property
    def _widths(self) -> np.ndarray:
        return np.diff(self.fields.firsts)

    def _empty_steps(self, filled: np.ndarray, needs: Needs) -> np.ndarray:
        """Bare separators may be a time step, and so may a blank line within a single column."""
        steps = np.zeros(len(filled), bool)
        if needs.empty_rows == "skip" or filled.all():
            return steps
        # The files of the nearest filled rows above and below each record.
        owners, above = self.places.owners, np.cumsum(filled)
        around = np.concatenate([[-1], owners[filled], [-1]])
        inner = (around[above] == owners) & (len(self.layout.names) == 1)
        steps = ~filled & (around[above + 1] == owners) & ((self._widths > 1) | inner)
        if needs.empty_rows == "error":
            self.places.refuse(
                steps,
                "is an empty row, which may be a time step with no values or just a gap in the "
                "file. Set `missing` for the first, or `skip_empty_rows: true` for the second.",
            )
        return steps

    def _headers_again(self) -> np.ndarray:
        names, firsts = self.layout.names, self.fields.firsts
        if self.layout.header is None or len(names) < 2:
            return firsts[:0]
        found = self.fields.starting_with(names[0].encode())
        found = found[self._widths[found] == len(names)]
        for at, name in enumerate(names):
            if len(found):
                cells = self.fields.texts(firsts[found] + at)
                found = found[flags(pc.equal(cells, to_arrow([name])[0]))]
        return found

    def _totals(self, filled: np.ndarray, needs: Needs) -> list[int]:
        """The files' last rows that are just the word Total and sums, where no other row is."""
        if not self.ends_files:
            return []
        fields, rows = self.fields, np.flatnonzero(filled)
        owners = self.places.owners[rows]
        lasts = rows[np.diff(owners, append=-1) != 0]
        totals = []
        for last in lasts[matches(fields.texts(fields.firsts[lasts]), rf"\s*{_TOTAL}\s*")]:
            sums = [field.strip() for field in fields.row(last)[1:]]
            if not any(sums) or not all(map(is_number, filter(None, sums))):
                continue
            if not needs.numeric and all(sums[: sum(map(bool, self.layout.names)) - 1]):
                continue  # It may be the text "total" with its label.
            above = rows[owners.searchsorted(self.places.owners[last]) : rows.searchsorted(last)]
            if not matches(fields.texts(fields.firsts[above]), rf"(?s){_TOTAL}\b.*").any():
                totals.append(last)
        return totals

    def _check_widths(self, rows: np.ndarray) -> None:
        layout, names = self.layout, self.layout.names
        if (odd := rows & (self._widths != len(names))).any():
            row = self.fields.row(record := int(odd.argmax()))
            found = "1 field" if len(row) == 1 else f"{len(row)} fields"
            quoted = layout.quotes is None and b'"' in self.fields.data
            raise ShardmillError(
                f"{self.places.place(record)} has {found}, where {len(names)} are "
                f"expected: {layout.separator.join(row)[:60]!r}. Correct the line, or set "
                f"{'`quotes: true`' if quoted else '`delimiter`'} or `skip_lines`."
            )
        if not names[-1]:
            beyond = rows & ~self.fields.blank(names.index(""))
            self.places.refuse(beyond, "has a value past the last column. Name its column.")


def _with_columns(
    cells: Cells, fields: Fields, rows: np.ndarray, layout: Layout, needs: Needs
) -> Cells:
    """Numbers that are not plain, or that a float would round, are left as text for `numbers`."""
    places = {name: at for at, name in enumerate(layout.names) if name}
    numbers = {}
    if wanted := [name for name in needs.floats if name in places]:
        decimal = cells.decimal or cells.likely_decimal or "."
        values, plain = floats(fields, rows, [places[name] for name in wanted], decimal)
        flat, size = to_arrow(values.reshape(-1)), len(rows)
        numbers = {wanted[n]: flat.slice(n * size, size) for n in np.flatnonzero(plain).tolist()}
        cells = replace(cells, plain=(list(numbers.values()), values)) if plain.all() else cells
    texts = {name: fields.texts(rows + at) for name, at in places.items() if name not in numbers}
    if layout.quotes is None and b'"' in fields.data:
        texts = {name: _unwrapped(array) for name, array in texts.items()}
    return replace(cells, columns=dict.fromkeys(places) | numbers | texts)


def _unwrapped(array: pa.Array) -> pa.Array:
    if not flags(pc.starts_with(array, '"')).any():
        return array
    inner = pc.replace_substring(pc.utf8_slice_codeunits(array, 1, -1), '""', '"')
    return pc.if_else(matches(array, r'"[^"]*(?:""[^"]*)+"'), inner, array)
