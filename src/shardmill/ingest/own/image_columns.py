"""Columns of images and masks: pixels while all have one shape, and otherwise files."""

from collections import Counter
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from shardmill.base.errors import ShardmillError
from shardmill.images import pictures
from shardmill.ingest.executor import thread_map
from shardmill.ingest.own import images
from shardmill.ingest.own.roles import Roles
from shardmill.ingest.own.values import Place, as_numpy, from_lists, holds_numbers
from shardmill.store.columns import Traits


class ImageColumns:
    """Converts those of one unit or stream, in order."""

    def __init__(self, roles: Roles, known: Mapping[str, Traits], counts: Counter[str]) -> None:
        self.roles, self.known, self.counts = roles, known, counts
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.encoded: set[str] = set()

    def columns(self, name: str, mask: bool, values: Any, place: Place) -> dict[str, Any]:
        if isinstance(values, pa.Array):
            values = from_lists(values) if holds_numbers(values.type) else values
            values = values.to_pylist() if isinstance(values, pa.Array) else values
        if isinstance(values, np.ndarray):
            values = self._picture_arrays(name, mask, values, place(0))
        else:
            values = [self._picture(name, mask, v, n, place) for n, v in enumerate(values)]
        if not self._as_files(name, mask, values, place):
            if isinstance(values, list) and not mask:
                values = _each(values, place, self._pixels)
            if pixels := self._stacked(name, mask, values, place):
                return pixels
        return self._files(name, mask, values, place)

    def _picture_arrays(self, name: str, mask: bool, values: np.ndarray, place: str) -> np.ndarray:
        if values.dtype.kind not in "biuf":
            raise ValueError(f"its images hold {values.dtype}")
        if not mask:
            values = images.channels_first(values, self._order(name, values), f"{place}: {name!r}")
            wide = values.dtype.kind in "iu" and values.dtype.itemsize > 2
            if wide and not 0 <= values.min() <= values.max() <= 255:
                raise ValueError("whole numbers in an image are uint8 or uint16")
            return values.astype(np.uint8) if wide else values
        if values.ndim == 4 and 1 in (values.shape[1], values.shape[3]):
            values = values[:, 0] if values.shape[1] == 1 else values[..., 0]
        if values.ndim != 3 or (values.dtype.kind == "f" and (values % 1).any()):
            raise ShardmillError(
                f"{place} has a mask of {values.dtype} and shape {values.shape[1:]}. A mask has a "
                f"whole number for each pixel: convert it, or give {name!r} the role `other`."
            )
        if values.dtype == np.uint8:
            return values
        least, most = int(values.min()), int(values.max())
        return values.astype(np.int32 if least < 0 or most > 255 else np.uint8)

    def _order(self, name: str, values: np.ndarray) -> str | None:
        """A step gets a reader's arrays with their channels first."""
        unclear = values.ndim == 4 and not images.channel_order(values.shape[1:])
        return self.roles.channels or ("first" if unclear and name in self.known else None)

    def _picture(self, name: str, mask: bool, value: Any, number: int, place: Place) -> Any:
        if value is None or isinstance(value, str | PathLike | dict):
            raise ShardmillError(
                f"{place(number)} has {value!r:.80} for {name!r}. Give it an array, a PIL image "
                f"or an image file's bytes, or give {name!r} the role `other`."
            )
        if not mask and isinstance(value, bytes | Image.Image):
            return value
        if isinstance(value, bytes):
            with pictures.named(f"in {place(number)}"):
                value = np.asarray(images.opened(value))
        return self._picture_arrays(name, mask, as_numpy(value)[None], place(number))[0]

    def _as_files(self, name: str, mask: bool, values: Any, place: Place) -> bool:
        if mask:
            return bool(self.encoded)
        if self.roles.store:
            return self.roles.store != "pixels"
        if name in self.encoded:
            return True
        if isinstance(values, np.ndarray):
            return False
        if self.known.get(name, Traits()).encoded and any(self._file(name, v) for v in values):
            return True
        return len(set(_each(values, place, images.size_of))) > 1

    def _pixels(self, image: Any) -> np.ndarray:
        return image if isinstance(image, np.ndarray) else images.pixels_of(image, self.counts)

    def _stacked(self, name: str, mask: bool, values: Any, place: Place) -> dict[str, Any] | None:
        shapes = [row.shape for row in values] if isinstance(values, list) else [values.shape[1:]]
        first = self.shapes.setdefault(name, shapes[0])
        if set(shapes) == {first}:
            if not mask and isinstance(values, list) and len({row.dtype for row in values}) > 1:
                raise ValueError("its images differ in type, and so in scale")
            values = np.asarray(values)
            return {name: values if mask else images.pixel_column(values)}
        if self.roles.store == "pixels":
            odd = next(number for number, shape in enumerate(shapes) if shape != first)
            raise ShardmillError(
                f"{place(odd)} has {name!r} of shape {shapes[odd]}, and earlier rows {first}. "
                "Resize them in a step, or leave out `store`."
            )
        return None

    def _file(self, name: str, image: Any) -> bytes | None:
        traits = self.known.get(name, Traits())
        return images.own_file(image, traits.encoded == "grey", traits.background)

    def _files(self, name: str, mask: bool, values: Any, place: Place) -> dict[str, Any]:
        from shardmill.images import encoded  # numba is slow to import.

        options, traits = self.roles, self.known.get(name, Traits())
        if mask and options.max_side:
            raise ShardmillError("`max_side` would not move masks. Resize both in a step.")
        encoding = encoded.Encoding(
            store="jpeg" if options.store == "jpeg" else "original",
            grey=traits.encoded == "grey",
            background=traits.background,
            max_side=options.max_side,
            quality=options.quality,
        )

        def stored(number: int) -> tuple[encoded.Stored, Counter[str]]:
            image, counts = values[number], Counter[str]()
            if mask:
                return encoded.encode_mask(image), counts
            with pictures.named(where := f"in {place(number)}"):
                data = self._file(name, image)
                image = image if data else self._pixels(image)
            if not data:
                png = encoded.encode_pixels(image)
                if encoding.store == "original":
                    return png, counts
                data = png.data
            return encoded.encode(where, data, encoding, counts), counts

        rows, lost = zip(*thread_map(stored, range(len(values))), strict=True)
        self.counts.update(sum(lost, Counter()))
        self.encoded.add(name)
        return encoded.as_columns(name, rows)


def _each(values: list[Any], place: Place, work: Callable[[Any], Any]) -> list[Any]:
    made: list[Any] = []
    try:
        made.extend(map(work, values))
    except Exception:
        with pictures.named(f"in {place(len(made))}"):
            raise
    return made
