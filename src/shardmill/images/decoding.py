"""Decode the rows of an encoded column, whole or in part."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import simplejpeg

from shardmill.images import pictures
from shardmill.images.jpeg import tiles as tiling
from shardmill.store.columns import Column, Ragged, Values, size_column, tiles_column


class Pictures:
    """Some rows of an encoded column, in memory. Threads can share it."""

    def __init__(self, name: str, column: Column, values: Mapping[str, Values]) -> None:
        self.column = column
        self.files = cast(Ragged, values[name])
        self.tiles = cast(Ragged, values[tiles_column(name)])
        self.sizes = np.asarray(values[size_column(name)], np.int64)
        """Each picture's height and width."""

    def __len__(self) -> int:
        return len(self.sizes)

    def whole(self, row: int) -> np.ndarray:
        """An image as `[channel, height, width]` of uint8, or a mask's `[height, width]` ids."""
        if self.column.encoded == "ids":
            return self._checked(row, pictures.read_ids(self.files[row].tobytes()))
        pixels = self.part(row, (0, 0, *self.sizes[row].tolist()))[0]
        return pixels.transpose(2, 0, 1)[: self.column.channels].copy()

    def part(
        self, row: int, box: Sequence[int], step: int = 1
    ) -> tuple[np.ndarray, tuple[int, int]]:
        """`[height, width, channel]` pixels that cover a box, and their top and left.

        Colour may have an unused fourth channel. For `step`, see `tiles.cut`.
        """
        file, tiles, grey = self.files[row], self.tiles[row], self.column.encoded == "grey"
        if len(tiles):
            jpeg, top, left = tiling.cut(file, tiles, (box[0], box[1], box[2], box[3]), step)
            if len(jpeg):
                return simplejpeg.decode_jpeg(jpeg, "GRAY" if grey else "RGB"), (top, left)
        pixels = pictures.read_pixels(file.tobytes(), grey, self.column.background, None, Counter())
        return self._checked(row, pixels), (0, 0)

    def _checked(self, row: int, pixels: np.ndarray) -> np.ndarray:
        if list(pixels.shape[:2]) != self.sizes[row].tolist():
            raise ValueError("it does not have its stored size")
        return pixels
