"""Rows made ready for a page: pictures with their masks and boxes, marked tokens, and curves."""

import io
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from PIL import Image

from shardmill.images import pictures
from shardmill.looking.meaning import Meaning
from shardmill.looking.origins import origins, rows_of, spelt
from shardmill.looking.reading import Row
from shardmill.looking.vocabulary import tokenizer_of
from shardmill.store.columns import TEXT_KEY, Column
from shardmill.store.files import Files

COLOURS = ("#2f6fb7", "#e07b1a", "#2e9558", "#c8403f", "#8a5fc0", "#14a0a8", "#cf5aa6", "#8a8a1e")

_SIDE = 256
_MOST_TOKENS, _MOST_CHARACTERS, _MOST_VALUES, _MOST_BOXES, _MOST_POINTS = 1000, 3000, 24, 100, 150
_MOST_OTHERS = 6

Part = dict[str, Any]
"""One column of a row. Its `kind` names the macro that draws it."""


class Samples:
    """Shows rows of one dataset."""

    def __init__(self, files: Files) -> None:
        self.files, self.meaning = files, Meaning.of(files.manifest)
        self.columns, self.attributes = files.manifest.columns, files.manifest.attributes

    def spread(self, split: str, count: int) -> list[Row]:
        """Rows at even steps, and so of several classes even where those are stored in turn."""
        rows = self.files.manifest.rows(split)
        return [
            (split, n)
            for n in sorted({(2 * n + 1) * rows // (2 * count) for n in range(count)})
            if rows
        ]

    def cards(self, rows: Iterable[Row]) -> dict[Row, dict[str, Any]]:
        """Each row's origin, with its `place` in words and its `parts`."""
        found, meaning = origins(self.files, rows), self.meaning
        wanted = [*meaning.inputs, *meaning.labels, *meaning.others[:_MOST_OTHERS]]
        for (split, number), card in found.items():
            names = filter(self.files.manifest.columns_of(split).__contains__, wanted)
            row = {name: rows_of(self.files, split, name, [number])[0] for name in names}
            row.pop(TEXT_KEY, None)
            if "label" in card:
                row.pop(meaning.class_column or "label", None)
            card |= {"place": spelt(card), "parts": self._parts(row)}
        return found

    @cached_property
    def _tokenizer(self) -> Any:
        return tokenizer_of(self.files)

    def _parts(self, row: dict[str, Any]) -> list[Part]:
        """Each part takes out of `row` the columns that it shows."""
        parts, several = [], len(self.meaning.inputs) - (TEXT_KEY in self.meaning.inputs) > 1
        while row:
            name = next(iter(row))
            value, column = row.pop(name), self.columns[name]
            if column.role == "image":
                part = self._picture(value, column, row)
            elif name in self.meaning.tokens and self._tokenizer and value.ndim == 1:
                part = self._tokens(value, column, row)
            elif isinstance(value, str):
                part = {"kind": "text", "text": value[:_MOST_CHARACTERS]}
                part["more"] = max(0, len(value) - _MOST_CHARACTERS)
            elif column.role == "features" and (column.kind == "ragged" or value.ndim == 2):
                part = self._curves(value, column, row)
            elif (name, column.group) == ("time", "steps") and len(value):
                part = {"kind": "values", "shown": [_period(value)], "more": 0}
            else:
                part = self._values(name, value, column)
            parts.append(
                part | {"name": name if several or name not in self.meaning.inputs else ""}
            )
        return parts

    def _with_role(self, role: str, row: dict[str, Any]) -> str | None:
        return next((name for name in row if self.columns[name].role == role), None)

    def _picture(self, value: np.ndarray, column: Column, row: dict[str, Any]) -> Part:
        with pictures.named(f"An image of {self.files.folder}"):
            picture = Image.fromarray(_pixels(value, column)).convert("RGB")
            width, height = picture.size
            picture.thumbnail((_SIDE, _SIDE))
            if name := self._with_role("mask", row):
                stored = row.pop(name)
                ids = pictures.read_ids(stored.tobytes()) if self.columns[name].encoded else stored
                picture = _masked(picture, ids)
        boxes = []
        if name := self._with_role("boxes", row):
            corners = row.pop(name)[:_MOST_BOXES].tolist()
            beside = {n: row.pop(n) for n in list(row) if self.columns[n].group == "boxes"}
            labels = np.ravel(beside.get("box_labels", [])).tolist()
            named = self.attributes.get("categories", {})
            for number, (left, top, right, bottom) in enumerate(corners):
                label = labels[number] if number < len(labels) else None
                edges = left / width, top / height, (right - left) / width, (bottom - top) / height
                boxes.append(
                    {
                        "edges": [round(100 * edge, 2) for edge in edges],
                        "label": "" if label is None else named.get(str(label), label),
                        "colour": COLOURS[label % len(COLOURS) if isinstance(label, int) else 0],
                    }
                )
        kind = "png" if max(width, height) <= _SIDE // 2 else "jpeg"
        picture.save(file := io.BytesIO(), kind, quality=85)
        address = f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
        return {"kind": "picture", "address": address, "size": (width, height), "boxes": boxes}

    def _tokens(self, value: np.ndarray, column: Column, row: dict[str, Any]) -> Part:
        """Runs of text, each with whether it is learnt or with its tag."""
        ids = value[value >= 0][:_MOST_TOKENS].tolist()
        marks: list[Any] = [column.group == "targets"] * len(ids)
        for name in [n for n in row if column.group and self.columns[n].group == column.group]:
            if name in self.meaning.tokens and name in self.meaning.labels:
                marks = (row.pop(name) >= 0).tolist()
            elif name == self.meaning.class_column:
                marks = [self.meaning.classes.get(tag, False) for tag in row.pop(name).tolist()]
                for place in range(1, len(ids) - 1):  # A word's later tokens have no tag.
                    marks[place] = marks[place] or marks[place - 1]
        runs, done, end = [], 0, 0
        for mark, run in groupby(marks[: len(ids)]):
            end += len(list(run))
            text = self._tokenizer.decode(ids[:end], skip_special_tokens=False)
            runs.append((text[done:], mark != "O" and mark))  # That tag stands for none.
            done = len(text)
        return {"kind": "tokens", "runs": runs, "more": max(0, len(value) - _MOST_TOKENS)}

    def _curves(self, value: np.ndarray, column: Column, row: dict[str, Any]) -> Part:
        """Each channel on a scale of its own, over any classes of the steps."""
        steps = len(value)
        value = value.reshape(steps, -1 if steps else 0)
        names = self.attributes.get("channels") or map("channel {}".format, range(value.shape[1]))
        curves = [
            {"name": name, "colour": colour, **_curve(channel.astype(float))}
            for name, colour, channel in zip(names, COLOURS, value.T, strict=False)
        ]
        bands, name = [], self.meaning.class_column
        if name in row and np.shape(row[name]) == (steps,):
            tags = row.pop(name)[:: -(-steps // _MOST_POINTS) or 1].tolist()
            for tag, run in groupby(enumerate(tags), lambda step: step[1]):
                places = [place for place, _ in run]
                if tag >= 0:
                    edges = [round(100 * n / len(tags), 2) for n in (places[0], len(places))]
                    colour = COLOURS[tag % len(COLOURS)]
                    bands.append(
                        {"edges": edges, "name": self.meaning.classes.get(tag), "colour": colour}
                    )
        more = value.shape[1] - len(curves)
        return {"kind": "curves", "curves": curves, "bands": bands, "steps": steps, "more": more}

    def _values(self, name: str, value: np.ndarray, column: Column) -> Part:
        shown: list[Any] = [
            brief(x) if isinstance(x, float) else x for x in np.ravel(value)[:_MOST_VALUES].tolist()
        ]
        if name == self.meaning.class_column:
            shown = [self.meaning.classes.get(number, "none") for number in shown]
        channels = self.attributes.get("channels") or () if column.role == "features" else ()
        if len(channels) == np.size(value):
            shown = [f"{channel}={x}" for channel, x in zip(channels, shown, strict=False)]
        return {"kind": "values", "shown": shown, "more": np.size(value) - len(shown)}


def brief(number: float) -> str:
    """About five digits, with no exponent for a number that is merely large."""
    return f"{number:.0f}" if 1e4 <= abs(number) < 1e15 else f"{number:.5g}"


def _period(times: np.ndarray) -> str:
    """The first and the last time. Nothing notes which were dates, so likely ones are both."""
    ends = times[[0, -1]]
    told = " to ".join(
        f"{end:.15g}" if isinstance(end, float) else str(end) for end in ends.tolist()
    )
    if ends.dtype.kind != "f" or not ((ends > 1e8) & (ends < 1e10)).all():
        return told
    dates = np.datetime_as_string(ends.astype(np.int64).astype("datetime64[s]"), "auto")
    return f"{told}, or {' to '.join(dates).replace('T', ' ')}"


def _pixels(value: np.ndarray, column: Column) -> np.ndarray:
    """As uint8 `[height, width]` or `[height, width, 3]`. Other types are stretched to fit."""
    if column.encoded:
        grey = column.channels == 1
        pixels = pictures.read_pixels(value.tobytes(), grey, column.background, None, Counter())
    else:
        pixels = np.moveaxis(value.reshape(-1, *value.shape[-2:]), 0, 2)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype == np.uint8:
        return pixels
    pixels = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
    return np.asarray(255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1), np.uint8)


def _masked(picture: Image.Image, ids: np.ndarray) -> Image.Image:
    """Every id but 0 tints its pixels."""
    small = Image.fromarray(ids.astype(np.int32)).resize(picture.size, Image.Resampling.NEAREST)
    ids, pixels = np.asarray(small), np.array(picture)
    palette = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS])
    pixels[ids > 0] = 0.45 * pixels[ids > 0] + 0.55 * palette[ids[ids > 0] % len(COLOURS)]
    return Image.fromarray(pixels)


def _curve(values: np.ndarray) -> dict[str, Any]:
    """An SVG path in a box of 100 by 100, which breaks where values are missing."""
    known = np.isfinite(values)
    if not known.any():
        return {"path": "", "low": np.nan, "high": np.nan}
    low, high = values[known].min(), values[known].max()
    # A long series keeps the lowest and the highest value of each stretch.
    edges = np.unique(np.linspace(0, len(values), _MOST_POINTS, endpoint=False).astype(int))
    heights = np.where(known, 95 - 90 * (values - low) / (high - low) if high > low else 50, np.nan)
    tops, bottoms = np.fmin.reduceat(heights, edges), np.fmax.reduceat(heights, edges)
    path, drawing = "", False
    for x, top, bottom in zip(100 * edges / max(edges[-1], 1), tops, bottoms, strict=True):
        if not np.isnan(top):
            path += f"{'L' if drawing else 'M'}{x:.1f} {top:.1f}"
            path += f"V{bottom:.1f}" if bottom != top or not drawing else ""
        drawing = not np.isnan(top)
    return {"path": path, "low": low, "high": high}
