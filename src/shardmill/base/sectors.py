"""Checksums of small stretches, so that part of a block can be checked without the rest."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

SECTOR = 8192


def sector_sums(data: Any, salt: int) -> np.ndarray:
    """The xxh3-64 of each sector of some bytes, XOR `salt`. The last sector may be short."""
    view = memoryview(data)
    sums = [xxh3_64_intdigest(view[at : at + SECTOR]) for at in range(0, len(view), SECTOR)]
    return np.array(sums, "<u8") ^ np.uint64(salt)
