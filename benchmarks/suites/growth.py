"""What 1% more input costs, what a second worker gains, and what the tools add to many files.

The corpus is 1 GB of real documents in 100 files, tokenized for GPT-2. The folder has 100,000
generated JPEGs of 64×64 in 100 classes. The new 1% is one file, or one run of names, in the middle.
Start-up is the same command's time for a tiny input, and is taken off both sides. `shardmill build`
reports to a running Prefect server, except for the small files. Disk is sampled 20 times a second.
The stages alone are timed without imports, and Dask workers are warm processes of one thread.
`SHARDMILL_SCALE=0.1` runs a tenth of all this.

Neither 64 workers nor 10 TB has been run, but the costs of a unit say what would limit them. The
stage's own process hands out the units, so it keeps at most as many workers busy as a unit's time
is a multiple of its own. That is about 40 for full units of 32 MiB of text, which are three times
the corpus's, and about 7 for small images. Ten terabytes are some 330,000 such units, and so a
manifest of more than 0.5 GB, which every reader parses. A larger `unit_size` eases both. What stays
serial is DVC's MD5 of new input and new shards on the building machine, which takes hours at that
size, the listing of files, and the check of cached shards. After those, the shared file system sets
the pace.
"""

import logging
import os
import random
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ruamel.yaml import YAML

from benchmarks import corpora
from benchmarks.harness import call, figure
from benchmarks.suites.image_folder import _picture
from benchmarks.suites.pipeline import command, private_tools
from shardmill.ingest.executor import SCHEDULER_VARIABLE
from shardmill.params import SECTIONS
from shardmill.store.manifest import MANIFEST, read_manifest
from shardmill.tasks.layout import STATE
from shardmill.workspace.create import complete
from shardmill.workspace.stage import run_stage

SCALE = float(os.environ.get("SHARDMILL_SCALE", 1))
KEPT = Path(tempfile.gettempdir()) / "shardmill-growth"
UNITS, SHARDS = f"{STATE}/units", "data/shards/all"
LIBRARIES = "h5py", "distributed"
TEXT = {"input": "input", "reader": "table", "text": "text", "tokenizer": "openai-community/gpt2"}


@dataclass(frozen=True)
class Case:
    name: str
    entries: dict[str, Any]
    make: Callable[[Path, int], None]
    """Writes the folders `input` and `more`."""
    size: int
    tiny: int

    def files(self, size: int) -> Path:
        if not (folder := KEPT / f"{self.make.__name__}-{size}").exists():
            KEPT.mkdir(exist_ok=True)
            self.make(made := Path(tempfile.mkdtemp(dir=KEPT)), size)
            made.rename(folder)
        return folder


