"""The `.ts` files of the UEA archive, sktime and aeon: a header, then a series on each line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import to_arrow
from shardmill.ingest.classes import canonical
from shardmill.ingest.source import Source
from shardmill.ingest.splits import NamedSplits, by_split, visible_files
from shardmill.readers.sequences.times import DateOrder
from shardmill.readers.sequences.ts_header import Header, read_header
from shardmill.readers.sequences.ts_series import series
from shardmill.readers.tables.cells import Cells, matches, typed_cells
from shardmill.readers.tables.column_types import FEATURE, Rows, stored
from shardmill.readers.tables.features import Numbers
from shardmill.readers.tables.files import format_suffix, relative
from shardmill.readers.tables.lines import blocks
from shardmill.readers.text_files import Encoded, open_text


@dataclass(frozen=True, kw_only=True)
class Options(Encoded, NamedSplits, Numbers):
    """A `.ts` file, or a folder with one for each split."""

    dates: DateOrder | None = None
    """How to read time stamps such as 01/02/2024, where the file does not show it."""


def read(path: Path, options: Options) -> Source:
    files = [x for x in visible_files(path) if x == path or format_suffix(x.name) == ".ts"]
    if not files:
        raise ShardmillError(f"{path} holds no .ts file. Check `input`.")
    source = options.source()
    source.batches = stored(_rows(path, files, options, source), source, options.dtype)
    return source


def _rows(path: Path, files: list[Path], options: Options, source: Source) -> Iterator[Rows]:
    written = [file for file in files if file.stat().st_size] or files
    headers, classes, filled, channels = list[Header](), list[str](), set(), None
    for split, group in by_split(path, written, options.splits_from).items():
        for file in group:
            with open_text(file, encoding=options.encoding) as stream:
                headers.append(header := read_header(stream, relative(file, path)))
                header.check_like(next((x for x in headers if x.label), headers[0]))
                for lines in _lines(stream, header):
                    header = replace(header, channels=channels or header.channels)
                    made = series(
                        split, lines, header, options.missing, options.dates, source.counts
                    )
                    channels = made[FEATURE].values.shape[1]
                    filled.add(file)
                    yield Rows(split, made, lines.select([]))
        # The order of classes is train's, and not that of whichever name sorts first.
        declared = [label for header in headers[-len(group) :] for label in header.classes]
        classes = declared + classes if split == "train" else classes + declared
    if not filled:
        raise ShardmillError(f"{headers[0].file} has no series below @data. Give it its series.")
    source.classes = list(dict.fromkeys(map(canonical, classes))) or None
    source.counts["files skipped: no rows"] = len(files) - len(filled)


def _lines(stream: TextIO, header: Header) -> Iterator[Cells]:
    """The lines below the header that hold a series."""
    line = header.lines + 1
    for block in blocks(stream, header.file):
        text = pc.utf8_trim_whitespace(to_arrow(block.removesuffix("\n").split("\n")))
        cells = typed_cells(pa.table([text], ["line"]), header.file, line + np.arange(len(text)))
        line += len(text)
        if len(rows := np.flatnonzero(~matches(text, "|[#%].*"))):
            yield replace(cells, decimal=".").take(rows)
