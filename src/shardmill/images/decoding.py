"""Decode the rows of an encoded column, whole or in part."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

import numpy as np
import simplejpeg

from shardmill.images import pictures
from shardmill.images.jpeg import tiles as tiling
from shardmill.store.columns import Column, Ragged, Values, size_column, tiles_column

Turn = tuple[bool, bool, bool]
"""Whether a file's pixels are transposed, and then flipped upside down and from left to right."""

_TURNS: dict[int, Turn] = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
"""By EXIF orientation, which is the first value among a picture's tiles."""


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

    def part(self, row: int, box: Sequence[int]) -> tuple[np.ndarray, tuple[int, int]]:
        """`[height, width, channel]` pixels that cover a box, and their top and left.

        Colour may have an unused fourth channel.
        """
        if len(tiles := self.tiles[row]):
            turn, size = _TURNS.get(tiles.item(0)), self.sizes[row].tolist()
            if turn is None and list(box) == [0, 0, *size]:
                with suppress(ValueError):  # A cut leaves out metadata that the decoder refuses.
                    return self._checked(row, self._decoded(self.files[row], "RGB")), (0, 0)
            top, left, bottom, right = box if turn is None else _mirrored(box, size, turn)
            wanted = (left, top, right, bottom) if turn and turn[0] else (top, left, bottom, right)
            jpeg, top, left = tiling.cut(self.files[row], tiles[1:], wanted)
            if len(jpeg) and turn is None:
                return self._decoded(jpeg, "RGB"), (top, left)
            if len(jpeg) and turn:
                return _upright(self._decoded(jpeg, "RGBX"), (top, left), size, turn)
        data, column = self.files[row].tobytes(), self.column
        pixels = pictures.read_pixels(
            data, column.channels == 1, column.background, None, Counter()
        )
        return self._checked(row, pixels), (0, 0)

    def sample(self, row: int, step: int) -> tuple[np.ndarray, int]:
        """One stripe in every `step` of a large JPEG, or else all; and the weight of a pixel."""
        file, tiles, (height, width) = self.files[row], self.tiles[row], self.sizes[row].tolist()
        if step > 1 and len(tiles) and min(height, width) >= 16 * step:
            high, wide = (width, height) if tiles.item(0) in pictures.SIDEWAYS else (height, width)
            stripe = 8 * round(high * -(-wide // tiling.TILE_WIDTH) / len(tiles) / 8)
            box = len(file) % step * stripe + stripe // 2, 0, high, wide
            if len(jpeg := tiling.cut(file, tiles[1:], box, step)[0]):
                return self._decoded(jpeg, "RGB"), step
        return self.part(row, (0, 0, height, width))[0], 1

    def _decoded(self, jpeg: np.ndarray, colours: str) -> np.ndarray:
        return simplejpeg.decode_jpeg(jpeg, "GRAY" if self.column.channels == 1 else colours)

    def _checked(self, row: int, pixels: np.ndarray) -> np.ndarray:
        if list(pixels.shape[:2]) != self.sizes[row].tolist():
            raise ValueError("it does not have its stored size")
        return pixels


def _mirrored(box: Sequence[int], size: list[int], turn: Turn) -> tiling.Box:
    (top, left, bottom, right), (height, width) = box, size
    top, bottom = (height - bottom, height - top) if turn[1] else (top, bottom)
    left, right = (width - right, width - left) if turn[2] else (left, right)
    return top, left, bottom, right


def _upright(
    pixels: np.ndarray, corner: tuple[int, int], size: list[int], turn: Turn
) -> tuple[np.ndarray, tuple[int, int]]:
    """Turn part of a picture. Pixels move as whole numbers, which is several times as fast."""
    plane = pixels.view(f"u{pixels.shape[2]}")[..., 0]
    plane, (top, left) = (plane.T, corner[::-1]) if turn[0] else (plane, corner)
    box = _mirrored((top, left, top + plane.shape[0], left + plane.shape[1]), size, turn)
    plane = np.ascontiguousarray(plane[:: -1 if turn[1] else 1, :: -1 if turn[2] else 1])
    return plane.view(np.uint8).reshape(*plane.shape, -1), box[:2]
