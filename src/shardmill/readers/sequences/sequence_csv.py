"""Sequences as DL4J has them: a delimited file for each, with a line for each time step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import LABEL, Source
from shardmill.ingest.splits import NamedSplits, walk
from shardmill.readers.sequences.folder import Lines, read_folder
from shardmill.readers.sequences.patterns import Example, Pattern, examples
from shardmill.readers.sequences.side_table import SideTable, rows_for
from shardmill.readers.sequences.steps import SequenceLabels
from shardmill.readers.tables.cells import as_text, file_names, listed
from shardmill.readers.tables.column_types import Rows, stored
from shardmill.readers.tables.labels import check_label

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
    source.batches = stored(_rows(path, options, source), source, options.dtype)
    return source


def _rows(path: Path, options: Options, source: Source) -> Iterator[Rows]:
    root, table = path.parent if path.is_file() else path, options.table
    if table and (Path(table.file).is_absolute() or ".." in Path(table.file).parts or root != path):
        raise ShardmillError(f"`table.file` must lie within the input folder. Move it to {root}.")
    found = _examples(path, root, options, source)
    side = rows_for(found, root, table, source.counts) if table else None
    labels, done = SequenceLabels(options, options.label_per, options.targets, source), 0
    fields = [name for name in found[0].fields if name != "split"]
    for split, made, cells in read_folder(root, found, options, labels, source):
        some = found[done : done + len(cells)]
        facts = [(name, file_names(x.fields.get(name, "") for x in some)) for name in fields]
        if LABEL in fields:
            named = replace(cells, columns=dict([facts.pop(fields.index(LABEL))]))
            made[LABEL] = labels.of_rows(split, named, LABEL)
        if table and side:
            rows = side.take(done + np.arange(len(cells)))
            made.setdefault(LABEL, labels.of_rows(split, rows, table.label))
            rows = rows.without(listed(table.label, table.key if table.key in fields else None))
            facts += rows.columns.items()
        kept = dict(cells.columns)
        for name, array in facts:
            kept[f"{name}_" if name in kept else name] = as_text(array)
        done += len(cells)
        yield Rows(split, made, replace(cells, columns=kept))
    labels.check_classes()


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
