"""Encoded columns: whole image files as rows, each with its size and its tiles beside it."""

import io
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import numpy as np
import simplejpeg
from PIL import Image

from shardmill.base.errors import ShardmillError
from shardmill.base.jit import kernel, pointer
from shardmill.images import fitting, pictures
from shardmill.images.decoding import Pictures
from shardmill.images.jpeg import tiles as tiling
from shardmill.store import statistics
from shardmill.store.columns import Column, Ragged, Traits, Values, size_column, tiles_column

_EXACT_PIXELS = 1 << 23
_SAMPLED_PIXELS = 1 << 21
_LONGEST_STEP = 16


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """How files become the rows of an encoded column."""

    store: Literal["original", "jpeg"] = "original"
    grey: bool = False
    background: int = 255
    max_side: int | None = None
    quality: int = 90
    """Like `max_side`, only for `jpeg`."""

    def traits(self) -> Traits:
        """Those of the image column. Its side columns have none."""
        mode: Literal["grey", "rgb"] = "grey" if self.grey else "rgb"
        return Traits(role="image", served=True, encoded=mode, background=self.background)


class Stored(NamedTuple):
    data: bytes
    size: tuple[int, int]
    """The height and width of the upright picture."""
    tiles: np.ndarray = tiling.NO_TILES
    """None, or an entry that starts with the EXIF orientation, and then the JPEG's index."""


MASK = Traits(role="mask", served=True, encoded="ids")


def encode(name: str, data: bytes, encoding: Encoding, counts: Counter[str]) -> Stored:
    """What is stored for a file. A damaged one is an error that gives its `name`."""
    with pictures.named(name):
        if encoding.store == "jpeg":
            data = _as_jpeg(data, encoding, counts)
        if layout := pictures.jpeg_layout(data, encoding.grey):
            # A walk over every code finds what decoding would, in half the time.
            file = np.frombuffer(data, np.uint8)
            if len(tiles := tiling.index(file)) and _starts_to_decode(file, tiles):
                size, orientation = layout
                return Stored(
                    data, size, np.vstack([np.array([orientation, 0, 0, 0], np.uint16), tiles])
                )
        pixels = pictures.read_pixels(data, encoding.grey, encoding.background, None, counts)
        return Stored(data, pixels.shape[:2])


def encode_pixels(pixels: np.ndarray) -> Stored:
    """What is stored for `[channel, height, width]` of uint8: a PNG."""
    if pixels.dtype != np.uint8 or len(pixels) not in (1, 3):
        raise ShardmillError(
            f"Images of mixed sizes are stored as files, which hold uint8 in 1 or 3 channels, and "
            f"one has {pixels.dtype} in {len(pixels)}. Convert them, or give all one size."
        )
    return _png(pixels)


def encode_mask(ids: np.ndarray) -> Stored:
    """What is stored for `[height, width]` ids: a grey PNG of 8 or 16 bits."""
    if ids.dtype not in (np.uint8, np.uint16):
        ids = pictures.narrowed_ids("Among masks of mixed sizes, one", ids)
    return _png(ids[None])


def _png(pixels: np.ndarray) -> Stored:
    pictures.as_picture(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return Stored(file.getvalue(), pixels.shape[1:])


def as_columns(name: str, rows: Sequence[Stored]) -> dict[str, Values]:
    """The encoded column `name` and its side columns, for one row or more."""
    data = np.frombuffer(b"".join([row.data for row in rows]), np.uint8)
    return {
        name: Ragged.from_lengths(data, np.array([len(row.data) for row in rows])),
        size_column(name): np.array([row.size for row in rows], np.int32),
        tiles_column(name): Ragged.from_rows(row.tiles for row in rows),
    }


def rewritten(found: Pictures, edit: Callable[[np.ndarray, int], np.ndarray]) -> Ragged:
    """PNG files of what `edit` makes of each image, as `[channel, height, width]`, and its row."""
    files = [_png(edit(found.whole(row), row)).data for row in range(len(found))]
    data = np.frombuffer(b"".join(files), np.uint8)
    return Ragged.from_lengths(data, np.array(list(map(len, files)), np.int64))


def measure(name: str, column: Column, values: Mapping[str, Values]) -> np.ndarray:
    """`statistics.measure` for an encoded column among `values`, in which each pixel counts alike.

    Among many large JPEGs, one stripe of 8 or 16 lines in every 4 to 16 stands for the whole.
    """
    found, levels = Pictures(name, column, values), np.zeros((column.channels, 256), np.int64)
    area = int(found.sizes.prod(1).sum())
    step = min(area // _SAMPLED_PIXELS, _LONGEST_STEP) if area > _EXACT_PIXELS else 1
    for row in range(len(found)):
        pixels, weight = found.sample(row, step)
        _count_levels(pixels.ctypes.data, pixels.size, pixels.shape[2], weight, levels)
    return statistics.measure_levels(levels, area)


@kernel
def _count_levels(address: int, size: int, depth: int, weight: int, levels: np.ndarray) -> None:
    pixels = pointer(address)
    for at in range(0, size, depth):
        for channel in range(len(levels)):
            levels[channel, pixels[at + channel]] += weight


def _starts_to_decode(file: np.ndarray, tiles: np.ndarray) -> bool:
    """Whether the decoder accepts the header, of which the walk needs only a part."""
    try:
        simplejpeg.decode_jpeg(tiling.cut(file, tiles, (0, 0, 1, 1))[0])
    except ValueError:
        return False
    return True


def _as_jpeg(data: bytes, encoding: Encoding, counts: Counter[str]) -> bytes:
    side = encoding.max_side
    size = pictures.upright_size(data)
    if side and max(size) > side:
        size = cast(tuple[int, int], tuple(max(1, round(n * side / max(size))) for n in size))
    pixels = pictures.read_pixels(data, encoding.grey, encoding.background, size[::-1], counts)
    if pixels.shape[:2] == size:
        mode = "L" if encoding.grey else "RGBX"
        picture = Image.frombuffer(mode, size[::-1], pixels, "raw", mode, 0, 1)
    else:
        picture = pictures.as_picture(fitting.resized(pixels, 1 if encoding.grey else 3, size))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=encoding.quality, subsampling="4:2:0", optimize=True)
    return file.getvalue()
