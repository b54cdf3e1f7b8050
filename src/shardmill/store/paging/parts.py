"""Read and check parts of blocks, through the cache where their files have one."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from shardmill.base.sectors import SECTOR, sector_sums
from shardmill.store.blocks import Block
from shardmill.store.files import Files
from shardmill.store.paging.tasks import Task
from shardmill.store.soundness import sums_file

_SUMS_READ = 8192
"""The bytes of sector checksums that come in one request. They stand for 8 MiB."""
_SUMS_KEPT = 2048


class Part(NamedTuple):
    """Whole sectors of a block, from byte `low` up to `high` of its uncompressed bytes."""

    block: Block
    low: int
    high: int

    @classmethod
    def all_of(cls, block: Block) -> "Part":
        return cls(block, 0, block.size)

    @property
    def is_whole(self) -> bool:
        return self.high - self.low == self.block.size

    @property
    def place(self) -> tuple[int, int]:
        """Where it starts and stops in its file. Of a compressed block only the whole has one."""
        start = self.block.offset
        return start + self.low, start + (self.block.stored_size if self.is_whole else self.high)

    @property
    def key(self) -> str:
        """Names its stored bytes by their content."""
        whole = f"{self.block.checksum}-{self.block.stored_size}"
        return whole if self.is_whole else f"{whole}-{self.low}-{self.high}"

    def follows(self, other: "Part") -> bool:
        return self.block.piece is other.block.piece and self.place[0] == other.place[1]


class Reader:
    """It remembers the sector checksums that it has read lately."""

    def __init__(self) -> None:
        self._sums = lru_cache(_SUMS_KEPT)(_sums_task)

    def read(self, parts: Sequence[Part]) -> list[np.ndarray]:
        """Parts of one piece: whole blocks, or less if its sectors have checksums."""
        files = parts[0].block.files
        if not files.remote:
            stored = list(self._stored(parts))
        else:
            found = {n: _within_cached(part) for n, part in enumerate(parts) if not part.is_whole}
            absent = [part for n, part in enumerate(parts) if not found.get(n)]
            keys = [part.key for part in absent]
            rest = iter(files.cache.fetch(keys, lambda at: self._stored([absent[n] for n in at])))
            stored = [hit[0] if (hit := found.get(n)) else next(rest) for n in range(len(parts))]
        return [part.block.unpacked(data) for part, data in zip(parts, stored, strict=True)]

    def cut(self, parts: Sequence[Part]) -> list[np.ndarray]:
        """Any parts of one block. If it is costly to get, it is left in the cache for others."""
        block, spans = parts[0].block, [(part.low, part.high) for part in parts]
        files, whole, packed = block.files, Part.all_of(block), bool(block.piece.sizes)
        key = f"{whole.key}-{block.size}-unpacked" if packed else whole.key
        if (packed or files.remote) and (found := files.cache.get_parts(key, spans)):
            return found
        (data,) = (
            files.cache.fetch([key], lambda _: self.read([whole])) if packed else self.read([whole])
        )
        return [data[low:high].copy() for low, high in spans]

    def _stored(self, parts: Sequence[Part]) -> Iterator[np.ndarray]:
        """The checked bytes of each part. Neighbours come in one request."""
        runs: list[list[Part]] = []
        for part in parts:
            if runs and part.follows(runs[-1][-1]):
                runs[-1].append(part)
            else:
                runs.append([part])
        for run in runs:
            block, start, stop = run[0].block, run[0].place[0], run[-1].place[1]
            data = block.files.read(block.piece.file, start, stop - start)
            for part in run:
                low, high = part.place
                yield self._checked(part, data[low - start : high - start])

    def _checked(self, part: Part, data: np.ndarray) -> np.ndarray:
        block = part.block
        if part.is_whole:
            return block.checked(data)
        # Salted with the manifest's checksum, the stored ones need no check of their own.
        found = sector_sums(data, int(block.checksum, 16)).tobytes()
        if found != self._stored_sums(block, part.low // SECTOR, len(found)):
            self._sums.cache_clear()
            raise block.damaged(part.low, part.high)
        return data

    def _stored_sums(self, block: Block, sector: int, size: int) -> bytes:
        files, piece = block.files, block.piece
        full_size = (block.offset - piece.offsets[0]) // max(block.number, 1)
        start = 8 * (block.number * -(-full_size // SECTOR) + sector)
        name, skip, stretches = sums_file(piece.file), start % _SUMS_READ, []
        start += piece.sums or 0
        for offset in range(start - skip, start + size, _SUMS_READ):
            if not self._sums(files, name, offset).is_sound:
                self._sums.cache_clear()
            stretches.append(self._sums(files, name, offset).result())
        return np.concatenate(stretches)[skip : skip + size].tobytes()


def _sums_task(files: Files, name: str, offset: int) -> Task:
    size = min(_SUMS_READ, files.manifest.files[name].size - offset)
    return Task(partial(files.read, name, offset, size))


def _within_cached(part: Part) -> list[np.ndarray] | None:
    return part.block.files.cache.get_parts(Part.all_of(part.block).key, [(part.low, part.high)])
