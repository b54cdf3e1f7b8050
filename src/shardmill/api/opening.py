"""Open a dataset or a partition: from a folder, by its address or at a version."""

import posixpath
from pathlib import Path

from shardmill.api.clients import Folder, Partition
from shardmill.api.dataset import Dataset
from shardmill.base.cache.space import Limit
from shardmill.base.errors import ShardmillError
from shardmill.partitioning import stored
from shardmill.remote.bucket import is_address
from shardmill.store.files import Files
from shardmill.store.opening import Options, Place, open_files


def open_dataset(
    path: Folder,
    repo: Folder | None = None,
    rev: str | None = None,
    *,
    stream: bool = False,
    cache_limit: Limit = None,
    storage_options: Options = None,
) -> Dataset:
    """Open a folder of shards, or stream one from an address such as `s3://bucket/photos`.

    With `repo` or `rev`, fetch that version through DVC first, or `stream` it from its remote.
    `cache_limit`, such as `"20GiB"`, bounds the cache on disk, and `storage_options` go to the
    store's client.
    """
    reading = cache_limit, storage_options
    return _dataset(open_files(_place(path, repo, rev, stream, *reading), *reading))


def open_partition(
    path: Folder,
    *,
    repo: Folder | None = None,
    rev: str | None = None,
    dataset: Dataset | Folder | None = None,
    stream: bool = False,
    cache_limit: Limit = None,
    storage_options: Options = None,
) -> Partition:
    """Open a stored partition with the shards that it was made from, and no others.

    `repo` and `rev` fetch or `stream` both at one version, as in `open_dataset`. `dataset` says
    where the shards are, if they no longer lie as they did beside the partition.
    """
    reading = cache_limit, storage_options
    found = stored.read(_place(path, repo, rev, stream, *reading), *reading)
    if dataset is None and (repo, rev) != (None, None):
        beside = posixpath.normpath(Path(path, found.dataset_path))
        dataset = _dataset(open_files(_place(beside, repo, rev, stream, *reading)))
    if not isinstance(dataset, Dataset):
        files = found.dataset_files() if dataset is None else open_files(dataset, *reading)
        dataset = _dataset(files)
    found.require(dataset.files)
    return Partition(dataset, found.plan)


def _dataset(files: Files) -> Dataset:
    if "partition" in files.manifest.attributes:
        raise ShardmillError(f"{files.folder} is a partition. Open it with open_partition.")
    return Dataset(files.complete())


def _place(
    path: Folder,
    repo: Folder | None,
    rev: str | None,
    stream: bool,
    cache_limit: Limit,
    storage_options: Options,
) -> Place:
    if repo is None and rev is None:
        if stream and not is_address(path):
            raise ShardmillError(
                "`stream=True` needs `repo` or `rev`, to say which version to read. "
                "A folder on this machine is read in place without it."
            )
        return path
    if isinstance(path, str) and is_address(path):
        raise ShardmillError(
            "An address takes no `repo` or `rev`. Give the address alone, or the dataset's path "
            "within the repository."
        )
    if stream:
        from shardmill.versions import streaming

        return streaming.stream(path, repo, rev, cache_limit, storage_options)
    from shardmill.versions.fetching import fetch

    held = fetch(path, repo, rev, cache_limit)
    return open_files(held.path, cache_limit)
