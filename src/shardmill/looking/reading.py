"""Read shards from start to end, one checked block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from shardmill.base.threads import cores, pool
from shardmill.store.blocks import Blocks
from shardmill.store.columns import Ragged, Values
from shardmill.store.files import Files
from shardmill.store.manifest import Piece, Shard

Result = TypeVar("Result")

Row = tuple[str, int]
"""A split, and a number among its stored rows."""

_REQUESTS = 16


@dataclass(frozen=True)
class Stretch:
    """One shard's rows."""

    files: Files
    split: str
    shard: Shard
    start: int
    """The number of its first row in its split."""

    @property
    def place(self) -> slice:
        """Its rows in its split."""
        return slice(self.start, self.start + self.shard.rows)

    def runs(self, name: str) -> Iterator[tuple[slice, Values]]:
        """A column in runs of whole rows, each with its place in the shard."""
        column, row = self.files.manifest.columns[name], 0
        blocks = self._blocks(self.shard.values[name], column.dtype, column.shape)
        if column.kind == "fixed":
            for block in blocks:
                yield slice(row, row := row + len(block)), block
            return
        offsets, held = self.offsets(name), [np.empty((0, *column.shape), column.dtype)]
        reached = 0
        for block in blocks if offsets[-1] else [held[0]]:
            held.append(block)
            reached += len(block)
            if (stop := int(offsets.searchsorted(reached, "right")) - 1) > row:
                items, own = np.concatenate(held), offsets[row : stop + 1] - offsets[row]
                yield slice(row, stop), Ragged(items[: own[-1]], own)
                held, row = [items[own[-1] :]], stop

    def offsets(self, name: str) -> np.ndarray:
        """Those of a ragged column, known to lie within its values."""
        piece, end = self.shard.offsets[name], self.shard.values[name].length
        offsets = np.concatenate(list(self._blocks(piece, "int64", ())))
        if offsets[0] or offsets[-1] != end or (offsets[1:] < offsets[:-1]).any():
            raise self.files.damaged(piece.file, f"has bad offsets for {name!r}")
        return offsets

    def signature(self, names: Iterable[str]) -> str:
        """Equal for two shards only if they have the same values in these columns."""
        shard, columns = self.shard, self.files.manifest.columns
        pieces = [
            (name, columns[name].dtype, columns[name].shape, piece.length, piece.checksums)
            for name in names
            for piece in (shard.values.get(name), shard.offsets.get(name))
            if piece
        ]
        return repr((shard.rows, pieces))

    def _blocks(self, piece: Piece, dtype: str, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        blocks = Blocks([(self.files, piece)], dtype, shape)
        for number, length in enumerate(np.diff(blocks.first).tolist()):
            yield np.ndarray((length, *shape), dtype, blocks.load(number, False))


def stretches(files: Files, split: str) -> list[Stretch]:
    shards = files.manifest.splits.get(split, [])
    starts = np.cumsum([0, *(shard.rows for shard in shards)]).tolist()
    return [Stretch(files, split, *each) for each in zip(shards, starts, strict=False)]


def on_all_cores(
    files: Files, work: Callable[[Any], Result], items: Iterable[Any]
) -> Iterator[Result]:
    """`map(work, items)`, with more threads where they wait for a server."""
    return pool("looking", max(cores(), _REQUESTS * files.remote)).map(work, items)


def items_of(values: Values) -> np.ndarray:
    return values.values if isinstance(values, Ragged) else values
