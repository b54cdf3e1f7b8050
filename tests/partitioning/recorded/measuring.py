"""The rows that shardmill and its peers divide, and how the results are compared."""

import numpy as np

SEEDS = 100
_ROWS = np.arange(3000)
COLUMNS = {
    "label": _ROWS % 10,
    "writer": (_ROWS % 10 * 3 + _ROWS * _ROWS % 7) % 30,
    "score": _ROWS % 10 + _ROWS / 3000,
}


def measures(tables):
    """From [seed, client, class], each seed's mean distance to the even mix, and its sizes."""
    sizes = tables.sum(2)
    roots = np.sqrt(tables / sizes[..., None]) - np.sqrt(0.1)
    return {
        "hellinger": (np.linalg.norm(roots, axis=2).mean(1) / np.sqrt(2)).round(3).tolist(),
        "size_deviation": sizes.std(1).round().astype(int).tolist(),
        "size_min": sizes.min(1).tolist(),
    }
