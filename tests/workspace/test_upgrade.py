"""A workspace that release 0.1 made and built, recorded without its git repository."""

import tarfile
from pathlib import Path

from ruamel.yaml import YAML

import shardmill
from shardmill.workspace.create import template_files


def test_a_workspace_of_the_first_release_builds_and_keeps_the_users_stages(server, folder):
    workspace = folder()
    with tarfile.open(Path(__file__).with_name("release-0.1.tar.gz")) as recorded:
        recorded.extractall(workspace.root, filter="tar")
    before = (workspace / "dvc.yaml").read_text()

    def ids():
        train = shardmill.open_dataset(workspace / "data/shards/notes")["train"]
        return [train[row]["input_ids"].tolist() for row in range(len(train))]

    old = ids()
    assert "tokenize@notes (" in workspace.shardmill("build")
    assert ids() == old
    assert (workspace / "data/tokens/notes/tokens.json").exists()
    assert not list(workspace.root.glob("data/tokens/notes/*.h5"))
    assert "up to date" in workspace.run("dvc", "status")

    after = (workspace / "dvc.yaml").read_text()
    assert after.endswith(before[before.index("  # Mine.") :])
    stages, current = (
        YAML().load(text)["stages"] for text in (after, template_files()["dvc.yaml"])
    )
    assert stages.pop("size")
    assert stages == current
