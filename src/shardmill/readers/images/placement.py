"""Where a picture goes in a stored image of another size."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Fit = Literal["crop", "pad", "stretch"]


@dataclass(frozen=True)
class Placement:
    """The middle `span` of a picture of `source` pixels fills `inner`, in the middle of `size`.

    Each is a height and a width.
    """

    source: tuple[int, ...]
    span: tuple[float, float]
    inner: tuple[int, int]
    size: tuple[int, int]

    @classmethod
    def of(cls, source: tuple[int, ...], size: tuple[int, int], fit: Fit) -> "Placement":
        span: tuple[float, float] = source[0], source[1]
        inner, scales = size, (size[0] / source[0], size[1] / source[1])
        if fit == "crop":
            span = size[0] / max(scales), size[1] / max(scales)
        elif fit == "pad":
            height, width = (max(1, round(side * min(scales))) for side in source)
            inner = height, width
        return cls(source, span, inner, size)

    @property
    def corner(self) -> tuple[int, int]:
        """The top and the left of `inner`."""
        return (self.size[0] - self.inner[0]) // 2, (self.size[1] - self.inner[1]) // 2

    def put_image(self, pixels: np.ndarray, out: np.ndarray, background: int) -> None:
        """Fill `[channel, height, width]` from `[height, width, channel]`."""
        from shardmill.images.transforms.resampling import resize  # numba is slow to import.

        if self.inner != self.size:
            out[:] = background
        self._inside(out)[:] = resize(pixels, self.span, self.inner)[: len(out)]

    def mask(self, ids: np.ndarray) -> np.ndarray:
        """Each pixel takes the id of one in the source, as in torchvision. Borders get 0."""
        if self.source == self.span == self.size:
            return ids
        picks = []
        for side, span, count in zip(self.source, self.span, self.inner, strict=True):
            places = np.arange(count, dtype=np.float32) * np.float32(span / count)
            picks.append((places + max(side - span, 0) / 2).astype(np.intp).clip(0, side - 1))
        out = np.zeros(self.size, ids.dtype)
        self._inside(out)[:] = ids[picks[0]][:, picks[1]]
        return out

    def boxes(self, corners: np.ndarray) -> np.ndarray:
        """Rows of left, top, right and bottom, cut to what is kept of the picture."""
        source, span, inner, corner = (
            np.tile(pair[::-1], 2) for pair in (self.source, self.span, self.inner, self.corner)
        )
        return np.asarray(((corners - (source - span) / 2) * inner / span).clip(0, inner) + corner)

    def _inside(self, out: np.ndarray) -> np.ndarray:
        (top, left), (height, width) = self.corner, self.inner
        return out[..., top : top + height, left : left + width]
