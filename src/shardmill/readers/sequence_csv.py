"""Sequences as DL4J has them: a delimited file for each, with a line for each time step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from shardmill.errors import ShardmillError
from shardmill.readers.classes import LabelCensus
from shardmill.readers.source import LABEL, Source
from shardmill.readers.splits import NamedSplits, walk
from shardmill.readers.tabular.cells import Cells, file_names, listed
from shardmill.readers.tabular.features import TIME, Column, Columns, check_label, numeric_source
from shardmill.readers.tabular.folder import Lines, read_folder
from shardmill.readers.tabular.labels import class_labels, count_labels, is_labelled, targets
from shardmill.readers.tabular.patterns import Example, Pattern, examples
from shardmill.readers.tabular.precision import of_one_type
from shardmill.readers.tabular.rows import Rows, with_kept_columns
from shardmill.readers.tabular.side_table import SideTable, rows_for
from shardmill.readers.tabular.typed import as_text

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
        if (
            self.labels is not None
            and not features.keys() & {None, "train"} <= labels.keys() <= features.keys()
        ):
            raise ShardmillError("`features` and `labels` must have patterns for the same splits.")
        return {
            split: (Pattern.of(text), Pattern.of(labels[split]) if labels.get(split) else None)
            for split, text in sorted(features.items(), key=lambda item: item[0] != "train")
        }


def read(path: Path, options: Options) -> Source:
    source = Source([], attributes={"align": options.align or "start"})
    fields = next(iter(options.patterns().values()))[0].fields
    has_facts = options.keep or options.table or set(fields) - {LABEL, "split"}
    batches = with_kept_columns(_rows(path, options, source), None if has_facts else [])
    if options.time is not None:
        batches = of_one_type(batches, TIME)
    return numeric_source(source, batches, options, True, options.targets)


def _rows(path: Path, options: Options, source: Source) -> Iterator[Rows]:
    root, table = path.parent if path.is_file() else path, options.table
    if table and (Path(table.file).is_absolute() or ".." in Path(table.file).parts or root != path):
        raise ShardmillError(f"`table.file` must lie within the input folder. Move it to {root}.")
    found = _examples(path, root, options, source)
    side = rows_for(found, root, table, source.counts) if table else None
    census, done = LabelCensus(), 0
    for rows in read_folder(root, found, options, source):
        span = np.arange(done, done := done + len(rows.cells))
        facts = {
            name: file_names(example.fields.get(name, "") for example in found[span[0] : done])
            for name in found[0].fields
        }
        facts.pop("split", None)
        cells, label = replace(rows.cells, columns=facts), LABEL if LABEL in facts else None
        rows = _with_facts(rows, cells, label, [], options.targets, census)
        if table and side:
            known = [table.key] if table.key in facts else []
            rows = _with_facts(rows, side.take(span), table.label, known, options.targets, census)
        yield rows
    census.number(options.classes)


def _with_facts(
    rows: Rows,
    facts: Cells,
    label: Column | Columns | None,
    known: list[Column],
    regression: bool,
    census: LabelCensus,
) -> Rows:
    """Add what file names or the side table say about each sequence."""
    columns, kept = dict(rows.columns), dict(rows.cells.columns)
    if label is not None and is_labelled(rows.split, facts, label):
        columns[LABEL] = (targets if regression else class_labels)(facts, label)
        if not regression:
            count_labels(census, columns[LABEL], facts, rows.split)
    for name in facts.columns:
        if name not in map(facts.name, listed(label) + known):
            kept[f"{name}_" if name in kept else name] = as_text(facts.columns[name])
    return replace(rows, columns=columns, cells=replace(rows.cells, columns=kept))


def _examples(path: Path, root: Path, options: Options, source: Source) -> list[Example]:
    table = options.table and Path(options.table.file).as_posix()
    names = [path.name]
    if not path.is_file():
        below = ("/".join([*folder, name]) for folder, names in walk(path) for name in names)
        names = [name for name in below if name != table]
    if path.is_file() and options.features == Options.features and options.labels is None:
        return [Example("train", path.name, None, None, {})]
    found: list[Example] = []
    for split, (features, labels) in options.patterns().items():
        lone = "train" if path.is_file() else None
        found += examples(
            root, names, features, labels, options.range, split or lone, options.splits_from
        )
    files = {example.file for example in found}
    if len(files) < len(found):
        raise ShardmillError(f"A file in {root} matches the patterns of two splits. Narrow them.")
    used = files.union(example.label_file for example in found if example.label_file)
    source.counts["files skipped: no pattern matches"] += len(names) - len(used)
    return sorted(found, key=lambda example: example.split != "train")
