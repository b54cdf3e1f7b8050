"""The stages at two sizes, and the cost of Prefect and DVC.

Each stage runs once in a new process, on generated input at 1× and 10× size, with shards of 8 MiB.
Its time leaves out imports, and its memory is the peak of the whole process. The download comes
over loopback. The cost of the tools is measured on the workspace of `shardmill init`, from empty,
with a Prefect database that exists already.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from ruamel.yaml import YAML

from benchmarks.harness import call, figure, seconds
from shardmill import params
from shardmill.ingest.executor import SCHEDULER_VARIABLE
from shardmill.tasks.layout import unit_cache
from shardmill.workspace.create import complete
from shardmill.workspace.stage import run_stage

IMAGES, SENTENCES = 20_000, 100_000
STAGES = {
    "download, 3×32×32 images": ("download", "images"),
    "tokenize, words": ("tokenize", "text"),
    "materialize, images to HDF5": ("materialize", "images"),
    "materialize, tokens to Zarr": ("materialize", "text"),
    "partition, 100 Dirichlet clients": ("partition", "text"),
}


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments: Any) -> None:
        pass


def run(scratch: Path) -> None:
    with private_tools(scratch):
        _scaling(scratch)
        _overhead(scratch)


@contextmanager
def private_tools(scratch: Path) -> Iterator[None]:
    """Keep Prefect, DVC and Dask apart from the user's own."""
    private = {"PREFECT_HOME": str(scratch / "prefect"), "DVC_SITE_CACHE_DIR": str(scratch / "dvc")}
    with patch.dict(os.environ, private):
        for name in ("PREFECT_API_URL", SCHEDULER_VARIABLE):
            os.environ.pop(name, None)
        yield


def command(root: Path, *arguments: str) -> None:
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=root, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr.decode()[-4000:]}")


def measure_stage(root: str, section: str, name: str) -> tuple[float, float]:
    """Seconds and peak MB. `getrusage` would count the parent's memory too."""
    for module in (f"shardmill.tasks.{section}", "h5py", "zarr"):
        import_module(module)
    taken = seconds(partial(run_stage, Path(root), section, name), repeats=1, warm=False)
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return taken, int(peak) * 1024 / 1e6


def bare_tasks(root: str) -> None:
    for section, entries in params.load(Path(root, "params.yaml")).items():
        for name in entries:
            run_stage(Path(root), section, name)


def _stage(root: Path, section: str, name: str) -> tuple[float, float]:
    shutil.rmtree(unit_cache(root, section, name), ignore_errors=True)
    return call(f"{__name__}:measure_stage", root=root, section=section, name=name)


def _scaling(scratch: Path) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=scratch)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        for scale in (1, 10):
            _generate(scratch / str(scale), scale, f"http://127.0.0.1:{site.server_port}/{scale}")
        for work, stage in STAGES.items():
            _stage(scratch / "1", *stage)  # Compiles any kernels.
            (small, low), (large, high) = (_stage(scratch / size, *stage) for size in ("1", "10"))
            figure(work, f"1×: {small:.2f} s, {low:.0f} MB; 10×: {large:.2f} s, {high:.0f} MB")
        site.shutdown()


def _generate(root: Path, scale: int, address: str) -> None:
    root.mkdir()
    random, rows = np.random.default_rng(0), IMAGES * scale
    images = random.integers(0, 64, (rows, 32, 32, 3), np.uint8)
    np.savez(root / "images.npz", train_images=images, train_labels=np.arange(rows) % 10)
    with (root / "images.npz").open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    words = np.array([f"w{number}" for number in range(20_000)], object)
    drawn = words[random.zipf(1.2, (SENTENCES, 20)) % len(words)]
    lines = "".join(f"{' '.join(row)},{number % 10}\n" for number, row in enumerate(drawn))
    (root / "text.csv").write_text("text,label\n" + lines * scale)
    text = {"reader": "table", "text": "text", "label": "label", "tokenizer": "words"}
    arrays = {"input": "data/raw/images", "reader": "npz", "shard_size": "8MiB"}
    entries = {
        "download": {"images": {"url": f"{address}/images.npz", "sha256": checksum}},
        "tokenize": {"text": {"input": "text.csv", **text}},
        "materialize": {
            "images": arrays,
            "text": {"input": "data/tokens/text", "format": "zarr", "shard_size": "8MiB"},
        },
        "partition": {
            "text": {"dataset": "text", "scheme": "dirichlet", "clients": 100, "alpha": 0.5}
        },
    }
    YAML().dump(entries, root / "params.yaml")


def _overhead(scratch: Path) -> None:
    from shardmill.flows.server import own_server

    def from_empty(name: str, *arguments: str) -> float:
        complete(root := scratch / name)
        start = time.perf_counter()
        command(root, *arguments) if arguments else call(f"{__name__}:bare_tasks", root=root)
        return time.perf_counter() - start

    from_empty("warm")
    bare, repro = from_empty("bare"), from_empty("repro", "dvc", "repro")
    with own_server(scratch, None) as url, patch.dict(os.environ, PREFECT_API_URL=f"{url}/api"):
        served = from_empty("served", "shardmill", "build")
    alone = from_empty("alone", "shardmill", "build")
    figure("default workspace, the bare tasks in one process", f"{bare:.1f} s")
    for work, taken in {
        "`dvc repro`": repro,
        "`shardmill build`, a running Prefect server": served,
        "`shardmill build`, a temporary Prefect server": alone,
    }.items():
        figure(f"the same through {work}", f"{taken:.1f} s ({taken / bare:.1f}×)")
    (many := scratch / "many").mkdir()
    np.savez(many / "rows.npz", train_features=np.eye(8), train_labels=np.arange(8) % 2)
    entries = {f"rows{number}": {"input": "rows.npz", "reader": "npz"} for number in range(50)}
    YAML().dump(
        {name: {} for name in params.SECTIONS} | {"materialize": entries}, many / "params.yaml"
    )
    figure("50 small entries, each", f"{from_empty('many', 'shardmill', 'build') / 50:.2f} s")
    idle, status, usage = (
        seconds(partial(command, scratch / "alone", *arguments))
        for arguments in (("shardmill", "build"), ("dvc", "status"), ("shardmill", "--help"))
    )
    figure("a build with nothing to do", f"{idle:.2f} s (`dvc status`: {status:.2f} s)")
    figure("`shardmill --help`", f"{usage:.2f} s")
