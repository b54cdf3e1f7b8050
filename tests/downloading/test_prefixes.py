"""A download entry mirrors a prefix, and later fetches only what changed."""

import functools
import hashlib
import http.server
import io
import os
import random
import shutil
import threading
import zipfile

import pytest

import s3
from buckets import SCHEMES, no_credentials, serving  # noqa: F401
from shardmill import ShardmillError
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks.download import changed
from support import run_entry


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.downloading.objects.PART", 1000)
    (tmp_path / "empty").mkdir()
    with serving(tmp_path / "empty") as server:
        yield server


class Entry:
    def __init__(self, root, url, storage_options=None, **options):
        self.root, self.out = root, root / "raw/set"
        self.options = {"url": url, **options}
        if storage_options:
            self.options["storage_options"] = storage_options

    def run(self):
        self.summary = run_entry("download", self.root, self.out, **self.options)
        return self.files()

    def files(self):
        files = (f for f in self.out.rglob("*") if f.is_file() and f.name != ".download.json")
        return {str(file.relative_to(self.out)): file.read_bytes() for file in files}

    def changed(self):
        return changed(parse_entry("download", self.options, Place("params.yaml")), self.out)


def fetched(server):
    names, server.log = {r.path for r in server.log if r.method == "GET"} - {""}, []
    return names


@pytest.mark.parametrize("scheme", SCHEMES[1:])
def test_after_random_edits_only_the_changes_are_fetched(server, scheme, tmp_path):
    draw, server.page, server.fail_every = random.Random(scheme), 7, 23
    entry = Entry(tmp_path, *server.at(scheme, "p"), refresh=True)
    truth = {}
    for edits in (30, 4, 4):
        before = dict(truth)
        for _ in range(edits):
            name = f"{draw.choice(['', 'a b/', 'É/x%41/'])}{draw.randrange(12)}"
            truth[name] = draw.randbytes(draw.choice([0, 10, 10, 1000, 2500]))
        del truth[draw.choice(sorted(truth))]
        server.keys = {f"p/{name}": data for name, data in truth.items()} | {"p2/a": b"other"}
        assert entry.changed()
        assert entry.run() == truth
        assert fetched(server) == {f"p/{n}" for n in truth if truth[n] != before.get(n)}
        assert not entry.changed()
        assert not fetched(server)


def test_a_real_s3_server_with_pages_and_markers(tmp_path, monkeypatch):
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    monkeypatch.setattr("shardmill.downloading.objects.PART", 1000)
    monkeypatch.setattr("shardmill.remote.links.PAGE", 2)
    truth = {"a/b c+d%20.bin": bytes(range(250)) * 9, "A": b"1", "a.é": b"", "z": b"2"}
    with s3.running(weed, "inputs") as address:
        client = s3._client(address)
        for name, data in (truth | {"a/": b"", "void/": b""}).items():
            client.put_object(Bucket="inputs", Key=f"p/{name}", Body=data)
        for name, value in s3.client_environment(tmp_path).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        entry = Entry(tmp_path, "s3://inputs/p/", refresh=True)
        assert entry.run() == truth
        assert not entry.changed()
        client.put_object(Bucket="inputs", Key="p/z", Body=b"3")
        assert entry.changed()
        assert entry.run() == truth | {"z": b"3"}
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        with pytest.raises(ShardmillError, match="SignatureDoesNotMatch"):
            entry.changed()


def test_a_folder_on_a_web_server_with_index_pages(tmp_path):
    truth = {"a b.csv": b"1", "deep/er/é#.csv": b"22"}
    for name, data in (truth | {"../beside": b"3"}).items():
        (file := tmp_path / "site/p" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        os.utime(file, (1e9, 1e9))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.005,), daemon=True).start()
        entry = Entry(tmp_path, f"http://127.0.0.1:{site.server_port}/p/", refresh=True)
        assert entry.run() == truth
        assert not entry.changed()
        (tmp_path / "site/p/a b.csv").write_bytes(b"4")
        assert entry.run() == truth | {"a b.csv": b"4"}
        assert entry.summary.endswith("objects fetched: 1")
        site.shutdown()


def test_a_file_at_an_address_that_ends_with_a_slash(site, tmp_path):
    site.files["export/"] = b"a,b"
    assert Entry(tmp_path, f"{site.address}/export/", refresh=True).run() == {"export": b"a,b"}


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        ({"include": "*.csv"}, "a.csv train/b.csv train/old/c.csv"),
        ({"include": "**/a.*"}, "a.csv test/a.txt"),
        ({"include": ["train", "test/"], "exclude": "*/old"}, "test/a.txt train/b.csv"),
    ],
)
def test_patterns_choose_files_of_a_hub_revision(server, tmp_path, patterns, names):
    server.keys = dict.fromkeys(["a.csv", "test/a.txt", "train/b.csv", "train/old/c.csv"], b"x")
    assert (
        sorted(Entry(tmp_path, *server.at("hf"), revision="v1", **patterns).run()) == names.split()
    )


