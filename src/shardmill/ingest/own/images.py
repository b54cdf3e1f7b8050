"""Images as users hold them, to and from stored columns."""

import io
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from shardmill.base.errors import ShardmillError
from shardmill.images import pictures
from shardmill.ingest.arrow import to_arrow
from shardmill.ingest.own.roles import CHANNEL

_FILE = "shardmill_file"
"""The key in `Image.info` of the bytes that an image, or the one it was made from, came from."""


def channels_first(images: np.ndarray, channels: str | None, place: str) -> np.ndarray:
    """`(n, h, w)`, `(n, h, w, c)` or `(n, c, h, w)` as `(n, c, h, w)`."""
    if images.ndim == 3:
        return images[:, None]
    if images.ndim != 4:
        raise ShardmillError(
            f"{place} has rows of shape {images.shape[1:]}. An image is (height, width), with or "
            "without channels before or after: reshape them."
        )
    if not (channels := channels or channel_order(images.shape[1:])):
        raise ShardmillError(
            f"{place} has images of shape {images.shape[1:]}, whose channels could come first or "
            "last. Set `channels` to `first` or `last`."
        )
    return images if channels == "first" else images.transpose(0, 3, 1, 2)


def channel_order(shape: Sequence[int]) -> str | None:
    """The channels are the end of 1 or 3, or else the end of at most 4, or the one beside a square,
    or the one that is much the shorter."""
    first, middle, last = shape
    for before, after in (
        (first in (1, 3), last in (1, 3)),
        (first <= 4, last <= 4),
        (middle == last, middle == first),
        (4 * first <= last, 4 * last <= first),
    ):
        if before != after:
            return "first" if before else "last"
    return None


def pixel_column(images: np.ndarray) -> pa.Array:
    """`(n, c, h, w)` in Arrow, marked as images."""
    planes = to_arrow(np.ascontiguousarray(images).reshape(-1, *images.shape[2:]))
    kind = pa.list_(pa.field(CHANNEL, planes.type), images.shape[1])
    return pa.FixedSizeListArray.from_arrays(planes, type=kind)


def opened(data: bytes, grey: bool | None = None, background: int = 255) -> Image.Image:
    """An image file, upright. With `grey` true or false, as a loader would serve it.

    Most are decoded only if their pixels are asked for.
    """
    image = pictures.opened(data)
    modes = [image.mode] if grey is None else ["L" if grey else "RGB"]
    if image.mode not in modes or _is_turned(image) or (grey is not None and _is_clear(image)):
        image = pictures.as_picture(_decoded(data, bool(grey), background, Counter()))
    image.info[_FILE] = data
    return image


def unread_file(image: Image.Image) -> bytes | None:
    """The file of an image whose pixels nobody has seen, and so nobody has changed."""
    unread = getattr(image, "tile", None) and getattr(image, "fp", None) and not image.tell()
    drafted = getattr(image, "decoderconfig", ())
    return _file(image) if unread and not drafted and not _is_turned(image) else None


def copy(image: Image.Image) -> Image.Image:
    """Another image with the same pixels, which needs no open file and knows the first's."""
    if data := unread_file(image):
        return opened(data)
    made = image.copy()
    if data := _file(image):
        made.info[_FILE] = data
    return made


def own_file(image: Any, grey: bool = False, background: int = 255) -> bytes | None:
    """The bytes of a file that decodes to just this image, if one is known."""
    if isinstance(image, bytes):
        return image
    if not isinstance(image, Image.Image):
        return None
    if data := unread_file(image):
        return data
    if (data := _file(image)) and pictures.upright_size(data) == image.size[::-1]:
        pixels = _decoded(data, grey, background, Counter())
        if np.array_equal(pixels, pixels_of(image, Counter())):
            return data
    return None


def pixels_of(image: Image.Image | bytes, counts: Counter[str]) -> np.ndarray:
    """`(c, h, w)`, with one channel or three. What is transparent lies on white."""
    if isinstance(image, bytes):
        mode = pictures.opened(image).mode
        return _decoded(image, Image.getmodebase(mode) == "L" and mode != "P", 255, counts)
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(image)[None]
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.mode != mode or _is_clear(image):
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert(mode)
    shape = image.height, image.width, len(mode)
    return np.ndarray(shape, np.uint8, image.tobytes()).transpose(2, 0, 1)


def size_of(image: Any) -> tuple[int, int]:
    if isinstance(image, bytes):
        return pictures.upright_size(image)
    return image.size[::-1] if isinstance(image, Image.Image) else image.shape[-2:]


def _decoded(data: bytes, grey: bool, background: int, counts: Counter[str]) -> np.ndarray:
    return pictures.read_pixels(data, grey, background, None, counts).transpose(2, 0, 1)[:3]


def _is_clear(image: Image.Image) -> bool:
    return "transparency" in image.info


def _is_turned(image: Image.Image) -> bool:
    # A PNG's own `getexif` would decode it.
    return Image.Image.getexif(image).get(pictures.ORIENTATION, 1) != 1


def _file(image: Image.Image) -> bytes | None:
    if _FILE in image.info:
        return bytes(image.info[_FILE])
    if image.format not in pictures.FORMATS:
        return None
    if isinstance(file := getattr(image, "fp", None), io.BytesIO):
        return file.getvalue()
    path = Path(os.fsdecode(getattr(image, "filename", "")))
    return path.read_bytes() if path.is_file() else None
