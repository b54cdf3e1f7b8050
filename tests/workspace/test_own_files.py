"""No command deletes a file that the user put into a stage's output, or edited there."""

import shutil

import pytest

SMALL = {"catalog": "synthetic", "train_points": 40, "test_points": 20}


def put(file, text="mine"):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.exists():
        file.chmod(0o644)
    file.write_text(text)
    return file


@pytest.mark.parametrize("place", ["data/raw/pets/labels.csv", "data/raw/pets"])
def test_a_new_download_entry_leaves_the_folder_of_that_name(workspace, free_port, place):
    mine = put(workspace / place)
    url = f"http://127.0.0.1:{free_port}/pets.zip"
    workspace.params(download={"pets": {"url": url, "md5": "a" * 32, "retries": 0}})
    for command in ("build", "stage download pets", "serve --interval 1d --port 0"):
        assert f"would delete {place}" in workspace.shardmill(*command.split(), status=1)
    assert f"would delete {place}" in workspace.run("dvc", "repro", status=255)
    assert mine.read_text() == "mine"


def test_files_beside_built_shards_stop_the_build_until_they_are_moved(server, workspace):
    workspace.shardmill("build")
    shutil.rmtree(workspace / ".dvc/tmp")  # As in a clone, only dvc.lock knows the files.
    put(workspace / ".dvcignore", "*.log\n")
    workspace.arrays(seed=1)
    for name in ("NOTES.txt", ".hidden/a", "run.log", "copy.json"):
        mine = workspace / "data/shards/rows" / name
        put(mine, (workspace / "data/shards/rows/manifest.json").read_text())
        for command in ("build", "build --force", "stage materialize rows"):
            assert f"rows/{name}:" in workspace.shardmill(*command.split(), status=1)
        mine.unlink()
    # What `stage` leaves is not in dvc.lock, and is nobody's own file.
    for rows in (300, 400):
        workspace.arrays(rows=rows)
        workspace.shardmill("stage", "materialize", "rows")
    workspace.arrays(rows=500)
    assert "500 rows" in workspace.shardmill("build")

    shard = put(workspace / "data/shards/rows/train-00000.h5", "edited")
    assert "was moved to" in workspace.shardmill("build")
    (kept,) = workspace.root.glob(f".dvc/tmp/**/{shard.name}")
    assert kept.read_text() == "edited"


def test_a_download_is_kept_if_edited_and_comes_from_the_cache_if_deleted(server, workspace):
    workspace.params(download={"made": SMALL})
    workspace.shardmill("build")
    before = workspace.outputs()
    shutil.rmtree(workspace / "data/raw/made")
    assert "download@made" not in workspace.shardmill("build")
    assert workspace.outputs() == before
    workspace.edit("points: 40", "points: 50")
    assert "download@made" in workspace.shardmill("build")

    edited = put(next(workspace.root.glob("data/raw/made/*")))
    assert f"would delete data/raw/made/{edited.name}" in workspace.shardmill("build", status=1)
    assert edited.read_text() == "mine"


def test_a_frozen_download_is_not_restored_over_the_users_file(server, workspace):
    workspace.params(download={"made": SMALL})
    workspace.shardmill("build")
    stages = (workspace / "dvc.yaml").read_text()
    put(workspace / "dvc.yaml", stages.replace("      cmd:", "      frozen: true\n      cmd:", 1))
    mine = put(workspace / "data/raw/made/notes.txt")
    workspace.shardmill("build")
    assert mine.read_text() == "mine"


def test_a_file_that_arrives_during_a_stage_is_kept(workspace, monkeypatch):
    from shardmill.catalog import synthetic

    def generate_and_put(*arguments, generate=synthetic.generate):
        generate(*arguments)
        put(workspace / "data/raw/made/late.txt")

    monkeypatch.setattr(synthetic, "generate", generate_and_put)
    workspace.params(download={"made": SMALL})
    assert "late.txt" in workspace.shardmill("stage", "download", "made", status=1)
    assert [file.name for file in workspace.root.glob("data/raw/made/*")] == ["late.txt"]


def test_a_file_that_arrives_during_a_build_survives_it_and_its_recovery(server, workspace):
    with (workspace / "dvc.yaml").open("a") as file:
        file.write("  make:\n    cmd: sh make.sh\n    deps: [make.sh]\n    outs: [rows.npz]\n")
    (workspace / "rows.npz").rename(workspace / "source.npz")
    put(workspace / "rows.npz")
    put(workspace / "make.sh", "echo half > rows.npz; exit 1")
    assert "would delete rows.npz" in workspace.shardmill("build", status=1)
    (workspace / "rows.npz").unlink()
    assert "make failed" in workspace.shardmill("build", status=1)
    put(workspace / "make.sh", "cp source.npz rows.npz")
    workspace.shardmill("build")

    workspace.arrays("source.npz", seed=1)
    put(workspace / "make.sh", "cp source.npz rows.npz; echo mine > data/shards/rows/late.txt")
    assert "would delete data/shards/rows/late.txt" in workspace.shardmill("build", status=1)
    assert (workspace / "data/shards/rows/late.txt").read_text() == "mine\n"
