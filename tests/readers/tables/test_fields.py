"""The parser of delimited text against Python's `csv` and `float`."""

import csv
import io
import math
import random
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.readers.stretches import Part, Stretch
from shardmill.readers.tables import lines
from shardmill.readers.tables.delimited.borders import record_end
from shardmill.readers.tables.delimited.fields import split
from shardmill.readers.tables.delimited.floats import floats
from shardmill.readers.tables.delimited.reading import read_delimited
from shardmill.readers.tables.layout import Dialect, Layout, Needs

LONG = st.integers(0, 70).map(lambda size: "x" * size)
BARE = st.tuples(LONG, st.text('aé" ', max_size=4)).map(lambda parts: "b" + "".join(parts))
QUOTED = st.lists(LONG | st.text('a ,"\r\né', max_size=5), max_size=3).map(
    lambda parts: '"{}"'.format("".join(parts).replace('"', '""'))
)
ROWS = st.tuples(BARE, BARE | QUOTED | st.just(""), BARE | QUOTED | st.just(""))
ENDS = st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"])


def layout(separator=",", padded=False, names=("a", "b", "c")):
    return Layout(separator, True, padded, names, None, None, None, 0, 0)


@settings(max_examples=150)
@given(st.lists(ROWS, min_size=1, max_size=6), ENDS, st.booleans(), st.integers(1, 300))
def test_fields_and_lines_are_those_of_the_csv_module(rows, end, padded, block):
    records = [(", " if padded else ",").join(row) + end for row in rows]
    text = "".join(records)[: -len(end) if block % 2 else None]
    part = Part(Path("a.csv"), "a.csv", text.encode(), Stretch(context=layout(padded=padded)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK", block)
        blocks = list(read_delimited(part, Dialect(), Needs(), counts := Counter(), map))
    found = [[cells[x][n].as_py() for x in "abc"] for cells in blocks for n in range(len(cells))]
    read = csv.reader(io.StringIO(text, newline=""), skipinitialspace=padded)
    assert (found, +counts) == (list(filter(None, read)), {})
    sizes = [len(re.findall("\r{0,2}\n|\r", record)) for record in records]
    assert [line for cells in blocks for line in cells.lines] == [*np.cumsum([1, *sizes[:-1]])]


@given(st.lists(st.text(" \t" * 5 + "ab", max_size=90), min_size=1, max_size=4))
def test_runs_of_spaces_part_fields_as_in_str_split(rows):
    fields = split([f"{row}\n".encode() for row in rows], layout(" "))
    assert [fields.row(n) for n in range(len(rows))] == [row.split() or [""] for row in rows]


def read(cells, decimal="."):
    """Each cell as a column of its own: its value, or None if the kernel leaves it."""
    fields = split([";".join(cells).encode() + b";"], layout(";"))
    values, plain = floats(fields, fields.firsts[:1], list(range(len(cells))), decimal)
    return [value if sure else None for (value,), sure in zip(values.tolist(), plain, strict=True)]


@pytest.mark.parametrize("decimal", ".,")
def test_numbers_are_the_nearest_floats(decimal):
    draw = random.Random(0)
    values = [draw.gauss() * 10 ** draw.uniform(-draw.choice([5, 250]), 15) for _ in range(5000)]
    values += [0.0, -0.0, 0.5, 7.0]
    cells = [form.format(x) for x in values for form in ("{}", "{:.18e}", "{:+.3E}", '" {:.0f}"')]
    cells += [f"{draw.gauss() * 10 ** draw.randrange(8):.{draw.randrange(9)}f}" for _ in values]
    cells += [".5", "5.", "-.5", "007", "00000000000000000000001.5", "12345678", "1234567."]
    # As near to the middle between two floats as 19 digits get.
    middles = ((Decimal(x) + Decimal(math.nextafter(x, 0))) / 2 for x in values if 0 < x < 1e9)
    cells += [f"{middle:.18e}" for middle in middles]
    found = read([cell.replace(".", decimal) for cell in cells], decimal)
    assert list(map(repr, found)) == [repr(float(cell.strip('"'))) for cell in cells]


def test_any_other_cell_is_a_gap_or_is_left():
    draw = random.Random(0)
    cells = ["".join(draw.choices("0189.,+-e /:é", k=draw.randrange(11))) for _ in range(20_000)]
    for number in (f"{draw.uniform(-99, 99):.{n % 20}{draw.choice('ef')}}" for n in range(20_000)):
        at = draw.randrange(len(number))
        cells.append(number[:at] + draw.choice("09.-+e/:é") + number[at + draw.randrange(2) :])
    for cell, value in zip(cells, read(cells), strict=True):
        if cell.strip() in ("", "-", "."):
            assert math.isnan(value)
        elif value is not None:
            assert repr(value) == repr(float(cell))
    left = ["9007199254740993", "1e400", "inf", "1" * 30, "0." + "1" * 30, "1,5", "1e", "NA\0"]
    assert read(left) == [None] * len(left)
    assert np.isnan(read(["NA", "?", '""', "null", "#N/A"])).all()


@pytest.mark.parametrize("second", ['3,4"\n', "3,4\n"])
def test_a_quote_does_not_reach_into_the_next_file(refusal, second):
    files = {"0.csv": "5,6\n", "1.csv": '1,2\n1,"2\n', "2.csv": second}
    assert refusal("sequence-csv", files).startswith("1.csv, line 2 has a field that starts with")


@pytest.mark.parametrize("block", range(20, 30))
def test_a_record_that_a_block_cuts_shows_no_decimal_mark(monkeypatch, block):
    """Nor is a character that is cut in two taken for another encoding."""
    monkeypatch.setattr(lines, "BLOCK", block)
    text = "a;12345;Yes, a.\néé;1,234;éé\n" * 2
    part = Part(Path("a.csv"), "a.csv", text.encode(), Stretch(context=layout(";")))
    blocks = list(read_delimited(part, Dialect(), Needs(), Counter(), map))
    assert sum(map(len, blocks)) == 4
    assert "," not in {cells.likely_decimal for cells in blocks}


def test_a_file_is_not_cut_inside_a_quote_that_follows_several_spaces():
    text = b'a,   "one\ntwo", c\nd, e, f\n'
    assert record_end(layout(padded=True), text, 0, 1) == text.index(b"d")
