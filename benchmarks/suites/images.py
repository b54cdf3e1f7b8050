"""Serve shuffled, transformed images, against FFCV and against torchvision's `DataLoader`.

All sides start from the same generated pixels, stored raw and in the page cache, and end with
normalised float32 batches and their labels on the CPU. A rate is the median of whole epochs after
the first, which compiles kernels and, for shardmill, checks every block's checksum.

FFCV gets the best of its worker counts, of torch's thread counts and of two ways to normalise; its
`RandomTranslate` is the padded crop. torchvision holds its images in memory, and gets the best of
v1 on PIL images and v2 on tensors, with no workers and with one for each core. It is timed on a
part of the rows, since its rate does not depend on their number. The lines for single transforms
have no flip or crop besides. An own step is a Pillow filter, which takes the slow
path; both sides then run the same v1 pipeline.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ImageFilter
from torchvision import transforms as v1
from torchvision.transforms import v2

import shardmill
from benchmarks import harness
from benchmarks.peers import torchvision_loader
from benchmarks.peers.epochs import MEAN, STD, rate, worker_counts
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks import materialize

Steps = Callable[[Any], list[Any]]
"""From `v1` or `v2` to its transforms."""

BILINEAR = v1.InterpolationMode.BILINEAR
SINGLE: dict[str, Steps] = {
    "RandomCrop, reflected": lambda t: [t.RandomCrop(32, 4, padding_mode="reflect")],
    "Pad, CenterCrop": lambda t: [t.Pad(4), t.CenterCrop(36)],
    "RandomVerticalFlip": lambda t: [t.RandomVerticalFlip()],
    "Resize to 64": lambda t: [t.Resize(64)],
    "RandomResizedCrop": lambda t: [t.RandomResizedCrop(32)],
    "RandomAffine, bilinear": lambda t: [t.RandomAffine(15, (0.1, 0.1), interpolation=BILINEAR)],
    "ColorJitter": lambda t: [t.ColorJitter(0.4, 0.4, 0.4, 0.1)],
    "RandomGrayscale": lambda t: [t.RandomGrayscale(0.5)],
    "RandomErasing": lambda t: [t.RandomErasing()],
    "RandAugment": lambda t: [t.RandAugment()],
    "TrivialAugmentWide, bilinear": lambda t: [t.TrivialAugmentWide(interpolation=BILINEAR)],
    "AutoAugment": lambda t: [t.AutoAugment(t.AutoAugmentPolicy.CIFAR10)],
    "GaussianBlur": lambda t: [t.GaussianBlur(5)],
}


def run(scratch: Path) -> None:
    def crop(size: int) -> Steps:
        return lambda t: [t.RandomCrop(size, 4), t.RandomHorizontalFlip()]

    images = _Images(scratch, 60_000, 28, 1)
    images.against_ffcv("28×28, normalise", 64, lambda t: [], None, 3)

    images = _Images(scratch, 50_000, 32, 3)
    images.against_ffcv("3×32×32, crop, flip, normalise", 256, crop(32), "crop", 5)
    work = "3×32×32, crop, flip, rotate, normalise"
    images.against_torchvision(work, lambda t: [*crop(32)(t), t.RandomRotation(15)], 30)
    for name, steps in SINGLE.items():
        images.against_torchvision(f"3×32×32, {name}, normalise", steps, 2)
    images.against_workers("3×32×32, crop, flip, an own step", crop(32))

    images = _Images(scratch, 2_048, 224, 3)
    images.against_ffcv("3×224×224, crop, flip, normalise", 64, crop(224), "crop", 4)
    work = "3×224×224, RandomResizedCrop, flip, normalise"
    images.against_ffcv(
        work, 64, lambda t: [t.RandomResizedCrop(224), t.RandomHorizontalFlip()], "resized crop", 2
    )
    work = "3×224×224, RandomResizedCrop, an own step"
    images.against_workers(work, lambda t: [t.RandomResizedCrop(224)])


def _own_step(picture: Any) -> Any:
    return picture.filter(ImageFilter.SMOOTH)


class _Images:
    """Generated images in shards, and in a file for FFCV to convert."""

    def __init__(self, scratch: Path, rows: int, size: int, channels: int) -> None:
        self.folder = scratch / "images"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        shape = rows, size, size, channels
        self.pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        np.save(self.folder / "pixels.npy", self.pixels)
        labels = np.arange(rows) % 10
        np.savez(self.folder / "all.npz", train_images=self.pixels, train_labels=labels)
        options = {"input": "all.npz", "reader": "npz"}
        entry = parse_entry("materialize", options, Place("benchmark"))
        materialize.run(entry, self.folder, self.folder / "shards")
        self.train = shardmill.open_dataset(self.folder / "shards")["train"]

    def against_ffcv(
        self, work: str, batch_size: int, steps: Steps, augment: str | None, target: float
    ) -> None:
        theirs = harness.call(
            "benchmarks.peers.ffcv_loader:rates",
            peers="images",
            images=self.folder / "pixels.npy",
            batch_size=batch_size,
            augment=augment,
            size=self.pixels.shape[1],
        )
        self._report(work, batch_size, steps, "FFCV", theirs, target)

    def against_torchvision(self, work: str, steps: Steps, target: float) -> None:
        pipelines = {"PIL images": self._pipeline(v1, steps), "tensors": self._pipeline(v2, steps)}
        theirs = torchvision_loader.rates(self.pixels[:2048], 256, pipelines)
        self._report(work, 256, steps, "torchvision", theirs, target)

    def against_workers(self, work: str, steps: Steps) -> None:
        transform = self._pipeline(v1, lambda t: [*steps(t), _own_step])
        theirs = torchvision_loader.rates(self.pixels[:2048], 128, {"PIL images": transform})
        best, workers = max(theirs, key=theirs.get), worker_counts()[-1]
        rows = self.train.subset(range(min(len(self.pixels), 16_384)))
        loader = rows.loader(128, True, transform=transform, num_workers=workers, as_tuple=True)
        line = f"{work}, normalise, batch 128, num_workers={workers}"
        harness.ratio(line, rate(loader), f"torchvision ({best})", theirs[best], 1)

    def _pipeline(self, version: Any, steps: Steps) -> Any:
        early = [step for step in steps(version) if not isinstance(step, version.RandomErasing)]
        late = [step for step in steps(version) if isinstance(step, version.RandomErasing)]
        convert = v1.ToTensor() if version is v1 else v2.ToDtype(torch.float32, scale=True)
        channels = self.pixels.shape[-1]
        normalize = version.Normalize([MEAN] * channels, [STD] * channels)
        return version.Compose([*early, convert, normalize, *late])

    def _report(
        self, work: str, size: int, steps: Steps, peer: str, theirs: dict[str, float], target: float
    ) -> None:
        best, transform = max(theirs, key=theirs.get), self._pipeline(v2, steps)
        loader = self.train.loader(size, shuffle=True, seed=0, transform=transform, as_tuple=True)
        line = f"{work}, batch {size}"
        harness.ratio(line, rate(loader), f"{peer} ({best})", theirs[best], target)
