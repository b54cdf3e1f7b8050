"""The `.ts` files of the UEA archive, sktime and aeon: a header, then a series on each line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ShardmillError
from shardmill.readers.arrow import record_batch, to_arrow
from shardmill.readers.classes import canonical
from shardmill.readers.source import Source
from shardmill.readers.splits import NamedSplits, by_split, visible_files
from shardmill.readers.tabular.cells import Cells, matches
from shardmill.readers.tabular.features import FEATURE, TIME, Numbers, numeric_source
from shardmill.readers.tabular.files import format_suffix, relative
from shardmill.readers.tabular.lines import blocks
from shardmill.readers.tabular.precision import of_one_type
from shardmill.readers.tabular.times import DateOrder
from shardmill.readers.tabular.ts_header import read_header
from shardmill.readers.tabular.ts_series import series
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
    splits, headers = by_split(path, files, options.splits_from), {}
    for file in [file for file in files if file.stat().st_size] or files:
        with open_text(file, encoding=options.encoding) as stream:
            headers[file] = read_header(stream, relative(file, path))
    # The train file's order of classes, not that of whichever name sorts first.
    ordered = [file for file in (*splits.get("train", []), *files) if file in headers]
    first = headers[ordered[0]]
    for header in headers.values():
        header.check_like(first)
    declared = (canonical(label) for file in ordered for label in headers[file].classes)
    source = Source([], classes=list(dict.fromkeys(declared)) or None)

    def batches() -> Iterator[tuple[str, pa.RecordBatch]]:
        channels, filled = first.channels, set()
        for split, group in splits.items():
            for file in group:
                for lines in (
                    _lines(file, relative(file, path), options.encoding) if file in headers else []
                ):
                    filled.add(file)
                    header = replace(headers[file], channels=channels or headers[file].channels)
                    columns = series(
                        split, lines, header, options.missing, options.dates, source.counts
                    )
                    channels = columns[FEATURE].values.shape[1]
                    yield split, record_batch(columns | lines.sources())
        source.counts["files skipped: no rows"] = len(files) - len(filled)
        if not filled:
            raise ShardmillError(f"{first.file} has no series below @data. Give it its series.")

    rows = of_one_type(batches(), TIME) if first.stamped else batches()
    return numeric_source(source, rows, options, True, first.label == "target")


def _lines(path: Path, file: str, encoding: str) -> Iterator[Cells]:
    """The lines below the header that hold a series."""
    with open_text(path, encoding=encoding) as stream:
        line = read_header(stream, file).lines + 1
        for block in blocks(stream, file):
            text = pc.utf8_trim_whitespace(to_arrow(block.removesuffix("\n").split("\n")))
            places = np.arange(line, line := line + len(text))
            cells = Cells({"line": text}, [file], np.zeros(len(text), np.int32), places, True, ".")
            if len(cells := cells.take(np.flatnonzero(~matches(text, "|[#%].*")))):
                yield cells
