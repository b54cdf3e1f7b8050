"""FFCV's writer on a folder of images."""

import os
import time
from pathlib import Path

import cv2
import numpy as np
from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter
from PIL import Image
from torchvision.datasets import ImageFolder


def _opencv(path: str) -> np.ndarray:
    return cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB)


def _pillow(path: str) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB"))


READERS = {"OpenCV": _opencv, "Pillow": _pillow}


def _middle(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    return image[top : top + side, left : left + side]


def write(folder: str, out: str, size: int | None, repeats: int) -> dict[str, float]:
    """The least seconds with each loader, listing the folder included."""
    cv2.setNumThreads(1)
    times = {}
    for name, loader in READERS.items():
        taken = []
        for _ in range(repeats):
            Path(out).unlink(missing_ok=True)
            start = time.perf_counter()
            images = ImageFolder(folder, _middle if size else None, loader=loader)
            fields = {"image": RGBImageField(max_resolution=size), "label": IntField()}
            writer = DatasetWriter(out, fields, num_workers=len(os.sched_getaffinity(0)))
            writer.from_indexed_dataset(images, chunksize=max(1, min(100, len(images) // 32)))
            taken.append(time.perf_counter() - start)
        times[name] = min(taken)
    return times
