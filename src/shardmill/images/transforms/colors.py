"""ColorJitter and grayscale, in float32 and in torchvision's own order of operations."""

from typing import Any, NamedTuple

import numpy as np

from shardmill.base.jit import inline, part
from shardmill.images.transforms.draws import below, between
from shardmill.images.transforms.machine import add_in_any_order, ahead, fma
from shardmill.images.transforms.steps import (
    Entries,
    Form,
    Gate,
    Operation,
    Pointer,
    Unsupported,
    Unworkable,
    check_numbers,
)

_ADJUSTMENTS = ("brightness", "contrast", "saturation", "hue")
_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)
_ZERO, _ONE = np.float32(0), np.float32(1)


class Jitter(NamedTuple):
    """The step's values are the least and the most factor of each adjustment."""

    channels: int
    area: int
    uint8: int
    chosen: int
    """A bit for each adjustment that is made."""
    adjustments: int


class Graying(NamedTuple):
    channels: int
    area: int
    out_channels: int


def jitter(transform: Any, image: Form) -> Entries:
    ranges = [getattr(transform, name) for name in _ADJUSTMENTS]
    if any(ranges):
        _check_channels(image)
    made = [at for at in range(4 if image.channels == 3 else 2) if ranges[at]]
    chosen = sum(1 << at for at in made)
    settings = Jitter(image.channels, image.height * image.width, image.uint8, chosen, len(made))
    limits = np.array([pair or (0, 0) for pair in ranges]).reshape(2 * len(ranges)).tolist()
    check_numbers(limits)
    return [Operation(_jitter, settings, image, image, limits, image.bytes)] if made else []


def grayscale(transform: Any, image: Form) -> Entries:
    if transform.num_output_channels not in (1, 3):
        raise Unsupported
    return [_graying(image, int(transform.num_output_channels))]


def random_grayscale(transform: Any, image: Form) -> Entries:
    return [Gate(0, transform.p), _graying(image, image.channels)]


def rgb(transform: Any, image: Form) -> Entries:
    if image.channels == 2:
        raise Unsupported
    return [_graying(image, 3)] if image.channels == 1 else []


def _graying(image: Form, channels: int) -> Operation:
    _check_channels(image)
    settings = Graying(image.channels, image.height * image.width, channels)
    return Operation(_to_gray, settings, image, Form(channels, *image[1:]))


def _check_channels(image: Form) -> None:
    if image.channels not in (1, 3):
        raise Unworkable("it needs 1 or 3 channels. Store the images as gray or RGB")


@inline
def draw_adjustment(limits: Pointer, key: np.uint64, turn: int) -> tuple[int, float]:
    """The adjustment that has this turn in a shuffled order of all four, and its factor."""
    left, adjustment = 0x3210, 0  # One hexadecimal digit for each that has not had its turn.
    for earlier in range(turn + 1):
        at = 4 * below(key, 4 + earlier, 4 - earlier)
        adjustment = (left >> at) & 15
        left = (left & ((1 << at) - 1)) | (left >> (at + 4) << at)
    low, high = limits[2 * adjustment], limits[2 * adjustment + 1]
    return adjustment, between(key, adjustment, low, high)


@inline
def gray_of(image: Pointer, at: int, area: int) -> np.float32:
    red = np.float32(image[at]) * np.float32(0.2989)
    green = fma(np.float32(image[area + at]), np.float32(0.587), red)
    return fma(np.float32(image[2 * area + at]), np.float32(0.114), green)


@inline
def _clamped(value: np.float32, bound: np.float32) -> np.float32:
    return min(max(value, _ZERO), bound)


def _to_gray(
    source: Pointer, target: Pointer, settings: Pointer, values: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, area, out_channels = settings[0]
    for channel in range(out_channels):
        out = ahead(target, channel * area)
        if channels == 3 and channel == 0:
            for at in range(area):
                out[at] = gray_of(source, at, area)
        else:
            gray = target if channel else source
            for at in range(area):
                out[at] = gray[at]


def _jitter(
    source: Pointer, target: Pointer, settings: Pointer, limits: Pointer, key: Any, scratch: Pointer
) -> None:
    channels, area, uint8, chosen, left = settings[0]
    bound = np.float32(255 if uint8 else 1)
    for turn in range(4):
        adjustment, factor = draw_adjustment(limits, key, turn)
        if not chosen >> adjustment & 1:
            continue
        out = target if left & 1 else scratch  # They take turns, and the last is the target.
        ratio, rest = np.float32(factor), np.float32(1 - factor)
        if adjustment == _HUE:
            _turn_hue(out, source, area, ratio, uint8)
        elif adjustment == _SATURATION:
            for at in range(area):
                gray = gray_of(source, at, area)
                gray = np.floor(gray) if uint8 else gray
                for place in at, area + at, 2 * area + at:
                    out[place] = _clamped(fma(gray, rest, np.float32(source[place]) * ratio), bound)
        else:
            mean = mean_gray(source, channels, area, uint8) if adjustment == _CONTRAST else _ZERO
            for at in range(channels * area):
                out[at] = _clamped(fma(mean, rest, np.float32(source[at]) * ratio), bound)
        source, left = out, left - 1


@part
def mean_gray(image: Pointer, channels: int, area: int, uint8: int) -> np.float32:
    total = 0.0
    for at in range(area):
        gray = gray_of(image, at, area) if channels == 3 else np.float32(image[at])
        total = add_in_any_order(total, np.floor(gray) if uint8 else gray)
    return np.float32(total) / np.float32(area)


@part
def _turn_hue(out: Pointer, image: Pointer, area: int, turn: np.float32, uint8: int) -> None:
    to_unit, from_unit = np.float32(1 / 255 if uint8 else 1), np.float32(255.999 if uint8 else 1)
    for at in range(area):
        red = np.float32(image[at]) * to_unit
        green = np.float32(image[area + at]) * to_unit
        blue = np.float32(image[2 * area + at]) * to_unit
        value = max(max(red, green), blue)
        spread = value - min(min(red, green), blue)
        saturation = spread / (value if spread else _ONE)
        spread = spread if spread else _ONE
        is_red, is_green = value == red, value == green
        start = _ZERO if is_red else np.float32(2) if is_green else np.float32(4)
        plus = blue if is_red else red if is_green else green
        minus = green if is_red else blue if is_green else red
        sixths = (value - plus) / spread + start - (value - minus) / spread
        hue = sixths * np.float32(1 / 6) + _ONE
        hue = hue - np.floor(hue) + turn
        hue = (hue - np.floor(hue)) * np.float32(6)
        sector = np.floor(hue)
        share = saturation * (hue - sector)
        high = value * from_unit
        low = _clamped((_ONE - saturation) * value, _ONE) * from_unit
        falling = _clamped((_ONE - share) * value, _ONE) * from_unit
        rising = _clamped((share + (_ONE - saturation)) * value, _ONE) * from_unit
        sixth = np.int32(sector) if sector < 6 else np.int32(0)
        out[at] = _level(sixth, 1, high, falling, low, rising)
        out[area + at] = _level(sixth, 3, high, falling, low, rising)
        out[2 * area + at] = _level(sixth, 5, high, falling, low, rising)


@inline
def _level(sixth: int, falls_in: int, high: Any, falling: Any, low: Any, rising: Any) -> Any:
    """Round the hue circle, a channel falls for a sixth, is low for two, rises, and is high."""
    since = np.int32(sixth - falls_in)
    since = np.int32(since + 6) if since < 0 else since
    return falling if since == 0 else low if since < 3 else rising if since == 3 else high
