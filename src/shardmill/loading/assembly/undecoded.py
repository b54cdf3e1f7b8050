"""Whole photos for worker processes. They cross as files, which are a tenth of their pixels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from shardmill.images import pictures
from shardmill.images.decoding import Pictures
from shardmill.images.transforms.program import Program
from shardmill.store.columns import Column, Ragged, Values, size_column, tiles_column
from shardmill.store.manifest import REMEDY


class Undecoded(NamedTuple):
    """One row of an encoded column."""

    column: Column
    file: np.ndarray
    tiles: np.ndarray
    size: np.ndarray
    place: str
    """How an error names it."""

    def pixels(self) -> np.ndarray:
        """`[channel, height, width]`, but laid out as the decoder leaves it and Pillow takes it."""
        values: dict[str, Values] = {
            "": Ragged(self.file, np.array([0, len(self.file)])),
            tiles_column(""): Ragged(self.tiles, np.array([0, len(self.tiles)])),
            size_column(""): self.size[None],
        }
        with pictures.named(self.place, REMEDY):
            pixels = Pictures("", self.column, values).part(0, (0, 0, *self.size.tolist()))[0]
        return np.require(pixels, requirements="W").transpose(2, 0, 1)[: self.column.channels]


@dataclass
class Decoding:
    """A batch after its fast steps. Each row is made when it is due, and so stays in the cache."""

    rows: list[Undecoded]
    keys: np.ndarray
    program: Callable[[tuple[int, ...]], Program] | None

    def __iter__(self) -> Iterator[torch.Tensor]:
        for at, row in enumerate(self.rows):
            image = row.pixels()
            if self.program:
                planes = np.ascontiguousarray(image)
                address = np.array([planes.ctypes.data])
                image = self.program(planes.shape)(address, self.keys[at : at + 1])[0]
            yield torch.from_numpy(image)
