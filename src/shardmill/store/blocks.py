"""One array over all shards of a table, as a list of checked blocks."""

import zlib
from bisect import bisect
from collections.abc import Sequence
from math import prod
from time import monotonic

import numpy as np

from shardmill.store.checksums import checksum
from shardmill.store.files import Files
from shardmill.store.manifest import Piece
from shardmill.store.mapped import MappedFile


class Blocks:
    """Items are numbered through the pieces, and so are blocks."""

    def __init__(
        self, pieces: Sequence[tuple[Files, Piece]], dtype: str, shape: tuple[int, ...]
    ) -> None:
        self.dtype, self.shape = np.dtype(dtype), shape
        self.item_bytes = self.dtype.itemsize * prod(shape)
        self._pieces = pieces
        self.piece_first = np.cumsum([0, *(piece.length for _, piece in pieces)])
        starts = [
            np.arange(first, first + piece.length, piece.block)
            for first, (_, piece) in zip(self.piece_first, pieces, strict=False)
        ]
        self.first = np.concatenate([*starts, self.piece_first[-1:]])
        self._piece_of = np.repeat(np.arange(len(pieces)), [len(start) for start in starts])
        self._edges: list[int] = self.first.tolist()
        self._views: dict[int, tuple[MappedFile, np.ndarray, int]] = {}

    def __len__(self) -> int:
        return len(self._piece_of)

    def item(self, number: int) -> np.ndarray:
        """A copy of one uncompressed item. For so little, a call of a kernel would cost more."""
        block = bisect(self._edges, number) - 1
        if (known := self._views.get(block)) is None:
            files, piece = self._pieces[self._piece_of[block]]
            (file := files.map(piece.file)).check_unchanged()
            shape = (self._edges[block + 1] - self._edges[block], *self.shape)
            view = np.ndarray(shape, self.dtype, self.load(block, True))
            known = self._views[block] = file, view, self._edges[block]
        file, view, first = known
        if monotonic() >= file.trusted_until:
            file.check_unchanged()
        return view[number - first, ...].copy()

    def load(self, block: int, mapped: bool) -> np.ndarray:
        """A block's bytes, checked: a view of the mapped file, or else a private copy."""
        shard = self._piece_of[block]
        files, piece = self._pieces[shard]
        item = int(self.first[block] - self.piece_first[shard])
        number = item // piece.block
        size = min(piece.block, piece.length - item) * self.item_bytes
        if piece.sizes:
            offset, stored_size = piece.offsets[number], piece.sizes[number]
        else:
            offset, stored_size = piece.offsets[0] + item * self.item_bytes, size
        if mapped:
            data = files.map(piece.file).data[offset : offset + stored_size]
        else:
            data = files.read(piece.file, offset, stored_size)
        if checksum(data) == piece.checksums[16 * number : 16 * number + 16]:
            if piece.sizes:
                data = _unpack(data, files.manifest.compression, piece.block * self.item_bytes)
            if len(data) >= size:
                return data
        how = f"is damaged: the {stored_size:,} bytes at {offset:,} do not match their checksum"
        raise files.damaged(piece.file, how)


def _unpack(data: np.ndarray, compression: str, size: int) -> np.ndarray:
    """The `size` bytes of a block, or fewer if the data does not hold such a block."""
    try:
        if compression == "gzip":
            return np.frombuffer(zlib.decompressobj().decompress(data.data, size), np.uint8)
        from numcodecs import Zstd

        return np.frombuffer(Zstd().decode(data), np.uint8)
    except (zlib.error, RuntimeError, ValueError):
        return data[:0]
