"""Find a dataset's files by a path or an address."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardmill.base.cache.blocks import BlockCache
from shardmill.base.cache.space import Limit, chosen_limit
from shardmill.remote.bucket import Bucket, is_address
from shardmill.store.files import Files
from shardmill.store.remote import RemoteFiles

Place = str | os.PathLike[str] | Files
Options = Mapping[str, Any] | None


def open_files(
    place: Place,
    cache_limit: Limit = None,
    storage_options: Options = None,
) -> Files:
    """Read the manifest of a dataset or a partition."""
    if isinstance(place, Files):
        return place
    if isinstance(place, str) and is_address(place):
        return RemoteFiles(Bucket(place, storage_options), BlockCache(cache_limit))
    return Files(Path(place).expanduser(), cache_limit=chosen_limit(cache_limit))
