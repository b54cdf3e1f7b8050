"""Open a stored partition together with its dataset."""

import posixpath
from pathlib import Path

from shardmill.partitioning import stored
from shardmill.runtime.clients import Folder, Partition
from shardmill.runtime.dataset import Dataset, open_dataset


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
    if repo is None and rev is None:
        found = stored.read(Path(path).expanduser())
    else:
        from shardmill.workspace.versions import fetch

        found = stored.read(fetch(path, repo, rev))
        if dataset is None:
            dataset = fetch(posixpath.normpath(Path(path, found.dataset_path)), repo, rev)
    if not isinstance(dataset, Dataset):
        dataset = open_dataset(found.dataset_folder() if dataset is None else dataset)
    found.require(dataset.files)
    return Partition(dataset, found.plan)
