"""Move boxes as a program moves their images.

As in torchvision, each step gives the smallest upright box around the moved corners, held within
the image, and only `SanitizeBoundingBoxes` drops boxes.
"""

import numpy as np

from shardmill.base.jit import kernel
from shardmill.base.keys import derive
from shardmill.images.transforms import crops, resizing, warps
from shardmill.images.transforms.draws import units
from shardmill.images.transforms.effects import pillow_warps
from shardmill.images.transforms.program import Numbered
from shardmill.images.transforms.steps import Gate, Operation, Sieve

_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


def move_boxes(
    entries: Numbered, boxes: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The moved `[box, 4]`, and which of them are kept. Each box has the key of its row."""
    boxes, kept = boxes.astype(np.float64), np.ones(len(boxes), bool)
    resumes = np.zeros(len(boxes), np.int64)
    for at, (number, entry) in enumerate(entries):
        here = np.flatnonzero(resumes <= at)
        if not len(here):
            continue
        if isinstance(entry, Gate):
            draws = units(keys[here], number, entry.draw)
            resumes[here[(draws < entry.low) | (draws >= entry.high)]] = at + 1 + entry.span
        elif isinstance(entry, Sieve):
            kept[here] &= sound(boxes[here].astype(np.float32), entry)
        elif (matrices := _matrices(entry, number, keys[here])) is not None:
            corners = boxes[here][:, _CORNERS] @ matrices[:, :2, :2].mT + matrices[:, None, :2, 2]
            boxes[here] = _within(np.hstack([corners.min(1), corners.max(1)]), entry.after[1:3])
    return boxes.astype(np.float32), kept


def cut_boxes(boxes: np.ndarray, cuts: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Each box under its own row of `Lead.cuts`."""
    start, length, resized, corner = (cuts[:, [at + 1, at] * 2] for at in (0, 2, 4, 6))
    return _within((boxes - start).clip(0, length) * resized / length - corner, size)


def sound(boxes: np.ndarray, sieve: Sieve) -> np.ndarray:
    """Which boxes are large enough and lie within the image."""
    sides = boxes[:, 2:] - boxes[:, :2]
    large = (sides >= sieve.least_side).all(1) & (sides.prod(1) >= sieve.least_area)
    return large & (boxes == _within(boxes, (sieve.height, sieve.width))).all(1)


def _within(boxes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return boxes.clip(0, size[::-1] * 2)


def _matrices(step: Operation, number: int, keys: np.ndarray) -> np.ndarray | None:
    """`[box, 3, 3]`, from x, y and 1 in the source to the result. None if nothing moves."""
    out, settings = np.tile(np.eye(3), (len(keys), 1, 1)), step.settings
    values = np.array(step.values, np.float32)
    match settings:
        case crops.Window():
            out[:, 0, 2] = -settings.left - np.floor(units(keys, number, 1) * settings.lefts)
            out[:, 1, 2] = -settings.top - np.floor(units(keys, number, 0) * settings.tops)
        case crops.Planes() if step.kernel is crops.mirror:
            out[:, 0] = -1, 0, settings.width
        case crops.Planes():
            out[:, 1] = 0, -1, settings.height
        case resizing.Resizing():
            _of_resizing(settings, number, keys, out)
        case warps.Warp():
            _back_from_warp(settings, values, number, keys, out)
            return np.linalg.inv(out)
        case pillow_warps.Skew():
            chosen = (units(keys, number, settings.draw) * settings.choices).astype(np.int64)
            out[:, :2] = values[settings.channels :].reshape(-1, 2, 3)[chosen]
            return np.linalg.inv(out)
        case _:
            return None
    return out


@kernel
def _of_resizing(
    settings: resizing.Resizing, number: int, keys: np.ndarray, out: np.ndarray
) -> None:
    for at in range(len(keys)):
        top, left, height, width = resizing.draw_box(settings, derive(keys[at], number))
        across, down = settings.out_width / width, settings.out_height / height
        out[at, 0, 0], out[at, 0, 2] = across, -left * across
        out[at, 1, 1], out[at, 1, 2] = down, -top * down


@kernel
def _back_from_warp(
    warp: warps.Warp, values: np.ndarray, number: int, keys: np.ndarray, out: np.ndarray
) -> None:
    middle = warp.width / 2, warp.height / 2
    for at in range(len(keys)):
        rows = warps.draw_matrix(warp, values, derive(keys[at], number))
        for axis in range(2):
            (by_x, by_y, shift), half = rows[axis], middle[axis]
            out[at, axis, 0], out[at, axis, 1] = by_x * half, by_y * half
            out[at, axis, 2] = (shift + 1 - by_x * middle[0] - by_y * middle[1]) * half
