"""Copying a prefix of an S3 bucket, and bringing the copy up to date.

The server is SeaweedFS on loopback, and shares the cores. "Small" is 3,000 JPEGs of 64×64 in 60
folders, and "large" 4 objects of 64 MiB. Times are those of whole commands, with their start-up:
`shardmill stage download`, `s5cmd sync`, `rclone sync` with 32 transfers, and a script that calls
s3fs's `get`. With 30 ms of delay, a proxy stands before the server. An update has one object in a
hundred overwritten. The last lines are whole builds with a running Prefect server, in which DVC
records the files and the dataset is made; a build of 100 objects gives the start-up, which is
taken off both sides. `weed`, `s5cmd` and `rclone` are conda-forge's, and have to be on PATH.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from obstore.store import S3Store
from ruamel.yaml import YAML

from benchmarks.harness import ROOT, figure, seconds
from benchmarks.suites.image_folder import _picture
from benchmarks.suites.pipeline import command, private_tools
from shardmill.params import SECTIONS
from shardmill.workspace.create import complete
from tests import s3

SCALE = float(os.environ.get("SHARDMILL_SCALE", 1))
SMALL, LARGE, TINY = int(3000 * SCALE), max(1, int(4 * SCALE)), 100
S3FS = "import s3fs, sys; s3fs.S3FileSystem().get(sys.argv[1], sys.argv[2], recursive=True)"
once = partial(seconds, repeats=1, warm=False)


def run(scratch: Path) -> None:
    from shardmill.flows.server import own_server

    if missing := [tool for tool in ("weed", "s5cmd", "rclone") if not shutil.which(tool)]:
        raise SystemExit(f"Install {', '.join(missing)} from conda-forge.")
    clients = {name: str(value) for name, value in s3.client_environment(scratch).items()}
    with (
        private_tools(scratch),
        s3.running(shutil.which("weed"), "inputs", volumes=50) as address,
        patch.dict(os.environ, clients, AWS_ENDPOINT_URL=address),
    ):
        store = S3Store("inputs", client_options={"allow_http": True})
        _put_images(store, "small", range(SMALL))
        _put_images(store, "tiny", range(TINY))
        for number in range(LARGE):
            store.put(f"large/{number}", random.Random(number).randbytes(64 << 20))
        _copies("large", "large", store, scratch)
        _copies("small", "small", store, scratch)
        with _delayed(address) as slow, patch.dict(os.environ, AWS_ENDPOINT_URL=slow):
            _copies("small", "small, 30 ms", store, scratch)
        with own_server(scratch, None) as url, patch.dict(os.environ, PREFECT_API_URL=f"{url}/api"):
            _builds(store, scratch)


def _put_images(store: S3Store, prefix: str, numbers: range) -> None:
    pictures = [_picture(64, 64, "jpg", random.randrange(1 << 30)) for _ in range(47)]

    def put(number: int) -> None:
        store.put(f"{prefix}/class{number // 50:02}/{number:05}.jpg", pictures[number % 47])

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(put, numbers))


@contextmanager
def _delayed(address: str) -> Iterator[str]:
    proxy = [sys.executable, ROOT / "tests/buckets.py", "--upstream", address, "--delay", "0.03"]
    with subprocess.Popen(proxy, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def _workspace(prefix: str, scratch: Path) -> Path:
    root = Path(tempfile.mkdtemp(dir=scratch))
    entries: dict[str, Any] = {
        "download": {"all": {"url": f"s3://inputs/{prefix}/", "refresh": True}},
        "materialize": {"all": {"input": "data/raw/all", "reader": "image-folder"}},
    }
    YAML().dump({name: entries.get(name, {}) for name in SECTIONS}, root / "params.yaml")
    return root


def _copies(prefix: str, name: str, store: S3Store, scratch: Path) -> None:
    root, address = _workspace(prefix, scratch), os.environ["AWS_ENDPOINT_URL"]
    source = f"inputs/{prefix}"
    rclone = "--s3-provider=SeaweedFS --s3-env-auth --fast-list --checksum --transfers=32"
    commands = {
        "data/raw/all": [sys.executable, "-m", "shardmill", "stage", "download", "all"],
        "s5cmd": f"s5cmd --endpoint-url {address} sync --delete s3://{source}/* s5cmd/".split(),
        "rclone": f"rclone sync {rclone} --s3-endpoint={address} :s3:{source} rclone".split(),
        "s3fs": [sys.executable, "-c", S3FS, f"{source}/", "s3fs/"],
    }

    def report(work: str) -> None:
        execute = partial(subprocess.run, cwd=root, check=True, capture_output=True)
        ours, *theirs = (once(partial(execute, words)) for words in commands.values())
        peers = zip(list(commands)[1:], theirs, strict=True)
        figure(work, f"{ours:.2f} s; " + ", ".join(f"{peer} {time:.2f} s" for peer, time in peers))
        same = ["diff", "-r", "-x", ".download.json", "data/raw/all", "rclone"]
        subprocess.run(same, cwd=root, check=True)

    report(f"{name}, first copy")
    if prefix == "small":
        del commands["s3fs"]  # It would fetch everything again.
        _put_images(store, prefix, range(SMALL // 2, SMALL // 2 + SMALL // 100))
        report(f"{name}, update")
    shutil.rmtree(root)


def _builds(store: S3Store, scratch: Path) -> None:
    times = {}
    for prefix, count in {"tiny": TINY, "small": SMALL}.items():
        complete(root := _workspace(prefix, scratch))
        build = partial(command, root, "shardmill", "build")
        whole, idle = once(build), once(build)
        _put_images(store, prefix, range(count // 2, count // 2 + count // 100))
        times[prefix] = whole, idle, once(build)
    (whole, idle, again), start_up = times["small"], min(times["tiny"][::2])
    share = max(0, again - start_up) / (whole - start_up)
    figure("small, `shardmill build`, no change", f"{idle:.2f} s")
    figure(
        "small, `shardmill build`, update",
        f"{share:.0%}: {again:.2f} s after {whole:.1f} s, with {start_up:.2f} s of start-up",
    )