def test_markers_and_control_files_are_left_out(server, tmp_path):
    markers = dict.fromkeys(["p/", "p/a/", "p/void/", "p/b_$folder$"], b"")
    control = dict.fromkeys(["p/.git/config", "p/a/.dvcignore", "p/.download.json"], b"x")
    server.keys = markers | control | {"p/a/x": b"1", "p/a/empty": b""}
    entry = Entry(tmp_path, *server.at("s3", "p"), refresh=True)
    assert entry.run() == {"a/x": b"1", "a/empty": b""}
    assert not entry.changed()


@pytest.mark.parametrize("scheme", ["s3", "hf"])
@pytest.mark.parametrize("key", ["../../../x", "a//x", "a\\..\\x", "good/x", "x" * 256])
def test_a_key_that_cannot_be_a_file_is_named(server, tmp_path, scheme, key):
    server.keys = {"p/good": b"1"}
    (entry := Entry(tmp_path, *server.at(scheme, "p"))).run()
    server.keys[f"p/{key}"] = b"2"
    with pytest.raises(ShardmillError, match="Rename"):
        entry.run()
    assert entry.files() == {"good": b"1"}
    assert not list(tmp_path.rglob("x"))


def test_names_that_a_disk_takes_for_one_are_refused(server, tmp_path, monkeypatch):
    link, server.keys = os.link, {"Cat": b"1", "cat": b"2"}
    monkeypatch.setattr(os, "link", lambda source, target: link(source, target[:-3] + "cat"))
    with pytest.raises(ShardmillError, match="ignoring case"):
        Entry(tmp_path, *server.at("s3")).run()


def test_a_failed_run_keeps_the_old_files_and_what_had_come(server, tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.downloading.objects._AT_ONCE", 1)
    entry, server.keys = Entry(tmp_path, *server.at("s3"), retries=0), {"a": b"old"}
    entry.run()
    server.keys, server.script = {"a": b"new", "b": bytes(2500)}, [None, None, None, 503]
    with pytest.raises(ShardmillError, match="files/b: the server answers 503"):
        entry.run()
    assert entry.files() == {"a": b"old"}
    fetched(server)
    assert entry.run() == server.keys
    assert fetched(server) == {"b"}


def test_an_object_that_changes_between_its_parts_is_fetched_anew(server, tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.downloading.objects._AT_ONCE", 1)
    server.keys, fault = {"a": bytes(2500)}, server.next_fault

    def overwrite():
        if server.count == 2:
            server.keys["a"] = b"x" * 2500
        return fault()

    server.next_fault = overwrite
    assert Entry(tmp_path, *server.at("s3")).run() == {"a": b"x" * 2500}


@pytest.mark.parametrize("scheme", ["s3", "hf"])
def test_one_object_is_checked_and_unpacked(server, tmp_path, scheme):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("in/a", "1")
    server.keys = {"p/set.zip": packed.getvalue()}
    one, digest = server.at(scheme, "p/set.zip"), hashlib.sha256(packed.getvalue()).hexdigest()
    assert Entry(tmp_path, *one, sha256=digest).run() == {"in/a": b"1"}
    assert list(Entry(tmp_path, *one, unpack=False).run()) == ["set.zip"]
    assert list(Entry(tmp_path, *server.at(scheme, "p")).run()) == ["set.zip"]
    with pytest.raises(ShardmillError, match=f"has the sha256 {digest}"):
        Entry(tmp_path, *one, sha256="a" * 64).run()


@pytest.mark.parametrize(
    ("prefix", "options", "message"),
    [
        ("typo", {}, "s3://files/typo has no objects"),
        ("p", {"include": "*.jpg"}, "that `include` and `exclude` choose"),
        ("p", {"max_size": 3}, "take 4 bytes. Raise `max_size`"),
        ("p", {"revision": "v1"}, "is for an `hf://` address"),
        ("p/", {"md5": "a" * 32, "refresh": True}, "Only one object"),
    ],
)
def test_a_faulty_entry(server, tmp_path, prefix, options, message):
    server.keys = {"p/a": b"rows"}
    with pytest.raises(ShardmillError, match=message):
        Entry(tmp_path, *server.at("s3", prefix), **options).run()


def test_options_come_from_the_environment_and_stay_out_of_the_output(
    server, tmp_path, monkeypatch
):
    (url, options), server.keys, server.demand = server.at("gs"), {"a": b"1"}, "Bearer hush"
    entry = Entry(tmp_path, url, options | {"token": "$LAB_TOKEN"})
    with pytest.raises(ShardmillError, match="needs the environment variable LAB_TOKEN"):
        entry.run()
    monkeypatch.setenv("LAB_TOKEN", "hush")
    assert entry.run() == server.keys
    assert "hush" not in (entry.out / ".download.json").read_text()