def documents(folder: Path, size: int) -> None:
    draw = random.Random(0)
    files = sorted(corpora.corpus().glob("*.jsonl"))
    lines = [line for file in files for line in file.read_bytes().splitlines(keepends=True)]
    lines = [line for line in lines if len(line) < max(size // 1000, 1000)]
    for name in [*(f"input/{number:03}" for number in range(100)), "more/049b"]:
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / f"{name}.jsonl").open("wb") as file:
            while file.tell() < size // 100:
                file.write(draw.choice(lines))


def images(folder: Path, count: int) -> None:
    _images(folder, count, 64, "jpg")


def icons(folder: Path, count: int) -> None:
    _images(folder, count, 32, "png")


def _images(folder: Path, count: int, side: int, suffix: str) -> None:
    draw, pictures = random.Random(0), [_picture(side, side, suffix, seed) for seed in range(500)]
    names = [f"input/class{number % 100:02}/{number:06}" for number in range(count)]
    names += [f"more/class50/{count // 2:06}-{number}" for number in range(count // 100)]
    for parent in {name.rpartition("/")[0] for name in names}:
        (folder / parent).mkdir(parents=True)
    for name in names:
        (folder / f"{name}.{suffix}").write_bytes(draw.choice(pictures))


_TOKENS = {"tokenize": {"all": TEXT}, "materialize": {"all": {"input": "data/tokens/all"}}}
_PIXELS = {"materialize": {"all": {"input": "input", "reader": "image-folder"}}}
CORPUS = Case("corpus", _TOKENS, documents, int(1e9 * SCALE), 200_000)
IMAGES = Case("images", _PIXELS, images, int(100_000 * SCALE), 300)
ICONS = Case("small files", _PIXELS, icons, int(200_000 * SCALE), 300)


def run(scratch: Path) -> None:
    from shardmill.flows.server import own_server

    with private_tools(scratch):
        with own_server(scratch, None) as url, patch.dict(os.environ, PREFECT_API_URL=f"{url}/api"):
            for case in (CORPUS, IMAGES):
                _growth(case, scratch)
        _workers(scratch)
        _small_files(scratch)


def stages(root: str, sections: list[str]) -> tuple[float, float]:
    """The seconds of the stages alone, and those that their own process computed."""
    for module in (*(f"shardmill.tasks.{section}" for section in sections), *LIBRARIES):
        import_module(module)
    if "tokenize" in sections:
        import_module("transformers").AutoTokenizer  # noqa: B018 (It is imported on first use.)
    start, own = time.perf_counter(), time.process_time()
    for section in sections:
        run_stage(Path(root), section, "all")
    return time.perf_counter() - start, time.process_time() - own


def _stages(case: Case, root: Path) -> tuple[float, float]:
    return call(f"{__name__}:stages", root=root, sections=list(case.entries))


@contextmanager
def _workspace(case: Case, size: int, scratch: Path) -> Iterator[Path]:
    root = Path(tempfile.mkdtemp(dir=scratch))
    YAML().dump({name: case.entries.get(name, {}) for name in SECTIONS}, root / "params.yaml")
    complete(root)
    _add(case, size, "input", root)
    yield root
    shutil.rmtree(root)


def _add(case: Case, size: int, part: str, root: Path) -> None:
    subprocess.run(["cp", "-al", f"{case.files(size) / part}/.", root / "input"], check=True)
    if part == "input" and size != case.tiny:
        time.sleep(2)  # Files that have only just changed are not known by their stamps.


def _timed(root: Path, *arguments: str) -> float:
    start = time.perf_counter()
    command(root, *arguments)
    return time.perf_counter() - start


def _growth(case: Case, scratch: Path) -> None:
    ways = {
        "the stages alone": lambda root: _stages(case, root)[0],
        "`shardmill build`": lambda root: _timed(root, "shardmill", "build"),
        "`dvc repro`": lambda root: _timed(root, "dvc", "repro"),
    }
    grown = set()
    for way, build in ways.items():
        with _workspace(case, case.tiny, scratch) as root:
            first = build(root)
            _add(case, case.tiny, "more", root)
            start_up = min(first, build(root))
        with _workspace(case, case.size, scratch) as root:
            with _watching_disk(root) as peak:
                whole = build(root)
            output, before = _bytes(root / SHARDS), _kept(root) if "build" in way else None
            _add(case, case.size, "more", root)
            again = build(root)
            share = max(0, again - start_up) / (whole - start_up)
            times = f"{again:.2f} s after {whole:.1f} s, with {start_up:.2f} s of start-up"
            figure(f"{case.name}, 1% more, {way}", f"{share:.1%}: {times}", "at most 5%")
            if before:
                more = [new / old - 1 for old, new in zip(before, _kept(root), strict=True)]
                for what, share in zip(("stored", "pushed"), more, strict=True):
                    figure(f"{case.name}, 1% more, {what}", f"{share:+.1%}", "at most 5%")
                times = f"{peak[0] / output:.2f} times the output"
                figure(f"{case.name}, peak disk with the unit cache", times, "at most 1.3")
            grown.add(read_manifest(root / SHARDS).checksum)
    with _workspace(case, case.size, scratch) as root:
        _add(case, case.size, "more", root)
        _stages(case, root)
        assert grown == {read_manifest(root / SHARDS).checksum}, "A clean build has other bytes."


def _kept(root: Path) -> tuple[int, int]:
    """The bytes in the workspace and on its remote, once it is published."""
    command(root, "dvc", "remote", "add", "-f", "-d", "storage", str(root / ".git/remote"))
    command(root, "shardmill", "build", "--publish")
    return _bytes(root / "data", root / ".dvc"), _bytes(root / ".git/remote")


def _bytes(*folders: Path) -> int:
    """A file with several names counts once."""
    sizes = {}
    for parent, _, names in (found for folder in folders for found in os.walk(folder)):
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(parent, name).stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


@contextmanager
def _watching_disk(root: Path) -> Iterator[list[int]]:
    peak, ended = [0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.05):
            peak[0] = max(peak[0], _bytes(root / "data", root / ".dvc"))

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield peak
    finally:
        ended.set()
        watcher.join()


def _workers(scratch: Path) -> None:
    from distributed import LocalCluster

    logging.getLogger("distributed").setLevel(logging.ERROR)

    def afresh(case: Case, root: Path) -> tuple[float, float]:
        shutil.rmtree(root / UNITS, ignore_errors=True)
        return _stages(case, root)

    for case in (CORPUS, IMAGES):
        times = []
        with _workspace(case, case.size, scratch) as root:
            for count in (1, 2):
                with (
                    LocalCluster(
                        n_workers=count, threads_per_worker=1, dashboard_address="127.0.0.1:0"
                    ) as cluster,
                    patch.dict(os.environ, {SCHEDULER_VARIABLE: cluster.scheduler_address}),
                    _workspace(case, case.size // 20, scratch) as small,
                ):
                    afresh(case, small)  # The workers import what they need.
                    times.append(afresh(case, root))
            shards = len(read_manifest(root / SHARDS).splits["train"])
            listed = (root / SHARDS / MANIFEST).stat().st_size
        (one, _), (two, own) = times
        gain = f"{one / two:.2f}×: {one:.1f} s with one, {two:.1f} s with two"
        figure(f"{case.name}, a second Dask worker", gain, "at least 1.7×")
        figure(
            f"{case.name}, each of {shards} units",
            f"{1000 * one / shards:.0f} ms with one worker; {1000 * own / shards:.1f} ms of CPU in "
            f"the stage's own process, start included; {listed / shards:,.0f} bytes of manifest",
        )


def _small_files(scratch: Path) -> None:
    with _workspace(ICONS, ICONS.size, scratch) as root:
        stage = _timed(root, "shardmill", "stage", "materialize", "all")
        for place in (UNITS, SHARDS):
            shutil.rmtree(root / place)
        whole, idle = (_timed(root, "shardmill", "build") for _ in range(2))
    times = f"{whole:.1f} s for a stage of {stage:.1f} s"
    figure(f"{ICONS.size:,} small files through `shardmill build`", times, "at most 4×")
    figure("the same with nothing to do", f"{idle:.1f} s")
