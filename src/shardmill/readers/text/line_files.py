"""Text files by the line: finding them, reading them side by side, and batching their rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import constrained_batches

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch, to_arrow
from shardmill.ingest.splits import visible_files
from shardmill.readers.stretches import Part
from shardmill.readers.tables import cells
from shardmill.readers.tables.lines import BLOCK, blocks
from shardmill.readers.text_files import COMPRESSED_SUFFIXES, open_text
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE

TEXT, WORDS, NUMBERS = pa.string(), pa.list_(pa.string()), pa.list_(pa.int32())
BLANK_LINES = "lines skipped: blank"

Row = tuple[int, int, Sequence[Any]]
"""The line on which a row starts, about how many characters it has, and its values."""

_NOT_DATA = re.compile(r"(?i:readme|licen[cs]e)(\.|$)|(README|LICEN[CS]E)\b")


def data_files(path: Path, counts: Counter[str]) -> list[Path]:
    """The file `path`, or the files below it but for a README and a licence."""
    found = visible_files(path)
    files = [file for file in found if file == path or not _NOT_DATA.match(file.name)]
    counts["files skipped: README or licence"] += len(found) - len(files)
    if not files:
        raise ShardmillError(f"{path} holds no data file. Check `input`.")
    return files


def bare(file: Path) -> Path:
    """A file's path without a suffix of compression, and without `.txt`."""
    file = file.with_suffix("") if file.suffix.lower() in COMPRESSED_SUFFIXES else file
    return file.with_suffix("") if file.suffix.lower() == ".txt" else file


def lines(file: Path, encoding: str, option: str = "encoding") -> Iterator[str]:
    """A file's lines without their ends. A lone CR ends one only where no LF parts the text."""
    for block in _blocks(Part(file, file.name), encoding, option):
        yield from block.to_pylist()


def blank(files: Iterable[Path], encoding: str) -> bool:
    return not any(line.strip() for file in files for line in lines(file, encoding))


def _blocks(part: Part, encoding: str, option: str = "encoding") -> Iterator[pa.Array]:
    with open_text(part.path, "\n", encoding=encoding, option=option, data=part.data) as stream:
        for number, block in enumerate(blocks(stream, str(part.path))):
            if number == 0:
                text = block.rstrip()
                old_mac = "\n" not in block or ("\r" in text and "\n" not in text)
                old_mac = old_mac and not part.stretch
            if old_mac:
                block = block.replace("\r\n", "\n").replace("\r", "\n")
            found = pc.split_pattern(pa.array([block.removesuffix("\n")], TEXT), "\n").values
            yield pc.ascii_rtrim(found, "\r") if "\r" in block else found


def side_by_side(
    parts: Sequence[Part], encoding: str, counts: Counter[str]
) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
    """Lines' numbers and their texts in each file. A line is blank in all files or in none."""
    files, streams = [part.path for part in parts], [_blocks(part, encoding) for part in parts]
    first = parts[0].stretch.line if parts[0].stretch else 1
    held: list[Any] = [None] * len(files)
    while True:
        held = [rest or next(stream, None) for rest, stream in zip(held, streams, strict=True)]
        if not (size := min(map(len, filter(None, held)), default=0)):
            return
        filled = np.stack(
            [~cells.blank(x[:size]) if x else np.zeros(size, bool) for x in held], axis=1
        )
        if (uneven := filled.any(axis=1) != filled.all(axis=1)).any():
            row = int(uneven.argmax())
            lacking, other = filled[row].argmin(), files[filled[row].argmax()]
            raise ShardmillError(
                f"{files[lacking]}, line {first + row} "
                f"{'is blank' if held[lacking] else 'does not exist'}, and {other} has text "
                "there. Parallel files must match line for line: add what is missing, or remove "
                "the row from all."
            )
        rows = np.flatnonzero(filled[:, 0])
        counts[BLANK_LINES] += size - len(rows)
        if len(rows):
            yield first + rows, [texts.take(to_arrow(rows)) for texts in held]
        held, first = [texts[size:] if texts else None for texts in held], first + size


def parallel(
    parts: Sequence[Part], encoding: str, counts: Counter[str]
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """`side_by_side`, a line at a time."""
    for numbers, columns in side_by_side(parts, encoding, counts):
        texts = zip(*(column.to_pylist() for column in columns), strict=True)
        yield from zip(numbers.tolist(), texts, strict=True)


def sourced(columns: Mapping[str, pa.Array], numbers: Any, part: Part) -> pa.RecordBatch:
    """Rows of one file, with `source_file` and the `numbers` of their lines as `source_line`."""
    name = pa.repeat(pa.scalar(part.name, TEXT), len(numbers))
    places = {SOURCE_FILE: name, SOURCE_LINE: np.asarray(numbers, np.int64)}
    return record_batch({**columns, **places})


def batches(
    rows: Iterable[Row], columns: Mapping[str, pa.DataType], part: Part
) -> Iterator[pa.RecordBatch]:
    """The rows of one file, with `source_file` and `source_line`."""
    for run in constrained_batches(rows, BLOCK, get_len=lambda row: row[1] + 32, strict=False):
        numbers, values = [row[0] for row in run], [row[2] for row in run]
        by_column = zip(columns.items(), zip(*values, strict=True), strict=True)
        made = {name: pa.array(column, kind) for (name, kind), column in by_column}
        yield sourced(made, numbers, part)
