"""The `.ts` files of the UEA archive, sktime and aeon: a header, then a series on each line."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import to_arrow
from shardmill.ingest.classes import canonical
from shardmill.ingest.holdout import DateOrder
from shardmill.ingest.source import Source
from shardmill.ingest.splits import NamedSplits, by_split, visible_files
from shardmill.ingest.units import Facts
from shardmill.readers.sequences.ts_header import Header, read_header
from shardmill.readers.sequences.ts_series import series
from shardmill.readers.stretches import (
    Cuts,
    Part,
    PartsUnit,
    Stretch,
    file_units,
    mapped,
    stretches,
)
from shardmill.readers.tables.blocks import Blocks
from shardmill.readers.tables.cells import Cells, matches, typed_cells
from shardmill.readers.tables.column_types import FEATURE, Rows, read_in_units, typed_rows
from shardmill.readers.tables.features import Numbers
from shardmill.readers.tables.files import format_suffix, relative
from shardmill.readers.tables.lines import blocks
from shardmill.readers.text_files import Encoded, open_text

_NO_ROWS = "files skipped: no rows"


@dataclass(frozen=True, kw_only=True)
class Options(Encoded, NamedSplits, Numbers):
    """A `.ts` file, or a folder with one for each split."""

    dates: DateOrder | None = None
    """How to read time stamps such as 01/02/2024, where the file does not show it."""


def read(path: Path, options: Options) -> Source:
    files = [x for x in visible_files(path) if x == path or format_suffix(x.name) == ".ts"]
    if not files:
        raise ShardmillError(f"{path} holds no .ts file. Check `input`.")
    written = [file for file in files if file.stat().st_size] or files
    found = by_split(path, written, options.splits_from)
    splits = {split: found[split] for split in sorted(found, key=lambda split: split != "train")}
    headers: dict[Path, Header] = {}
    for file in (file for group in splits.values() for file in group):
        with open_text(file, encoding=options.encoding) as stream:
            headers[file] = read_header(stream, relative(file, path))
    model = next((x for x in headers.values() if x.label), top := next(iter(headers.values())))
    for header in headers.values():
        header.check_like(model)
    source = options.source()
    declared = (label for header in headers.values() for label in header.classes)
    source.classes = list(dict.fromkeys(map(canonical, declared))) or None
    source.counts[_NO_ROWS] = len(files) - len(written)
    parts = ((x, Part(file, headers[file].file)) for x in splits for file in splits[x])
    heads = (rows for split, part in parts for rows in _rows(options, None, split, part, Counter()))
    if (first := next(heads, None)) is None:
        raise ShardmillError(f"{top.file} has no series below @data. Give it its series.")

    def cut(file: Path, unit_size: int) -> Cuts:
        if (data := mapped(file, options.encoding)) is None:
            return []
        lines = Blocks(headers[file].file, data)
        lines.skip_byte_order_mark()
        header = read_header(lines, headers[file].file)
        below = Stretch(header.lines + 1, context=header)
        return stretches(data, unit_size, start=lines.position, first=below)

    def plan(unit_size: int) -> Iterator[PartsUnit]:
        for split, group in splits.items():
            rows = partial(_unit_rows, options, first.made[FEATURE].values.shape[1], split)
            yield from file_units(typed_rows, path, group, unit_size, rows, cut)

    read_in_units(source, first, options.dtype, plan)
    return source


def _unit_rows(
    options: Options, channels: int, split: str, unit: PartsUnit, facts: Facts
) -> Iterator[Rows]:
    for part in unit.parts():
        yield from _rows(options, channels, split, part, facts.counts)


def _rows(
    options: Options, channels: int | None, split: str, part: Part, counts: Counter[str]
) -> Iterator[Rows]:
    with part.text(options.encoding) as stream:
        header = part.stretch.context if part.stretch else read_header(stream, part.name)
        header, found = replace(header, channels=channels or header.channels), bool(part.stretch)
        line = part.stretch.line if part.stretch else header.lines + 1
        for lines in _lines(stream, part.name, line):
            made = series(split, lines, header, options.missing, options.dates, counts)
            found = True
            yield Rows(split, made, lines.select([]))
    counts[_NO_ROWS] += not found


def _lines(stream: TextIO, file: str, line: int) -> Iterator[Cells]:
    """The lines below the header that hold a series."""
    for block in blocks(stream, file):
        text = pc.utf8_trim_whitespace(to_arrow(block.removesuffix("\n").split("\n")))
        cells = typed_cells(pa.table([text], ["line"]), file, line + np.arange(len(text)))
        line += len(text)
        if len(rows := np.flatnonzero(~matches(text, "|[#%].*"))):
            yield replace(cells, decimal=".").take(rows)
