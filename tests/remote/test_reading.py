"""Reading and listing in each kind of store."""

import multiprocessing
import pickle
import random

import pytest

from buckets import SCHEMES, serving
from shardmill import ShardmillError
from shardmill.remote.bucket import Bucket, is_address
from shardmill.remote.faults import Changed, Missing
from shardmill.remote.pool import submit

DATA = random.Random(0).randbytes(100_000)
ODD = "p%20 #?é*+&.txt"


@pytest.fixture
def server(tmp_path):
    (tmp_path / "set/deep").mkdir(parents=True)
    for name, data in {"set/a": DATA, f"set/deep/{ODD}": b"odd", "settle": b"other"}.items():
        (tmp_path / name).write_bytes(data)
    with serving(tmp_path) as server:
        yield server


@pytest.mark.parametrize("scheme", SCHEMES)
def test_whole_objects_and_ranges(server, scheme):
    bucket = Bucket(*server.at(scheme, "set"))
    assert bucket.read("a") == DATA
    assert bucket.read("a", 99_000) == DATA[99_000:]
    assert bucket.at("deep").read(ODD) == b"odd"
    assert bucket.at("..").read("settle") == b"other"
    assert bucket.stat("a").size == len(DATA)
    reads = {n: submit(bucket.read, "a", n, 2 * n) for n in range(0, 50_000, 1234)}
    assert all(read.result() == DATA[n : 2 * n] for n, read in reads.items())
    assert pickle.loads(pickle.dumps(bucket)).read("a", 5, 9) == DATA[5:9]

    with pytest.raises(Missing, match="/set/b: the server answers 404"):
        bucket.read("b")
    for start in (99_999, 100_000):
        with pytest.raises(Changed, match="/set/a has changed or is cut short"):
            bucket.read("a", start, 100_001)
    server.ranges = False
    with pytest.raises(ShardmillError, match="ignores requests for a range"):
        bucket.read("a", 0, 10)


@pytest.mark.parametrize("scheme", SCHEMES[1:])
def test_a_listing_has_every_page_in_spite_of_faults(server, scheme, monkeypatch):
    monkeypatch.setattr("shardmill.remote.links.PAGE", 4)
    server.keys = {f"set/k{n:02}": bytes(n) for n in range(30)}
    server.page, server.fail_every = 4, 3
    sizes = [(found.name, found.size) for found in Bucket(*server.at(scheme, "set")).list()]
    assert sizes == [("a", 100_000), (f"deep/{ODD}", 3), *((f"k{n:02}", n) for n in range(30))]


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_read_can_insist_on_the_listed_version(server, scheme):
    server.keys["set/a"] = b"old"
    bucket = Bucket(*server.at(scheme, "set"))
    listed = next(bucket.list())
    assert bucket.read("a", version=listed.version) == b"old"
    server.keys["set/a"] = b"new"
    with pytest.raises(Changed):
        bucket.read("a", version=listed.version)


def in_child(bucket, depth):
    assert submit(bucket.read, "a", 10, 20).result(60) == DATA[10:20]
    if depth:
        child = multiprocessing.get_context("fork").Process(
            target=in_child, args=(bucket, depth - 1)
        )
        child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0
        assert submit(bucket.read, "a").result(60) == DATA


@pytest.mark.parametrize("scheme", ["s3", "hf"])
def test_forked_processes_read_and_so_does_their_parent(server, scheme):
    in_child(Bucket(*server.at(scheme, "set")), depth=2)


def test_addresses():
    assert is_address("s3://a/b")
    assert not any(map(is_address, ["data/shards", "C://data", None]))
    assert str(Bucket("https://me:pw@host:8/a%20b/?sig=x")) == "https://host:8/a b"
    assert str(Bucket("https://me:it's mine@host/a?sig=it's")) == "https://host/a"
    assert str(Bucket("GCS://a/b/").at("c")) == "gs://a/b/c"
    hub = "hf://datasets/a/b@refs/convert/parquet"
    assert str(Bucket(f"{hub}/c").at("../..")) == hub
    for address in ["ftp://a/b", "s3://", "s3://k:hush@a/b", "http://", "hf://datasets/a"]:
        with pytest.raises(ShardmillError, match="address") as error:
            Bucket(address)
        assert "hush" not in str(error.value)
