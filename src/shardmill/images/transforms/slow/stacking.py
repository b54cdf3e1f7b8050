"""Join the results of single rows into a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def is_picture(value: object) -> bool:
    return hasattr(value, "getbands")  # Asking PIL would import it.


def is_rgb(value: object) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    return value.dtype == torch.uint8 and value.shape[:-2] == (3,)


def as_picture(image: torch.Tensor) -> Any:
    """A uint8 image as a PIL image, and any other as it is."""
    from PIL import Image

    if is_rgb(image) and (mixed := image.numpy().transpose(1, 2, 0)).flags.c_contiguous:
        return Image.frombytes("RGB", (image.shape[2], image.shape[1]), mixed.data)
    if is_rgb(image):  # Pillow interleaves a line's channels several times faster than NumPy.
        lines = np.ascontiguousarray(image.numpy().transpose(1, 0, 2)).data
        return Image.frombytes("RGB", (image.shape[2], image.shape[1]), lines, "raw", "RGB;L")
    from torchvision.transforms.functional import to_pil_image

    return to_pil_image(image) if image.dtype == torch.uint8 else image


def pixels(picture: Any) -> torch.Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1)


def stacked(rows: list[Any]) -> Any:
    """Rows as one batch of the same structure. What has no common shape stays a list."""
    rows = [plain(row) for row in rows]
    layouts = {_layout(row) for row in rows}
    if len(layouts) != 1 or None in layouts:
        return rows
    first = rows[0]
    if isinstance(first, torch.Tensor):
        return torch.stack(rows)
    if isinstance(first, Mapping):
        return {name: stacked([row[name] for row in rows]) for name in first}
    parts = [stacked(list(part)) for part in zip(*rows, strict=True)]
    if isinstance(first, list):
        return parts
    return getattr(type(first), "_make", tuple)(parts)


def plain(value: Any) -> Any:
    """Tensors of any class, arrays, numbers and PIL images as plain tensors."""
    if isinstance(value, torch.Tensor):
        return value if type(value) is torch.Tensor else value.as_subclass(torch.Tensor)
    if isinstance(value, np.ndarray | np.number | int | float):
        return torch.from_numpy(np.array(value))
    return pixels(value) if is_picture(value) else value


def _layout(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return value.shape
    if isinstance(value, Mapping):
        return frozenset(value)
    return len(value) if isinstance(value, list | tuple) else None
