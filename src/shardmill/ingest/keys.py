"""Digests that name a piece of work by all that decides its result."""

import io
import pickle
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import xxhash

_LIBRARIES = (
    *("h5py", "numcodecs", "numpy", "pillow", "pyarrow", "simplejpeg"),
    *("tokenizers", "torch", "transformers", "zarr"),
)
"""Those whose releases may change the bytes of a shard."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type) and hasattr(type(value), "fingerprint"):
            return tuple, ([type(value).__name__, value.fingerprint],)
        return NotImplemented


def digest(*values: Any) -> str:
    """A hash of values that pickle. One whose class has a `fingerprint` counts as that alone.

    Unequal values never share a digest. Equal sets may differ in theirs, so pass sorted lists.
    """
    pickler = _Pickler(pickled := io.BytesIO(), protocol=5)
    pickler.fast = True  # Or equal strings would pickle differently where they are one object.
    pickler.dump(values)
    return xxhash.xxh3_128_hexdigest(pickled.getbuffer())


@cache
def code_digest() -> str:
    """Differs for other source code of shardmill, or other releases of its libraries."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    releases = {}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            releases[name] = version(name)
    return digest([file.read_bytes() for file in sources], releases)
