"""The flow and `dvc repro` agree, and build only what has changed."""

import functools
import hashlib
import http.server
import os
import re
import threading

import pytest

from shardmill.workspace.create import template_files
from support import ROOT, doc_blocks


def built(said):
    return {line.split()[0] for line in said.splitlines() if " s): " in line}


def test_the_default_workspace_under_the_flow_and_under_dvc(server, folder):
    first, second = folder("first"), folder("second")
    for workspace in (first, second):
        workspace.shardmill("init")
    stages = built(first.shardmill("build"))
    assert {stage.split("@")[0] for stage in stages} == {
        *("download", "tokenize", "materialize", "partition")
    }
    assert "up to date" in first.run("dvc", "status")

    second.run("dvc", "repro")
    assert second.shardmill("build") == "Nothing to do.\n"
    assert first.outputs() == second.outputs()

    outputs = [str(path) for path in first.root.glob("data/[sp]*/[!.]*")]
    assert first.shardmill("verify", *outputs).count("is intact") == len(outputs) >= 4
    shown = first.shardmill("show", *outputs)
    assert "train  32,000" in shown
    assert "10 clients" in shown

    first.edit("alpha: 0.5", "alpha: 5e-2")
    assert built(first.shardmill("build")) == {"partition@synthetic-10"}

    run = server.post("/flow_runs/filter", json={"sort": "START_TIME_DESC"}).json()[0]
    ours = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    (plot,) = server.post("/artifacts/filter", json=ours).json()
    assert (run["state_name"], plot["key"]) == ("Completed", "plot-synthetic-10")


def test_the_repository_is_the_default_workspace():
    for place, file in template_files().items():
        if not place.endswith("/.gitignore"):
            assert (ROOT / place).read_bytes() == file.read_bytes(), place


def test_a_source_archive_builds_with_a_server_of_its_own(workspace, free_port):
    workspace.script("rm -rf .git .dvc")
    service = {"SHELL": "/bin/false", "http_proxy": f"http://127.0.0.1:{free_port}", "no_proxy": ""}
    assert built(workspace.run("shardmill", "build", **service)) == {"materialize@rows"}
    assert "up to date" in workspace.run("dvc", "status")
    assert workspace.run("dvc", "config", "core.analytics") == "false\n"


def test_one_failure_stops_no_other_data_set_and_keeps_the_last_version(server, workspace):
    workspace.arrays("other.npz")
    workspace.params(
        materialize={name: {"input": f"{name}.npz", "reader": "npz"} for name in ("rows", "other")},
        partition={"few": {"dataset": "rows", "scheme": "iid", "clients": 20}},
    )
    workspace.shardmill("build")

    def ours():
        return {k: v for k, v in workspace.outputs().items() if "/rows/" in k or "few" in k}

    before = ours()
    (workspace / "rows.npz").write_bytes(b"not arrays")
    workspace.arrays("other.npz", rows=300)
    said = workspace.shardmill("build", status=1)
    assert "materialize@rows failed" in said
    assert "Not run: partition@few" in said
    assert built(said) == {"materialize@other"}
    assert ours() == before

    # The dataset builds but its partition does not, so both go back.
    workspace.arrays(rows=8)
    said = workspace.shardmill("build", "few", status=1)
    assert "partition@few failed" in said
    assert "Put back, to fit their last good partitions: materialize@rows" in said
    assert ours() == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reader:", "raeder:", "line 6, materialize.rows.raeder: There is no such option"),
        ("input:", "imput:", "Did you mean 'input'"),
        ("reader: npz", "reader: nzp", "Did you mean 'npz'"),
        ("input: rows.npz", "input: .", "line 5, materialize.rows.input: This input would hold"),
        ("input: rows.npz", "input: ~/rows.npz", "with no `~` or `*`"),
        ("download:", "since: 2024-01-01\ndownload:", "Put it in quotes"),
        ("  rows:", "  2024:", "A name starts with a letter"),
        ("partition: {}", "partition:", "an empty one is `{}`"),
        ("partition: {}", "partition: {p: {dataset: row, scheme: iid, clients: 2}}", "'rows'"),
    ],
)
def test_a_mistake_in_params_stops_the_build_before_any_work(workspace, old, new, message):
    workspace.edit(old, new)
    said = workspace.shardmill("build", status=1)
    assert message in said
    assert "Starting" not in said


def test_a_wrong_name_or_folder_is_explained(workspace, folder):
    assert "Did you mean 'rows'" in workspace.shardmill("build", "rosw", status=1)
    assert "Did you mean 'rows'" in workspace.shardmill("stage", "materialize", "r0ws", status=1)
    assert "shardmill init" in (empty := folder("empty")).shardmill("build", status=1)
    assert not list(empty.root.iterdir())
    assert "is not a dataset" in workspace.shardmill("show", "data", status=1)


