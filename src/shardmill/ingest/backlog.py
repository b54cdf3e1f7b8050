"""Keep a stream for a later pass, in bounded memory."""

import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any, Generic, TypeVar

import pyarrow as pa

from shardmill.base.errors import ShardmillError

HELD_BYTES = 48 << 20

Item = TypeVar("Item")


class Backlog(Generic[Item]):
    """Items that wait in a nameless file in `folder`, to be read in order any number of times."""

    def __init__(self, folder: Path | None = None, items: Iterable[Item] = ()) -> None:
        self._folder, self._starts = folder, [0]
        self._file = TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        try:
            self._file.seek(self._starts[-1])
            _Pickler(self._file, pickle.HIGHEST_PROTOCOL).dump(item)
            self._file.flush()
        except OSError as error:
            raise ShardmillError(
                f"Cannot write a temporary file in {self._folder or gettempdir()}: {error}. Make "
                f"room there for a copy of the input{'' if self._folder else ', or set TMPDIR'}."
            ) from error
        self._starts.append(self._file.tell())

    def __iter__(self) -> Iterator[Item]:
        for start in self._starts[:-1]:
            self._file.seek(start)
            yield pickle.load(self._file)


class _Pickler(pickle.Pickler):
    """Arrow pickles a slice of a batch with all the bytes that it was cut from."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pa.RecordBatch):
            return pa.ipc.read_record_batch, (value.serialize(), value.schema)
        return NotImplemented


def after_all(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[Item]:
    """The same items, but the first only once the last has been made.

    The first `HELD_BYTES` wait in memory, and the rest on disk.
    """
    held, spilled, total = list[Item](), Backlog[Item](), 0
    for item in items:
        (held if total <= HELD_BYTES else spilled).append(item)
        total += size(item)
    yield from held
    yield from spilled
