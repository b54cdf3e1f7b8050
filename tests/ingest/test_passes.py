"""What passes over units hold in memory, and do when their input moves."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

from shardmill import ShardmillError
from shardmill.ingest import executor
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.holdout import Holdout
from shardmill.ingest.keys import code_digest
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import Source
from shardmill.ingest.strata import hold_out
from shardmill.ingest.unit_cache import UnitCache
from shardmill.ingest.units import FileUnit
from support import run_entry


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(executor, "cores", lambda: 1)


@contextmanager
def peak_memory():
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def megabyte(batches):
    return bytes(1 << 20)


def test_a_survey_holds_the_findings_of_few_units_at_once(tmp_path):
    rows = [("train", record_batch({"x": np.arange(32)}))]
    passes = Passes(Source(rows), UnitCache(tmp_path), 8)
    code_digest()
    with peak_memory() as peak:
        assert sum(map(len, passes.survey(megabyte, "Counting"))) == 32 << 20
        assert peak() < 8 << 20


def test_a_file_that_changes_after_it_was_cut_is_not_read_at_the_old_borders(tmp_path, monkeypatch):
    (file := tmp_path / "train.txt").write_text("an old line\n" * 50)
    run = Passes.run

    def late(*arguments):
        file.write_text("a line that is newer\n" * 50)
        return run(*arguments)

    monkeypatch.setattr(Passes, "run", late)
    options = {"input": "train.txt", "reader": "lines", "unit_size": 100}
    with pytest.raises(ShardmillError, match=r"train\.txt changed"):
        run_entry("materialize", tmp_path, tmp_path / "out", **options)


def test_a_file_too_large_to_hold_is_hashed_in_small_parts(tmp_path):
    with (tmp_path / "corpus.gz").open("wb") as file:
        file.truncate(size := 300 << 20)
    with peak_memory() as peak:
        FileUnit(None, tmp_path, ["corpus.gz"], size).content()
        assert peak() < 32 << 20


def test_stratifying_takes_few_bytes_for_each_row(tmp_path):
    numbers = np.arange(rows := 60_000)
    batch = record_batch({"x": numbers, "label": numbers % 10})
    passes = Passes(Source([("train", batch)]), UnitCache(tmp_path), 32 << 10)
    code_digest()
    with peak_memory() as peak:
        hold_out(passes, Holdout(test=0.1, by="x", stratify=True))
        assert peak() < 80 * rows
