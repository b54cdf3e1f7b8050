"""Import by version, and the examples of docs/sharing.md."""

import gc
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import buckets
import s3
from shardmill import ShardmillError, open_dataset, open_partition
from shardmill.base.cache.blocks import BlockCache, flush
from shardmill.versions import fetching as versions
from shardmill.workspace.create import complete
from support import doc_blocks

SHARDS, PARTITION = "data/shards/synthetic", "data/partitions/synthetic-10"
GET, IMPORT, S3_REMOTE = doc_blocks("docs/sharing.md", "sh")

PARAMS = """\
download:
  synthetic: {catalog: synthetic, train_points: 20, test_points: TEST}
tokenize: {}
materialize:
  synthetic: {input: data/raw/synthetic, reader: npz, format: zarr}
partition:
  synthetic-10: {dataset: synthetic, scheme: iid, clients: 10}
"""


def shell(script, folder):
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "config").write_text("[core]\nanalytics = false\ncheck_update = false\n")
    (home / "git").write_text("[user]\nname = Test\nemail = test@localhost\n")
    variables = s3.client_environment(home) | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": home / "git",
        "DVC_GLOBAL_CONFIG_DIR": home,
        "DVC_SITE_CACHE_DIR": home / "site",
        "DVC_NO_ANALYTICS": 1,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="module")
def origin(environment, tmp_path_factory):
    """A workspace with two versions, which have the same train rows and other test rows."""
    root, storage = tmp_path_factory.mktemp("a work space"), tmp_path_factory.mktemp("storage")
    (root / "params.yaml").touch()
    complete(root)
    shell(f"dvc remote add --default storage '{storage}'", root)
    built = {}
    for tag, points in {"data-v1": "2", "data-v2": "3"}.items():
        (root / "params.yaml").write_text(PARAMS.replace("TEST", points))
        shell(f"dvc repro; dvc push; git add .; git commit -m {tag}; git tag -am {tag} {tag}", root)
        built[tag] = contents(root / SHARDS)
    return SimpleNamespace(root=root, storage=storage, built=built)


@pytest.fixture
def repo(origin, tmp_path, monkeypatch):
    """A clone with no data, seen from an empty project that has an empty cache."""
    subprocess.run(
        ["git", "clone", "-q", "--bare", origin.root, tmp_path / "datasets.git"], check=True
    )
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "datasets.git"


@pytest.fixture
def storage(origin, tmp_path):
    """The folder remote, which a test may damage."""
    shutil.copytree(origin.storage, tmp_path / "kept")
    yield origin.storage
    shutil.rmtree(origin.storage, ignore_errors=True)
    shutil.copytree(tmp_path / "kept", origin.storage)


def stored_as(storage, content):
    return next(f for f in storage.glob("files/md5/*/*") if f.read_bytes() == content)


def test_each_tag_gives_its_own_bytes_and_shared_files_come_once(origin, repo, storage, tmp_path):
    first = open_dataset(SHARDS, repo=repo, rev="data-v1")
    assert contents(first.path) == origin.built["data-v1"]
    cached = {file.read_bytes() for file in tmp_path.glob("cache/versions/*/objects/*")}
    assert cached == set(origin.built["data-v1"].values())

    for content in cached:
        stored_as(storage, content).unlink()
    example = {}
    exec(doc_blocks("docs/sharing.md", "python")[0], example)
    clients = example["clients"]
    assert contents(clients.dataset.path) == origin.built["data-v2"]
    assert sorted(row for client in clients for row in client["test"].rows) == list(range(48))
    with pytest.raises(ShardmillError, match="made from other shards"):
        open_partition(PARTITION, repo=repo, rev="data-v2", dataset=first)


RANKS = """
import json, multiprocessing, os, sys
from shardmill import open_partition
from shardmill.versions import fetching as versions

def say(value):
    os.write(1, json.dumps(value).encode() + b"\\n")

def noted(output, *rest, copy=versions._copy):
    say(output.path)
    copy(output, *rest)

def rank(number):
    barrier.wait()
    clients = open_partition(sys.argv[1], repo=sys.argv[2], rev="data-v1")
    say(clients[number]["train"].column("features")[:, 0].tolist())

open_partition(sys.argv[3])[0]["train"].column("features")  # Load the kernels once, not 8 times.
versions._copy, context = noted, multiprocessing.get_context("fork")
barrier = context.Barrier(8)
ranks = [context.Process(target=rank, args=(number,)) for number in range(8)]
[process.start() for process in ranks]
[process.join() for process in ranks]
assert "dvc" not in sys.modules and not any(process.exitcode for process in ranks)
"""


