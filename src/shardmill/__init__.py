"""Versioned training shards, federated partitions and fast PyTorch loaders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill.errors import ShardmillError

if TYPE_CHECKING:
    from shardmill.runtime.clients import Client, Partition
    from shardmill.runtime.dataset import Dataset
    from shardmill.runtime.loader import Loader
    from shardmill.runtime.opening import open_dataset, open_partition
    from shardmill.runtime.split import Split, concat
    from shardmill.tasks.prepare import prepare

__all__ = [
    "Client",
    "Dataset",
    "Loader",
    "Partition",
    "ShardmillError",
    "Split",
    "concat",
    "open_dataset",
    "open_partition",
    "prepare",
]

# Imported on first use, so that the command line does not wait for torch.
_HOMES = {
    "Client": "runtime.clients",
    "Dataset": "runtime.dataset",
    "Loader": "runtime.loader",
    "Partition": "runtime.clients",
    "Split": "runtime.split",
    "concat": "runtime.split",
    "open_dataset": "runtime.opening",
    "open_partition": "runtime.opening",
    "prepare": "tasks.prepare",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(import_module(f"shardmill.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
