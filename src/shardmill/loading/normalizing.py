"""Scale features and targets by the train split's statistics, and scale predictions back."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from shardmill.base.errors import ShardmillError, suggest
from shardmill.base.jit import kernel
from shardmill.store.buffers import allocate
from shardmill.store.manifest import Manifest

MODES = ("standard", "minmax")
LEAST_SPREAD = 1e-5

Array = TypeVar("Array", np.ndarray, torch.Tensor)


@dataclass(frozen=True, eq=False)
class Normalizer:
    """Subtracts `centre` from each channel and divides by `spread`, in float64."""

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, manifest: Manifest, column: str, mode: str) -> "Normalizer":
        if mode not in MODES:
            raise ShardmillError(
                f"There is no way to normalise by {mode!r}. {suggest(mode, MODES)}"
            )
        known = [name for name in manifest.stats if manifest.columns[name].role != "image"]
        if column not in known:
            raise ShardmillError(
                f"{column!r} is no column of features or targets with statistics from a train "
                f"split. {suggest(column, known)} Normalise images with `transform`."
            )
        stats = manifest.stats[column]
        if mode == "standard":
            return cls(np.array(stats.mean), np.maximum(stats.std, LEAST_SPREAD))
        return cls(np.array(stats.min), np.maximum(np.subtract(stats.max, stats.min), LEAST_SPREAD))

    def apply(self, values: Array, axis: int = -1) -> Array:
        """Float32 values on the normalised scale. `axis` is that of the channels."""
        centre, spread = self._like(values, axis)
        if isinstance(values, torch.Tensor):
            return ((values - centre) / spread).float()
        if centre.size != centre.shape[-1] or values.dtype not in (np.float32, np.float64):
            return ((values - centre) / spread).astype(np.float32)
        # NumPy is slow along an axis of a few channels, so the kernel sees many steps as one.
        centre, factor = np.tile([self.centre, 1 / self.spread], 1 + 256 // centre.size)
        scaled = allocate(values.shape, np.dtype(np.float32))
        _scale(values.ravel(), centre, factor, scaled.reshape(-1))
        return scaled

    def revert(self, values: Array, axis: int = -1) -> Array:
        """Float64 values on the stored scale."""
        centre, spread = self._like(values, axis)
        return values * spread + centre

    def _like(self, values: Array, axis: int) -> tuple[Array, Array]:
        shape = [1] * max(values.ndim, 1)
        shape[axis] = channels = len(self.centre)
        if channels > 1 and (not values.ndim or values.shape[axis] != channels):
            raise ShardmillError(
                f"Axis {axis} of an array of shape {tuple(values.shape)} does not hold the "
                f"{channels} channels. Name the right one with `axis`."
            )
        centre, spread = self.centre.reshape(shape), self.spread.reshape(shape)
        if isinstance(values, torch.Tensor):
            device = values.device
            return torch.as_tensor(centre, device=device), torch.as_tensor(spread, device=device)
        return centre, spread


@kernel
def _scale(values: np.ndarray, centre: np.ndarray, factor: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(values), len(centre)):
        source, target = values[start : start + len(centre)], out[start : start + len(centre)]
        for at in range(len(source)):
            target[at] = (source[at] - centre[at]) * factor[at]
