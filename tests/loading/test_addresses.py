"""A dataset at an address gives what the same folder gives when it is streamed from a disk."""

import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import shardmill
import support
from buckets import SCHEMES, SECRET, no_credentials, serving  # noqa: F401
from photos import mixed_files, write_photos
from shardmill import ShardmillError
from shardmill.base.cache.blocks import flush
from shardmill.store import writer
from shardmill.store.columns import Ragged, Traits

ROWS = 3000
IDS = Traits(role="ids", served=True, mask="attention_mask", group="tokens")
WINDOW = {"window": 1 << 20, "seed": 5}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("bucket"), np.random.default_rng(0)
    lengths = random.integers(1, 4000, ROWS)
    ids = Ragged.from_lengths(random.integers(2, 999, lengths.sum(), np.uint16), lengths)
    images = {"image": random.integers(0, 256, (ROWS, 3, 32, 32), np.uint8)}
    images["label"] = np.arange(ROWS) * 10 // ROWS
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "BLOCK_BYTES", 256 << 10)
        write = {"shard_size": 3 << 20, "attributes": {"eos_id": 1, "vocab_size": 999}}
        support.write(root / "data/shards/images", {"train": images}, **write)
        support.write(root / "zstd", {"train": images}, format="zarr", compression="zstd")
        for name, format in {"texts": "hdf5", "more": "zarr"}.items():
            columns = {"train": {"input_ids": ids}}
            support.write(root / name, columns, {"input_ids": IDS}, format=format, **write)
    large = {"image": random.integers(0, 256, (600, 1, 128, 130), np.uint8)}
    support.write(root / "large", {"train": large | {"label": np.arange(600) % 5}})
    write_photos(root / "photos", list(mixed_files().values()) * 8)
    sites = {"dataset": "images", "scheme": "dirichlet", "alpha": 0.5, "clients": 4}
    support.run_entry("partition", root, root / "data/partitions/sites", **sites)
    (root / "images").symlink_to("data/shards/images")
    return root


