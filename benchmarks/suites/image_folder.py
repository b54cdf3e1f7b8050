"""Build shards from a folder of images, against FFCV's writer.

Both sides list the same generated files, decode them on all cores, cut and scale the middle square
where a size is set, and store raw pixels. FFCV gets the faster of OpenCV and Pillow as its
decoder. shardmill also turns images upright, and computes statistics and checksums. Each side
gets its best of three runs, with imports left out, no unit cached, and the files in the page cache.

The second line of each case is the time that all cores take just to decode and resize, from bytes
in memory, as a share of each side's whole time. Where it nears half of FFCV's, twice FFCV's speed
is out of reach.
"""

import io
import shutil
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import harness
from shardmill.base.threads import cores
from shardmill.ingest.executor import distribute
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.readers.images.decoding import Decoder, Decoding, Picture
from shardmill.tasks import materialize
from shardmill.tasks.layout import unit_cache

REPEATS = 3

# Width, height, suffix, files and the size to store.
CASES = [
    (32, 32, "png", 20_000, None),
    (64, 64, "jpg", 20_000, None),
    (500, 375, "jpg", 2_000, 224),
    (2048, 1536, "jpg", 120, 224),
]


def run(scratch: Path) -> None:
    for width, height, suffix, count, size in CASES:
        folder, out = scratch / "images", scratch / "shards"
        pictures = [_picture(width, height, suffix, seed) for seed in range(10)]
        for number in range(count):
            (folder / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
            (folder / f"class{number % 10}/{number}.{suffix}").write_bytes(pictures[number % 10])

        ours = min(_build(folder, out, size) for _ in range(REPEATS))
        theirs = harness.call(
            "benchmarks.peers.ffcv_writer:write",
            peers="images",
            folder=folder,
            out=scratch / "images.beton",
            size=size,
            repeats=REPEATS,
        )
        best = min(theirs, key=theirs.get)
        work = f"image folder, {width}×{height} {suffix}" + (f" to {size}×{size}" if size else "")
        harness.ratio(work, count / ours, f"FFCV with {best}", count / theirs[best], 2, "images/s")
        decoding = _decoding(pictures, size, count)
        shares = f"{decoding / ours:.0%} of the build, {decoding / theirs[best]:.0%} of FFCV's"
        harness.figure(f"{work}: decoding and resizing alone", shares)
        shutil.rmtree(folder)


def _picture(width: int, height: int, suffix: str, seed: int) -> bytes:
    """Smooth shapes with grain, which compress about as photographs do."""
    random = np.random.default_rng(seed)
    coarse = random.integers(0, 256, (height // 24 + 2, width // 24 + 2, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((width, height)))
    pixels = (smooth + random.integers(-10, 10, (height, width, 1))).clip(0, 255).astype(np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, Image.registered_extensions()[f".{suffix}"], quality=90)
    return encoded.getvalue()


def _build(folder: Path, out: Path, size: int | None) -> float:
    for earlier in (out, unit_cache(folder.parent, "materialize", out.name)):
        shutil.rmtree(earlier, ignore_errors=True)
    options = {"input": folder.name, "reader": "image-folder", "size": size}
    entry = parse_entry("materialize", options, Place("benchmark"))
    start = time.perf_counter()
    materialize.run(entry, folder.parent, out)
    return time.perf_counter() - start


def _decoding(pictures: list[bytes], size: int | None, count: int) -> float:
    """The seconds that all cores together take to decode and resize `count` pictures."""
    decoder = Decoder.like(Decoding(size=size), [Picture("", pictures[0])])

    def work() -> None:
        list(distribute(partial(_decode, decoder, pictures), [count // cores()] * cores(), True))

    return min(harness.seconds(work, 1, warm=False) for _ in range(REPEATS))


def _decode(decoder: Decoder, pictures: list[bytes], count: int) -> None:
    for _ in range(count // len(pictures)):
        decoder.columns([Picture("", data) for data in pictures], Counter())
