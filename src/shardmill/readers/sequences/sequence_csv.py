"""Sequences as DL4J has them: a delimited file for each, with a line for each time step."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from shardmill.base.errors import ShardmillError
from shardmill.ingest.classes import LabelCensus
from shardmill.ingest.source import LABEL, Source
from shardmill.ingest.splits import NamedSplits, walk
from shardmill.ingest.units import Facts, groups
from shardmill.readers.sequences.folder import Folder, Lines, Pair
from shardmill.readers.sequences.joined import whole_text
from shardmill.readers.sequences.patterns import Example, Pattern, examples
from shardmill.readers.sequences.side_table import SideTable, rows_for
from shardmill.readers.sequences.steps import SequenceLabels
from shardmill.readers.stretches import PartsUnit
from shardmill.readers.tables.cells import Cells, as_text, file_names, listed
from shardmill.readers.tables.column_types import Rows, read_in_units, typed_rows
from shardmill.readers.tables.labels import check_label
from shardmill.readers.tables.lines import BLOCK

_CENSUS = "labels at their lines"
_FIRST_FILES = 50
# A unit costs as much as some hundreds of small files, so these groups are larger than others.
_GROUPS_IN_UNIT, _MOST_FILES = 8, 4096

Patterns = str | Annotated[dict[str, str], Field(min_length=1)]
Range = tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]]


@dataclass(frozen=True, kw_only=True)
class Options(Lines, NamedSplits):
    """A folder with a file for each sequence."""

    features: Patterns = "*.csv"
    """The files, or those of each split: a glob that may hold `%d`, `%07d` and `{name}`."""
    labels: Patterns | None = None
    """The label files that pair with them, as a pattern with the same wildcards."""
    range: Range | None = None
    """The first and the last number for `%d`. Every number between them must have its file."""
    table: SideTable | None = None
    """A table in the input with a label or other facts for each file or subject."""

    def __post_init__(self) -> None:
        pairs = self.patterns().values()
        features = next(iter(pairs))[0]
        if any({*other.fields, LABEL} != {*features.fields, LABEL} for other, _ in pairs):
            raise ShardmillError("The patterns of all splits must have the same {names}.")
        if self.range and (self.range[0] > self.range[1] or not all(x.numbered for x, _ in pairs)):
            raise ShardmillError("`range` is [first, last], and needs a `%d` in `features`.")
        if self.label_column is not None and self.targets_from is not None:
            raise ShardmillError("Set `label_column` or `targets_from`, not both.")
        in_lines = any(x is not None for x in (self.labels, self.label_column, self.targets_from))
        in_table = self.table.label if self.table else None
        if (given := in_lines + (LABEL in features.fields) + (in_table is not None)) > 1:
            raise ShardmillError(
                "Labels come from one place: the files' lines, `{label}` in `features`, or "
                "`table.label`. Drop the others."
            )
        label = (in_table or self.label_column or LABEL) if given else None
        check_label(label, self.targets, "`labels`, `label_column` or `table.label`")

    def patterns(self) -> dict[str | None, tuple[Pattern, Pattern | None]]:
        """The patterns of features and labels by split. Under None, file names tell the split."""
        features, labels = (
            dict[str | None, str](x.items() if isinstance(x, dict) else [(None, x or "")])
            for x in (self.features, self.labels)
        )
        needed = features.keys() & {None, "train"}
        if self.labels is not None and not needed <= labels.keys() <= features.keys():
            raise ShardmillError("`features` and `labels` must have patterns for the same splits.")
        return {
            split: (Pattern.of(text), Pattern.of(labels[split]) if labels.get(split) else None)
            for split, text in sorted(features.items(), key=lambda item: item[0] != "train")
        }


def read(path: Path, options: Options) -> Source:
    source = options.source(align=options.align or "start")
    root, table = path.parent if path.is_file() else path, options.table
    if table and (Path(table.file).is_absolute() or ".." in Path(table.file).parts or root != path):
        raise ShardmillError(f"`table.file` must lie within the input folder. Move it to {root}.")
    found = _examples(path, root, options, source)
    side = rows_for(found, root, table, source.counts) if table else None
    files = [(x.file, x.label_file) if x.label_file else (x.file,) for x in found]
    size, inside = os.path.getsize, f"{root}/"  # A `Path` for each file costs as much as its parse.
    sizes = [sum([size(inside + name) for name in names]) for names in files]

    def unit(start: int, stop: int) -> PartsUnit:
        names = [name for names in files[start:stop] for name in names]
        return PartsUnit(typed_rows, root, names, sum(sizes[start:stop]))

    def group(start: int, stop: int) -> _Group:
        some, rows = found[start:stop], side.take(np.arange(start, stop)) if side else None
        fields = {x: [y.fields.get(x, "") for y in some] for x in found[0].fields if x != "split"}
        return _Group(options, folder, some[0].split, bool(some[0].label_file), fields, rows)

    def plan(unit_size: int) -> Iterator[PartsUnit]:
        for _, run_of in groupby(range(len(found)), lambda at: (found[at].split, len(files[at]))):
            alike = list(run_of)
            start, count = alike[0], len(alike)
            names = [example.file for example in found[start : start + count]]
            shares = np.array(sizes[start : start + count]) * (_GROUPS_IN_UNIT / unit_size)
            for run in groups(names, shares, _MOST_FILES):
                span = start + run.start, start + run.stop
                yield replace(unit(*span), settings=group(*span))

    def check(facts: Sequence[Facts]) -> None:
        census = LabelCensus()
        for noted in facts:
            census.extend(noted.notes[_CENSUS])
        census.number(options.classes, options.label_map)

    alike = sum(example.split == found[0].split for example in found[:_FIRST_FILES])
    few = min(alike, 1 + int(np.cumsum(sizes[:alike]).searchsorted(BLOCK)))
    top = unit(0, few)
    folder = Folder(list(_pairs(top, len(files[0]) > 1, options.encoding)), options, source)
    read_in_units(source, next(group(0, few)(top, Facts())), options.dtype, plan, check)
    return source


@dataclass(frozen=True)
class _Group:
    """How to read the sequences of one unit."""

    options: Options
    folder: Folder
    split: str
    paired: bool
    """Whether each file of features is followed by one of labels."""
    fields: dict[str, list[str]]
    """What the sequences' paths say."""
    side: Cells | None
    """Their rows of the side table."""

    @property
    def fingerprint(self) -> object:
        """Where those rows lie in the side table is only for messages."""
        side = self.side and (
            {name: (str(x.type), x.to_pylist()) for name, x in self.side.columns.items()},
            (self.side.typed, self.side.decimal, self.side.likely_decimal),
        )
        return self.folder, self.split, self.paired, self.fields, side

    def __call__(self, unit: PartsUnit, facts: Facts) -> Iterator[Rows]:
        options, table, done = self.options, self.options.table, 0
        labels = SequenceLabels(options, options.label_per, options.targets)
        facts.notes[_CENSUS] = labels.census
        pairs = _pairs(unit, self.paired, options.encoding)
        for split, made, cells in self.folder.read(self.split, pairs, labels, facts.counts):
            some = slice(done, done := done + len(cells))
            named = {name: file_names(values[some]) for name, values in self.fields.items()}
            if LABEL in named:
                in_paths = replace(cells, columns={LABEL: named.pop(LABEL)})
                made[LABEL] = labels.of_rows(split, in_paths, LABEL)
            others = list(named.items())
            if table and self.side:
                rows = self.side.take(np.arange(some.start, some.stop))
                made.setdefault(LABEL, labels.of_rows(split, rows, table.label))
                key = table.key if table.key in self.fields else None
                others += rows.without(listed(table.label, key)).columns.items()
            kept = dict(cells.columns)
            for name, array in others:
                kept[f"{name}_" if name in kept else name] = as_text(array)
            yield Rows(split, made, replace(cells, columns=kept))


