"""A partition on disk.

It is stored as a dataset whose rows are the clients, with one ragged column of row numbers. So
its blocks are checked and read one at a time, as those of any shard are.
"""

import json
import os
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from shardmill.base.cache.space import Limit
from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.partitioning import describing
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.options import Common
from shardmill.partitioning.plan import ROWS, Holdings, PartitionPlan
from shardmill.remote.bucket import is_address
from shardmill.store.columns import Column
from shardmill.store.files import Files
from shardmill.store.manifest import (
    ASSETS,
    MANIFEST,
    REMEDY,
    File,
    Manifest,
    read_manifest,
    write_manifest,
)
from shardmill.store.opening import Options, Place, open_files
from shardmill.store.remote import RemoteFiles
from shardmill.store.staging import staged
from shardmill.store.writer import describe_files, write_shard

PARTITION_VERSION = 1

_KEY, _NAMES = "partition", "names.json"


@dataclass(frozen=True)
class Stored:
    """A partition that was opened without its dataset."""

    files: Files
    plan: PartitionPlan
    metrics: dict[str, Any]
    dataset_path: str
    """From the partition's folder."""
    dataset_checksum: str

    def dataset_files(self) -> Files:
        """The dataset that lies where it did. `data/partitions` or this folder may be a link."""
        if isinstance(self.files, RemoteFiles):
            return self.files.beside(self.dataset_path)
        folders = (self.files.folder, self.files.folder.resolve())
        places = [Path(os.path.normpath(folder / self.dataset_path)) for folder in folders]
        if found := [place for place in places if (place / MANIFEST).exists()]:
            return Files(found[0], cache_limit=self.files.cache_limit)
        raise ShardmillError(
            f"{self.files.folder} holds only row numbers, and its dataset is not at {places[0]}. "
            "Make that with `shardmill build` or `dvc pull`, or say where it is with "
            "open_partition(path, dataset=…)."
        )

    def require(self, dataset: Files) -> None:
        """Raise unless these are the very shards that the partition was made from."""
        if dataset.manifest.checksum != self.dataset_checksum:
            raise ShardmillError(
                f"{self.files.folder} was made from other shards than those in {dataset.folder} "
                f"(checksum {self.dataset_checksum}, not {dataset.manifest.checksum}). Run "
                "`shardmill build`, or open both at one version with open_partition(path, rev=…)."
            )

    def data(self) -> Data:
        self.require(dataset := self.dataset_files())
        return Data.of(dataset, self.plan.common)


def write(plan: PartitionPlan, dataset: Files, metrics: dict[str, Any], out: Path) -> None:
    """Store `plan` as the folder `out`, which appears whole or not at all."""
    facts = {
        "version": PARTITION_VERSION,
        "dataset": {
            "path": Path(os.path.relpath(dataset.folder, out)).as_posix(),
            "checksum": dataset.manifest.checksum,
        },
        "clients": plan.clients,
        "scheme": plan.scheme,
        "options": plan.options,
        "common": asdict(plan.common),
        "sources": {split: held.source for split, held in plan.splits.items()},
        "features": plan.features,
        "metrics": metrics,
    }
    with staged(out) as folder:
        splits = {}
        files: dict[str, File] = {}
        for split, held in plan.splits.items():
            shard, written = write_shard(folder, split, {ROWS: held.load()}, "hdf5", False)
            splits[split] = [shard]
            files |= written
        if plan.read_names:
            (folder / ASSETS).mkdir()
            (folder / ASSETS / _NAMES).write_text(json.dumps(plan.names) + "\n")
            files |= describe_files(folder, folder / ASSETS)
        manifest = Manifest(
            format="hdf5",
            compression="none",
            columns={ROWS: Column(kind="ragged", dtype="int64")},
            classes=None,
            stats={},
            attributes={_KEY: facts},
            counts=plan.counts,
            splits=splits,
            files=files,
        )
        write_manifest(manifest, folder)


def is_partition(path: Path) -> bool:
    """Whether `path` is a partition and not a dataset. Raises if it is neither."""
    return _KEY in read_manifest(path).attributes


def read(place: Place, cache_limit: Limit = None, storage_options: Options = None) -> Stored:
    """Open a partition. No row numbers are read until they are asked for."""
    from shardmill.store.tables.stored import StoredTable  # `is_partition` needs no numba.

    local = not isinstance(place, Files) and not is_address(str(place))
    if local and not ((path := Path(str(place)).expanduser()) / MANIFEST).exists():
        raise ShardmillError(
            f"{path} is not a partition: it has no {MANIFEST}. Check the path, or make it with "
            "`shardmill build` or `dvc pull`. While it is being rebuilt, "
            "open_partition(path, rev=…) opens a committed version."
        )
    files = open_files(place, cache_limit, storage_options)
    path = files.folder
    if not isinstance(facts := files.manifest.attributes.get(_KEY), dict):
        raise ShardmillError(
            f"{path} is a dataset, not a partition. Give a folder of data/partitions, or split "
            "this one with open_dataset(path).partition(…)."
        )
    if facts.get("version") != PARTITION_VERSION:
        raise ShardmillError(
            f"{path} is a partition of version {facts.get('version')!r} and this shardmill reads "
            f"version {PARTITION_VERSION}. Upgrade shardmill."
        )
    files.complete()
    try:
        clients, features = facts["clients"], facts["features"]
        splits = {
            split: Holdings(source, StoredTable([(files, split)]), clients)
            for split, source in facts["sources"].items()
        }
        lists = {files.manifest.rows(split) for split in splits}
        listed = len(features[1]) if features else files.manifest.rows(TRAIN)
        column = files.manifest.columns[ROWS]
        if lists != {1 if features else clients} or listed != clients or column.kind != "ragged":
            raise ValueError("its lists do not fit its clients")
        named = f"{ASSETS}/{_NAMES}" in files.manifest.files
        plan = PartitionPlan(
            clients=listed,
            splits=splits,
            scheme=facts["scheme"],
            options=dict(facts["options"]),
            common=Common(**facts["common"]),
            counts=files.manifest.counts,
            features=(features[0], features[1]) if features else None,
            read_names=partial(files.json_asset, _NAMES) if named else None,
        )
        dataset = facts["dataset"]
        return Stored(files, plan, facts["metrics"], str(dataset["path"]), dataset["checksum"])
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ShardmillError(f"{path}/{MANIFEST} is damaged: {error}. {REMEDY}") from error


def describe(path: str | Path) -> str:
    """What `shardmill show` prints."""
    found = read(path)
    return describing.one(public(str(path)), found.dataset_path, found.plan, found.metrics)


def verify(path: Place) -> None:
    """Raise unless every byte is as written, and the dataset is the one it was made from."""
    found = read(path)
    for name in found.files.manifest.files:
        found.files.check(name)
    found.require(found.dataset_files())
