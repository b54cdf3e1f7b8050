"""Make a chunk's images, masks and boxes under one view's transform."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.images.transforms.draws import view_keys
from shardmill.loading.assembly.recipe import WIDE, Recipe
from shardmill.store.columns import Values
from shardmill.store.pages import Pages

if TYPE_CHECKING:
    from shardmill.loading.assembly.photos import Photos

Made = Mapping[str, Values | list[np.ndarray]]
"""By column. Rows that differ in size are a list."""


def make_viewed(
    recipes: Sequence[Recipe],
    rows: np.ndarray,
    keys: np.ndarray,
    pages: Pages,
    read: Callable[[str], Any],
) -> Sequence[Made]:
    """For each view, the columns that its fast steps change. `read` gives stored values."""
    first, own_keys = recipes[0], [keys, *(view_keys(keys, view.number) for view in recipes[1:])]
    views: list[dict[str, Any]] = [{} for _ in recipes]
    for name in first.plans:
        if name in first.photos:
            photos = [recipe.photos[name] for recipe in recipes]
            made = _decoded(photos, rows, own_keys, pages, first.settings.num_workers)
        else:
            if first.view.is_edited(name):
                edited = np.ascontiguousarray(read(name))
                addresses = edited.ctypes.data + np.arange(len(edited)) * edited[:1].nbytes
            else:
                addresses = first.table.locate(name, rows, pages)
            made = [view.plans[name].host(addresses, own_keys[view.number]) for view in recipes]
        for view, images in zip(views, made, strict=True):
            view[name] = images
    if not first.following:
        return views
    targets, sizes = first.following.targets, first.following.sizes(first.table, rows, pages)
    masks = {
        name: first.photos[name].as_stored(rows, pages) if name in first.photos else read(name)
        for name in targets.masks
    }
    for view, recipe, own in zip(views, recipes, own_keys, strict=True):
        assert recipe.following
        for name, stored in masks.items():
            moved = recipe.following.masks(name, stored, sizes, own)
            dtype = np.int64 if first.columns[name].role in WIDE else None
            if isinstance(moved, list):
                view[name] = [np.ascontiguousarray(mask, dtype) for mask in moved]
            else:
                view[name] = np.ascontiguousarray(moved, dtype)
        if targets.boxes:
            view |= recipe.following.boxes({n: read(n) for n in targets.ragged}, sizes, own)
    return views


def _decoded(
    photos: list["Photos"], rows: np.ndarray, keys: list[np.ndarray], pages: Pages, workers: int
) -> list[Any]:
    from shardmill.loading.assembly.photos import make_views  # It imports the decoders.

    if all(view.lead for view in photos):
        return make_views(photos, photos[0].read(rows, pages), rows, keys)
    return [
        view.undecoded(rows, pages)
        if workers and view.suits_workers
        else view.make(rows, own, pages)
        for view, own in zip(photos, keys, strict=True)
    ]
