"""Open a dataset or a partition, from a folder or at a version."""

import posixpath
from pathlib import Path

from shardmill.api.clients import Folder, Partition
from shardmill.api.dataset import Dataset
from shardmill.base.errors import ShardmillError
from shardmill.partitioning import stored
from shardmill.store.files import Files


def open_dataset(path: Folder, repo: Folder | None = None, rev: str | None = None) -> Dataset:
    """Open a folder of shards. With `repo` or `rev`, fetch that version through DVC first."""
    files = Files(folder := _local(path, repo, rev)).complete()
    if "partition" in files.manifest.attributes:
        raise ShardmillError(f"{folder} is a partition. Open it with open_partition.")
    return Dataset(files)


def open_partition(
    path: Folder,
    *,
    repo: Folder | None = None,
    rev: str | None = None,
    dataset: Dataset | Folder | None = None,
) -> Partition:
    """Open a stored partition with the shards that it was made from, and no others.

    `repo` and `rev` fetch both at one version, as in `open_dataset`. `dataset` says where the
    shards are, if they no longer lie as they did beside the partition.
    """
    found = stored.read(_local(path, repo, rev))
    if dataset is None and (repo, rev) != (None, None):
        dataset = _local(posixpath.normpath(Path(path, found.dataset_path)), repo, rev)
    if not isinstance(dataset, Dataset):
        dataset = open_dataset(found.dataset_folder() if dataset is None else dataset)
    found.require(dataset.files)
    return Partition(dataset, found.plan)


def _local(path: Folder, repo: Folder | None, rev: str | None) -> Path:
    if repo is None and rev is None:
        return Path(path).expanduser()
    from shardmill.versions.fetching import fetch

    return fetch(path, repo, rev).path
