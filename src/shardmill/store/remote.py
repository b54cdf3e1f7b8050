"""The files of a dataset that lies in a bucket or on a web server."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xxhash

from shardmill.base.cache import turn
from shardmill.base.cache.blocks import BlockCache
from shardmill.base.cache.entries import Hold
from shardmill.base.cache.space import default_limit, trim
from shardmill.base.errors import ShardmillError
from shardmill.remote.bucket import Bucket
from shardmill.remote.faults import Changed, Missing
from shardmill.remote.forks import PerProcess
from shardmill.store.checksums import describe_file
from shardmill.store.files import Files
from shardmill.store.manifest import MANIFEST, Manifest, parse_manifest
from shardmill.store.staging import staged

_READ_BYTES = 16 << 20
_REMEDY = "Upload the dataset again, with its manifest last."


class Source(Protocol):
    """Objects by name, as a `Bucket` reads them."""

    def read(self, name: str, start: int = 0, stop: int | None = None) -> memoryview: ...


class RemoteFiles(Files):
    """Opening reads the manifest alone. `keys` gives each file's object, if it has another name."""

    remote = True
    _remedy = _REMEDY

    def __init__(
        self,
        bucket: Source,
        cache: BlockCache,
        keys: Mapping[str, str] | None = None,
        name: str | None = None,
        checksum: str | None = None,
    ) -> None:
        self.bucket, self.cache, self._keys = bucket, cache, keys or {}
        self.folder = name or str(bucket)
        self._holds: dict[Path, Hold] = {}
        read = partial(_read_manifest, bucket, self._keys.get(MANIFEST, MANIFEST), self.folder)
        self._begin(read(), checksum)
        # Many requests fail together, and a manifest may be large.
        self._current = PerProcess(partial(_has_checksum, read, self.manifest.checksum))
        self._limit = default_limit(cache.root, 0) if cache.limit is None else cache.limit

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        place = self.bucket, self.cache, self._keys, self.folder
        return type(self), (*place, self.manifest.checksum)

    def read(self, name: str, offset: int, size: int) -> np.ndarray:
        if not 0 < size <= self.manifest.files[name].size - offset:
            raise self.damaged(name, "is cut short")
        try:
            data = self.bucket.read(self._keys.get(name, name), offset, offset + size)
        except Missing:
            raise self.damaged(name, "is missing") from None
        except Changed:
            raise self.damaged(name, "is cut short") from None
        return np.frombuffer(data, np.uint8)

    def beside(self, path: str) -> "RemoteFiles":
        """The dataset at a relative path from this one."""
        assert isinstance(self.bucket, Bucket)  # A version finds its outputs through git.
        bucket = self.bucket.at(path)
        try:
            return RemoteFiles(bucket, self.cache)
        except Missing:
            raise ShardmillError(
                f"{self.folder} holds only row numbers, and its dataset is not at {bucket}. Upload "
                "it there, or say where it is with open_partition(path, dataset=…)."
            ) from None

    def keeps(self, size: int) -> bool:
        return 1.1 * size <= self._limit

    def complete(self) -> Files:
        """A missing object shows when it is read: to ask for each would take long."""
        return self

    def check(self, name: str) -> None:
        for _ in self._content(name):
            pass

    def _content(self, name: str) -> Iterator[np.ndarray]:
        """A whole file in stretches. It raises after the last if they are not as written."""
        file, digest = self.manifest.files[name], xxhash.xxh3_64()
        for offset in range(0, file.size, _READ_BYTES):
            data = self.read(name, offset, min(_READ_BYTES, file.size - offset))
            digest.update(data.data)
            yield data
        if digest.hexdigest() != file.checksum:
            raise self.damaged(name, "is damaged: its checksum does not match")

    def _checked_folder(self, names: list[str]) -> Path:
        """A folder of the cache, which stays for as long as this object lives."""
        files = {name: self.manifest.files[name] for name in names}
        key = xxhash.xxh3_128_hexdigest(repr(files).encode())
        folder = self.cache.root / "prepared" / "assets" / f"files-{key}"
        self._holds.setdefault(folder, Hold(folder))
        with turn(folder):
            there = {n: describe_file(folder / n) for n in names if (folder / n).is_file()}
            if there != files:
                trim(self.cache.root, self.cache.limit, sum(file.size for file in files.values()))
                with staged(folder) as new:
                    for name in names:
                        (new / name).parent.mkdir(parents=True, exist_ok=True)
                        with (new / name).open("wb") as copy:
                            copy.writelines(data.data for data in self._content(name))
                trim(self.cache.root, self.cache.limit)
        return folder

    def _asset_bytes(self, name: str) -> bytes:
        file = self.manifest.files[name]
        key = f"{file.checksum}-{file.size}"
        (data,) = self.cache.fetch([key], lambda _: [b"".join(p.data for p in self._content(name))])
        return data.tobytes()

    def _is_current(self) -> bool:
        return self._current.get()


def _read_manifest(bucket: Source, key: str, place: str) -> Manifest:
    try:
        text = bucket.read(key)
    except Missing:
        raise Missing(
            f"{place} is neither a dataset nor a partition: it has no {MANIFEST}. Give the address "
            "of the folder that holds that file and the shards."
        ) from None
    return parse_manifest(bytes(text), f"{place}/{MANIFEST}", _REMEDY)


def _has_checksum(read: Callable[[], Manifest], checksum: str) -> bool:
    try:
        return read().checksum == checksum
    except ShardmillError:
        return False
