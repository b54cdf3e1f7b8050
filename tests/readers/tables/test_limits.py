"""The limits that docs/tables.md and docs/sequences.md state."""

import json

import pytest

from shardmill.readers.sequences import joined
from shardmill.readers.tables import json_rows, lines


def nested(depth):
    return '{"text": "a", "z": ' + "[" * (depth - 1) + "1" + "]" * (depth - 1) + "}\n"


@pytest.mark.parametrize("before", [0, 60])
def test_nesting_in_json(build, refusal, before):
    top = '{"text": "a"}\n' * before
    assert len(build("table", {"a.jsonl": top + nested(32)}, text="text")["text"]) == before + 1
    for depth in (33, 100_000):
        message = refusal("table", {"a.jsonl": top + nested(depth)}, text="text")
        assert message.startswith(f"a.jsonl, line {before + 1} is nested over 32 deep")


def test_keys_in_json(build, refusal):
    def row(keys):
        return {"a.jsonl": json.dumps({f"k{number}": number for number in range(keys)})}

    assert build("numeric-table", row(2000))["features"] == [list(range(2000))]
    assert "over 2,000 different keys" in refusal("numeric-table", row(2001))


def test_columns(refusal):
    assert "over 100,000 columns" in refusal("numeric-table", "1," * 100_000 + "1")


def test_blank_lines_in_a_wide_table(build):
    row = "1," * 999 + "1\n"
    data = build("numeric-table", row + "\n" * 100_000 + row)
    assert (data["source_line"], data.counts) == ([1, 100_002], {"rows skipped: empty": 100_000})


@pytest.mark.parametrize(
    ("reader", "name", "content", "words"),
    [
        ("table", "a.csv", "text\n" + "a" * 2000, "a line of over 1,000"),
        ("table", "a.csv", 'text,b\n"a,1\n' + "b,1\n" * 2000, "line 2 has a field"),
        ("table", "a.json", '[{"text": "' + "a" * 9000 + '"}]', "a row of over 1,000"),
        ("table", "a.json", json.dumps({"text": ["a"] * 2000}, indent=1), "a row of over 1,000"),
        ("ts", "a.ts", "@classLabel false\n@data\n" + "1," * 2000, "a line of over 1,000"),
        ("sequence-csv", "a.csv", "1,2\n" * 30_000, "the limit for one sequence"),
    ],
    ids=lambda value: value[:12],
)
def test_the_size_of_a_row(refusal, monkeypatch, reader, name, content, words):
    for module in (json_rows, lines):
        monkeypatch.setattr(module, "MOST_ROW_CHARACTERS", 1000)
        monkeypatch.setattr(module, "BLOCK", 100)
    monkeypatch.setattr(joined, "MOST_ROW_BYTES", 100_000)
    options = {"text": "text"} if reader == "table" else {}
    assert words in refusal(reader, {name: content}, **options)


def test_a_series_whose_short_channels_would_fill_memory(refusal):
    content = "@classLabel false\n@data\n" + "1:" * 9000 + "1," * 9000 + "1"
    assert "over 256 MiB" in refusal("ts", content)
