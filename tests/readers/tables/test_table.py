import csv
import gzip
import io
import json
from math import isnan

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import open_dataset
from shardmill.ingest.units import Facts
from shardmill.readers.tables import json_rows, table
from shardmill.readers.tables import lines as lines_module
from support import run_entry

ROWS = [
    {"text": 'Good, "really"', "stars": 5, "author": "ann", "zip": "01234", "price": 1.5},
    {"text": "Café\nclosed", "stars": 1, "author": "bo", "zip": "99999", "price": 2.0},
]
FRAME = pd.DataFrame(ROWS)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
FORMATS = {
    "a.csv": FRAME.to_csv(index=False),
    "a.tsv": FRAME.to_csv(index=False, sep="\t"),
    "a.csv.gz": gzip.compress(FRAME.to_csv(index=False).encode(), mtime=0),
    "a.jsonl": LINES,
    "lines.json": LINES,
    "array.json": json.dumps(ROWS, indent=1),
    "wrapped.json": json.dumps({"data": ROWS}),
    "versioned.json": json.dumps({"version": 2, "data": ROWS}),
    "pandas.json": FRAME.to_json(),
    "columns.json": json.dumps(FRAME.to_dict("list")),
    "a.parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_rows(build, name):
    data = build("table", {name: FORMATS[name], "README.txt": "notes"}, text="text", label="stars")
    for column in ("text", "author", "zip", "price"):
        assert data[column] == FRAME[column].tolist()
    assert (data["label"], data["source_file"]) == ([5, 1], [name] * 2)


@settings(max_examples=120)
@given(
    texts=st.lists(st.text('ab ,;\t"\n\ré#', max_size=8), min_size=1, max_size=12),
    mark=st.sampled_from(",;|"),
    end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    sizes=st.tuples(st.integers(1, 80), st.integers(1, 200)),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, texts, mark, end, quoting, sizes):
    texts = [text.replace("\r", "\r\n") if end == "\n" else text for text in texts]
    written, lines = io.StringIO(), []
    writer = csv.writer(written, delimiter=mark, lineterminator=end, quoting=quoting)
    writer.writerow(["n", "text"])
    for number, text in enumerate(texts):
        lines.append(len(written.getvalue().splitlines()) + 1)
        writer.writerow([number, text])
    file = tmp_path_factory.getbasetemp() / "written.csv"
    file.write_bytes(written.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines_module, "BLOCK", sizes[0])
        units = table.read(file, table.Options(text="text")).plan(sizes[1])
        batches = [batch for unit in units for _, batch in unit.read(Facts())]
    assert [x for batch in batches for x in batch["text"].to_pylist()] == texts
    assert [x for batch in batches for x in batch["source_line"].to_pylist()] == lines


def test_blank_rows_and_headers_are_skipped_but_not_inside_quotes(build):
    content = 'é (1),y\n"\n,\né (1),y\n",1\n" ",""\né (1),y\nb,0\n'
    data = build("table", content, text="é (1)")
    assert (data["é (1)"], data["source_line"]) == (["\n,\né (1),y\n", "b"], [2, 8])
    again = build("table", "é (1),y\na,1\né (1),y\nb,0\n", text="é (1)")
    assert again.counts == {"rows skipped: the header again": 1}


def test_a_tsv_field_that_starts_with_a_quote_merges_no_rows(build):
    texts = ['"Well, he said', "plain", 'it ends"', '"Quoted" start']
    content = "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)
    assert build("table", {"a.tsv": content}, text="text")["text"] == texts


def test_an_open_quote_in_csv_is_refused_at_its_line(build, refusal):
    content = 'text,label\nfine,1\n"open,0\nnext,1\n"other" one,0\n'
    assert refusal("table", content, text="text").startswith("data.csv, line 3 has a field")
    assert len(build("table", content, text="text", quotes=False)["text"]) == 4


def test_words_for_nothing_stay_text(build):
    texts = ["N/A", "null", "None", "NaN", "007", "1.50", "2024-01-01", "=1+1", "total"]
    content = "text,label\n" + "".join(f"{text},1\n" for text in texts)
    assert build("table", content, text="text")["text"] == texts
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts[6:])
    assert build("table", {"a.jsonl": lines}, text="text")["text"] == texts[6:]


def test_a_kept_column_gets_the_type_that_fits_all_its_rows(build, monkeypatch):
    monkeypatch.setattr(lines_module, "BLOCK", 64)
    content = "text,whole,half,word,gap,index\n" + "t,1,1,1,1,1\n" * 200 + "t,2,2.5,two,,2\n"
    data = build("table", content, text="text")
    assert [data[x][-2:] for x in ("whole", "half", "word")] == [[1, 2], [1, 2.5], ["1", "two"]]
    assert isnan(data["gap"][-1]) and len(data["index_"]) == 201
    chosen = build("table", content, text="text", keep=["Word"])
    assert list(chosen.manifest.columns) == ["text", "word", "source_file", "source_line"]


def test_nested_and_sparse_json(build, monkeypatch):
    monkeypatch.setattr(json_rows, "BLOCK", 100)
    rows = [{"post": {"body": f"t{n}"}, "y": n % 2} for n in range(20)] + [{"y": 1, "late": "x"}]
    content = "\n".join(map(json.dumps, rows))
    data = build("table", {"a.jsonl": content}, text="post.body", label="y")
    assert data["post.body"] == [f"t{n}" for n in range(20)] + [""]
    assert (data["late"][-2:], data["source_line"]) == (["", "x"], list(range(1, 22)))
    assert data.counts == {"texts left empty: null or absent": 1}


