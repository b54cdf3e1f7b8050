"""The lines of a folder of sequence files as features and labels, many files at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.readers.classes import LabelCensus
from shardmill.readers.source import LABEL, Source
from shardmill.readers.tabular.cells import Cells, file_names, listed, names_among
from shardmill.readers.tabular.features import FEATURE, TIME, Channels, Column
from shardmill.readers.tabular.joined import File, JoinedReader, offsets_of, whole_text
from shardmill.readers.tabular.labels import LabelColumns, count_labels
from shardmill.readers.tabular.layout import Dialect, Needs
from shardmill.readers.tabular.lines import BLOCK
from shardmill.readers.tabular.patterns import Example
from shardmill.readers.tabular.rows import Rows
from shardmill.readers.tabular.step_labels import LabelLines, StepLabels
from shardmill.readers.tabular.steps import one_row_each
from shardmill.readers.tabular.times import times
from shardmill.store.columns import LABEL_FILE, Ragged


@dataclass(frozen=True, kw_only=True)
class Lines(Dialect, LabelLines):
    """What the lines of a sequence's files hold."""

    time: Column | None = None
    """A column of numbers or dates to store as `time`, and not as a feature."""
    skip_empty_rows: bool = False
    """Whether a row such as `,,` is a gap in the file, and not a step with no values."""


class _Pair(NamedTuple):
    features: File
    labels: File


class _Piece(NamedTuple):
    rows: Rows
    labels: list[tuple[pa.Array, Cells]]
    """The labels, with the cells that they came from."""


def read_folder(
    root: Path, examples: Sequence[Example], options: Lines, source: Source
) -> Iterator[Rows]:
    """A row for each example, in order."""
    census, converter = LabelCensus(), None
    for split, pairs in _chunks(root, examples, options.encoding):
        converter = converter or _Converter(options, pairs, source)
        for rows, labels in converter.pieces(split, pairs):
            for part in [] if options.targets else labels:
                count_labels(census, *part, split)
            converter.labels.check_lengths(rows)
            yield rows
    census.number(options.classes)


def _chunks(
    root: Path, examples: Sequence[Example], encoding: str
) -> Iterator[tuple[str, list[_Pair]]]:
    split, pairs, size, folder = examples[0].split, list[_Pair](), 0, f"{root}/"
    for example in examples:
        if size > BLOCK or example.split != split:
            yield split, pairs
            split, pairs, size = example.split, [], 0
        text, paired = whole_text(folder + example.file, encoding), example.label_file or ""
        labels = paired and whole_text(folder + paired, encoding)
        pairs.append(_Pair((example.file, text), (paired, labels)))
        size += len(text) + len(labels) + 100
    yield split, pairs


class _Converter:
    """Learns the columns from the first files, and holds all others to them."""

    def __init__(self, options: Lines, first: list[_Pair], source: Source) -> None:
        self.options, self.source, self.paired = options, source, bool(first[0].labels[0])
        own = [] if self.paired else [options.label_column, options.targets_from]
        wanted = names_among(*own, options.time, options.keep, options.columns, options.ignore)
        empty: Literal["error", "keep"] = "error" if options.missing == "error" else "keep"
        self.reader = JoinedReader(
            options, Needs(wanted, numeric=True), "skip" if options.skip_empty_rows else empty
        )
        cells = next(self.reader.read([first[0].features], Counter()))
        self.labels = StepLabels(options, self.reader, first[:50] if self.paired else [], cells)
        self.channels = Channels.of(cells, options, self._used(cells))
        self.channels.report(source)
        self.train = LabelColumns.of(
            cells, [] if self.paired else listed(self.labels.columns(cells))
        )

    def pieces(self, split: str, pairs: list[_Pair]) -> Iterator[_Piece]:
        """One parse for all files. If that fails, halves find the file with its own layout."""
        counts, pieces, done = Counter[str](), [], 0
        reader = self.reader
        if split != "train":
            reader = replace(reader, needs=replace(reader.needs, optional=self.train.labels))
        try:
            for cells in reader.read([pair.features for pair in pairs], counts):
                if split != "train":
                    cells = self.train.completed(cells)
                files = [pair.labels for pair in pairs[done : done + len(cells.files)]]
                done += len(files)
                pieces.append(self._piece(split, cells, files, counts))
        except ShardmillError:
            if len(pairs) == 1:
                raise
        else:
            self.source.counts.update(counts)
            yield from pieces
            return
        yield from self.pieces(split, pairs[: len(pairs) // 2])
        yield from self.pieces(split, pairs[len(pairs) // 2 :])

    def _used(self, cells: Cells) -> list[Column]:
        own = None if self.paired else self.labels.columns(cells)
        return listed(own) + listed(self.options.time) + listed(self.options.keep)

    def _piece(self, split: str, cells: Cells, files: list[File], counts: Counter[str]) -> _Piece:
        options, offsets = self.options, offsets_of(cells)
        values = self.channels.read(cells, self._used(cells))
        columns: dict[str, Any] = {FEATURE: self.channels.steps(cells, values, offsets, counts)}
        if options.time is not None:
            columns[TIME] = Ragged(times(cells, options.time, options.dates), offsets)
        unpaired = self.paired and not files[0][0]
        if labels := [] if unpaired else self.labels.read(split, cells, files, counts):
            columns[LABEL] = pa.concat_arrays([array for array, _ in labels])
        if self.paired:
            columns[LABEL_FILE] = file_names(name for name, _ in files)
        facts = one_row_each(cells, offsets, listed(options.keep))
        return _Piece(Rows(split, columns, facts, []), labels)