def _pairs(unit: PartsUnit, paired: bool, encoding: str) -> Iterator[Pair]:
    found = zip(unit.files, unit.paths, unit.loaded(), strict=True)
    files = ((name, whole_text(path, encoding, data)) for name, path, data in found)
    return (Pair(file, next(files) if paired else ("", "")) for file in files)


def _examples(path: Path, root: Path, options: Options, source: Source) -> list[Example]:
    names, lone = [path.name], "train" if path.is_file() else None
    if lone and options.features == Options.features and options.labels is None:
        return [Example(lone, path.name, None, None, {})]
    if not lone:
        table = options.table and Path(options.table.file).as_posix()
        below = ("/".join([*folder, name]) for folder, names in walk(path) for name in names)
        names = [name for name in below if name != table]
    found: list[Example] = []
    for split, patterns in options.patterns().items():
        found += examples(root, names, patterns, options.range, split or lone, options.splits_from)
    files = {example.file for example in found}
    if len(files) < len(found):
        raise ShardmillError(f"A file in {root} matches the patterns of two splits. Narrow them.")
    used = files.union(example.label_file for example in found if example.label_file)
    source.counts["files skipped: no pattern matches"] += len(names) - len(used)
    return sorted(found, key=lambda example: (example.split != "train", example.split))
