"""One array over all shards of a table, as a list of checked blocks."""

import zlib
from bisect import bisect
from collections.abc import Sequence
from functools import cached_property
from math import prod
from time import monotonic
from typing import NamedTuple

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.store.checksums import checksum
from shardmill.store.files import Files
from shardmill.store.manifest import Piece
from shardmill.store.mapped import MappedFile


class Block(NamedTuple):
    """Where a block is stored."""

    files: Files
    piece: Piece
    number: int
    """Within its piece."""
    first: int
    """The number of its first item in the table's array."""
    size: int
    offset: int
    stored_size: int
    checksum: str

    def checked(self, stored: np.ndarray) -> np.ndarray:
        if checksum(stored) != self.checksum:
            raise self.damaged(0, self.stored_size)
        return stored

    def unpacked(self, stored: np.ndarray) -> np.ndarray:
        """Its `size` bytes, from those that are stored."""
        if not self.piece.sizes:
            return stored
        data = _unpack(stored, self.files.manifest.compression, self.size)
        if len(data) < self.size:
            raise self.damaged(0, self.stored_size)
        return data[: self.size]

    def damaged(self, low: int, high: int) -> ShardmillError:
        place = f"the {high - low:,} bytes at {self.offset + low:,}"
        how = f"is damaged: {place} do not match their checksum"
        return self.files.damaged(self.piece.file, how)


class Blocks:
    """Items are numbered through the pieces, and so are blocks."""

    def __init__(
        self, pieces: Sequence[tuple[Files, Piece]], dtype: str, shape: tuple[int, ...]
    ) -> None:
        self.dtype, self.shape = np.dtype(dtype), shape
        self.item_bytes = self.dtype.itemsize * prod(shape)
        self._pieces = pieces
        self.piece_first = np.cumsum([0, *(piece.length for _, piece in pieces)])
        self._piece_edges: list[int] = self.piece_first.tolist()
        self.bytes = self._piece_edges[-1] * self.item_bytes
        self._views: dict[int, tuple[MappedFile, np.ndarray, int]] = {}

    def __len__(self) -> int:
        return len(self.first) - 1

    @cached_property
    def first(self) -> np.ndarray:
        """The first item of each block, then the number of items."""
        return cut_up(self.piece_first, [piece.block for _, piece in self._pieces])

    def holding(self, item: int) -> Block:
        """The block that an item lies in."""
        shard = bisect(self._piece_edges, item) - 1
        files, piece = self._pieces[shard]
        number = (item - self._piece_edges[shard]) // piece.block
        start = number * piece.block
        size = min(piece.block, piece.length - start) * self.item_bytes
        if piece.sizes:
            place = piece.offsets[number], piece.sizes[number]
        else:
            place = piece.offsets[0] + start * self.item_bytes, size
        first = self._piece_edges[shard] + start
        expected = piece.checksums[16 * number : 16 * number + 16]
        return Block(files, piece, number, first, size, *place, expected)

    def item(self, number: int) -> np.ndarray:
        """A copy of one uncompressed item. For so little, a call of a kernel would cost more."""
        block = bisect(self._edges, number) - 1
        if (known := self._views.get(block)) is None:
            found = self.holding(number)
            (file := found.files.map(found.piece.file)).check_unchanged()
            shape = (self._edges[block + 1] - self._edges[block], *self.shape)
            view = np.ndarray(shape, self.dtype, self.load(block, True))
            known = self._views[block] = file, view, self._edges[block]
        file, view, first = known
        if monotonic() >= file.trusted_until:
            file.check_unchanged()
        return view[number - first, ...].copy()

    def load(self, number: int, mapped: bool) -> np.ndarray:
        """A block's bytes, checked: a view of the mapped file, or else a private copy."""
        block = self.holding(int(self.first[number]))
        files, name = block.files, block.piece.file
        if mapped:
            stored = files.map(name).data[block.offset : block.offset + block.stored_size]
        else:
            stored = files.read(name, block.offset, block.stored_size)
        return block.unpacked(block.checked(stored))

    @cached_property
    def _edges(self) -> list[int]:
        return self.first.tolist()


def cut_up(edges: np.ndarray, steps: Sequence[int]) -> np.ndarray:
    """Rising `edges`, with a further one after every so many `steps` between each two."""
    sizes = np.array(steps, np.int64)
    counts = -(-np.diff(edges) // sizes)
    origins = edges[:-1] - (counts.cumsum() - counts) * sizes
    cuts = np.arange(counts.sum()) * sizes.repeat(counts) + origins.repeat(counts)
    return np.append(cuts, edges[-1])


def _unpack(data: np.ndarray, compression: str, size: int) -> np.ndarray:
    """At least the `size` bytes of a block, or fewer if the data does not hold such a block."""
    try:
        if compression == "gzip":
            return np.frombuffer(zlib.decompressobj().decompress(data.data, size), np.uint8)
        from numcodecs import Zstd

        return np.frombuffer(Zstd().decode(data), np.uint8)
    except (zlib.error, RuntimeError, ValueError):
        return data[:0]
