"""What the units of one entry gave in its last build, by the digest of all that decided it."""

import os
import pickle
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from shardmill.store.checksums import describe_file
from shardmill.store.writer import describe_files

Value = TypeVar("Value")

_RECORD = "record"
_DIGEST_BYTES = 16


@dataclass(frozen=True)
class UnitCache:
    """A folder for each key, with a value and any files. Processes and machines can share it.

    An entry appears whole or not at all. One that is damaged counts as absent.
    """

    folder: Path

    def get(self, key: str) -> Any:
        """The value of an entry, once all its bytes are checked; None if there is none."""
        entry = self.folder / key
        try:
            record = (entry / _RECORD).read_bytes()
            if record[:_DIGEST_BYTES] != xxhash.xxh3_128_digest(record[_DIGEST_BYTES:]):
                return None
            value, files = pickle.loads(record[_DIGEST_BYTES:])
            sound = all(describe_file(entry / name) == file for name, file in files.items())
        except OSError:
            return None
        return value if sound else None

    def make(self, key: str, work: Callable[[Path], Value]) -> Value:
        """The value of an entry. If there is none, `work` gives it and fills an empty folder."""
        found: Value | None = self.get(key)
        if found is not None:
            return found
        aside = self.folder / f"new-{os.urandom(8).hex()}"
        aside.mkdir(parents=True)
        try:
            value = work(aside)
            body = pickle.dumps((value, describe_files(aside, aside)), protocol=5)
            (aside / _RECORD).write_bytes(xxhash.xxh3_128_digest(body) + body)
            self._move_in(aside, key)
        finally:
            shutil.rmtree(aside, ignore_errors=True)
        return value

    def put(self, key: str, value: Any) -> None:
        """Make an entry that has no files, in the place of any that is there."""
        shutil.rmtree(self.folder / key, ignore_errors=True)
        self.make(key, lambda folder: value)

    def keep_only(self, keys: Collection[str]) -> None:
        """Remove all other entries, and what killed workers left."""
        for entry in self.folder.glob("*"):
            if entry.name not in keys:
                shutil.rmtree(entry, ignore_errors=True)

    def _move_in(self, aside: Path, key: str) -> None:
        # Two units with the same rows have one key, and their workers may end together.
        entry = self.folder / key
        if entry.exists() and self.get(key) is None:
            shutil.rmtree(entry, ignore_errors=True)
        try:
            aside.rename(entry)
        except OSError:
            if self.get(key) is None:
                raise


def link(source: Path, target: Path) -> None:
    """Give a file a second name, or a copy where the two places are on different disks."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