def test_an_absent_prefect_server_is_explained(workspace, free_port):
    address = f"http://127.0.0.1:{free_port}/api"
    said = workspace.run("shardmill", "build", status=1, PREFECT_API_URL=address)
    assert f"No Prefect server answers at {address}" in said


def test_names_and_paths_stay_text(server, workspace):
    path = "my $(touch made) `data`; 'x'/a & b.npz"
    workspace.arrays(path)
    workspace.params(materialize={"Größe_1": {"input": path, "reader": "npz"}})
    (workspace / "typer.py").write_text("raise SystemExit('imported')")
    assert built(workspace.shardmill("build")) == {"materialize@Größe_1"}

    workspace.params(download={"a$(touch made)": {"catalog": "synthetic"}})
    assert "A name starts with a letter" in workspace.run("dvc", "repro", status=255)
    assert not (workspace / "made").exists()


def test_an_input_that_dvc_cannot_see_is_refused(server, workspace):
    workspace.arrays("inputs/rows.npz")
    workspace.edit("input: rows.npz", "input: inputs")
    (workspace / "inputs/link").symlink_to(workspace / "reports")
    assert "link to a folder" in workspace.shardmill("build", status=1)
    (workspace / "inputs/link").unlink()
    (workspace / ".dvcignore").write_text("*.npz\n")
    assert "DVC ignores inputs/rows.npz" in workspace.shardmill("build", status=1)
    workspace.edit("input: inputs", "input: input")
    assert "Did you mean 'inputs'" in workspace.shardmill("build", status=1)


def test_an_input_that_is_edited_during_its_stage_gives_no_output(workspace, monkeypatch):
    from shardmill.tasks import materialize

    def run_and_edit(*arguments, run=materialize.run):
        said = run(*arguments)
        workspace.arrays(seed=1)
        return said

    monkeypatch.setattr(materialize, "run", run_and_edit)
    assert "was edited" in workspace.shardmill("stage", "materialize", "rows", status=1)
    assert not (workspace / "data/shards/rows").exists()


def test_a_release_that_changes_an_output_makes_it_stale(server, workspace):
    workspace.shardmill("build")
    for name in ("shardmill.yaml", "dvc.lock"):
        text = (workspace / name).read_text()
        (workspace / name).write_text(re.sub(r"materialize: \d+", "materialize: 0", text))
    assert "another release" in workspace.shardmill("stage", "materialize", "rows", status=1)
    assert built(workspace.shardmill("build")) == {"materialize@rows"}


def test_stages_of_the_users_own_run_in_the_flow(server, workspace):
    (stage,) = [text for text in doc_blocks("docs/pipeline.md", "yaml") if "cmd:" in text]
    with (workspace / "dvc.yaml").open("a") as file:
        file.write(stage)
    workspace.edit("  rows:", "  synthetic:")
    assert built(workspace.shardmill("build")) == {"materialize@synthetic", "size"}
    assert "data/shards/synthetic" in (workspace / "size.txt").read_text()


def test_a_refreshed_download_is_fetched_only_when_it_has_changed(server, workspace):
    sent = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            sent.append(self.path)
            super().copyfile(source, output)

        def log_message(self, *arguments):
            pass

    def stored():
        return hashlib.md5((workspace / "data/raw/feed/rows.npz").read_bytes()).digest()

    handler = functools.partial(Handler, directory=workspace.root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}/rows.npz"
        workspace.params(download={"feed": {"url": url, "refresh": True, "retries": 0}})
        os.utime(workspace / "rows.npz", (1e9, 1e9))
        workspace.shardmill("build")
        first = stored()
        assert workspace.shardmill("build") == "Nothing to do.\n"
        assert len(sent) == 1
        workspace.arrays(seed=1)
        assert built(workspace.shardmill("build")) == {"download@feed"}
        second = stored()
        site.shutdown()
    assert "download@feed failed" in workspace.shardmill("build", status=1)
    assert stored() == second != first


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", {"numpy", "pydantic", "dvc", "prefect", "torch", "rich"}),
        ("stage materialize rows", {"dvc", "prefect", "torch", "transformers"}),
    ],
)
def test_commands_import_only_what_they_need(workspace, command, unwanted):
    said = workspace.run("python", "-X", "importtime", "-m", "shardmill", *command.split())
    imported = {line.split("|")[-1].strip() for line in said.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted
