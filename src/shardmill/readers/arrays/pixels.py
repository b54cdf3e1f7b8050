"""Arrays of images in the stored layout."""

import numpy as np

from shardmill.ingest.own import images


def channels_first(rows: np.ndarray, place: str) -> np.ndarray:
    """`(n, c, h, w)`, from a format whose channels come last unless the shape rules that out."""
    first = rows.ndim == 4 and rows.shape[1] in (1, 3) and rows.shape[3] > 4
    return images.channels_first(rows, "first" if first else "last", place)
