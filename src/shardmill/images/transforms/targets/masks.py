"""Move masks as a program moves their images, always by the nearest pixel.

A mask of any type is moved as planes of bytes, so that its values come through unchanged.
"""

from math import prod

import numpy as np

from shardmill.images.transforms import crops, filters, resizing, warps
from shardmill.images.transforms.effects import pillow_warps
from shardmill.images.transforms.program import Numbered, Program
from shardmill.images.transforms.steps import PASS, Form, Gate, Operation

_NEAREST_EXACT = filters.NAMES.index("nearest-exact")


class MaskMover:
    """Called with masks of `[row, …, height, width]` and the keys that their images had."""

    def __init__(self, entries: Numbered, shape: tuple[int, ...], dtype: np.dtype) -> None:
        fills = [int(step.mask_fill) for _, step in entries if isinstance(step, Operation)]
        if dtype.kind in "iu":  # A fill such as -100 needs a wider type than the ids.
            dtype = np.result_type(dtype, *(np.min_scalar_type(fill) for fill in fills if fill))
        self._dtype, layers = dtype, prod(shape[:-2])
        moves = [
            (number, _for_masks(entry, layers, dtype) if isinstance(entry, Operation) else entry)
            for number, entry in entries
        ]
        self._program = Program(moves, (layers * dtype.itemsize, *shape[-2:]), np.dtype(np.uint8))

    def __call__(self, masks: np.ndarray, keys: np.ndarray) -> np.ndarray:
        rows, size = len(masks), self._program.shape[1:]
        split = np.ascontiguousarray(masks, self._dtype)[..., None].view(np.uint8)
        planes = np.ascontiguousarray(np.moveaxis(split, -1, 1))
        moved = self._program(planes.ctypes.data + planes.strides[0] * np.arange(rows), keys)
        split = np.moveaxis(moved.reshape(*planes.shape[:-2], *size), 1, -1)
        return np.ascontiguousarray(split).view(self._dtype)[..., 0]


def cut_mask(mask: np.ndarray, cut: np.ndarray, size: tuple[int, int], exact: bool) -> np.ndarray:
    """One mask under a row of `Lead.cuts`. `exact` goes by the middles of pixels."""
    for axis in (0, 1):
        start, length, resized, corner = cut[axis:8:2].tolist()
        lines = np.arange(corner, corner + size[axis])
        scale = np.float32(length) / np.float32(resized)
        nearest = ((lines + exact / 2).astype(np.float32) * scale).astype(np.int64)
        mask = mask.take(start + nearest.clip(0, length - 1), axis - 2)
        np.moveaxis(mask, axis - 2, 0)[(lines < 0) | (lines >= resized)] = 0
    return mask


def _for_masks(step: Operation, layers: int, dtype: np.dtype) -> Operation | Gate:
    planes, settings = layers * dtype.itemsize, step.settings
    before, after = (Form(planes, *form[1:3], uint8=True) for form in (step.before, step.after))
    fills = np.repeat(np.array([step.mask_fill]).astype(dtype).view(np.uint8), layers).tolist()
    table = list(step.values[step.before.channels :])
    moved = step._replace(before=before, after=after, values=fills + table)
    match settings:
        case crops.Window() | crops.Planes():
            return moved._replace(settings=settings._replace(channels=planes))
        case warps.Warp():
            warp = settings._replace(channels=planes, uint8=1)
            return moved._replace(kernel=warps.warp_nearest, settings=warp)
        case pillow_warps.Skew():
            matrices = np.reshape(table, (-1, 6))
            return pillow_warps.skewed(before, matrices, pillow_warps.NEAREST, fills, settings.draw)
        case resizing.Resizing():
            exact = settings.filter == _NEAREST_EXACT and not settings.tries
            box = settings[settings._fields.index("middle_height") :]
            name = "nearest-exact" if exact else "nearest"
            return resizing.operation(before, after, name, False, box)
    return PASS
