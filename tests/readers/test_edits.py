"""After any edit to its input, a reader of units gives the bytes of a clean build, for little work.

To join, a reader adds a line to `CASES`.
"""

import gzip
import json
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from layouts import encoded, noise, saved, tarred
from shardmill import open_dataset
from shardmill.ingest import executor
from shardmill.ingest.units import FileUnit
from stored import put
from support import run_entry

UNIT_SIZE = 4096


@dataclass(frozen=True)
class Case:
    options: dict
    files: Callable[[str, list[dict]], dict[str, bytes | str]]
    """From a stem and some rows to the files that hold them."""


def row(draw, odd=False):
    """An odd row brings a new class, and needs wider types."""
    words = draw.choices(["sun", "rain,", 'a "fine"', "day\n", "é"], k=draw.randint(1, 9))
    return {
        "text": "the " + " ".join(words),
        "x": 2**24 + 1.0 if odd else round(draw.random(), 3),
        "who": 0.5 if odd else draw.randrange(9),
        "label": "ant" if odd else draw.choice(["cat", "dog"]),
    }


def as_csv(stem, rows):
    return {f"{stem}.csv": pd.DataFrame(rows, dtype=object).to_csv(index=False)}


def as_json_lines(stem, rows):
    return {f"{stem}.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}


def as_gzip(stem, rows):
    return {f"{k}.gz": gzip.compress(v.encode(), mtime=0) for k, v in as_csv(stem, rows).items()}


def as_parquet(stem, rows):
    return {f"{stem}.parquet": pd.DataFrame(rows).to_parquet(row_group_size=40)}


def one_line(row):
    return row["text"].replace("\n", "")


def as_lines(stem, rows):
    return {f"{stem}.text.txt": "".join(f"{one_line(row)}\r\n" for row in rows)}


def as_parallel_lines(stem, rows):
    return as_lines(stem, rows) | {f"{stem}.label.txt": "\n".join(row["label"] for row in rows)}


def as_conll(stem, rows):
    lines = ("".join(f"{word}\t{r['label']}\n" for word in r["text"].split()) for r in rows)
    return {f"{stem}.conll": "\n".join(lines)}


def as_trees(stem, rows):
    return {f"{stem}.txt": "".join(f"({len(r['text']) % 5} {one_line(r)})\n" for r in rows)}


def as_pairs(stem, rows):
    pairs = [{"premise": r["text"], "hypothesis": "so", "label": r["label"]} for r in rows]
    return as_json_lines(stem, pairs)


def as_leaf(stem, rows):
    data = {"x": [[row["x"]] for row in rows], "y": [row["label"] for row in rows]}
    return {f"{stem}.json": json.dumps({"user_data": {stem: data}})}


def as_sequences(stem, rows):
    facts = pd.DataFrame(rows, dtype=object)
    steps = (facts.loc[[n, n], ["x", "who", "label"]] for n in range(0, len(rows), 4))
    return {f"{stem}/{n}.csv": lines.to_csv(index=False) for n, lines in enumerate(steps)}


def as_ts(stem, rows):
    series = "".join(f"{row['x']},{row['who']},1,2,3,4,5,6,7:{row['label']}\n" for row in rows)
    return {f"{stem}.ts": f"@classLabel true dog cat ant\n@data\n{series}"}


def picture(row):
    return encoded(noise(4, 4, 3, seed=len(row["text"])))


def as_class_folders(stem, rows):
    return {f"{row['label']}/{stem}{n}.png": picture(row) for n, row in enumerate(rows)}


def as_labelled_images(stem, rows):
    named = [{"file_name": f"{n}.png", **row} for n, row in enumerate(rows)]
    images = {f"{stem}/{row['file_name']}": picture(row) for row in named}
    return images | as_csv(f"{stem}/metadata", named)


def as_image_parquet(stem, rows):
    return as_parquet(stem, [{"image": picture(row), "label": row["label"]} for row in rows])


def as_tar(stem, rows):
    parts = [{"png": picture(row), "cls": row["label"].encode()} for row in rows]
    members = [(f"{n}.{x}", data) for n, part in enumerate(parts) for x, data in part.items()]
    return {f"{stem}.tar": tarred(members)}


def as_arrays(stem, rows):
    columns = {"x": np.array([[row["x"]] * 8 for row in rows]), "y": [row["label"] for row in rows]}
    return {f"{stem}/{key}.npy": saved(np.save, values) for key, values in columns.items()}


def as_npz(stem, rows):
    columns = {"x": [[row["x"]] for row in rows], "y": [row["label"] for row in rows]}
    return {f"{stem}.npz": saved(np.savez, **columns)}


def with_own_code(stem, rows):
    code = """import json, random
def read(path):
    return map(json.loads, path.read_text().splitlines())
def draw(row):
    return row | {"x": random.random()} if row["who"] else None
"""
    return as_json_lines(stem, rows) | {"../steps/own.py": code}


TABLE = {"reader": "table", "text": "text", "label": "label"}
NUMBERS = {"reader": "numeric-table", "columns": ["x"], "label": "label"}

CASES = {
    "arrays": Case({"reader": "arrays"}, as_arrays),
    "npz": Case({"reader": "npz"}, as_npz),
    "own reader": Case({"reader": "own.read", "steps": ["own.draw"]}, with_own_code),
    "steps and dedupe": Case(TABLE | {"steps": ["own.draw"], "dedupe": True}, with_own_code),
    "conll": Case({"reader": "conll", "tokenizer": "words"}, as_conll),
    "image-folder": Case({"reader": "image-folder"}, as_class_folders),
    "image-folder table": Case({"reader": "image-folder"}, as_labelled_images),
    "image-parquet": Case({"reader": "image-parquet"}, as_image_parquet),
    "webdataset": Case({"reader": "webdataset"}, as_tar),
    "leaf": Case({"reader": "leaf"}, as_leaf),
    "lines": Case({"reader": "lines"}, as_lines),
    "lines parallel": Case({"reader": "lines"}, as_parallel_lines),
    "nli": Case({"reader": "nli"}, as_pairs),
    "sst": Case({"reader": "sst"}, as_trees),
    "table csv": Case(TABLE, as_csv),
    "table gzip": Case(TABLE, as_gzip),
    "table jsonl": Case(TABLE, as_json_lines),
    "table parquet": Case(TABLE, as_parquet),
    "numeric-table": Case(NUMBERS, as_csv),
    "sequence-csv": Case(
        {"reader": "sequence-csv", "label_column": "label", "keep": ["who"]}, as_sequences
    ),
    "ts": Case({"reader": "ts"}, as_ts),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def reads(monkeypatch):
    """The units that builds read, all in this process."""
    units, read = [], FileUnit.read
    monkeypatch.setattr(executor, "cores", lambda: 1)
    monkeypatch.setattr(FileUnit, "read", lambda x, facts: units.append(x) or read(x, facts))
    return units


def build(root, case, tables, unit_size=UNIT_SIZE):
    shutil.rmtree(root / "in", ignore_errors=True)
    for stem, rows in tables.items():
        for name, content in case.files(stem, rows).items():
            put(root / "in" / name, content.encode() if isinstance(content, str) else content)
    options = {"input": "in", "unit_size": unit_size, **case.options}
    if "tokenizer" in options:
        run_entry("tokenize", root, root / "ids", **options)
        options = {"input": "ids", "reader": "tokens"}
    run_entry("materialize", root, root / "out", **options)
    return open_dataset(root / "out")


def start(draw):
    sizes = {"b": 12, "d": 300, "f": 3, "h": 30}
    return {stem: [row(draw) for _ in range(size)] for stem, size in sizes.items()}


def edited(draw, tables):
    stem, new = draw.choice(sorted(tables)), [row(draw, draw.random() < 0.15) for _ in range(3)]
    rows, at = tables[stem], draw.randrange(len(tables[stem]))
    return draw.choice(
        [
            tables | {draw.choice("acegi"): new},
            tables | {stem: rows + new},
            tables | {stem: rows[:at] + new + rows[at + 1 :]},
            {other: rows for other, rows in tables.items() if other != stem},
        ]
    )


def test_random_edits_give_the_bytes_of_a_clean_build(tmp_path, case, monkeypatch):
    draw = random.Random(repr(case.options) + case.files.__name__)
    tables = start(draw)
    for step in range(4):
        monkeypatch.setattr(executor, "cores", lambda: 1)
        grown = build(tmp_path / "grown", case, tables)
        monkeypatch.setattr(executor, "cores", lambda step=step: step + 1)
        assert grown.manifest == build(tmp_path / str(step), case, tables).manifest
        tables = edited(draw, tables)


def test_the_size_of_units_changes_no_row(tmp_path, case):
    tables = start(draw := random.Random(0))
    tables["d"][200] = row(draw, odd=True)
    cut, whole = (build(tmp_path / str(size), case, tables, size) for size in (1000, 1 << 20))
    assert cut.manifest.columns == whole.manifest.columns
    assert (cut.classes, cut.counts) == (whole.classes, whole.counts)
    for name in whole.manifest.columns:
        values = (data["train"].column(name) for data in (cut, whole))
        first, second = ([x if isinstance(x, str) else x.tolist() for x in v] for v in values)
        assert first == second


def test_only_what_has_changed_is_read_again(tmp_path, case, reads):
    tables = start(draw := random.Random(0))
    build(tmp_path, case, tables)
    total = sum(unit.size for unit in reads)
    for edit in ({}, {"a": [row(draw)] * 2}, {"h": [row(draw)] * 2}):
        reads.clear()
        build(tmp_path, case, tables := tables | edit)
        assert bool(edit) == bool(reads)
        assert sum(unit.size for unit in reads) < total / 4


@pytest.mark.parametrize("name", ["lines", "table csv", "table jsonl", "table parquet", "ts"])
def test_rows_added_to_a_large_file_change_its_last_unit(tmp_path, name, reads):
    rows = start(draw := random.Random(0))["d"]
    build(tmp_path, CASES[name], {"d": rows})
    last = reads[-1].span[0]
    reads.clear()
    data = build(tmp_path, CASES[name], {"d": [*rows, row(draw)]})
    assert last > 0 and {unit.span[0] for unit in reads} == {last}
    assert len(data["train"]) == len(rows) + 1
