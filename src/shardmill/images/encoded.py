"""Encoded columns: whole image files as rows, each with its size and its tiles beside it."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import numpy as np
import simplejpeg
from PIL import Image

from shardmill.images import pictures
from shardmill.images.jpeg import tiles as tiling
from shardmill.store import statistics
from shardmill.store.columns import Column, Ragged, Traits, Values, size_column, tiles_column

_SAMPLED_PIXELS = 1 << 16
_SAMPLE_STEP = 8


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


MASK = Traits(role="mask", served=True, encoded="ids")


def encode(name: str, data: bytes, encoding: Encoding, counts: Counter[str]) -> Stored:
    """What is stored for a file. A damaged one is an error that gives its `name`."""
    with pictures.named(name):
        if encoding.store == "jpeg":
            data = _as_jpeg(data, encoding, counts)
        if size := pictures.plain_jpeg_size(data, encoding.grey):
            # A walk over every code finds what decoding would, in a third of the time.
            file = np.frombuffer(data, np.uint8)
            if len(tiles := tiling.index(file)) and _starts_to_decode(file, tiles):
                return Stored(data, size, tiles)
        pixels = pictures.read_pixels(data, encoding.grey, encoding.background, None, counts)
        return Stored(data, pixels.shape[:2])


def encode_mask(ids: np.ndarray) -> Stored:
    """What is stored for `[height, width]` ids of uint8 or uint16: a grey PNG."""
    file = io.BytesIO()
    Image.fromarray(ids).save(file, "PNG", compress_level=1)
    return Stored(file.getvalue(), ids.shape[:2])


def as_columns(name: str, rows: Sequence[Stored]) -> dict[str, Values]:
    """The encoded column `name` and its side columns, for one row or more."""
    data = np.frombuffer(b"".join([row.data for row in rows]), np.uint8)
    return {
        name: Ragged.from_lengths(data, np.array([len(row.data) for row in rows])),
        size_column(name): np.array([row.size for row in rows], np.int32),
        tiles_column(name): Ragged.from_rows(row.tiles for row in rows),
    }


def measure(name: str, column: Column, values: Mapping[str, Values]) -> np.ndarray:
    """`statistics.measure` for an encoded column among `values`, in which each pixel counts alike.

    Of a large JPEG, one stripe of 8 or 16 lines in every eight stands for the whole.
    """
    channels, grey = column.channels, column.encoded == "grey"
    parts = [statistics.measure_picture(np.empty((0, 0, channels), np.uint8), channels, 0)]
    rows = values[name], values[size_column(name)], values[tiles_column(name)]
    for data, size, tiles in zip(*rows, strict=True):
        height, width = size.tolist()
        if len(tiles) and height * width > _SAMPLED_PIXELS and height >= 16 * _SAMPLE_STEP:
            unit_rows = len(tiles) // -(-width // tiling.TILE_WIDTH)
            unit = 8 * round(height / unit_rows / 8)
            box = min(len(data) % _SAMPLE_STEP * unit + 2, height - 1), 0, height, width
            stripes = tiling.cut(data, np.array(tiles), box, _SAMPLE_STEP)[0]
            pixels = simplejpeg.decode_jpeg(stripes, "GRAY" if grey else "RGBX")
        else:
            pixels = pictures.read_pixels(data.tobytes(), grey, column.background, None, Counter())
        parts.append(statistics.measure_picture(pixels, channels, height * width))
    return statistics.merge(np.array(parts))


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
    mode = "L" if encoding.grey else "RGBX"
    picture = Image.frombuffer(mode, pixels.shape[1::-1], pixels.data, "raw", mode, 0, 1)
    if picture.size != size[::-1]:
        picture = picture.resize(size[::-1], Image.Resampling.BILINEAR)
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=encoding.quality, subsampling="4:2:0", optimize=True)
    return file.getvalue()
