"""Other loaders of JPEG files: a random resized crop to 224, a flip and normalising."""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

SIZE, BATCH = 224, 64
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
CORES = len(os.sched_getaffinity(0))


def rate(loader: Iterable[Any], epochs: int) -> float:
    """The rows per second of the best epoch. The first also starts workers and compiles."""
    rates = []
    for _ in range(epochs):
        start = time.perf_counter()
        rows = sum(len(images) for images, _ in loader)
        rates.append(rows / (time.perf_counter() - start))
    return max(rates)


def recipe(name: str) -> Any:
    if name == "timm's RandAugment":
        from timm.data import create_transform

        options = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
        return create_transform(SIZE, is_training=True, interpolation="bicubic", **options)
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(SIZE),
            transforms.RandomHorizontalFlip(),
            *[transforms.TrivialAugmentWide()] * (name == "TrivialAugmentWide"),
            transforms.ToTensor(),
            transforms.Normalize(MEAN.tolist(), STD.tolist()),
        ]
    )


def image_folder(folder: str, names: list[str]) -> dict[str, dict[str, float]]:
    """Rows per second by recipe and setting. Fewer workers than cores are always slower."""
    found: dict[str, dict[str, float]] = {name: {} for name in names}
    for name in names:
        for workers in CORES, 2 * CORES:
            images = ImageFolder(folder, recipe(name))
            loader = DataLoader(images, BATCH, True, num_workers=workers, persistent_workers=True)
            found[name][f"{workers} workers"] = rate(loader, 2)
    return found


def dali(folder: str) -> dict[str, float]:
    """DALI's pipeline for the CPU, whose decoder also decodes only the crop."""
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, device_id=None)
    def pipeline() -> Any:
        files, labels = fn.readers.file(file_root=folder, random_shuffle=True, name="files")
        images = fn.decoders.image_random_crop(files, device="cpu", output_type=types.RGB)
        images = fn.resize(images, resize_x=SIZE, resize_y=SIZE)
        scaling = {"mean": list(255 * MEAN), "std": list(255 * STD), "dtype": types.FLOAT}
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **scaling), labels

    class Epoch:
        def __iter__(self) -> Any:
            return (running.run() for _ in range(running.epoch_size("files") // BATCH))

    found = {}
    for threads in CORES, 2 * CORES:
        running = pipeline(num_threads=threads)
        running.build()
        found[f"{threads} threads"] = rate(Epoch(), 3)
    return found


def ffcv(folder: str, out: str, side: int, quality: int) -> dict[str, Any]:
    """The rows per second of its writer and its loader by setting, and its JPEGs' bytes."""
    import cv2
    from ffcv import transforms as steps
    from ffcv.fields import IntField, RGBImageField, decoders
    from ffcv.loader import Loader, OrderOption
    from ffcv.reader import Reader
    from ffcv.writer import DatasetWriter

    from benchmarks.peers.ffcv_loader import Normalize
    from benchmarks.peers.ffcv_writer import READERS

    cv2.setNumThreads(1)
    writing = {}
    for name, reader in READERS.items():
        Path(out).unlink(missing_ok=True)
        start, images = time.perf_counter(), ImageFolder(folder, loader=reader)
        field = RGBImageField("jpg", max_resolution=side, jpeg_quality=quality)
        writer = DatasetWriter(out, {"image": field, "label": IntField()}, num_workers=CORES)
        writer.from_indexed_dataset(images, chunksize=32)
        writing[name] = len(images) / (time.perf_counter() - start)

    torch.set_num_threads(1)
    tensors, loading = [steps.ToTensor(), steps.ToTorchImage()], {}
    for name, ending in {
        "NormalizeImage": [steps.NormalizeImage(255 * MEAN, 255 * STD, np.float32), *tensors],
        "torch's normalising": [*tensors, Normalize()],
    }.items():
        cropping = decoders.RandomResizedCropRGBImageDecoder((SIZE, SIZE))
        image = [cropping, steps.RandomHorizontalFlip(), *ending]
        pipelines = {"image": image, "label": [decoders.IntDecoder(), steps.ToTensor()]}
        options = {"order": OrderOption.RANDOM, "drop_last": False, "pipelines": pipelines}
        loading[name] = rate(Loader(out, BATCH, num_workers=CORES, os_cache=True, **options), 4)
    stored = int(Reader(out).alloc_table["size"].sum())
    return {"writing": writing, "loading": loading, "bytes": stored}
