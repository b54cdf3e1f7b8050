"""Checked access to the files of one version of a dataset."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.base.cache.blocks import BlockCache
from shardmill.base.cache.entries import Hold
from shardmill.base.errors import ShardmillError
from shardmill.store.buffers import allocate
from shardmill.store.checksums import describe_file
from shardmill.store.manifest import ASSETS, REMEDY, Manifest, read_manifest
from shardmill.store.mapped import MappedFile


class Files:
    """A dataset's folder and the manifest that it had when opened. Pickles by path."""

    remote = False
    folder: Any
    """A `Path`, or else an address as text with no secret in it."""
    _remedy = REMEDY

    def __init__(
        self,
        folder: str | os.PathLike[str],
        checksum: str | None = None,
        cache_limit: int | None = None,
    ) -> None:
        self._hold, self.cache_limit = Hold(Path(folder)), cache_limit
        self.folder = Path(folder).absolute()
        self._begin(read_manifest(Path(folder)), checksum)

    def _begin(self, manifest: Manifest, checksum: str | None) -> None:
        self.manifest = manifest
        self.maps: dict[str, MappedFile] = {}
        self._parsed: dict[str, Any] = {}
        if checksum not in (None, manifest.checksum):
            raise self._rebuilt()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Files, (self.folder, self.manifest.checksum, self.cache_limit)

    @cached_property
    def cache(self) -> BlockCache:
        return BlockCache(self.cache_limit)

    def keeps(self, size: int) -> bool:
        """Whether so many bytes, once read, stay in the cache."""
        return False

    def map(self, name: str) -> MappedFile:
        """A file in memory, unchecked. It stays mapped for as long as this object lives."""
        if name not in self.maps:
            with self._open(name) as descriptor:
                mapped = MappedFile(self.folder / name, descriptor, self.manifest.files[name])
            self.maps.setdefault(name, mapped)
        return self.maps[name]

    def read(self, name: str, offset: int, size: int) -> np.ndarray:
        """A private copy of part of a file, unchecked."""
        if offset + size <= self.manifest.files[name].size:
            data = allocate((size,), np.uint8)
            with self._open(name) as descriptor:
                if os.preadv(descriptor, [data.data], offset) == size:
                    return data
        raise self.damaged(name, "is cut short")

    def complete(self) -> "Files":
        """This object, if every file is there at its size. A stopped checkout leaves some out."""
        for name in self.manifest.files:
            with self._open(name):
                pass
        return self

    def check(self, name: str) -> None:
        """Raise unless the whole file is as it was written."""
        with self._open(name):
            if describe_file(self.folder / name) != self.manifest.files[name]:
                raise self.damaged(name, "is damaged: its checksum does not match")

    def asset(self, name: str) -> Path:
        """The checked path of a side file, or of a folder of them."""
        return self._checked_folder(self._asset_files(name)) / ASSETS / name

    def json_asset(self, name: str) -> Any:
        """The content of a side file in JSON, read once."""
        if name not in self._parsed:
            self._parsed[name] = json.loads(self._asset_bytes(self._asset_files(name)[0]))
        return self._parsed[name]

    def damaged(self, name: str, how: str) -> ShardmillError:
        """The error for a file that is not what the manifest promised."""
        if self._is_current():
            return ShardmillError(f"{self.folder}/{name} {how}. {self._remedy}")
        return self._rebuilt()

    def _asset_files(self, name: str) -> list[str]:
        path = f"{ASSETS}/{name}/"
        if found := [file for file in self.manifest.files if f"{file}/".startswith(path)]:
            return found
        raise ShardmillError(f"{self.folder} has no side file {name!r}.")

    def _checked_folder(self, names: list[str]) -> Path:
        """A folder in which these files are as they were written."""
        for name in names:
            self.check(name)
        return self.folder

    def _asset_bytes(self, name: str) -> bytes:
        return (self._checked_folder([name]) / name).read_bytes()

    def _is_current(self) -> bool:
        with suppress(ShardmillError):
            return read_manifest(self.folder).checksum == self.manifest.checksum
        return False

    def _rebuilt(self) -> ShardmillError:
        return ShardmillError(
            f"{self.folder} was rebuilt or removed after it was opened, and versions must not "
            "mix. Open it again, or use open_dataset(path, rev=…), which no rebuild affects."
        )

    @contextmanager
    def _open(self, name: str) -> Iterator[int]:
        try:
            descriptor = os.open(f"{self.folder}/{name}", os.O_RDONLY)
            try:
                size, expected = os.fstat(descriptor).st_size, self.manifest.files[name].size
                if size != expected:
                    raise self.damaged(name, f"has {size:,} bytes and should have {expected:,}")
                yield descriptor
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            raise self.damaged(name, "is missing") from None
        except OSError as error:
            raise ShardmillError(f"Cannot read {self.folder / name}: {error.strerror}.") from error
