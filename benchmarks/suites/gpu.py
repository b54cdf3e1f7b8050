"""Batches on a GPU: 3×32×32, shuffled, with crop, flip and normalise, batch 256.

The peer is a stock `DataLoader` over the same images in memory, with `pin_memory`, lasting
workers, non-blocking copies and its best worker count. The wait is how much longer an epoch of
ResNet-18 steps takes with the loader than with its batches on the GPU beforehand.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.models import resnet18
from torchvision.transforms import v2

import shardmill
from benchmarks import generated, harness
from shardmill.base.threads import cores

ROWS, BATCH, DEVICE = 50_000, 256, "cuda"
TRANSFORM = v2.Compose(
    [
        v2.RandomCrop(32, padding=4),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.5] * 3, [0.25] * 3),
    ]
)


class InMemory(Dataset):
    def __init__(self, split: shardmill.Split) -> None:
        self.images, self.labels = split["image"], split["label"]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        return TRANSFORM(self.images[row]), self.labels[row]


def run(scratch: Path) -> None:
    if not torch.cuda.is_available():
        harness.figure("GPU", "skipped: there is no CUDA device")
        return
    harness.figure("GPU", torch.cuda.get_device_name())
    path = generated.write_train(scratch / "data", [generated.images(ROWS, (3, 32, 32))])
    train = shardmill.open_dataset(path)["train"]
    loader = train.loader(BATCH, True, transform=TRANSFORM, device=DEVICE, as_tuple=True)

    rates, images = {}, InMemory(train)
    for workers in sorted({max(1, cores() // 2), max(1, cores() - 1), cores()}):
        stock = DataLoader(
            images, BATCH, True, num_workers=workers, pin_memory=True, persistent_workers=True
        )
        rates[f"DataLoader, {workers} workers"] = ROWS / harness.seconds(partial(_drain, stock), 3)
    best = max(rates, key=rates.get)
    ours = ROWS / harness.seconds(partial(_drain, loader))
    harness.ratio("3×32×32 onto the GPU", ours, best, rates[best], 5)

    model, ready = resnet18(num_classes=10).to(DEVICE), list(loader)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def epoch(batches: Iterable) -> None:
        for x, y in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        torch.cuda.synchronize()

    alone, fed = (harness.seconds(partial(epoch, batches), 7) for batches in (ready, loader))
    harness.figure("ResNet-18 step spent waiting", f"{1 - alone / fed:.1%}", "under 2%")


def _drain(batches: Iterable) -> None:
    for batch in batches:
        for tensor in batch:
            tensor.to(DEVICE, non_blocking=True)
    torch.cuda.synchronize()
