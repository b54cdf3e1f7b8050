"""What a loader's batches hold and how they are made, worked out once."""

from collections.abc import Mapping
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from shardmill.base.errors import ShardmillError, unknown
from shardmill.images.transforms.views import Views
from shardmill.loading.assembly.fields import NO_CACHE, batch_fields, renamed
from shardmill.loading.assembly.fillers import find_fillers
from shardmill.loading.assembly.padding import Layout
from shardmill.loading.normalizing import Normalizer
from shardmill.loading.settings import Settings
from shardmill.loading.view import View
from shardmill.store.columns import CATEGORICAL, CATEGORIES, Column, stored_with
from shardmill.store.table import PACKED, PACKED_COLUMNS

if TYPE_CHECKING:
    from shardmill.images.transforms.planning import Pipeline
    from shardmill.loading.assembly.following import Following
    from shardmill.loading.assembly.photos import Photos

WIDE = "ids", "class", "mask"
"""The roles that come as int64."""


class Recipe:
    """With several views of each image, this makes the first and all that is not transformed."""

    def __init__(
        self,
        view: View,
        settings: Settings,
        device: torch.device,
        first: "Recipe | None" = None,
        number: int = 0,
    ) -> None:
        self.views = None if settings.transform is None else Views(settings.transform)
        self.number, self._transform = number, self.views and self.views.pipelines[number]
        self.view, self.settings, self.table, columns = view, settings, view.table, view.columns
        attributes = self.table.manifest.attributes
        self.gaps = attributes.get("missing") == "mask"
        self.align = settings.align or attributes.get("align")
        self.layout: Layout = "time_major" if settings.time_major else "batch_first"
        self.fields = batch_fields(columns, settings, self.gaps, self.table.absent)
        if first:
            self.fields = {k: f for k, f in self.fields.items() if first.is_viewed(f.column)}
        self.columns = {
            name: columns[name] for kind, name in self.fields.values() if kind != "index"
        }
        """The columns that are read."""
        ragged = {name: column for name, column in self.columns.items() if column.kind == "ragged"}
        self.fillers = find_fillers(ragged, self.table.files, settings.rename) if ragged else {}
        self.normalizers = self._find_normalizers() if settings.normalize else {}
        self.photos = self._find_photos(ragged, device) if ragged else {}
        """How each encoded column is decoded."""
        self.plans = self._plan_transform(device) if settings.transform is not None else {}
        """How each image column is transformed."""
        self.following = self._find_following() if self.plans else None
        self.further: list[Recipe] = []
        """A recipe for each further view."""
        if self.views and not first:
            numbers = range(1, len(self.views.pipelines))
            self.further = [Recipe(view, settings, device, self, at) for at in numbers]
        # A stream is aligned with the others of its group, whether they are served or not.
        self.groups: dict[str, list[str]] = {}
        for name, column in columns.items():
            if column.is_padded and (name in self.columns or column.mask):
                self.groups.setdefault(column.group or name, []).append(name)
        self.one_hot = self._find_one_hot() if settings.one_hot else {}
        """For each column that comes one-hot, how many values each of its ids has."""

    @property
    def each_view(self) -> list["Recipe"]:
        return [self, *self.further]

    @property
    def has_later_steps(self) -> bool:
        """Whether anything may be left to do to a batch once its chunk is assembled."""
        later = self.plans and any(plan.rowwise or plan.device for plan in self.plans.values())
        return bool(later or self.photos or (self.views and self.views.structured))

    def follows(self, name: str) -> bool:
        """Whether the column moves with the images."""
        return self.following is not None and name in self.following.targets.names

    def is_viewed(self, name: str) -> bool:
        """Whether each view has its own values of the column."""
        return name in self.plans or self.follows(name)

    def may_be_listed(self, name: str) -> bool:
        """Whether the column's rows may differ in size, and so come as a list."""
        if self.following and name in self.following.targets.masks:
            name = self.following.image
        return name in self.photos and not self.photos[name].lead

    def batch_keys(self) -> list[str]:
        """The keys of a batch after `rename`, which may name labels that these rows lack."""
        rename = self.settings.rename or {}
        keys = renamed(list(self.fields), rename, self.table.absent)
        for name, cut in self.table.cuts.items():
            of_tokens = self.table.manifest.columns[cut.source].role == "ids"
            if rename.get(name) == "labels" and of_tokens and cut.start == 1 and cut.length:
                raise ShardmillError(
                    f"{name!r} is shifted by one token already, and a transformers model shifts "
                    "its `labels` again. For such a model, pass columns=['input_ids'] and "
                    "map=lambda batch: batch | {'labels': batch['input_ids']}. For a loss of "
                    f"your own, keep the name {name!r}."
                )
        return keys

    def stored_names(self) -> list[str]:
        """The columns that are read, with their side columns."""
        return [side for name, c in self.columns.items() for side in stored_with(name, c)]

    def row_bytes(self) -> int:
        """About how large a row is once it is assembled."""
        total = 8.0
        for name, column in self.columns.items():
            if name in self.photos:
                total += self.photos[name].row_bytes()
                continue
            items = prod(column.shape)
            if column.kind != "fixed":
                items = self.table.size(name) // max(self.table.rows, 1) * 2 + 1
                items //= np.dtype(column.dtype).itemsize
            wide = column.role in WIDE
            size = items * (8 if wide else np.dtype(column.dtype).itemsize)
            if name in self.one_hot:
                size = 4 * items // len(self.one_hot[name]) * sum(self.one_hot[name])
            total += max(size, self.plans[name].row_bytes) if name in self.plans else size
        return int(total) + sum(map(Recipe.row_bytes, self.further))

    @cached_property
    def as_stored(self) -> bool:
        """Whether a default batch is the stored bytes of fixed columns and nothing else."""
        return (
            self.table.direct
            and not self.gaps
            and all(
                column.kind == "fixed"
                and (column.role not in WIDE or column.dtype == "int64")
                and not self.view.is_edited(name)
                for name, column in self.columns.items()
            )
        )

    @property
    def as_filled(self) -> bool:
        """Whether a batch is what the table's `filler` writes, and `use_cache`."""
        return (
            self.table.swelling > 0
            and list(self.fields) == [*PACKED_COLUMNS, NO_CACHE]
            and not (self.settings.time_major or self.normalizers)
            and not any(map(self.view.is_edited, PACKED_COLUMNS))
        )

    def fixed_steps(self, name: str) -> int | None:
        """The length of a fixed column's first axis, if that axis is time."""
        if cut := self.table.cuts.get(name):
            return cut.length
        role, shape = self.columns[name].role, self.columns[name].shape
        if self.columns[name].group == PACKED:
            return shape[0]
        return shape[0] if role in ("features", "target") and len(shape) == 2 else None

    def stream_lengths(self, places: np.ndarray) -> np.ndarray:
        """`[row, stream]`: the lengths of the model's inputs, which decide a row's bucket."""
        groups = {c.group or name: c for name, c in self.columns.items() if c.is_padded}
        masked = {c.group or name for name, c in self.columns.items() if c.mask} & groups.keys()
        if not groups:
            raise ShardmillError(
                "Batching by length needs a ragged column, and these rows all have one shape. "
                "Leave `batching` and `max_tokens` out."
            )
        rows, streams = self.view.rows_at(places), sorted(masked or groups)
        lengths = [[self.table.lengths(name, rows) for name in self.groups[g]] for g in streams]
        return np.array([np.max(group, 0) for group in lengths]).T

    def _find_one_hot(self) -> dict[str, list[int]]:
        manifest, asked = self.table.manifest, self.settings.one_hot
        columns = self.table.absent | self.view.columns
        sizes = {n: [len(manifest.classes or ())] for n, c in columns.items() if c.role == "class"}
        if CATEGORICAL in columns and columns[CATEGORICAL].role == "category":
            sizes[CATEGORICAL] = list(map(len, manifest.attributes[CATEGORIES].values()))
        if not isinstance(asked, str | list | tuple):
            # With `channels_first` it asks for DL4J's layout, which regression has too.
            if not (manifest.classes or CATEGORICAL in sizes or self.settings.channels_first):
                raise ShardmillError("one_hot needs class labels, and this dataset has none.")
            return sizes
        names = [asked] if isinstance(asked, str) else asked
        if wrong := [name for name in names if name not in sizes]:
            raise unknown("column of classes or categories (in one_hot)", wrong[0], sizes)
        return {name: sizes[name] for name in names}

    def _find_normalizers(self) -> dict[str, Normalizer]:
        asked: Any = self.settings.normalize
        manifest, source = self.table.manifest, self.table.source
        if not isinstance(asked, Mapping):
            roles = {name: self.table.columns[source(name)].role for name in self.view.columns}
            features = [name for name, role in roles.items() if role == "features"]
            asked = dict.fromkeys(features or ["features"], asked)
        own = all(isinstance(how, Normalizer) for how in asked.values())
        if not own and any(files.manifest.stats != manifest.stats for files, _ in self.table.parts):
            raise ShardmillError(
                "These rows come from datasets with different statistics. Choose one dataset's, "
                "as in normalize=data.normalizer()."
            )
        return {
            name: how
            if isinstance(how, Normalizer) and source(name) in manifest.columns
            else Normalizer.of(manifest, source(name), how)
            for name, how in asked.items()
        }

    def _find_photos(self, ragged: dict[str, Column], device: torch.device) -> dict[str, "Photos"]:
        encoded = {name: column for name, column in ragged.items() if column.encoded}
        if not encoded:
            return {}
        from shardmill.loading.assembly.photos import Photos

        return {
            name: Photos(
                self.view, name, self._transform if column.role == "image" else None, device
            )
            for name, column in encoded.items()
        }

    def _plan_transform(self, device: torch.device) -> dict[str, "Pipeline"]:
        from shardmill.images.transforms.planning import plan

        plans = {name: photos.plan for name, photos in self.photos.items() if photos.plan}
        for name, column in self.columns.items():
            if column.role == "image" and column.kind == "fixed":
                shape, dtype = column.shape, np.dtype(column.dtype)
                if self.view.is_edited(name) and len(self.view):
                    sample = cast(np.ndarray, self.view.subset([0]).read(name))
                    shape, dtype = sample.shape[1:], sample.dtype
                plans[name] = plan(self._transform, shape, dtype, device)
        if not plans:
            raise ShardmillError(
                "`transform` is for images, and these batches hold none. Change other columns "
                "with `map` or `normalize`."
            )
        return plans

    def _find_following(self) -> "Following | None":
        if not any(c.shape or c.encoded for n, c in self.columns.items() if n not in self.plans):
            return None  # Single numbers and texts have no place in an image.
        from shardmill.loading.assembly.following import Following, find_targets

        image = "image" if "image" in self.plans else next(iter(self.plans))
        plan, photos = self.plans[image], self.photos.get(image)
        size = None if photos else plan.host.source[0][-2:]
        served = {name: column for name, column in self.columns.items() if name in self.fields}
        targets = find_targets(served, self._transform, plan, size)
        return Following(image, targets, plan, photos) if targets.names else None
