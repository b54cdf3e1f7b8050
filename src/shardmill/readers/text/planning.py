"""Units for the readers of text, which read a file at a time, or a few side by side."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import Source
from shardmill.ingest.splits import NamedSplits, by_split
from shardmill.ingest.units import Batches, Facts
from shardmill.readers.stretches import (
    MOST_RECORD_BYTES,
    Bytes,
    Cuts,
    Part,
    PartsUnit,
    file_units,
    mapped,
    stretches,
)
from shardmill.readers.tables.files import relative

EMPTY_FILES = "files skipped: no rows"

_FILLED = "files with rows"
_HEAD_BYTES = 1 << 20

Read = Callable[[Sequence[Part], Facts], Iterable[pa.RecordBatch]]
"""From files that are read side by side, or just one, to their rows. It goes to `digest`."""


@dataclass(frozen=True)
class Run:
    """Files of one split that are read in one way."""

    split: str
    read: Read
    files: Sequence[Sequence[Path]]
    """Each item is one file, or several that are read side by side."""


def splits(root: Path, files: Sequence[Path], options: NamedSplits) -> dict[str, list[Path]]:
    """The files by split, without those of no bytes, which need not be named for one."""
    return by_split(root, [file for file in files if file.stat().st_size], options.splits_from)


def runs_by_split(
    root: Path, files: Sequence[Path], options: NamedSplits, read: Callable[[str], Read]
) -> list[Run]:
    """Single files, each read in its split's way."""
    groups = splits(root, files, options).items()
    return [Run(split, read(split), [[file] for file in group]) for split, group in groups]


def plan(
    source: Source, root: Path, files: Sequence[Path], runs: Sequence[Run], cut: str | None = None
) -> None:
    """Give `source` the units of `runs`. Those of `files` that give no row are counted.

    Where a line is a row, `cut` is the files' encoding, and a large file is cut into stretches.
    """

    def units(size: int) -> list[PartsUnit]:
        return [unit for run in runs for unit in _units(run, root, size, cut)]

    def settle(planned: list[Any], facts: list[Facts]) -> list[Any]:
        filled = {name for found in facts for name in found.notes.get(_FILLED, ())}
        if not filled:
            raise ShardmillError(
                f"{files[0]} has no rows to keep. Check `input`, or give it its rows."
            )
        source.counts[EMPTY_FILES] += sum(relative(file, root) not in filled for file in files)
        return planned

    source.units, source.settle = units, settle


def _units(run: Run, root: Path, size: int, cut: str | None) -> list[PartsUnit]:
    if all(len(together) == 1 for together in run.files):
        files, settings = [file for (file,) in run.files], (run.split, run.read, False)
        return file_units(_read, root, files, size, settings, partial(_at_line_feeds, cut))
    return [
        PartsUnit(
            _read,
            root,
            [file.relative_to(root).as_posix() for file in together],
            sum(file.stat().st_size for file in together),
            (run.split, run.read, True),
        )
        for together in run.files
    ]


def _read(unit: Any, facts: Facts) -> Batches:
    split, read, together = unit.settings
    parts, filled = list(unit.parts()), facts.notes.setdefault(_FILLED, {})
    for some in [parts] if together else ([part] for part in parts):
        for batch in read(some, facts):
            filled |= dict.fromkeys(part.name for part in some)
            yield split, batch


def _at_line_feeds(encoding: str | None, file: Path, size: int) -> Cuts:
    """A lone carriage return ends a line only in a file that starts with no line feeds."""
    data = mapped(file, encoding) if encoding else None
    if data is None or b"\n" not in data[:_HEAD_BYTES].rstrip():
        return []
    return stretches(data, size, _line_end, count=_count_lines)


def _line_end(data: Bytes, start: int, at: int) -> int | None:
    end = data.find(b"\n", at, at + MOST_RECORD_BYTES) + 1
    return end if 0 < end < len(data) else None


def _count_lines(data: Bytes, start: int, stop: int) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[start:stop] == ord("\n")))
