"""Encoded pictures as rows of one shape."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Annotated, Literal

import numpy as np
import xxhash
from PIL import UnidentifiedImageError
from pydantic import Field

from shardmill.base.errors import ShardmillError
from shardmill.images.pictures import FORMATS, Size, jpeg_content, read_pixels
from shardmill.ingest.executor import Item, thread_map
from shardmill.ingest.source import INPUT_KEY

_JOB_BYTES = 4 << 20

Side = Annotated[int, Field(gt=0, le=8192)]
Shape = tuple[int, int, int]

Decoded = tuple[np.ndarray, tuple[Counter[str], list[int]]]
"""Pixels as uint8, counts of what was lost, and the pictures' keys if they were asked for."""


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How pictures become rows of one shape."""

    size: Side | tuple[Side, Side] | None = None
    """The side of a square, or `[height, width]`. Without it, all images must have one size."""
    fit: Literal["crop", "pad", "stretch"] = "crop"
    """For an image of other proportions: keep its middle, add borders, or distort it."""
    mode: Literal["rgb", "grey"] = "rgb"
    """Three channels or one, whatever the files have."""
    background: Annotated[int, Field(ge=0, le=255)] = 255
    """The grey that shows through transparent pixels and fills borders: 0 is black, 255 white."""


@dataclass(frozen=True)
class Decoder:
    """Decodes to one shape. It pickles, and threads can share it."""

    options: Decoding
    shape: Shape
    first: str
    """The image that decided the shape, where `size` did not."""
    keyed: bool = False
    """Whether to hash each picture as well, in a way that no option changes."""

    @classmethod
    def like(cls, options: Decoding, name: str, data: bytes) -> "Decoder":
        """The decoder for a set whose first image is this one."""
        size = (options.size,) * 2 if isinstance(options.size, int) else options.size
        height, width = size or _pixels(name, data, options, None, Counter()).shape[:2]
        return cls(options, (3 if options.mode == "rgb" else 1, height, width), name)

    def rows_per_job(self, rows: int) -> int:
        """Enough to make the overhead small, and few enough to keep many cores busy."""
        return max(1, min(512, _JOB_BYTES // prod(self.shape), max(4, rows // 64)))

    def columns(
        self, work: Callable[[Item], Decoded], jobs: Iterable[Item], rows: int, counts: Counter[str]
    ) -> Iterator[dict[str, np.ndarray]]:
        """Run jobs of `rows_per_job(rows)` pictures or fewer, on all cores and in order."""
        for images, (lost, keys) in thread_map(work, jobs):
            counts.update(lost)
            yield {"image": images} | ({INPUT_KEY: np.array(keys, np.uint64)} if keys else {})

    def decode(self, pictures: Iterable[tuple[str, bytes]], rows: int) -> Decoded:
        """`[rows, channel, height, width]` from names and bytes."""
        _, height, width = self.shape
        images, counts = np.empty((rows, *self.shape), np.uint8), Counter[str]()
        keys = []
        least = (width, height) if self.options.size else None
        for out, (name, data) in zip(images, pictures, strict=True):
            pixels = _pixels(name, data, self.options, least, counts)
            if self.keyed:
                keys.append(self._key(name, data, pixels))
            if pixels.shape[:2] == (height, width):
                out[:] = pixels.transpose(2, 0, 1)[: len(out)]
            elif least:
                _fit(pixels, out, self.options)
            else:
                raise ShardmillError(
                    f"The image {name} is {pixels.shape[0]} pixels high and {pixels.shape[1]} "
                    f"wide; the image {self.first} is {height} by {width}. Set `size`, such as "
                    "`size: 224`, to resize all images."
                )
        return images, (counts, keys)

    def _key(self, name: str, data: bytes, pixels: np.ndarray) -> int:
        """A hash of the pixels in colour on white. A JPEG's coded ones spare a second decoding."""
        if coded := jpeg_content(data):
            return xxhash.xxh3_64_intdigest(coded)
        plain = Decoding()
        if (self.options.mode, self.options.background) != (plain.mode, plain.background):
            pixels = _pixels(name, data, plain, None, Counter())
        colours = pixels.view("<u4") << 8  # Without the unused fourth byte.
        return xxhash.xxh3_64_intdigest(colours.data, len(pixels))


def _pixels(
    name: str, data: bytes, options: Decoding, least: Size | None, counts: Counter[str]
) -> np.ndarray:
    try:
        return read_pixels(data, options.mode == "grey", options.background, least, counts)
    except UnidentifiedImageError:
        fault = f"it is damaged, or none of {', '.join(FORMATS)}"
    except Exception as error:  # Pillow's parsers raise almost any type on damaged files.
        fault = str(error)[:200].rstrip(".") or type(error).__name__
    raise ShardmillError(f"Cannot decode the image {name}: {fault}. Replace or remove it.")


def _fit(pixels: np.ndarray, out: np.ndarray, options: Decoding) -> None:
    from shardmill.images.transforms.resampling import resize  # numba is slow to import.

    span, size = pixels.shape[:2], out.shape[1:]
    scales = [wanted / side for wanted, side in zip(size, span, strict=True)]
    if options.fit == "crop":
        span = (size[0] / max(scales), size[1] / max(scales))
    elif options.fit == "pad":
        out[:] = options.background
        height, width = (max(1, round(side * min(scales))) for side in span)
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        out = out[:, top : top + height, left : left + width]
    out[:] = resize(pixels, span, out.shape[1:])[: len(out)]
