"""More input costs its share of the hashing, the disk and the upload."""

import os
import pty
import shutil

import numpy as np
import pytest
from dvc_data.hashfile import build

from shardmill.ingest import progress
from shardmill.tasks.layout import unit_cache
from shardmill.workspace import stage
from shardmill.workspace.dvc.reproducing import reproduce

TEXT = {"input": "texts", "reader": "table", "text": "text", "unit_size": "64KiB"}


def write_text(workspace, name, seed):
    letters = np.random.default_rng(seed).integers(97, 123, (400, 100), np.uint8)
    letters[:, -1] = ord("\n")
    (workspace / "texts").mkdir(exist_ok=True)
    (workspace / f"texts/{name}.csv").write_bytes(b"text\n" + letters.tobytes())


@pytest.fixture
def texts(workspace):
    for number in range(20):
        write_text(workspace, f"{number:02}", number)
    entry = TEXT | {"tokenizer": "characters", "alphabet": "abcdefghijklmnopqrstuvwxyz"}
    return workspace.params(
        tokenize={"text": entry}, materialize={"text": {"input": "data/tokens/text"}}
    )


def inodes(folder):
    return {file.stat().st_ino for file in folder.rglob("*.h5")}


def test_a_new_file_adds_only_its_shard_to_the_disk_and_the_remote(server, texts):
    texts.run("dvc", "remote", "add", "-d", "storage", "../storage")

    def pushed():
        texts.shardmill("build", "--publish")
        return sum(file.stat().st_size for file in (texts / "../storage").glob("files/*/*/*"))

    first, before = pushed(), inodes(texts / "data/shards")
    write_text(texts, "09b", 100)
    assert pushed() - first < first / 10
    after = inodes(texts / "data/shards")
    assert len(before) == 20
    assert len(after - before) == 1
    assert after == inodes(unit_cache(texts.root, "tokenize", "text"))
    assert after <= {file.stat().st_ino for file in texts.root.glob(".dvc/cache/files/*/*/*")}


def test_dvc_does_not_hash_a_shard_again_under_its_new_name(texts, monkeypatch):
    def built():
        for section in ("tokenize", "materialize"):

            def run(section=section):
                stage.run_stage(texts.root, section, "text")

            reproduce(texts.root, f"{section}@text", instead=run)

    def hash_file(path, *arguments, hash_file=build.hash_file, **options):
        hashed.append(path)
        return hash_file(path, *arguments, **options)

    monkeypatch.setattr(stage, "_WORTH_CARRYING", 1)
    monkeypatch.setattr(build, "hash_file", hash_file)
    hashed = []
    built()
    write_text(texts, "00a", 100)
    hashed.clear()
    built()
    assert [path.split("/")[-1] for path in hashed if ".h5" in path] == ["train-00001.h5"]
    shutil.rmtree(os.environ["DVC_SITE_CACHE_DIR"])  # Now DVC hashes for itself.
    assert "up to date" in texts.run("dvc", "status")


def test_force_empties_the_unit_cache_and_a_deleted_entry_loses_its_own(server, workspace):
    workspace.shardmill("build")
    cache, before = unit_cache(workspace.root, "materialize", "rows"), workspace.outputs()
    assert inodes(cache) == inodes(workspace / "data/shards")
    workspace.shardmill("build", "--force")
    assert inodes(cache)
    assert inodes(cache).isdisjoint(inodes(workspace / "data/shards"))
    assert workspace.outputs() == before
    workspace.params().shardmill("build")
    assert not cache.exists()


def test_ids_are_stored_again_without_the_unit_cache(server, texts):
    texts.shardmill("build")
    before = texts.outputs()
    for place in (".dvc/tmp/shardmill/units", ".dvc/cache", "data/shards/text"):
        shutil.rmtree(texts / place)
    texts.shardmill("stage", "materialize", "text")
    assert texts.outputs() == before


@pytest.fixture
def talkative(tmp_path, monkeypatch):
    """Have the Pythons that a test starts tell their progress from the first unit on."""
    (tmp_path / "sitecustomize.py").write_text(
        "from shardmill.ingest import progress\nprogress.QUIET_SECONDS = 0\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def test_progress_reaches_the_user_and_prefect(server, texts, talkative, until):
    said = texts.shardmill("build")
    assert "tokenize@text Tokenizing: 400 rows, " in said
    assert not any("rows/s" in line for line in said.splitlines() if " s): " in line)
    run = server.post("/flow_runs/filter", json={"sort": "START_TIME_DESC"}).json()[0]
    ours = {"flow_run_id": {"any_": [run["id"]]}}
    until(lambda: "rows/s" in server.post("/logs/filter", json={"logs": ours}).text, 30)
    artifacts = server.post("/artifacts/filter", json={"artifacts": ours}).json()
    assert [bar["data"] for bar in artifacts if bar["type"] == "progress"] == [100]


def test_progress_is_a_bar_in_a_terminal(monkeypatch):
    screen, keyboard = pty.openpty()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(keyboard, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", terminal)
        with progress.Progress("Writing", 400) as told:
            told.advance(1234, 100)
        drawn = os.read(screen, 1 << 16).decode()
    os.close(screen)
    assert all(part in drawn for part in ("━", "Writing: 1,234 rows", "25%, 0:00:00 left"))