def test_eight_ranks_fetch_once_and_then_work_offline(origin, repo, storage, recwarn):
    address = repo.as_uri()
    command = [sys.executable, "-c", RANKS, PARTITION, address, origin.root / PARTITION]
    said = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    assert said[:2] == [PARTITION, SHARDS]

    commit = shell("git rev-parse data-v1^{commit}; git branch stable data-v1", repo)
    open_partition(PARTITION, repo=address, rev="stable")
    shutil.rmtree(repo)
    shutil.rmtree(storage)
    for rev in ("data-v1", commit):
        clients = open_partition(PARTITION, repo=address, rev=rev)
        rows = [client["train"].column("features")[:, 0].tolist() for client in clients[:8]]
        assert sorted(said[2:]) == sorted(rows)
    assert not [warning for warning in recwarn if "does not answer" in str(warning.message)]
    with pytest.warns(UserWarning, match=f"Using stable as last seen: {commit[:12]}"):
        open_dataset(SHARDS, repo=address, rev="stable")
    with pytest.raises(ShardmillError, match=r"Cannot reach the repository .* 'data-v2' is not"):
        open_dataset(SHARDS, repo=address, rev="data-v2")


def test_a_branch_is_followed_and_a_short_hash_expanded(origin, repo, tmp_path, monkeypatch):
    def opened(rev):
        return contents(open_dataset(SHARDS, repo=repo.as_uri(), rev=rev).path)

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    short = shell("git branch stable data-v1; git rev-parse --short stable", repo)
    assert opened("stable") == opened(short) == origin.built["data-v1"]
    shell("git branch -f stable data-v2", repo)
    assert opened("stable") == opened(None) == origin.built["data-v2"]
    assert not list(scratch.iterdir())


def test_a_workspace_opens_its_own_past_with_no_remote(origin, repo, storage):
    shutil.rmtree(storage)
    clients = open_partition(origin.root / PARTITION, rev="data-v1")
    assert contents(clients.dataset.path) == origin.built["data-v1"]
    assert contents(origin.root / SHARDS) == origin.built["data-v2"]
    assert shell("git status --porcelain", origin.root) == ""


def test_a_workspace_below_the_root_of_its_repository(origin, repo):
    shutil.copytree(origin.root, "mill", ignore=shutil.ignore_patterns(".git"))
    config = Path("mill/.dvc/config")
    config.write_text(config.read_text().replace(str(origin.storage), "../../absent"))
    shell("git init; git add .; git commit -m Data; git tag v", ".")
    assert contents(versions.fetch(f"mill/{SHARDS}", None, "v").path) == origin.built["data-v2"]


def test_a_remote_that_only_its_workspace_can_find(repo):
    shell(f"git clone -q '{repo}' .", ".")
    Path(".dvc/config").write_text("[core]\nremote = near\n['remote \"near\"']\nurl = ../../s\n")
    shell("git commit -am Near; git push", ".")
    with pytest.raises(ShardmillError, match="remote 'near' is a relative path"):
        open_dataset(SHARDS, repo=repo)


def test_a_faulty_remote_is_never_cached_and_a_damaged_cache_heals(origin, repo, storage):
    name, content = max(origin.built["data-v1"].items(), key=lambda item: len(item[1]))
    (file := stored_as(storage, content)).unlink()
    with pytest.raises(ShardmillError, match="ran `dvc push`"):
        open_dataset(SHARDS, repo=repo, rev="data-v1")
    file.write_bytes(content[::-1])
    with pytest.raises(ShardmillError, match=f"copy of {SHARDS}/{name} is damaged"):
        open_dataset(SHARDS, repo=repo, rev="data-v1")
    file.write_bytes(content)
    folder = versions.fetch(SHARDS, repo, "data-v1").path
    (folder / name).chmod(0o644)
    (folder / name).write_bytes(content[::-1])
    shutil.rmtree(folder)
    assert contents(versions.fetch(SHARDS, repo, "data-v1").path) == origin.built["data-v1"]


def test_wrong_names(repo):
    for path, options, message in [
        (SHARDS, {"repo": repo, "rev": "data_v1"}, "Did you mean 'data-v1'"),
        (SHARDS, {"repo": repo, "rev": "--help"}, "no tag, branch or commit '--help'"),
        (SHARDS[:-1], {"repo": repo}, "no such output. Did you mean 'synthetic'"),
        ("../x", {"repo": repo}, "give a path from its root"),
        (SHARDS, {"rev": "data-v1"}, "is in no workspace"),
        (SHARDS, {"repo": "gone"}, "Cannot reach the repository"),
    ]:
        with pytest.raises(ShardmillError, match=message):
            open_dataset(path, **options)


