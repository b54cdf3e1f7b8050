"""Make the images of a chunk from an encoded column, on all cores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from math import prod
from typing import Any

import numpy as np
import torch

from shardmill.base import threads
from shardmill.base.errors import ShardmillError
from shardmill.images import fitting, pictures
from shardmill.images.decoding import Pictures
from shardmill.images.transforms.leading import Lead, find_lead
from shardmill.images.transforms.machine import STRIP
from shardmill.images.transforms.naming import flattened
from shardmill.images.transforms.planning import Pipeline, plan
from shardmill.images.transforms.program import Program
from shardmill.loading.assembly.undecoded import Undecoded
from shardmill.loading.view import View
from shardmill.store.buffers import allocate
from shardmill.store.columns import size_column, stored_with
from shardmill.store.manifest import REMEDY
from shardmill.store.pages import Pages

_CPU, _UINT8 = torch.device("cpu"), np.dtype(np.uint8)
_GROUP_ROWS = 16
"""A thread decodes this many rows and then transforms them, while they are in its cache."""
_SAMPLE_ROWS = 64
_SHAPES_KEPT = 4096

Images = np.ndarray | list[np.ndarray]


class Photos:
    """One encoded column under one transform, or under none.

    Where the transform begins with a crop or a resize, only what that needs is decoded. Otherwise
    each picture is decoded whole, and goes through kernels that are planned for its size.
    """

    def __init__(self, view: View, name: str, transform: Any, device: torch.device) -> None:
        self._view, self._name, self._column = view, name, view.table.columns[name]
        self._transform, self._device = transform, device
        self.lead: Lead | None = None
        self.plan: Pipeline | None = None
        """What follows the lead. Without a lead, only its slow steps hold for every size."""
        if transform is not None and not view.is_edited(name):
            self.lead = find_lead(transform)
        if self.lead:
            shape = self._column.channels, *self.lead.size
            self.plan = plan(transform, shape, _UINT8, device, self.lead.steps)
        elif transform is not None:
            self.plan = plan(transform, self._unusual_shape, _UINT8, _CPU)

    def __reduce__(self) -> tuple[Any, ...]:
        return Photos, (self._view, self._name, self._transform, self._device)

    def row_bytes(self) -> int:
        """About how large a row is once it is made."""
        if self.plan and self.lead:
            return self.plan.row_bytes
        pixel = 8 if self._column.encoded == "ids" else self._column.channels
        whole = int(self._first_sizes.prod(1).mean()) * pixel
        return max(whole, self.program(self._usual_shape).row_bytes) if self.plan else whole

    def read(self, rows: np.ndarray, pages: Pages) -> Pictures:
        names = stored_with(self._name, self._column)
        values = {name: self._view.table.gather(name, rows, pages) for name in names}
        found = Pictures(self._name, self._column, values)
        wrong = rows[((found.sizes < 1) | (found.sizes > pictures.LONGEST_SIDE)).any(1)]
        if len(wrong):
            with self._named(wrong[0]):
                raise ValueError("its stored size is not valid")
        return found

    def make(self, rows: np.ndarray, keys: np.ndarray | None, pages: Pages) -> Images:
        """One array if all rows of the table come out in one shape, and otherwise a list."""
        found = self.read(rows, pages)
        if self.lead and keys is not None:
            return make_views([self], found, rows, [keys])[0]
        groups = _in_groups(partial(self._make_whole, found, rows, keys), len(rows))
        images = [image for group in groups for image in group]
        if len({image.shape for image in images}) == 1 and self.has_one_shape:
            return np.stack(images)
        return images

    @cached_property
    def suits_workers(self) -> bool:
        """Whether slow steps get whole pictures, which a worker had better decode for itself."""
        if self.lead or not (self.plan and self.plan.rowwise) or self._view.is_edited(self._name):
            return False
        return not (self.plan.host.entries and self.has_one_shape)

    def undecoded(self, rows: np.ndarray, pages: Pages) -> list[Undecoded]:
        found = self.read(rows, pages)
        return [
            Undecoded(self._column, found.files[at], found.tiles[at], size, self._place(rows[at]))
            for at, size in enumerate(found.sizes)
        ]

    def as_stored(self, rows: np.ndarray, pages: Pages) -> list[np.ndarray]:
        """Each picture whole, with no transform, and a mask's ids in their own type."""
        found = self.read(rows, pages)
        groups = _in_groups(lambda group: [self._whole(found, rows, at) for at in group], len(rows))
        return [image[0] for group in groups for image in group]

    def _whole(self, found: Pictures, rows: np.ndarray, at: int) -> np.ndarray:
        """One picture, as a batch of one."""
        with self._named(rows[at]):
            image: Any = found.whole(at)[None]
        return np.ascontiguousarray(self._view.apply_edits(self._name, image, rows[at:][:1]))

    def _make_whole(
        self, found: Pictures, rows: np.ndarray, keys: np.ndarray | None, group: range
    ) -> list[np.ndarray]:
        images = []
        for at in group:
            image = self._whole(found, rows, at)
            if self._column.encoded == "ids":
                image = image.astype(np.int64)
            elif self.plan and keys is not None:
                image = self.program(image.shape[1:])(_addresses(image), keys[at : at + 1])
            images.append(image[0])
        return images

    @cached_property
    def program(self) -> Callable[[tuple[int, ...]], Program]:
        """The kernels for a shape. They end where `plan`'s do, even if more would fit the shape."""
        transform = self._transform
        if self.plan and self.plan.slow_steps:
            from torchvision.transforms import Compose

            transform = Compose(list(flattened(transform))[: -len(self.plan.slow_steps)])
        return _Programs(transform)

    @cached_property
    def _first_sizes(self) -> np.ndarray:
        table = self._view.table
        sizes = table.read(size_column(self._name), np.arange(min(table.rows, _SAMPLE_ROWS)))
        return np.asarray(sizes if len(sizes) else [[1, 1]], np.int64).clip(
            1, pictures.LONGEST_SIDE
        )

    @property
    def _usual_shape(self) -> tuple[int, ...]:
        return self._column.channels, *self._first_sizes.max(0).tolist()

    @property
    def _unusual_shape(self) -> tuple[int, ...]:
        """Larger than the usual one, of other proportions, and not what a transform asks for."""
        channels, height, width = self._usual_shape
        return channels, max(height, 1000) + 331, max(height, width, 1000) + 757

    @cached_property
    def has_one_shape(self) -> bool:
        if self.plan:
            shapes = self._usual_shape, self._unusual_shape
            if self.program(shapes[0]).shape == self.program(shapes[1]).shape:
                return True
        if np.ptp(self._first_sizes, 0).any():  # Most mixed sets need no pass over all sizes.
            return False
        return not np.ptp(np.asarray(self._view.table.read(size_column(self._name))), 0).any()

    def _place(self, row: int) -> str:
        return f"in row {row} of {self._view.table.files.folder}"

    @contextmanager
    def _named(self, row: int) -> Iterator[None]:
        with pictures.named(self._place(row), REMEDY):
            yield


