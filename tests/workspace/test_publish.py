"""A version is recorded only when its data is on the remote, and holds nothing of the user's."""

import shutil

import pytest

import s3
from shardmill.store.manifest import read_manifest
from support import doc_blocks, run_entry


@pytest.fixture
def publishing(server, workspace):
    workspace.run("dvc", "remote", "add", "-d", "storage", "../storage")
    return workspace


def uploaded(workspace):
    return {file for file in (workspace / "../storage/files").rglob("*") if file.is_file()}


def test_the_manual_publishes_and_rebuilds_a_tag(server, workspace):
    publish, rebuild = doc_blocks("docs/publishing.md", "sh")
    workspace.shardmill("build")
    workspace.script("echo a > notes; git add notes; git commit -qm Notes; echo b > notes")
    workspace.script("echo c > staged; git add staged; echo d > loose")
    assert workspace.script(publish).endswith("Published data-v1.\ndata-v1\n")
    status = workspace.run("git", "status", "--short").splitlines()
    assert status == [" M notes", "A  staged", "?? loose", "?? rows.npz"]
    assert "this is data-v1" in workspace.shardmill("build", "--publish")

    assert "Built 1 of 2 stages" in workspace.script(rebuild)
    assert workspace.run("git", "-C", "../copy", "status", "--short") == ""
    source = (workspace / "rows.npz").stat()
    assert (source.st_nlink, source.st_mode & 0o200) == (1, 0o200)


def test_nothing_is_recorded_unless_the_data_reached_the_remote(publishing):
    (publishing / "../storage").write_text("a file in the remote's way")
    assert "did not reach" in publishing.shardmill("build", "--publish", status=1)
    assert publishing.run("git", "rev-list", "--all") == ""

    (publishing / "../storage").unlink()
    assert "Published data-v1" in publishing.shardmill("build", "--publish")
    # DVC believes that it has sent these.
    files = uploaded(publishing)
    for file in [file for file in files if file.suffix != ".dir"]:
        file.unlink()
    assert "Published v2" in publishing.shardmill("build", "--publish", "--tag", "v2")
    assert uploaded(publishing) == files

    publishing.arrays(seed=1)
    assert "another version" in publishing.shardmill("build", "--publish", "--tag", "v2", status=1)
    (publishing / "rows.npz").write_text("bad input")
    publishing.shardmill("build", "--publish", status=1)
    assert publishing.run("git", "tag") == "data-v1\nv2\n"


def test_what_would_stop_a_publication_is_told_before_the_build(workspace):
    def refusal(*options):
        said = workspace.shardmill("build", *options, status=1)
        assert "Starting" not in said
        return said

    assert "Add --publish" in refusal("--tag", "v1")
    assert "dvc remote add" in refusal("--publish")
    config = workspace / ".dvc/config"
    remote = "['remote \"r\"']\nurl = ../r\n"
    config.write_text(f"[core]\nremote = r\n{remote}")
    assert "cannot name a tag" in refusal("--publish", "--tag", "a b")
    config.write_text(
        f"{config.read_text()}['remote \"s\"']\nurl = s3://b\nsecret_access_key = x\n"
    )
    assert "holds `secret_access_key`" in refusal("--publish")


@pytest.mark.parametrize("option", ["version_aware", "worktree"])
def test_a_remote_that_keeps_files_by_name_is_refused_before_the_build(
    workspace, free_port, monkeypatch, tmp_path, option
):
    pytest.importorskip("dvc_s3")
    for name, value in s3.client_environment(tmp_path).items():
        monkeypatch.setenv(name, str(value))
    remote = f"url = s3://data\nendpointurl = http://127.0.0.1:{free_port}\n{option} = true\n"
    (workspace / ".dvc/config").write_text(f"[core]\nremote = r\n['remote \"r\"']\n{remote}")
    said = workspace.shardmill("build", "--publish", status=1)
    assert f"--unset r {option}" in said
    assert "Starting" not in said


def test_a_new_class_moves_no_published_id(publishing):
    entry = {"input": "mail.csv", "reader": "table", "text": "text", "label": "label"}
    publishing.params(
        tokenize={"mail": entry | {"tokenizer": "words"}},
        materialize={"mail": {"input": "data/tokens/mail"}},
    )
    rows = "text,label\nhello you,ham\nbuy now,spam\n"
    (publishing / "mail.csv").write_text(rows)
    publishing.shardmill("build", "--publish", "--tag", "first")
    shutil.rmtree(publishing / ".dvc/cache")  # The published classes come from the remote.
    (publishing / "mail.csv").write_text(f"{rows}send money now,fraud\n")
    said = publishing.shardmill("build", "--publish", status=1)
    assert "give tokenize.mail" in said
    assert publishing.run("git", "tag") == "first\n"

    publishing.edit("tokenizer: words", f"tokenizer: words\n  {said.splitlines()[-1]}")
    said = publishing.shardmill("build", "--publish")
    assert "The vocabulary of mail was fitted again" in said
    assert "Published data-v1" in said
    assert read_manifest(publishing / "data/shards/mail").classes == ["ham", "spam", "fraud"]


