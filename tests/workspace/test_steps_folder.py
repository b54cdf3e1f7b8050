"""The user's steps are among a stage's inputs, and part of a published version."""

import shutil

import pytest

import shardmill

STEP = "def keep(row):\n    return row if row['label'] < {} else None\n"


@pytest.fixture
def stepping(server, workspace):
    workspace.edit("reader: npz", "reader: npz\n    steps: [mine.keep]")
    (workspace / "steps/mine.py").write_text(STEP.format(2))
    return workspace


def rows(workspace):
    return len(shardmill.open_dataset(workspace / "data/shards/rows")["train"])


def test_an_edit_is_noticed_by_the_flow_and_by_dvc_and_litter_is_not(stepping):
    stepping.shardmill("build")
    assert rows(stepping) == 100
    (stepping / "steps/mine.py").write_text(STEP.format(3))
    stepping.run("dvc", "repro")
    assert rows(stepping) == 150
    stepping.script("cd steps; mkdir __pycache__; touch __pycache__/mine.pyc .mine.py.swp")
    assert stepping.shardmill("build") == "Nothing to do.\n"
    (stepping / "steps/mine.py").write_text(STEP.format(4))
    stepping.shardmill("build")
    assert rows(stepping) == 200

    (stepping / "steps/library").symlink_to(stepping / "reports")
    assert "library is a link to a folder" in stepping.shardmill("build", status=1)


def test_an_edit_during_the_stage_discards_its_output(stepping):
    touch = "import pathlib\npathlib.Path(__file__).with_name('new.py').touch()\n"
    (stepping / "steps/mine.py").write_text(touch + STEP.format(2))
    assert "was edited while the stage ran" in stepping.shardmill("build", status=1)
    assert not (stepping / "data/shards/rows").exists()


def test_a_version_has_its_steps(stepping):
    def published():
        stepping.shardmill("build", "--publish")
        return stepping.run("git", "ls-tree", "-r", "--name-only", "HEAD", "steps").split()

    stepping.run("dvc", "remote", "add", "-d", "storage", "../storage")
    stepping.script("cd steps; mkdir __pycache__; touch __pycache__/mine.pyc .env words.txt")
    assert published() == ["steps/.gitignore", "steps/mine.py", "steps/words.txt"]
    (stepping / "steps/words.txt").unlink()
    assert published() == ["steps/.gitignore", "steps/mine.py"]
    (stepping / "steps/mine.py").write_text(STEP.format(2) + "# https://me:hunter2@localhost/\n")
    assert "steps/mine.py" in stepping.shardmill("build", "--publish", status=1)


def test_a_workspace_without_the_folder_builds(server, workspace):
    shutil.rmtree(workspace / "steps")
    workspace.shardmill("build")
    assert "up to date" in workspace.run("dvc", "status")
