"""Operations that change the levels of uint8 pixels, by torchvision's arithmetic or by Pillow's."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import inline, part
from shardmill.images.transforms.colors import gray_of, mean_gray
from shardmill.images.transforms.draws import below
from shardmill.images.transforms.machine import ahead, fma, viewed
from shardmill.images.transforms.steps import (
    Entries,
    Form,
    Gate,
    Operation,
    Pointer,
    Unsupported,
    check_numbers,
)


class Tone(IntEnum):
    """From `BRIGHTNESS` on, the amount is the factor less 1."""

    INVERT = 0
    SOLARIZE = 1
    SOLARIZE_ADD = 2
    POSTERIZE = 3
    AUTOCONTRAST = 4
    EQUALIZE = 5
    BRIGHTNESS = 6
    CONTRAST = 7
    COLOR = 8
    SHARPNESS = 9


_INVERT, _SOLARIZE, _SOLARIZE_ADD, _POSTERIZE, _AUTOCONTRAST, _EQUALIZE = range(6)
_CONTRAST = int(Tone.CONTRAST)


class Toning(NamedTuple):
    """The step's values are `choices` amounts, of which its draw number `draw` picks one."""

    channels: int
    height: int
    width: int
    tone: int
    pillow: int
    choices: int
    draw: int


def toned(
    image: Form, tone: Tone, amounts: Sequence[float] = (0,), draw: int = 0, pillow: bool = False
) -> Entries:
    if not image.uint8 or image.channels not in (1, 3):
        raise Unsupported
    check_numbers(amounts)
    if tone == Tone.COLOR and image.channels == 1:
        return []
    kernel = {Tone.COLOR: _saturate, Tone.SHARPNESS: _sharpen}.get(tone, _look_up)
    settings = Toning(*image[:3], int(tone), pillow, len(amounts), draw)
    return [Operation(kernel, settings, image, image, amounts, scratch=64 + 256 + 4 * 1024)]


def invert(transform: Any, image: Form) -> Entries:
    return [Gate(0, transform.p), *toned(image, Tone.INVERT)]


def autocontrast(transform: Any, image: Form) -> Entries:
    return [Gate(0, transform.p), *toned(image, Tone.AUTOCONTRAST)]


def equalize(transform: Any, image: Form) -> Entries:
    return [Gate(0, transform.p), *toned(image, Tone.EQUALIZE)]


def solarize(transform: Any, image: Form) -> Entries:
    if not 0 <= transform.threshold <= 255:
        raise Unsupported
    return [Gate(0, transform.p), *toned(image, Tone.SOLARIZE, [transform.threshold])]


def posterize(transform: Any, image: Form) -> Entries:
    if transform.bits not in range(9):
        raise Unsupported
    return [Gate(0, transform.p), *toned(image, Tone.POSTERIZE, [transform.bits])]


def sharpness(transform: Any, image: Form) -> Entries:
    if transform.sharpness_factor < 0:
        raise Unsupported
    return [Gate(0, transform.p), *toned(image, Tone.SHARPNESS, [transform.sharpness_factor - 1])]


@inline
def _level(value: np.float32) -> np.int32:
    return np.int32(min(max(value, np.float32(0)), np.float32(255)))


@inline
def _blend(pixel: np.float32, base: np.float32, amount: np.float32, pillow: int) -> np.int32:
    """Move a pixel away from `base`, or towards it if the amount is negative."""
    factor = amount + np.float32(1)
    return _level(base + factor * (pixel - base) if pillow else fma(base, -amount, pixel * factor))


@inline
def _luma(image: Pointer, at: int, area: int) -> np.int32:
    """Pillow's gray."""
    total = image[at] * 19595 + image[area + at] * 38470 + image[2 * area + at] * 7471
    return np.int32(total + 0x8000) >> np.int32(16)


@part
def _mean(image: Pointer, channels: int, area: int, pillow: int) -> np.float32:
    if not pillow:
        return mean_gray(image, channels, area, np.int64(1))
    total = np.int64(0)
    for at in range(area):
        total += _luma(image, at, area) if channels == 3 else np.int32(image[at])
    return np.float32(int(total / area + 0.5))


