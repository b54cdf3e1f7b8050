"""Readers turn files into Arrow record batches, one module for each input format.

A reader's module has a frozen dataclass `Options` and `read(path, options) -> Source`.
"""

from importlib import import_module
from types import ModuleType

READERS = {
    "arrays": "arrays.arrays",
    "cifar": "arrays.cifar",
    "cifar-mnist": "arrays.cifar_mnist",
    "conll": "text.conll",
    "idx": "arrays.idx",
    "image-folder": "images.image_folder",
    "image-parquet": "images.image_parquet",
    "leaf": "text.leaf",
    "lines": "text.lines",
    "long-table": "sequences.long_table",
    "nli": "text.nli",
    "nli-hdf5": "text.nli_hdf5",
    "npz": "arrays.npz",
    "numeric-table": "tables.numeric_table",
    "rewrite": "text.rewrite",
    "sequence-csv": "sequences.sequence_csv",
    "sst": "text.sst",
    "svhn": "arrays.svhn",
    "table": "tables.table",
    "tff": "text.tff",
    "tokens": "tokens",
    "ts": "sequences.ts",
    "webdataset": "images.webdataset",
}


def reader(name: str) -> ModuleType:
    """The module of a reader in `READERS`."""
    return import_module(f"shardmill.readers.{READERS[name]}")