class _Programs:
    """Called with a shape, gives the kernels of a transform that has no slow steps."""

    def __init__(self, transform: Any) -> None:
        self._transform = transform
        self._kept = lru_cache(_SHAPES_KEPT)(partial(_program, transform))

    def __call__(self, shape: tuple[int, ...]) -> Program:
        return self._kept(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Programs, (self._transform,)


def _program(transform: Any, shape: tuple[int, ...]) -> Program:
    planned = plan(transform, shape, _UINT8, _CPU)
    if planned.slow_steps:
        raise ShardmillError(
            f"The transform {planned.slow_steps[0]} cannot take an image of "
            f"{shape[1]}×{shape[2]} here. Resize or crop to one size before it."
        )
    return planned.host


def make_views(
    views: Sequence[Photos], found: Pictures, rows: np.ndarray, keys: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The rows under each of several transforms with a lead. A picture is decoded once for all."""
    jobs = [_View(view, found, own) for view, own in zip(views, keys, strict=True)]
    boxes = np.array([job.boxes for job in jobs])
    covers = np.hstack([boxes[..., :2].min(0), boxes[..., 2:].max(0)]).tolist()

    def make(group: range) -> None:
        fitted = [job.room(len(group)) for job in jobs]
        for slot, at in enumerate(group):
            with views[0]._named(rows[at]):
                pixels, corner = found.part(at, covers[at])
                for job, out in zip(jobs, fitted, strict=True):
                    fitting.fit(pixels, corner, job.cuts[at], job.lead.antialias, out[slot])
        for job, images in zip(jobs, fitted, strict=True):
            own = slice(group.start, group.stop)
            job.program(_addresses(images), job.keys[own], job.out[own])

    _in_groups(make, len(rows))
    return [job.out for job in jobs]


class _View:
    """The making of a chunk under one transform."""

    def __init__(self, photos: Photos, found: Pictures, keys: np.ndarray) -> None:
        assert photos.lead and photos.plan
        self.lead, self.program, self.keys = photos.lead, photos.plan.host, keys
        cuts = self.lead.cuts(found.sizes, keys)
        self.cuts, self.boxes = cuts.tolist(), fitting.needed(cuts, self.lead.size)
        self.out = allocate((len(keys), *self.program.shape), self.program.dtype)
        self._shape = found.column.channels, *self.lead.size

    def room(self, rows: int) -> np.ndarray:
        size = rows * prod(self._shape)
        return allocate((size + STRIP,), np.uint8)[:size].reshape(rows, *self._shape)


def _in_groups(work: Callable[[range], Any], rows: int) -> list[Any]:
    size = max(1, min(_GROUP_ROWS, rows // threads.cores()))
    groups = [range(start, min(start + size, rows)) for start in range(0, rows, size)]
    if len(groups) < 2:
        return list(map(work, groups))
    return list(threads.pool("decode", threads.cores()).map(work, groups))


def _addresses(images: np.ndarray) -> np.ndarray:
    return images.ctypes.data + np.arange(len(images)) * images[:1].nbytes
