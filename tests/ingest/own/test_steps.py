"""Steps and readers from a workspace's `steps/` folder."""

import json
import os
import py_compile
import random
import sys
from textwrap import dedent

import numpy as np
import pytest
import torch
from PIL import Image

import shardmill
from layouts import noise
from shardmill import ShardmillError
from shardmill.ingest import executor
from shardmill.ingest.own.draws import may_draw
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from support import run_entry

TABLE = {"reader": "table", "text": "text"}
DRAWS = """
import random
import numpy as np

def draw(row):
    import torch
    return row | {"a": random.gauss(), "b": np.random.randn(), "c": torch.rand(()).item()}
"""


@pytest.fixture
def root(tmp_path):
    put(tmp_path, {"in/a.jsonl": texts("one", "two words", "three more words")})
    return tmp_path


def texts(*rows):
    return "".join(json.dumps({"text": row}) + "\n" for row in rows)


def put(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dedent(text))


def build(root, **options):
    run_entry("materialize", root, root / "out", input="in", **options)
    return shardmill.open_dataset(root / "out")


def column(data, name, split="train"):
    return list(data[split].column(name))


def test_steps_drop_multiply_and_change_rows_and_drops_are_counted_by_step(root):
    code = """
    def long(row):
        return row if " " in row["text"] else None
    def words(row):
        return [{"text": word, "label": word[0]} for word in row["text"].split()]
    def no_m(row):
        return [] if row["label"] == "m" else {"size": len(row["text"]), **row}
    """
    put(root, {"steps/clean.py": code})
    data = build(root, **TABLE, steps=["clean.long", "clean.words", "clean.no_m"])
    assert column(data, "text") == ["two", "words", "three", "words"]
    assert (column(data, "size"), data.classes) == ([3, 5, 5, 5], ["t", "w"])
    assert data.counts == {"rows dropped: step clean.long": 1, "rows dropped: step clean.no_m": 1}


@pytest.mark.parametrize(
    "line", ["import helper", "from . import helper", "from steps import helper"]
)
def test_an_edit_to_a_helper_or_its_data_is_run_though_bytecode_looks_current(root, line):
    helper = "from pathlib import Path\nEND = 'a' + Path(__file__).with_name('end.txt').read_text()"
    code = f"{line}\ndef mark(row):\n    return {{'text': helper.END}}"
    put(root, {"steps/clean.py": code, "steps/helper.py": helper, "steps/end.txt": "1"})
    py_compile.compile(file := root / "steps/helper.py")
    stamp, options = file.stat().st_mtime_ns, TABLE | {"steps": ["clean.mark"]}
    assert column(build(root, **options), "text")[0] == "a1"
    file.write_text(helper.replace("'a'", "'b'"))
    os.utime(file, ns=(stamp, stamp))
    assert column(build(root, **options), "text")[0] == "b1"
    put(root, {"steps/end.txt": "2"})
    assert column(build(root, **options), "text")[0] == "b2"
    assert not {"helper", "steps"} & sys.modules.keys()


def test_a_file_that_no_step_uses_does_not_redo_the_work(root):
    code = f"def note(row):\n    open({str(root / 'log')!r}, 'a').write('x')\n    return row"
    for other in ("1", "2"):
        put(root, {"steps/clean.py": code, "steps/unrelated.py": other})
        build(root, **TABLE, steps=["clean.note"])
    assert (root / "log").read_text() == "xxx"


def test_draws_depend_on_the_row_alone(root, monkeypatch):
    def drawn(rows, **options):
        put(root, {"steps/noise.py": DRAWS, "in/a.jsonl": texts(*rows)})
        data = build(root, **TABLE, steps=["noise.draw"], **options)
        return {row[0]: row[1:] for row in zip(*(column(data, n) for n in ["text", *"abc"]))}  # noqa: B905

    rows = [f"row {n}" for n in range(20)]
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first = drawn(rows)
    assert before == (
        *(random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
    )
    assert len({value for values in first.values() for value in values}) == 60
    assert drawn(["new", *rows[::-1]], unit_size=60).items() >= first.items()
    monkeypatch.setattr(executor, "_can_fork", lambda: False)
    assert drawn(rows, unit_size=90) == first


def test_only_functions_that_cannot_draw_go_unseeded():
    def hidden(row):
        return helper()

    def helper(draw=random.random):
        return draw()

    def importing(row):
        import random

        return random.random()

    limit = 3
    assert not may_draw(lambda row: row if len(row["text"].split()) > limit else None)
    assert all(map(may_draw, [hidden, importing, lambda row: [np.random.rand() for _ in row]]))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "def step(row):\n    return {'n': 1 / (len(row['text']) - 9)}",
            r"steps/clean.py, line 2: ZeroDivisionError.*'text': 'two words'",
        ),
        ("def step(row):\n    return True", "It returned True, and must"),
        ("\ndef step(row)\n", r"Cannot load clean.step. .*clean.py, line 2: SyntaxError"),
        ("import absent_library", "clean.py, line 1: ModuleNotFoundError"),
        ("def steps(row): ...", "no function 'step'. Did you mean 'steps'"),
        ("def step(row):\n    open(__file__, 'a').write('#')", "changed during the build"),
    ],
)
def test_a_fault_gives_the_user_s_file_and_line_and_the_row(root, code, message):
    put(root, {"steps/clean.py": code})
    options = TABLE | {"steps": ["clean.step"]}
    parse_entry("materialize", options | {"input": "in"}, Place("params.yaml"))  # Runs nothing.
    with pytest.raises(ShardmillError, match=message):
        build(root, **options)