@part
def _stretching(table: Pointer, plane: Pointer, area: int, pillow: int) -> None:
    low = high = plane[0]
    for at in range(area):
        low, high = min(low, plane[at]), max(high, plane[at])
    spread = np.float32(high) - np.float32(low)
    for level in range(256):
        if not spread:
            table[level] = level
        elif pillow:
            scale = 255.0 / spread
            table[level] = min(max(int(level * scale - low * scale), 0), 255)
        else:
            table[level] = _level(np.float32(level - low) / (spread * np.float32(1 / 255)))


@part
def _equalizing(table: Pointer, plane: Pointer, area: int, counts: Pointer) -> None:
    # Neighbours are often equal, and with four tallies none has to wait for the one before it.
    for at in range(4 * 256):
        counts[at] = 0
    for at in range(area):
        counts[256 * (at & 3) + plane[at]] += 1
    brightest = 0
    for level in range(256):
        counts[level] += counts[256 + level] + counts[512 + level] + counts[768 + level]
        brightest = counts[level] if counts[level] else brightest
    step = (area - brightest) // 255
    darker = step // 2
    for level in range(256):
        table[level] = min(darker // step, 255) if step else level
        darker += counts[level]


def _look_up(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, height, width, tone, pillow, choices, draw = settings[0]
    area, amount, table = height * width, values[below(key, draw, choices)], ahead(scratch, 64)
    base = _mean(source, channels, area, pillow) if tone == _CONTRAST else np.float32(0)
    for level in range(256):
        if tone in (_INVERT, _SOLARIZE):
            table[level] = level if level < amount else 255 - level
        elif tone == _SOLARIZE_ADD:
            table[level] = level + int(amount) if level < 128 else level
        elif tone == _POSTERIZE:
            table[level] = level & (0xFF00 >> int(amount))
        else:
            table[level] = _blend(np.float32(level), base, amount, pillow)
    for channel in range(channels):
        plane, out = ahead(source, channel * area), ahead(target, channel * area)
        if tone == _AUTOCONTRAST:
            _stretching(table, plane, area, pillow)
        elif tone == _EQUALIZE:
            _equalizing(table, plane, area, viewed(ahead(table, 256), np.int32))
        for at in range(area):
            out[at] = table[plane[at]]


def _saturate(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, height, width, _, pillow, choices, draw = settings[0]
    area, amount = height * width, values[below(key, draw, choices)]
    for channel in range(channels):
        plane, out = ahead(source, channel * area), ahead(target, channel * area)
        if pillow:
            for at in range(area):
                out[at] = _blend(
                    np.float32(plane[at]), np.float32(_luma(source, at, area)), amount, 1
                )
        else:
            for at in range(area):
                out[at] = _blend(
                    np.float32(plane[at]), np.floor(gray_of(source, at, area)), amount, 0
                )


@inline
def _three(line: Pointer, x: int) -> np.int32:
    return np.int32(line[x] + line[x + 1] + line[x + 2])


def _sharpen(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, height, width, _, pillow, choices, draw = settings[0]
    amount = values[below(key, draw, choices)]
    for at in range(channels * height * width):  # The border stays as it is.
        target[at] = source[at]
    for channel in range(channels):
        for y in range(channel * height + 1, (channel + 1) * height - 1):
            line, out = ahead(source, y * width), ahead(target, y * width + 1)
            upper, lower = ahead(line, -width), ahead(line, width)
            for x in range(width - 2):
                total = np.int32(_three(upper, x) + _three(line, x) + _three(lower, x))
                pixel = np.float32(line[x + 1])
                smooth = np.rint((np.float32(total) + np.float32(4) * pixel) * np.float32(1 / 13))
                by_torch = _level(fma(smooth - pixel, -amount, pixel))
                out[x] = _blend(pixel, smooth, amount, 1) if pillow else by_torch
