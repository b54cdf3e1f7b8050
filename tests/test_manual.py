"""The manual as a whole. The pages on single tasks are tested beside their code."""

import re
import runpy
import sys
from functools import partial
from types import ModuleType

import numpy as np
import pytest
import torch

import shardmill
import support
from photos import picture, saved
from shardmill.partitioning.schemes import SCHEMES
from shardmill.readers import READERS
from stored import put

README, CHANGELOG = support.ROOT / "README.md", support.ROOT / "CHANGELOG.md"
PAGES = [README, CHANGELOG, *sorted((support.ROOT / "docs").glob("*.md"))]


def test_the_page_of_options_follows_the_code():
    made = runpy.run_path(str(support.ROOT / "docs" / "make_params.py"))
    assert made["PAGE"].read_text("utf-8") == made["page"](), "run python docs/make_params.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    assert page == README or f"({page.relative_to(support.ROOT)}" in README.read_text("utf-8")


def test_the_front_page_goes_from_files_to_batches(tmp_path, monkeypatch, hub):
    """`.ci/wheel` runs its last example."""
    hub("openai-community/gpt2")
    for number in range(70):
        put(tmp_path / f"photos/{'ab'[number % 2]}/{number}.jpg", saved(picture(30, 20 + number)))
    put(tmp_path / "crawl/1.jsonl", b'{"text": "A short document."}\n' * 2000)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    shapes, names = {"image": (64, 3, 224, 224), "input_ids": (8, 1024), "features": (32, 16)}, {}
    for key, code in zip(shapes, support.doc_blocks("README.md", "python"), strict=False):
        exec(code, names)
        assert names["batch"][key].shape == shapes[key]


def test_the_first_example_for_many_ranks_trains(tmp_path, monkeypatch):
    """On one rank. `tests/loading/two_ranks.py` runs the page's recipes on two."""
    labels = np.arange(200) % 4
    rows = {"features": np.eye(5, dtype=np.float32)[labels], "label": labels}
    support.write(tmp_path / "data/shards/synthetic", {"train": rows})
    monkeypatch.chdir(tmp_path)
    alone = {"store": torch.distributed.HashStore(), "rank": 0, "world_size": 1}
    start = partial(torch.distributed.init_process_group, **alone)
    monkeypatch.setattr(torch.distributed, "init_process_group", start)
    try:
        exec(support.doc_blocks("docs/distributed.md", "python")[0], names := {})
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    assert names["loader"].state_dict()["epoch"] == 2 and names["loss"].isfinite()


def test_a_reader_and_a_scheme_take_one_file_and_one_row(tmp_path, monkeypatch):
    homes = [(READERS, "readers", "floats"), (SCHEMES, "partitioning.schemes", "stripes")]
    blocks = support.doc_blocks("docs/extending.md", "python")
    for (table, package, name), code in zip(homes, blocks, strict=True):
        module = ModuleType(f"shardmill.{package}.{name}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        monkeypatch.setitem(table, name, name)
        exec(code, vars(module))
    np.arange(30, dtype="<f4").tofile(tmp_path / "rows.bin")
    entry = {"input": "rows.bin", "reader": "floats", "width": 3}
    support.run_entry("materialize", tmp_path, tmp_path / "out", **entry)
    clients = shardmill.open_dataset(tmp_path / "out").partition("stripes", clients=4)
    assert clients[1]["train"]["features"][:, 0].tolist() == [3, 15, 27]
