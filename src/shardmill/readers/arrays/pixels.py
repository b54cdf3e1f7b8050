"""Arrays of images in the stored layout."""

import numpy as np

from shardmill.base.errors import ShardmillError


def channels_first(images: np.ndarray, place: str) -> np.ndarray:
    """`(n, h, w)` or `(n, h, w, c)` as `(n, c, h, w)`."""
    if images.ndim == 3:
        return images[:, None]
    if images.ndim != 4 or (images.shape[1] in (1, 3) and images.shape[3] > 4):
        raise ShardmillError(
            f"{place} has rows of shape {images.shape[1:]}. Images must be (n, height, width) or "
            "(n, height, width, channels): reshape them, or move the channels last."
        )
    return images.transpose(0, 3, 1, 2)