def test_lists_of_words_with_a_label_each(tmp_path):
    rows = [{"words": ["New", "York"], "tags": [1, 2]}, {"words": ["is"], "tags": [0]}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"reader": "table", "text": "words", "label": "tags", "tokenizer": "words"}
    run_entry("tokenize", tmp_path, tmp_path / "tokens", input="a.jsonl", **options)
    run_entry("materialize", tmp_path, tmp_path / "out", input="tokens", reader="tokens")
    train = open_dataset(tmp_path / "out")["train"]
    assert [row.tolist() for row in train.column("label")] == [[1, 2], [0]]
    assert [len(row) for row in train.column("input_ids")] == [2, 1]


def test_splits_from_names_or_patterns(build):
    files = {"train.csv": "text\na", "dev.jsonl": '{"text": "b"}', "test/1.csv": "text\nc"}
    data = build("table", files, text="text")
    assert [data[split, "text"] for split in data.manifest.splits] == [["a"], ["b"], ["c"]]
    data = build("table", files, text="text", files={"train": "*.csv", "extra": "*.jsonl"})
    assert (data["text"], data["extra", "text"]) == (["c", "a"], ["b"])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "", "a.csv is empty"),
        ("a.csv", "text,label\n", "a.csv has no rows"),
        ("a.csv", "txt,label\na,1", "no column 'text'. Did you mean 'txt'?"),
        ("a.csv", "text,label\na,1\nb, c,0\nd,1", "a.csv, line 3 has 3 fields"),
        ("a.csv", "text,label\na,1\nb,\n", "a.csv, line 3 has no label"),
        ("a.csv", "text,label\ncafé,1".encode("latin-1"), "line 2 is not UTF-8 text"),
        ("a.csv.gz", gzip.compress(b"text,label\na,1\n" * 99, mtime=0)[:-9], "Cannot read"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b",\n{}', "a.jsonl, line 3 is not"),
        ("a.jsonl", '{"text": "a", "label": 1}\nnull\n', "a.jsonl, line 2 holds null"),
        ("a.jsonl", '{"text": "\\ud800", "label": 1}', "a.jsonl, line 1 has half"),
        ("a.jsonl", '{"text": ' + "[" * 9999, "a.jsonl, line 1 is nested"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}', "a.jsonl, line 1 has a list"),
        ("a.jsonl", '{"text": [{"a": 1}], "label": 1}', "a.jsonl, line 1 has a list"),
        ("a.jsonl", '{"text": ["a", null], "label": 1}', "a.jsonl, line 1 has a null"),
        ("a.parquet", FORMATS["a.parquet"][:-20], "Cannot read a.parquet"),
        ("a.xlsx", "PK", "holds no CSV"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_faults_name_the_file_and_the_cause(refusal, name, content, words):
    assert words in refusal("table", {name: content}, text="text", label="label")


@pytest.mark.parametrize(
    ("top", "options", "names"),
    [("", {"header": False}, "12"), ("", {}, "12"), ("y,a,b\n", {}, "ab")],
)
def test_columns_by_number(build, top, options, names):
    data = build("table", top + "1,Up,high\n0,Down,low\n", text=[1, -1], label=0, **options)
    assert [data[x] for x in (*names, "label")] == [["Up", "Down"], ["high", "low"], [1, 0]]


def test_a_first_row_of_words_may_be_a_header_or_data(build, refusal):
    assert "`header: false`" in refusal("table", "ham,Hi\nspam,Buy\n", text=1, label=0)
    assert build("table", "label,text\nspam,Buy\n", text=1, label=0)["text"] == ["Buy"]


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("ids", [["1.1", "1.10"], ["7", "007"], ["1000", "1e3"], ["2", "2.00"]])
def test_ids_that_are_equal_as_numbers_stay_apart(build, ids, apart):
    rows = [f"a,{id},{n}.50\n" for n, id in enumerate(ids)]
    parts = rows if apart else ["".join(rows)]
    data = build("table", {f"{n}.csv": f"t,who,v\n{x}" for n, x in enumerate(parts)}, text="t")
    assert (data["who"], data["v"]) == (ids, [0.5, 1.5])


def test_ids_stay_apart_among_very_many_numbers(build):
    ids = ["1.1", *(f"{n}.5" for n in range(2, 110_000)), "1.10"]
    files = {"0.csv": ids[:-1], "1.csv": ids[-1:]}
    files = {name: "t,who\n" + "".join(f"a,{x}\n" for x in part) for name, part in files.items()}
    assert build("table", files, text="t")["who"] == ids


def test_the_point_that_pandas_adds_to_one_file_makes_no_other_id(build):
    files = {"0.csv": "t,who\na,7\n", "1.csv": "t,who\nb,7.0\n"}
    assert build("table", files, text="t")["who"] == [7, 7]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_token_ids_are_not_text(build, refusal, suffix):
    frame = pd.DataFrame({"ids": [[101, 7], [101]], "t": ["a", "b"]})
    written = {"csv": frame.to_csv(), "jsonl": frame.to_json(orient="records", lines=True)}
    files = {f"a.{suffix}": written.get(suffix) or frame.to_parquet()}
    assert build("table", files, text="ids")["ids"] == [[101, 7], [101]]
    assert "a list of numbers in 'ids'" in refusal("table", files, text=["t", "ids"])


@pytest.mark.parametrize("tags", [["é", ""], ['a"b'], ["\\"], ["\n"], [], ["a", None], None])
def test_a_kept_list_of_words_is_its_json(build, tags):
    rows = [{"text": "a", "tags": ["x", "y"]}, {"text": "b", "tags": tags}]
    data = build("table", {"a.jsonl": "\n".join(map(json.dumps, rows))}, text="text")
    assert data["tags"] == [
        '["x", "y"]',
        "" if tags is None else json.dumps(tags, ensure_ascii=False),
    ]
