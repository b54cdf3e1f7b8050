"""Where large files are cut, and the numbers of the lines there."""

import csv
import gzip
import io
import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shardmill.readers import stretches
from shardmill.readers.tables.delimited.borders import record_end
from shardmill.readers.tables.layout import Layout


@given(st.text("a\r\n", max_size=30), st.integers(1, 9))
def test_lines_are_counted_as_python_reads_them(text, step):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stretches, "_CACHED_BYTES", step)
        counts = [stretches.count_lines(text.encode(), doubled=x) for x in (False, True)]
    assert counts[0] == io.StringIO(text, newline=None).read().count("\n")
    assert counts[1] == len(re.findall("\r{0,2}\n|\r", text))


FIELDS = st.text('a"', max_size=4).map("a{}".format) | st.text('a ,"\n', max_size=6).map(
    lambda text: '"' + text.replace('"', '""') + '"'
)


@settings(max_examples=200)
@given(st.lists(st.lists(FIELDS, min_size=1, max_size=3), min_size=1, max_size=6), st.booleans())
@example([['"' + '\n""' * 4000 + '\n"', 'a"'], ['"\n"']], False)
def test_records_end_where_the_csv_module_says_even_with_stray_quotes(rows, padded):
    text = "".join((", " if padded else ",").join(row) + "\n" for row in rows)
    stream = io.StringIO(text)
    ends = [stream.tell() for _ in csv.reader(iter(stream.readline, ""), skipinitialspace=padded)]
    layout = Layout(",", True, padded, (), None, None, None, 0, 0)
    for at in range(0, len(text), 1 + len(text) // 100):
        expected = next(end for end in ends if end > at)
        assert record_end(layout, f"{text}more".encode(), 0, at) == expected


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\n\n"])
def test_json_rows_keep_their_lines_in_any_stretch(build, indent, end):
    rows = [json.dumps({"text": f"}}\n{{{n}", "m": {"n": n}}, indent=indent) for n in range(20)]
    content = "\ufeff" + "\n".join(rows).replace("\n", end)
    data = build("table", {"a.json": content}, text="text", unit_size=200)
    assert len(data.manifest.splits["train"]) > 3
    assert data["text"] == [json.loads(row)["text"] for row in rows]
    lines = enumerate(content[1:].splitlines(), 1)
    assert data["source_line"] == [number for number, line in lines if line.startswith("{")]


def test_a_title_a_total_and_a_late_fault_in_a_file_that_is_cut(build, refusal):
    content = "Trial 7\n\nx;y\n" + "".join(f"{n},5;{n % 2}\n" for n in range(200))
    data = build("numeric-table", content + "Total;100\n", label="y", unit_size=500)
    assert data["features"] == [[n + 0.5] for n in range(200)]
    assert data.counts == {"rows skipped: titles and units": 1, "rows skipped: totals": 1}
    for fault, words in ((b"1;2;3\n", "line 204 has 3 fields"), (b"1;\xe9\n", "line 204 is not")):
        assert words in refusal("numeric-table", content.encode() + fault, label="y", unit_size=500)


def test_a_column_that_one_stretch_has_is_stored_for_all(build):
    rows = [{"text": "a", "n": 1}] * 40 + [{"late": 2, "text": "b"}]
    data = build("table", {"a.jsonl": "\n".join(map(json.dumps, rows))}, text="text", unit_size=300)
    assert str(data["late"][-2:] + data["n"][-2:]) == "[nan, 2.0, 1.0, nan]"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufefftext\né\n".encode()),
        ("a.csv.gz", gzip.compress("text\né\n".encode())),
        ("a.jsonl", '{"text": "é"}'),
        ("a.json", '[{"text": "é"}]'),
    ],
    ids=["csv", "gzip", "lines", "array"],
)
def test_a_large_file_that_is_one_unit(build, monkeypatch, name, content):
    monkeypatch.setattr(stretches, "_LARGE_BYTES", 1)
    assert build("table", {name: content}, text="text")["text"] == ["é"]
