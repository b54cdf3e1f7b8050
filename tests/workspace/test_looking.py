"""What a build finds reaches the user, DVC, Prefect and the tag."""

import json
import re
import shlex
import shutil

from dvc.repo import Repo

from shardmill.workspace.create import complete
from stored import put
from support import doc_blocks

PAGE = "docs/inspecting.md"


def test_the_manuals_example(server, folder):
    work = folder()
    for name, text in zip(["train", "test"], doc_blocks(PAGE, "csv"), strict=True):
        put(work / f"notes/{name}.csv", text.encode())
    put(work / "params.yaml", doc_blocks(PAGE, "yaml")[0].encode())
    work.run("git", "init", "--quiet", "..")  # A workspace need not be the top of its repository.
    complete(work.root)
    with (work / ".dvc/config").open("a") as config:
        config.write("['remote \"r\"']\nurl = ../../storage\n")
    (work / ".dvc/config.local").write_text("[core]\nremote = r\n")
    session = "".join(doc_blocks(PAGE, "console"))
    for line, printed in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        program, *arguments = shlex.split(line)
        said = work.shardmill(*arguments) if program == "shardmill" else work.script(line)
        assert printed in said

    with Repo(str(work.root)) as repo:
        shown = repo.metrics.show(revs=(tags := ["data-v1", "data-v2"]))
    figures = [shown[rev]["data"]["reports/datasets/notes.json"]["data"] for rev in tags]
    assert [each["leaked"] for each in figures] == [{"test": 1}, {"test": 0}]

    def tables(key):
        wanted = {"artifacts": {"key": {"any_": [key]}}}
        return [json.loads(x["data"]) for x in server.post("/artifacts/filter", json=wanted).json()]

    assert any(
        {"what": "leaked into test", "count": 1} in rows for rows in tables("findings-notes")
    )
    assert any({"class": "bad", "in train": 2, "in test": 1} in x for x in tables("classes-notes"))

    # Old versions come from the remote.
    shutil.rmtree(work / ".dvc/cache")
    versions = "data/shards/notes@data-v1", "data/shards/notes@HEAD"
    assert json.loads(work.shardmill("diff", *versions, "--json"))["train"]["removed"] == 1
    assert json.loads(work.shardmill("inspect", versions[0], "--json"))["leaked"] == {"test": 1}
    assert "tag, branch or commit" in work.shardmill("inspect", "data/shards/notes@v9", status=1)
    assert "Did you mean" in work.shardmill("inspect", "data/shards/note@HEAD", status=1)
    assert not list(work.root.glob(".dvc/tmp/shardmill-compared-*"))