@pytest.fixture
def server(root, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    with serving(root) as server:
        yield server
    flush()


def opened(server, name, scheme="http", opener=shardmill.open_dataset, **options):
    address, storage_options = server.at(scheme, name)
    return opener(address, storage_options=storage_options, **options)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for key, values in ours.items():
            assert np.array_equal(values, theirs[key])


def assert_streams_alike(remote, local, *given, **options):
    options = WINDOW | options
    assert_same(remote.loader(*given, **options), local.loader(*given, stream_above=0, **options))


def shard_bytes(server):
    return sum(request.size for request in server.log if "manifest" not in request.path)


def copied(server, name, tmp_path):
    """Serve a copy that the test may change."""
    shutil.copytree(server.folder / name, tmp_path / "served" / name)
    server.folder = tmp_path / "served"
    return server.folder / name


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_store_gives_the_batches_of_the_disk(server, root, scheme):
    data, local = opened(server, "images", scheme), shardmill.open_dataset(root / "images")
    assert [request.path for request in server.log] == ["images/manifest.json"]
    assert (data.stats, data.classes) == (local.stats, local.classes)
    assert_streams_alike(data["train"], local["train"], 64, True)
    assert SECRET not in repr(
        [data, data.path, vars(data.files), data["train"].loader().state_dict()]
    )


VIEWS = {
    "stored order": ("images", lambda train: train, {"shuffle": False}),
    "compressed": ("zstd", lambda train: train, {}),
    "a rank": ("texts", lambda train: train, {"rank": 1, "world_size": 3}),
    "weights": ("images", lambda train: train, {"weights": "balanced"}),
    "a few rows": ("more", lambda train: train.subsample(0.02), {}),
    "by length": ("texts", lambda train: train[:900], {"max_tokens": 50_000}),
    "packed": ("texts", lambda train: train.packed(2048), {}),
    "fitted": ("more", lambda train: train.packed(4096, cut=False), {}),
    "windows": ("texts", lambda train: train.windows(500, stride=900), {}),
    "photos": ("photos", lambda train: train, {"transform": v2.RandomResizedCrop(24)}),
}


@pytest.mark.parametrize("view", VIEWS)
def test_every_kind_of_rows_comes_as_from_the_disk(server, root, view):
    name, choose, options = VIEWS[view]
    local = choose(shardmill.open_dataset(root / name)["train"])
    for limit in (None, 0):
        remote = choose(opened(server, name, cache_limit=limit)["train"])
        assert_streams_alike(remote, local, 50, **{"shuffle": True} | options)


def test_a_few_windows_of_a_long_sequence_cost_their_own_steps(server, tmp_path):
    steps = np.arange(500_000, dtype=np.float32)[:, None]
    support.write(tmp_path / "d", {"train": {"features": Ragged.from_rows([steps])}})
    server.folder = tmp_path
    (batch,) = opened(server, "d")["train"].windows(100, stride=100)[70:80].loader(10)
    assert np.array_equal(batch["features"].ravel(), np.arange(7000, 8000))
    assert shard_bytes(server) < 50_000


def test_a_long_pass_gives_its_first_batch_before_any_whole_block(server, root, monkeypatch):
    monkeypatch.setattr("shardmill.loading.reading_ahead._LONG_PASS", 0)
    train = opened(server, "images")["train"]
    next(iter(train.loader(1, True, seed=0)))
    assert shard_bytes(server) < 100_000
    assert_streams_alike(train, shardmill.open_dataset(root / "images")["train"], 64, True)


def test_a_mixture_and_a_join_may_have_sources_in_both_places(server, root):
    texts, more = (shardmill.open_dataset(root / name)["train"] for name in ("texts", "more"))
    remote = opened(server, "texts")["train"]
    mixes = (
        shardmill.mix([a.packed(512), more.packed(512)], [3, 1], 9000) for a in (remote, texts)
    )
    assert_streams_alike(*mixes, 100, True)
    assert_streams_alike(remote + more, texts + more, 100, True)


def test_single_rows_and_columns_cost_little(server, root):
    remote, local = (
        opened(server, "images")["train"],
        shardmill.open_dataset(root / "images")["train"],
    )
    assert_same([remote[7], remote[-1], remote[[5, 2000]]], [local[7], local[-1], local[[5, 2000]]])
    assert shard_bytes(server) < 100_000
    server.log.clear()
    assert torch.equal(remote["label"], local["label"])
    assert len(server.log) <= len(remote.table.manifest.splits["train"])


@pytest.mark.parametrize("kind", ["hdf5-none", "hdf5-gzip", "zarr-none", "zarr-zstd"])
def test_format_1_streams(server, kind):
    server.folder = Path(__file__).parents[1] / "store/version_1"
    local = shardmill.open_dataset(server.folder / kind)["train"]
    assert_streams_alike(opened(server, kind)["train"], local, 2, True, columns=["image", "steps"])


def test_a_partition_finds_its_dataset_in_the_bucket(server, root):
    clients = opened(server, "data/partitions/sites", "s3", shardmill.open_partition)
    local = shardmill.open_partition(root / "data/partitions/sites")
    assert clients.class_counts().tolist() == local.class_counts().tolist()
    client = pickle.loads(pickle.dumps(clients[2]))
    assert_streams_alike(client["train"], local[2]["train"], 32, True)
    with pytest.raises(ShardmillError, match="is a partition"):
        opened(server, "data/partitions/sites")
    with pytest.raises(ShardmillError, match="data/none is neither a dataset nor a partition"):
        opened(server, "data/none")


@pytest.mark.parametrize(("name", "ranks"), [("images", 2), ("texts", 3), ("texts", 8)])
def test_a_rank_reads_little_more_than_its_share(server, name, ranks):
    train = opened(server, name, cache_limit=0)["train"]
    list(train.loader(64, True, rank=1, world_size=ranks, **WINDOW))
    assert 0.7 < shard_bytes(server) * ranks / (len(train) * train.table.row_bytes) < 1.3


def test_the_rest_of_an_epoch_on_other_ranks_is_read_once(server, root):
    options = {"shuffle": True, "seed": 5, "window": 3 << 20, "rank": 0}
    first = shardmill.open_dataset(root / "images")["train"].loader(
        4, stream_above=0, world_size=16, **options
    )
    next(iter(first))
    train = opened(server, "images", cache_limit=0)["train"]
    resumed = train.loader(16, world_size=2, **options)
    resumed.load_state_dict(first.state_dict())
    own = sum(batch["image"].nbytes for batch in resumed)
    # The stretches of 16 ranks are two blocks each here, so blocks at their ends come twice.
    assert own < shard_bytes(server) < 2 * own


def test_a_client_with_large_rows_reads_little_else(server):
    client = opened(server, "large").partition("iid", clients=30)[4]["train"]
    own = sum(batch["image"].nbytes for batch in client.loader(8, shuffle=True, seed=0))
    assert own < shard_bytes(server) < 2.5 * own


@pytest.mark.parametrize("name", ["images", "texts"])
def test_a_cached_block_is_never_fetched_again(server, root, name):
    list(opened(server, name)["train"].loader(64, True, **WINDOW))
    assert shard_bytes(server) < 1.1 * support.disk_use(root.joinpath(name).resolve())
    flush()
    server.log.clear()
    train = opened(server, name, "s3")["train"]
    list(train.loader(64, True, window=1 << 20, seed=6))
    list(train.subsample(0.01).loader(4))
    assert shard_bytes(server) == 0


def test_labels_come_in_one_request_a_shard(server):
    train = opened(server, "images", cache_limit=0)["train"]
    list(train.loader(64, True, **WINDOW))
    for shard in train.table.manifest.splits["train"]:
        labels, path = shard.values["label"], f"images/{shard.path}"
        places = range(labels.offsets[0], labels.offsets[0] + 8 * labels.length)
        own = [r.size for r in server.log if r.path == path and r.start in places]
        assert own == [8 * labels.length]


def test_an_epoch_over_ten_times_the_limit_stays_within_it(server, tmp_path):
    train = opened(server, "texts", cache_limit="1MiB")["train"]
    for _ in train.loader(300, True, **WINDOW):
        flush()
        assert support.disk_use(tmp_path / "cache") <= 1 << 20
    assert support.disk_use(tmp_path / "cache") > 1 << 19
    assert shard_bytes(server) < 1.15 * train.table.size("input_ids")


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_run_resumed_from_the_disk_fetches_nothing_that_it_has_passed(server, root, shuffle):
    local = shardmill.open_dataset(root / "texts")["train"]
    whole = local.loader(50, shuffle, stream_above=0, **WINDOW)
    batches = iter(whole)
    list(islice(batches, 45))
    resumed = opened(server, "texts")["train"].loader(50, shuffle, **WINDOW)
    resumed.load_state_dict(json.loads(json.dumps(whole.state_dict())))
    assert_same(resumed, batches)
    assert shard_bytes(server) < 0.25 * local.table.size("input_ids") + 1.2 * WINDOW["window"]


def test_every_row_comes_once_through_faults_and_a_restart(server, root):
    server.fail_every, seen = 20, Counter()
    stored = shardmill.open_dataset(root / "images")["train"]["image"]
    train = opened(server, "images", "s3", cache_limit=0)["train"]
    for step, batch in enumerate(train.loader(100, True, columns=["index", "image"], **WINDOW)):
        assert torch.equal(batch["image"], stored[batch["index"]])
        seen.update(batch["index"].tolist())
        if step == 10:
            server.restart()
    assert seen == Counter(range(ROWS))


def test_a_program_ends_though_its_server_has_fallen_silent(server):
    program = """
import shardmill, signal, sys
data = shardmill.open_dataset(sys.argv[1], storage_options={"timeout": 3600})
batches = iter(data["train"].loader(10, window=1 << 20))
next(batches)
print(flush=True), input()
signal.signal(signal.SIGALRM, lambda *_: sys.exit()), signal.alarm(1)
list(batches)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", program, server.at("http", "texts")[0]]
    with subprocess.Popen(command, **pipes) as child:
        try:
            child.stdout.readline()
            server.script = ["stall"] * 1000
            child.communicate(b"\n", timeout=200)
        finally:
            child.kill()
    assert child.returncode == 0


def _last_rows(train, results):
    results.put([batch["label"].tolist() for batch in train.loader(1000, **WINDOW)][-1])


def test_a_child_forked_in_mid_pass_reads_for_itself(server):
    train, fork = opened(server, "images")["train"], multiprocessing.get_context("fork")
    batches, results = iter(train.loader(10, **WINDOW)), fork.Queue()
    next(batches)
    (child := fork.Process(target=_last_rows, args=(train, results), daemon=True)).start()
    assert results.get(timeout=120) == train[2000:]["label"].tolist()
    child.join()
    assert len(list(batches)) == ROWS // 10 - 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [("flipped", "is damaged"), ("cut", "is cut short"), ("deleted", "is missing")],
)
def test_a_changed_object_is_named_and_leaves_nothing_wrong_behind(
    server, tmp_path, damage, message
):
    shard = copied(server, "images", tmp_path) / "train-00001.h5"
    train, sound = opened(server, "images", "s3")["train"], shard.read_bytes()
    data = bytearray(sound[:2_000_000] if damage == "cut" else sound)
    data[1_000_000] ^= damage == "flipped"
    shard.unlink() if damage == "deleted" else shard.write_bytes(data)
    with pytest.raises(ShardmillError, match=f"s3://files/images/train-00001.h5 {message}.*Upload"):
        list(train.loader(64))
    shard.write_bytes(sound)
    mended = opened(server, "images"), shardmill.open_dataset(shard.parent)
    assert_streams_alike(*(data["train"] for data in mended), 500)


def test_a_dataset_that_is_uploaded_anew_does_not_mix_with_the_old(server, root, tmp_path):
    folder = copied(server, "images", tmp_path)
    train = opened(server, "images")["train"]
    shutil.copytree(root / "texts", folder, dirs_exist_ok=True)
    for use in (lambda: train[0], lambda: pickle.loads(pickle.dumps(train))):
        with pytest.raises(ShardmillError, match="versions must not mix"):
            use()


def test_packing_reads_only_the_offsets_of_the_shards_in_use(server):
    blocks = opened(server, "texts")["train"].packed(512)
    assert len(blocks[-1]["input_ids"]) == 512
    *earlier, last = (f"texts/{shard.path}" for shard in blocks.table.manifest.splits["train"])
    assert earlier and {request.path for request in server.log[1:]} == {last}


def test_the_manuals_example_runs(server, tmp_path, monkeypatch):
    server.folder, random = tmp_path, np.random.default_rng(0)
    rows = {"features": random.random((900, 5), np.float32), "label": np.arange(900) % 4}
    support.write(tmp_path / "data/shards/synthetic", {"train": rows})
    entry = {"dataset": "synthetic", "scheme": "iid", "clients": 10}
    support.run_entry("partition", tmp_path, tmp_path / "data/partitions/synthetic-10", **entry)
    code = support.doc_blocks("docs/buckets.md", "python")[0]
    exec(code.replace("s3://my-bucket", server.at("http")[0]), found := {})
    assert found["rows"] == 90


def test_the_tokenizer_comes_along_checked(server, tmp_path):
    (tmp_path / "lines.txt").write_text("the cat sat\nthe dog ran off\n")
    entry = {"input": "lines.txt", "reader": "lines", "tokenizer": "words"}
    support.run_entry("tokenize", tmp_path, tmp_path / "tokens", **entry)
    support.run_entry("materialize", tmp_path, tmp_path / "d", input="tokens", reader="tokens")
    server.folder, file = tmp_path, tmp_path / "d/assets/tokenizer/tokenizer.json"
    sound = file.read_bytes()
    file.write_bytes(sound.replace(b"cat", b"cow"))
    with pytest.raises(ShardmillError, match=r"tokenizer\.json is damaged"):
        opened(server, "d").asset("tokenizer")
    file.write_bytes(sound)
    data = opened(server, "d")
    assert data.tokenizer.decode(data["train"][1]["input_ids"]) == "the dog ran off"
    server.log.clear()
    assert (data.asset("tokenizer") / file.name).read_bytes() == sound
    assert not server.log
