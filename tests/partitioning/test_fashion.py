"""The whole path on Debian's Fashion-MNIST: the build, the manual and the examples."""

import glob
import gzip
import json
import os
import re
import runpy
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch

import shardmill
from partition_cases import command, loaded
from support import ROOT, doc_blocks, fashion_mnist

PAGE = "docs/partitions.md"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root, source = tmp_path_factory.mktemp("fashion"), fashion_mnist()
    (root / "params.yaml").write_text(
        f"""download: {{}}
tokenize: {{}}
materialize:
  fashion-mnist: {{input: {source}, reader: idx, format: hdf5}}
  in-zarr: {{input: {source}, reader: idx, format: zarr}}
{doc_blocks(PAGE, "yaml")[0]}\
  in-zarr: {{dataset: in-zarr, scheme: dirichlet, clients: 100, alpha: 0.5}}
"""
    )
    env = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    for name in ("PREFECT_HOME", "DVC_SITE_CACHE_DIR"):
        env[name] = str(tmp_path_factory.mktemp("home"))
    subprocess.run([sys.executable, "-m", "shardmill", "build"], cwd=root, env=env, check=True)
    return root


@pytest.mark.parametrize(("name", "stored_as"), [("fashion-100", "hdf5"), ("in-zarr", "zarr")])
def test_every_row_equals_the_source_and_is_on_one_client(workspace, name, stored_as):
    def source(file, header):
        return np.frombuffer(gzip.decompress((fashion_mnist() / file).read_bytes())[header:], "u1")

    clients = shardmill.open_partition(workspace / "data/partitions" / name)
    assert (len(clients), clients.dataset.manifest.format) == (100, stored_as)
    for split, prefix in [("train", "train"), ("test", "t10k")]:
        images = source(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
        labels, seen = source(f"{prefix}-labels-idx1-ubyte.gz", 8), []
        for client in clients:
            for batch in client[split].loader(256, True, columns=["index", "image", "label"]):
                seen += (rows := batch["index"].tolist())
                assert np.array_equal(batch["image"], images[rows])
                assert np.array_equal(batch["label"], labels[rows])
        assert sorted(seen) == list(range(len(labels)))


def test_dvc_reads_the_metrics(workspace):
    show = [sys.executable, "-m", "dvc", "metrics", "show", "--json"]
    shown = json.loads(subprocess.check_output(show, cwd=workspace))[""]["data"]
    metrics = shown["reports/fashion-100.json"]["data"]
    report = shardmill.open_partition(workspace / "data/partitions/fashion-100").report()
    assert metrics["hellinger"] == report["hellinger"]
    assert "table" not in metrics


def test_the_manual(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    for line in "".join(doc_blocks(PAGE, "sh")).splitlines():
        words = [name for word in shlex.split(line) for name in glob.glob(word) or [word]]  # noqa: PTH207
        assert command(*words[1:]) == 0, line
    exec("\n".join(doc_blocks(PAGE, "python")), names := {})
    assert np.array_equal(
        loaded(shardmill.open_dataset("silo-3")["test"], "image"),
        loaded(names["stored"][3]["test"], "image"),
    )


def test_fedavg_reaches_80_percent(workspace, monkeypatch, capsys, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    partition = str(workspace / "data/partitions/fashion-100")
    monkeypatch.setattr(sys, "argv", ["fedavg.py", partition, "--rounds", "25"])
    runpy.run_path(str(ROOT / "examples/fedavg.py"), run_name="__main__")
    assert float(re.findall(r"([\d.]+)%", capsys.readouterr().out)[-1]) >= 80


FLOWER_ROUNDS = """
import sys
from types import SimpleNamespace

import flower_app
from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity

TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1

def context(node):
    settings = {"partition": sys.argv[1], "rounds": 2}
    return Context(1, node, {"partition-id": node}, RecordDict(), settings)

def deliver(messages, timeout):
    replies = [flower_app.client(sent, context(sent.metadata.dst_node_id)) for sent in messages]
    print(sum(reply.content["metrics"]["num-examples"] for reply in replies))
    return replies

grid = SimpleNamespace(get_node_ids=lambda: range(2, 12), send_and_receive=deliver)
flower_app.server(grid, context(0))
"""


def test_the_flower_app_trains_under_flowers_fedavg(workspace):
    """Flower's own apps, messages and strategy; only the transport is a function call."""
    python = ROOT / ".venv-flower/bin/python"
    if not python.exists():
        pytest.skip("Flower needs an environment of its own: `.ci/flower` makes it")
    partition = workspace / "data/partitions/fashion-100"
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "examples/flower")]),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_HOME": str(workspace / "flwr"),
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [python, "-c", FLOWER_ROUNDS, partition], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    ten = shardmill.open_partition(partition)[2:12]
    rows = [str(sum(len(client[split]) for client in ten)) for split in ("train", "test")]
    assert done.stdout.split() == rows * 2
    assert float(re.findall(r"'accuracy': ([\d.]+)", done.stderr)[-1]) > 0.45