@pytest.mark.parametrize("sizes", [[6, 6], [6, 9]])
def test_a_step_sees_an_image_as_pillow_has_it(tmp_path, sizes):
    for name, size in zip("ab", sizes, strict=True):
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.fromarray(noise(size, 7, 3)).save(tmp_path / "in" / name / "0.png")
    code = "def cut(row):\n    return row | {'image': row['image'].crop((0, 0, 5, 4))}"
    put(tmp_path, {"steps/edit.py": code})
    data = build(tmp_path, reader="image-folder", steps=["edit.cut"])
    expected = [noise(size, 7, 3)[:4, :5].transpose(2, 0, 1) for size in sizes]
    assert np.array_equal(column(data, "image"), expected)
    assert data.classes == ["a", "b"]


def test_an_own_reader_gives_splits_and_follows_the_files_that_it_opens_beside(tmp_path):
    code = """
    import json, numpy as np
    def read(path):
        if path.suffix == ".scan":
            labels = json.loads((path.parents[1] / "labels.json").read_text())
            for line in path.read_text().splitlines():
                yield {"features": np.array(line.split(), "f4"), "label": labels[path.stem]}
    """
    scans = {"in/train/a.scan": "1 2\n3 4", "in/train/b.scan": "5 6", "in/test/a.scan": "7 8"}
    put(tmp_path, scans | {"steps/scans.py": code})
    for names in ("xy", "yx"):
        put(tmp_path, {"in/labels.json": json.dumps(dict(zip("ab", names, strict=True)))})
        data = build(tmp_path, reader="scans.read", unit_size=8)
        assert [data.classes[n] for n in column(data, "label")] == [names[0], *names]
    assert data["train"].column("features").tolist() == [[1, 2], [3, 4], [5, 6]]
    assert column(data, "source_file", "test") == ["test/a.scan"]
    put(tmp_path, {"in/train/b.scan": "5 6\nx"})
    with pytest.raises(ShardmillError, match=r"b.scan, after 1 rows. .*scans.py, line 7: Value"):
        build(tmp_path, reader="scans.read")


def test_tokenizing_follows_steps_and_its_record_differs_with_them(root):
    records = []
    for word in ("cat", "dog"):
        code = f"def read(path):\n    yield {{'body': 'a'}}\ndef add(row):\n    return {{'text': row['body'] + ' {word}'}}"  # noqa: E501
        put(root, {"steps/own.py": code})
        options = {"reader": "own.read", "steps": ["own.add"], "tokenizer": "words"}
        run_entry("tokenize", root, root / "data/tokens/t", input="in", **options)
        run_entry("materialize", root, root / "out", input="data/tokens/t", format="zarr")
        data = shardmill.open_dataset(root / "out")
        assert data.tokenizer.decode(column(data, "input_ids")[0]) == f"a {word}"
        records.append(json.loads((root / "data/tokens/t/tokens.json").read_text())["content"])
    assert records[0] != records[1]


def test_prepare_builds_anew_when_a_step_changes(root, monkeypatch):
    monkeypatch.chdir(root)
    for least in (0, 5):
        put(root, {"steps/a.py": f"keep = lambda row: row if len(row['text']) > {least} else None"})
        data = shardmill.prepare("in", **TABLE, steps=["a.keep"])
        assert len(data["train"]) == (2 if least else 3)


def test_a_long_lived_dask_worker_runs_the_new_code(root, monkeypatch):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with distributed.LocalCluster(dashboard_address=None, **options) as cluster:
        monkeypatch.setenv(executor.SCHEDULER_VARIABLE, cluster.scheduler_address)
        monkeypatch.setattr("shardmill.tasks.reading.forget", lambda: None)  # As on another host.
        for word in ("cat", "dog"):
            put(root, {"steps/a.py": f"say = lambda row: {{'text': '{word}'}}"})
            assert column(build(root, **TABLE, steps=["a.say"]), "text") == [word] * 3


def test_the_loss_of_a_file_that_a_reader_opened_beside_is_noticed(tmp_path):
    code = """
    def read(path):
        if path.stem != "extra":
            yield {"n": int(path.with_stem("extra").exists())}
    """
    put(tmp_path, {"steps/own.py": code, "in/a.txt": "1", "in/extra.txt": "2"})
    assert column(build(tmp_path, reader="own.read", unit_size=1), "n") == [1]
    (tmp_path / "in/extra.txt").unlink()
    assert column(build(tmp_path, reader="own.read", unit_size=1), "n") == [0]