def test_a_password_in_the_address_is_not_repeated(repo, site):
    with pytest.raises(ShardmillError, match="Cannot reach") as caught:
        open_dataset(SHARDS, repo=site.address.replace("//", "//me:SECRET@") + "/gone.git")
    assert site.requests
    assert "SECRET" not in str(caught.value)


def test_dvc_get_and_import(origin, repo):
    shell(f"{GET}\ngit init; dvc init\n{IMPORT}", ".")
    assert contents(Path("copy")) == origin.built["data-v1"]
    assert contents(open_partition(PARTITION).dataset.path) == origin.built["data-v2"]


def test_an_s3_remote(origin, repo, tmp_path, monkeypatch):
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    pytest.importorskip("dvc_s3")
    shutil.copytree(origin.root, author := tmp_path / "author")
    with s3.running(weed, "datasets") as address:
        monkeypatch.setenv("S3_ENDPOINT", address)
        shell(f"{S3_REMOTE}\ngit commit -am S3; git tag s3; git push ../datasets.git s3", author)
        with monkeypatch.context() as patch:
            patch.setenv("AWS_SECRET_ACCESS_KEY", "WRONG")
            with pytest.raises(ShardmillError, match="you can read the DVC remote"):
                open_dataset(SHARDS, repo=repo, rev="s3")
        streamed = batches(open_dataset(SHARDS, repo=repo, rev="s3", stream=True)["test"])
        assert streamed == batches(open_partition(PARTITION, repo=repo, rev="s3").dataset["test"])
    clients = open_partition(PARTITION, repo=repo, rev="s3")
    assert contents(clients.dataset.path) == origin.built["data-v2"]
    assert len(next(iter(clients[0]["train"].loader(batch_size=64)))["label"]) == 32


def test_an_old_version_gives_way_unless_it_is_open(origin, repo, storage, tmp_path):
    first = open_dataset(SHARDS, repo=repo, rev="data-v1")
    BlockCache(0)
    assert contents(old := first.path) == origin.built["data-v1"]
    for content in set(origin.built["data-v1"].values()):
        stored_as(storage, content).unlink()
    del first
    gc.collect()
    second = open_dataset(SHARDS, repo=repo, rev="data-v2", cache_limit="1KB")
    assert contents(second.path) == origin.built["data-v2"]
    assert not old.exists()
    cached = {file.read_bytes() for file in tmp_path.glob("cache/versions/*/objects/*")}
    assert cached == set(origin.built["data-v2"].values())


def with_remote(repo, **settings):
    """Commit other settings for the remote, in a clone that becomes the current folder."""
    if not Path(".git").exists():
        shell(f"git clone -q '{repo}' .", ".")
    lines = "".join(f"    {name} = {value}\n" for name, value in settings.items())
    Path(".dvc/config").write_text(f"[core]\n    remote = far\n['remote \"far\"']\n{lines}")
    shell("git commit -am Remote; git push", ".")


def batches(split):
    return [batch["features"].tolist() for batch in split.loader(16, shuffle=True, seed=0)]


@pytest.mark.parametrize("kind", ["folder", "s3", "gs", "azure", "http"])
def test_a_version_streams_from_each_kind_of_remote(origin, repo, tmp_path, kind):
    with buckets.serving(origin.storage.parent) as server:
        within, address = f"files/{origin.storage.name}", server.address
        account = f"AccountName=test;AccountKey={buckets.SECRET};BlobEndpoint={address}"
        keys = {"access_key_id": "its-own", "secret_access_key": buckets.SECRET}
        login = {"auth": "basic", "user": "me", "password": buckets.SECRET}
        settings, server.demand = {
            "folder": ({"url": origin.storage}, None),
            "s3": ({"url": f"s3://{within}", "endpointurl": address, **keys}, "its-own"),
            "gs": (
                {"url": f"gs://{within}", "endpointurl": address, "allow_anonymous_login": "true"},
                None,
            ),
            "azure": ({"url": f"azure://{within}", "connection_string": account}, "test:"),
            "http": ({"url": f"{address}/{within}", **login}, "Basic bWU6YzJW"),
        }[kind]
        with_remote(repo, **settings)
        clients = open_partition(PARTITION, repo=repo.as_uri(), stream=True)
        expected = open_partition(origin.root / PARTITION)
        assert batches(clients[3]["train"]) == batches(expected[3]["train"])
        test = pickle.loads(pickle.dumps(clients.dataset["test"]))
        assert batches(test) == batches(expected.dataset["test"])
    flush()
    assert not list(tmp_path.glob("cache/versions/*/objects"))
    assert not any(
        buckets.SECRET.encode() in text for text in contents(tmp_path / "cache").values()
    )