def test_a_tag_with_a_stage_of_the_users_own_can_be_rebuilt(publishing, folder):
    (publishing / "rows.npz").rename(publishing / "source.npz")
    (publishing / "copy.sh").write_text('cp "$1" rows.npz')
    (publishing / "own.yaml").write_text("size: 1")
    with (publishing / "dvc.yaml").open("a") as file:
        file.write(
            "  copy:\n    cmd: sh copy.sh source.npz\n    deps: [source.npz]\n"
            "    params: [{own.yaml: [size]}]\n    outs: [rows.npz]\n"
        )
    publishing.shardmill("build", "--publish", "--track-inputs")
    copy = folder("copy")
    copy.run("git", "clone", "--branch", "data-v1", publishing.root, ".")
    assert (copy / "copy.sh").exists()
    copy.run("dvc", "pull")
    assert "Built 2 of 3 stages" in copy.shardmill("build", "--force")
    assert copy.outputs() == publishing.outputs()


def test_an_input_that_git_holds_only_in_part_is_refused(publishing):
    publishing.arrays("inputs/rows.npz")
    publishing.edit("input: rows.npz", "input: inputs")
    publishing.script("echo '*.npz' > inputs/.gitignore; git add inputs")
    said = publishing.shardmill("build", "--publish", "--track-inputs", status=1)
    assert "ignores inputs/rows.npz" in said


def test_publishing_goes_on_after_git_was_killed(publishing):
    publishing.params()
    for number, name in enumerate(["pre-commit", "reference-transaction"], 1):
        publishing.edit("download:", f"# Edit {number}\ndownload:")
        hook = publishing / ".git/hooks" / name
        hook.write_text("#!/bin/sh\nkill -9 $PPID\n")
        hook.chmod(0o755)
        publishing.shardmill("build", "--publish", status=1)
        assert (publishing / ".git/index.lock").exists()
        hook.unlink()
        assert f"Published data-v{number}" in publishing.shardmill("build", "--publish")

    publishing.edit("download:", "# Edit\ndownload:")
    (publishing / ".git/index.lock").touch()  # This one is not ours.
    for _ in range(2):
        assert "index.lock" in publishing.shardmill("build", "--publish", status=1)


def test_a_deleted_entry_leaves_no_secret_in_the_commit(publishing):
    publishing.params()
    entry = "download@a: {cmd: a, params: {params.yaml: {url: 'http://me:SECRET@127.0.0.1/a'}}}"
    (publishing / "dvc.lock").write_text(f"schema: '2.0'\nstages:\n  {entry}\n")
    assert "Published" in publishing.shardmill("build", "--publish")
    assert "SECRET" not in publishing.run("git", "show", "HEAD")


def test_a_push_after_growth_uploads_only_the_new_shards(publishing):
    publishing.edit("reader: npz", "reader: npz\n    shard_size: 40kB")
    publishing.arrays(rows=10_500)  # A row has 40 bytes.
    publishing.shardmill("build", "--publish")
    before = uploaded(publishing)
    publishing.arrays(rows=12_500)
    assert "Published data-v2" in publishing.shardmill("build", "--publish")
    assert len(before) == 11 + 3  # The shards, the manifest, DVC's listing and the figures.
    assert len(uploaded(publishing) - before) == 3 + 3
    message = publishing.run("git", "tag", "-l", "--format=%(contents:body)", "data-v2")
    assert message.strip() == "Since data-v1:\ndata/shards/rows:\n  train: 2,000 added"


@pytest.mark.parametrize("packed", [False, True])
def test_full_shards_of_text_keep_their_bytes_as_rows_are_added(tmp_path, format, packed):
    def shards(rows):
        lines = [f"{'ab cd ef '[: 3 + row % 7]},{row % 3},{row}\n" for row in range(rows)]
        (tmp_path / "rows.csv").write_text("text,label,id\n" + "".join(lines))
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        tokens, out = tmp_path / "data/tokens/t", tmp_path / "data/shards/t"
        run_entry(
            *("tokenize", tmp_path, tokens),
            **{"input": "rows.csv", "reader": "table", "text": "text", "label": "label"},
            **{"tokenizer": "characters", "alphabet": "abcdef ", "split": {"test": 0.2}},
        )
        compression = {"hdf5": "gzip", "zarr": "zstd"}[format] if packed else "none"
        storage = {"format": format, "compression": compression, "shard_size": "20kB"}
        run_entry("materialize", tmp_path, out, input="data/tokens/t", **storage)
        return {
            shard.name: [
                file.read_bytes() for file in [shard, *sorted(shard.rglob("*"))] if file.is_file()
            ]
            for shard in sorted(out.glob("t*-*"))
        }

    before, after = shards(3000), shards(4000)
    changed = [name.split("-")[0] for name in before if before[name] != after[name]]
    assert len(before) > 5
    assert changed == ["test", "train"]
