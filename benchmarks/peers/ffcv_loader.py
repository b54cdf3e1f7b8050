"""FFCV's loader on raw pixels, in each of the ways that it can normalise them."""

from itertools import product
from pathlib import Path

import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import IntField, NDArrayField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter

from benchmarks.peers.epochs import MEAN, STD, rate, worker_counts


class Normalize(torch.nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.to(torch.float32).sub_(255 * MEAN).div_(255 * STD)


def rates(images: str, batch_size: int, augment: str | None, size: int) -> dict[str, float]:
    """Rows per second with each setting. `images` is a NumPy file, with channels last."""
    pixels, path = np.load(images, mmap_mode="r"), Path(images).with_suffix(".beton")
    gray = pixels.shape[-1] == 1
    field = NDArrayField(pixels.dtype, pixels.shape[1:]) if gray else RGBImageField("raw")
    rows = [(np.asarray(image), number % 10) for number, image in enumerate(pixels)]
    DatasetWriter(str(path), {"image": field, "label": IntField()}).from_indexed_dataset(rows)

    found = {}
    ways = ["torch in the loop", "torch in the pipeline" if gray else "NormalizeImage"]
    for way, workers in product(ways, worker_counts()):
        steps = [decoders.NDArrayDecoder() if gray else decoders.SimpleRGBImageDecoder()]
        if augment == "crop":
            steps += [transforms.RandomTranslate(4), transforms.RandomHorizontalFlip()]
        elif augment == "resized crop":
            cropping = decoders.RandomResizedCropRGBImageDecoder((size, size))
            steps = [cropping, transforms.RandomHorizontalFlip()]
        if way == "NormalizeImage":
            mean, std = np.full(3, 255 * MEAN), np.full(3, 255 * STD)
            steps.append(transforms.NormalizeImage(mean, std, np.float32))
        steps += [transforms.ToTensor(), transforms.ToTorchImage()]
        steps += [Normalize()] * (way == "torch in the pipeline")
        loader = Loader(
            str(path),
            batch_size,
            num_workers=workers,
            os_cache=True,
            order=OrderOption.RANDOM,
            drop_last=False,
            pipelines={"image": steps, "label": [decoders.IntDecoder(), transforms.ToTensor()]},
        )
        finish = Normalize().forward if way == "torch in the loop" else None
        for threads in [1] if way == "NormalizeImage" else sorted({1, worker_counts()[-1]}):
            torch.set_num_threads(threads)
            setting = f"{way}, workers={workers}, torch threads={threads}"
            found[setting] = rate(loader, finish)
    path.unlink()
    return found
