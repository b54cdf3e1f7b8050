"""Versioned training shards, federated partitions and fast PyTorch loaders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill.base.errors import ShardmillError, not_installed

if TYPE_CHECKING:
    from shardmill.api.clients import Client, Partition
    from shardmill.api.dataset import Dataset
    from shardmill.api.opening import open_dataset, open_partition
    from shardmill.api.split import Split, concat, mix
    from shardmill.loading.loader import Loader
    from shardmill.tasks.prepare import prepare
    from shardmill.tasks.write_dataset import write_dataset

__all__ = [
    "Client",
    "Dataset",
    "Loader",
    "Partition",
    "ShardmillError",
    "Split",
    "concat",
    "mix",
    "open_dataset",
    "open_partition",
    "prepare",
    "write_dataset",
]

# Imported on first use, so that the command line does not wait for torch.
_HOMES = {
    "Client": "api.clients",
    "Dataset": "api.dataset",
    "Loader": "loading.loader",
    "Partition": "api.clients",
    "Split": "api.split",
    "concat": "api.split",
    "mix": "api.split",
    "open_dataset": "api.opening",
    "open_partition": "api.opening",
    "prepare": "tasks.prepare",
    "write_dataset": "tasks.write_dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    try:
        return getattr(import_module(f"shardmill.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        raise not_installed(f"shardmill.{name}", error.name) from error


def __dir__() -> list[str]:
    return __all__
