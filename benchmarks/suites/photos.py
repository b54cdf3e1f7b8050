"""Serve and build real ImageNet photos, against DALI, FFCV and torchvision's `ImageFolder`.

The photos of the public test data (mean 109 KB) are repeated to about 1,000 files for each core.
Every side serves shuffled float32 batches of 64 after a random resized crop to 224, a flip and
normalising, from the page cache, and gets its best epoch and its best number of workers.
`ImageFolder` and shardmill get the very same transform. DALI runs on the CPU, and its batches are
not even handed to PyTorch. FFCV's bytes are those of its JPEGs without its file's padding, and
shardmill's are those of the whole dataset.

Building starts from the files with nothing cached and leaves imports out. FFCV writes JPEGs at side
500 and quality 90, with the faster of OpenCV and Pillow as its decoder. shardmill also checks every
file, and computes statistics and checksums. Private memory is the peak of anonymous resident
memory in a new process, PyTorch's own included, with batches of 256.
"""

import shutil
import threading
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import generated, harness
from benchmarks.peers import photo_loaders as peers
from shardmill import open_dataset
from shardmill.images.encoded import Encoding, as_columns, encode
from shardmill.store.columns import Column

SIDE, QUALITY = 500, 90
RECIPES = {"crop and flip": 3, "timm's RandAugment": 2.5, "TrivialAugmentWide": 2.5}
LARGE_BYTES = 10**10


def run(scratch: Path) -> None:
    photos, folder = sorted(harness.public_data("photos").iterdir()), scratch / "photos"
    for copy in range(6 * peers.CORES):
        (folder / f"class{copy}").mkdir(parents=True)
        for photo in photos:
            shutil.copyfile(photo, folder / f"class{copy}" / photo.name)

    def ours(function: str, **arguments: Any) -> Any:
        return harness.call(f"benchmarks.suites.photos:{function}", **arguments)

    def theirs(function: str, environment: str | None = "images", **arguments: Any) -> Any:
        name = f"benchmarks.peers.photo_loaders:{function}"
        return harness.call(name, environment, folder=folder, **arguments)

    built = ours("build", folder=folder)
    original = ours("serve", path=scratch / "original", names=list(RECIPES))
    work = "`original`, crop and flip"
    _against_best(work, original["crop and flip"], "DALI", theirs("dali"), 1.7)
    for name, rates in theirs("image_folder", None, names=list(RECIPES)).items():
        _against_best(f"`original`, {name}", original[name], "ImageFolder", rates, RECIPES[name])

    ffcv = theirs("ffcv", out=scratch / "photos.beton", side=SIDE, quality=QUALITY)
    jpeg = ours("serve", path=scratch / "jpeg", names=["crop and flip"])["crop and flip"]
    _against_best("`jpeg`, crop and flip", jpeg, "FFCV", ffcv["loading"], 2)
    size = sum(file.stat().st_size for file in (scratch / "jpeg").rglob("*"))
    text = f"{size / 1e6:.1f} MB; FFCV: {ffcv['bytes'] / 1e6:.1f} MB"
    harness.figure("`jpeg`, stored", text, "no more than FFCV")
    for store, target in ("original", 2), ("jpeg", 1):
        _against_best(f"building `{store}`", built[store], "FFCV", ffcv["writing"], target)

    peak = ours("private_memory", path=_large(photos, scratch / "large"))
    harness.figure("private memory over 10 GB of JPEGs", f"{peak / 1e9:.2f} GB", "under 1.5 GB")


def build(folder: str) -> dict[str, float]:
    """Rows per second by `store`, the best of two builds into workspaces of their own."""
    from shardmill.params import parse_entry
    from shardmill.params.parsing import Place
    from shardmill.tasks import materialize

    rates, scratch = Counter[str](), Path(folder).parent
    for store, options in ("original", {}), ("jpeg", {"max_side": SIDE, "quality": QUALITY}):
        options |= {"input": folder, "reader": "image-folder", "store": store}
        entry = parse_entry("materialize", options, Place("benchmark"))
        for attempt in range(2):
            (root := scratch / f"{store}-{attempt}").mkdir()
            start = time.perf_counter()
            materialize.run(entry, root, root / "out")
            taken = time.perf_counter() - start
            rates |= {store: len(open_dataset(root / "out")["train"]) / taken}
        (root / "out").rename(scratch / store)
    return rates


def serve(path: str, names: list[str]) -> dict[str, float]:
    train, options = open_dataset(path)["train"], {"shuffle": True, "as_tuple": True}
    loaders = {
        name: train.loader(peers.BATCH, transform=peers.recipe(name), **options) for name in names
    }
    return {name: peers.rate(loader, 4) for name, loader in loaders.items()}


def private_memory(path: str) -> int:
    peak, train = [0], open_dataset(path)["train"]
    threading.Thread(target=harness.watch_memory, args=(peak,), daemon=True).start()
    loader = train.loader(256, shuffle=True, transform=peers.recipe("crop and flip"))
    assert sum(len(batch["image"]) for batch in loader) == len(train)
    return peak[0]


def _large(photos: list[Path], out: Path) -> Path:
    rows = [encode(photo.name, photo.read_bytes(), Encoding(), Counter()) for photo in photos] * 7
    shard = as_columns("image", rows) | {"label": np.arange(len(rows)) % 10}
    count = -(-LARGE_BYTES // sum(len(row.data) for row in rows))
    image = Column(kind="ragged", dtype="uint8", **asdict(Encoding().traits()))
    return generated.write_train(out, [shard] * count, described={"image": image})


def _against_best(
    work: str, ours: float, peer: str, rates: dict[str, float], target: float
) -> None:
    best = max(rates, key=rates.__getitem__)
    harness.ratio(work, ours, f"{peer} with {best}", rates[best], target, "images/s")
