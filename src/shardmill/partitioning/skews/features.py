"""Feature skew: what a client sees of its images or features, applied as rows are loaded."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.base.keys import row_keys
from shardmill.partitioning.apportion import NOBODY
from shardmill.partitioning.data import Data
from shardmill.partitioning.draws import stream
from shardmill.partitioning.options import Common

FRESH = "niid-bench"
"""The scheme whose noise is `FreshSkew`'s."""


def skewed_column(data: Data, scheme: str) -> str | None:
    """The column that `noise` and `rotation` change, or None if neither is asked for."""
    if not (data.common.noise or data.common.rotation):
        return None
    name = data.input_column(encoded=not (scheme == FRESH and data.common.noise))
    if data.common.rotation and data.train.columns[name].role != "image":
        raise ShardmillError(f"`rotation` needs images, and {name!r} has none. Use `noise`.")
    return name


@dataclass(frozen=True, eq=False)
class Skew:
    """Rotation, then noise. A row of a client looks the same in every epoch and process."""

    common: Common
    clients: int
    source: str
    image: bool
    owners: int | np.ndarray
    """One client, or the client of each row of the split. A row of `NOBODY` stays as it is."""

    def __call__(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._skewed(values, rows, rows)

    def _owners(self, rows: np.ndarray) -> np.ndarray:
        owners = self.owners
        return np.full(len(rows), owners) if isinstance(owners, int) else owners[rows]

    def _skewed(self, values: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A row's noise follows from its entry in `counts`."""
        owners = self._owners(rows)
        if len(rows) and (rotation := self.common.rotation):
            if isinstance(rotation, list):
                angles = np.take(rotation, owners, mode="wrap")
            else:
                angles = owners * rotation
            values = _rotated(values, np.where(owners == NOBODY, 0, angles % 360))
        if len(rows) and self.common.noise:
            deviations = self.common.noise * owners.clip(0) / max(self.clients - 1, 1)
            noise = _normal(self.common.seed, self.source, counts, values[0].size)
            top = np.iinfo(values.dtype).max if self.image and values.dtype.kind in "iu" else 1
            noise *= (deviations * top).astype(np.float32)[:, None]
            values = _like(noise.reshape(values.shape) + values, values.dtype)
        return values


class FreshSkew(Skew):
    """Images become floats from 0 to 1, which noise may leave. A loader draws it anew each time."""

    def __call__(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.drawn(values, rows, np.zeros(len(rows), np.uint64))

    def drawn(self, values: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f":
            top = np.iinfo(values.dtype).max if self.image and values.dtype.kind in "iu" else 1
            values = np.divide(values, top, dtype=np.float32)
        # Clients have the same test rows, and their loaders may have the same seed.
        own = row_keys(0, rows * self.clients + self._owners(rows))
        return self._skewed(values, rows, (own ^ keys).view(np.int64))


@dataclass(frozen=True)
class Part:
    """Some positions along the last axis."""

    positions: list[int]

    def __call__(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return values.take(self.positions, -1)


def _like(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        np.rint(values, out=values).clip(low, high, out=values)
    return values.astype(dtype, copy=False)


def _normal(seed: int, source: str, rows: np.ndarray, size: int) -> np.ndarray:
    """`size` normal values for each row: SplitMix64 of a counter, 16 bits to a value."""
    words = -(-size // 4)
    state = (rows[:, None] * words + np.arange(words)).view(np.uint64)
    state += _key(seed, source)
    bits = row_keys(0, state.reshape(-1)).reshape(state.shape)
    return _normal_table().take(bits.astype("<u8", copy=False).view("<u2")[:, :size])


@lru_cache(64)
def _key(seed: int, source: str) -> int:
    return int.from_bytes(stream(seed, f"noise {source}").bytes(8), "little")


@cache
def _normal_table() -> np.ndarray:
    half = stream(0, "normal table").standard_normal(1 << 15)
    return (np.concatenate([half, -half]) / np.sqrt(np.mean(half**2))).astype(np.float32)


def _rotated(images: np.ndarray, angles: np.ndarray) -> np.ndarray:
    flat = images.reshape(*images.shape[:-2], -1)
    out = np.empty_like(flat)
    for angle in np.unique(angles).tolist():
        sources, inside = _turn(angle, *images.shape[-2:])
        these = angles == angle
        these = slice(None) if these.all() else these
        out[these] = flat[these].take(sources, -1) * inside
    return out.reshape(images.shape)


@lru_cache(256)
def _turn(degrees: float, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The nearest source of each pixel after a turn about the centre, and whether it has one."""
    cos, sin = (round(f(math.radians(degrees)), 12) for f in (math.cos, math.sin))
    y, x = np.indices((height, width)).reshape(2, -1) - np.array([[height - 1], [width - 1]]) / 2
    across = np.rint(x * cos - y * sin + (width - 1) / 2).astype(np.int64)
    down = np.rint(x * sin + y * cos + (height - 1) / 2).astype(np.int64)
    inside = (across >= 0) & (across < width) & (down >= 0) & (down < height)
    return np.where(inside, down * width + across, 0), inside