def test_local_settings_and_then_storage_options_outrank_the_committed(origin, repo):
    with buckets.serving(origin.storage) as server:
        with_remote(repo, url=f"{server.address}/absent", auth="custom")
        settings = (
            f'url = remote://web/files\npassword = local\n[remote "web"]\nurl = {server.address}'
        )
        Path(".dvc/config.local").write_text(f"['remote \"far\"']\n{settings}")
        for server.demand, options in (
            ("local", None),
            ("mine", {"headers": {"Authorization": "mine"}}),
        ):
            data = open_dataset(SHARDS, rev="HEAD", stream=True, storage_options=options)
            assert len(data["test"].column("label")) == 48


def test_streamed_versions_share_their_blocks_and_need_the_repository_once(origin, repo, storage):
    commit = shell("git rev-parse data-v1^{commit}", repo)
    first = open_dataset(SHARDS, repo=repo.as_uri(), rev=commit, stream=True)
    expected = batches(first["train"])
    for file in storage.glob("files/md5/*/*"):
        if file.read_bytes() in {c for n, c in origin.built["data-v1"].items() if "train" in n}:
            file.unlink()
    assert batches(open_dataset(SHARDS, repo, "data-v2", stream=True)["train"]) == expected
    shutil.rmtree(repo)
    assert len(open_dataset(SHARDS, repo.as_uri(), commit, stream=True)["test"]) == 32


def test_a_version_streams_though_the_cache_cannot_be_written(repo, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(repo / "HEAD" / "below-a-file"))
    assert len(open_dataset(SHARDS, repo, "data-v1", stream=True)["test"].column("label")) == 32


def test_a_silent_repository_ends_in_an_error(tmp_path, environment, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path))
    monkeypatch.setattr("shardmill.versions.commits._SILENCE", 1)
    with buckets.serving(tmp_path) as server:
        server.script = ["stall"]
        with pytest.raises(ShardmillError, match="Cannot reach the repository"):
            open_dataset(SHARDS, repo=f"{server.address}/data.git", stream=True)


def test_outputs_of_dvc_add_below_the_root_stream_by_a_relative_remote(origin, repo):
    shutil.copytree(origin.root / SHARDS, "mill/sets/mine")
    setup = "dvc init --subdir; dvc remote add -d near ../store; dvc add sets; dvc push"
    shell(f"git init; cd mill; {setup}; git add .; git commit -m Data", ".")
    for path, options in ("mill/sets/mine", {"repo": "."}), ("sets/mine", {"repo": "mill"}):
        assert len(open_dataset(path, **options, stream=True)["test"].column("label")) == 48
    with pytest.raises(ShardmillError, match="remote 'near' is a relative path"):
        open_dataset("mill/sets/mine", repo=Path.cwd().as_uri(), stream=True)


def test_what_cannot_be_streamed_says_why(origin, repo, storage):
    def refused(message, path=SHARDS, rev="data-v1"):
        with pytest.raises(ShardmillError, match=message):
            batches(open_dataset(path, repo=repo, rev=rev, stream=True)["test"])

    refused("no such output. Did you mean 'synthetic'", SHARDS[:-1])
    refused("has no manifest.json", "data/raw/synthetic")
    name, content = max(
        i for i in origin.built["data-v1"].items() if "test" in i[0] and "/c." in i[0]
    )
    stored_as(storage, content).unlink()
    refused(f"{name} is missing. Check that its author ran `dvc push`")
    manifest = stored_as(storage, origin.built["data-v1"]["manifest.json"])
    manifest.chmod(0o644)
    manifest.write_bytes(origin.built["data-v2"]["manifest.json"])
    refused("is damaged: its MD5")
    shutil.rmtree(storage)
    refused("its list of files is not in the remote")
    with_remote(repo, url="ssh://127.0.0.1/data")
    refused("of the kind 'ssh'. Open it without `stream=True`", rev=None)
    with pytest.raises(ShardmillError, match="`stream=True` needs `repo` or `rev`"):
        open_dataset(origin.root / SHARDS, stream=True)
