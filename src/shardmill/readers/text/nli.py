"""Natural language inference: SNLI, MultiNLI, the GLUE layouts and parallel line files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.classes import canonical, place_of
from shardmill.ingest.source import CLASS, LABEL, Source
from shardmill.ingest.splits import NamedSplits, split_named
from shardmill.ingest.units import Batches, Facts, FileUnit
from shardmill.readers.stretches import Part
from shardmill.readers.tables.cells import NoRowsError, as_text, folded
from shardmill.readers.tables.files import format_suffix, read_cells, relative
from shardmill.readers.tables.layout import Dialect
from shardmill.readers.text import line_files, lines, planning
from shardmill.store.columns import Traits

CLASSES = ("entailment", "neutral", "contradiction")
SENTENCES = ("premise", "hypothesis", "third")

_SPELLINGS = {
    "premise": ("sentence1", "premise", "sentence_1", "question"),
    "hypothesis": ("sentence2", "hypothesis", "sentence_2", "sentence"),
    LABEL: ("gold_label", "label"),
    "genre": ("genre",),
    "pair_id": ("pairid", "pair_id", "uid"),
}
_FORMATS = (".jsonl", ".json", ".parquet", ".tsv", ".csv", ".txt")
"""Of one file in several formats, the first here is read."""
_NOTE = "nli"
_NO_GOLD = ["-", "-1", "hidden"]


@dataclass(frozen=True, kw_only=True)
class Options(Dialect, NamedSplits):
    """Pairs as `premise` and `hypothesis`, with `label`, `genre` and `pair_id` where given."""


def read(path: Path, options: Options) -> Source:
    source = Source((), dict.fromkeys(SENTENCES[:2], Traits(served=True)) | {LABEL: CLASS})
    files = line_files.data_files(path, source.counts)
    parts = {lines.column_name(file) for file in files}
    if {"sent1", "sent2"} <= parts:
        columns = {name: f"sent{n}" for n, name in enumerate(SENTENCES, 1) if f"sent{n}" in parts}
        reading = lines.Options(
            text=columns, encoding=options.encoding, splits_from=options.splits_from
        )
        source = lines.read(path, reading)
    else:
        chosen = files if path.is_file() else _one_of_each(path, files)
        source.counts["files skipped: copies, or not rows"] += len(files) - len(chosen)
        planning.plan(source, path, chosen, _runs(path, chosen, options))
    units, settle = cast(Callable[[int], list[FileUnit]], source.units), source.settle

    def settled(planned: list[Any], facts: list[Facts]) -> Sequence[Any]:
        source.classes = _classes([found.notes[_NOTE] for found in facts])
        return settle(planned, facts)

    source.units = lambda size: [
        replace(u, reader=partial(_labelled, u.reader)) for u in units(size)
    ]
    source.classes, source.settle = CLASSES, settled
    source.dropped_as = "rows dropped: no gold label"
    return source


def _one_of_each(root: Path, files: list[Path]) -> list[Path]:
    """Without a second format of one file, and without GLUE's `original/` and diagnostic set."""
    chosen: dict[Path, Path] = {}
    for suffix in _FORMATS:
        for file in files:
            extra = file.parent == root / "original" or file.name.startswith("diagnostic")
            if format_suffix(file.name) == suffix and not extra:
                chosen.setdefault(file.with_name(file.name.lower().rpartition(suffix)[0]), file)
    if not chosen:
        raise ShardmillError(
            f"{root} holds no JSON Lines or TSV file. Unpack it, or check `input`."
        )
    return sorted(chosen.values())


def _runs(root: Path, files: list[Path], options: Options) -> list[planning.Run]:
    found: dict[tuple[str, Path], dict[str, str]] = {}
    for split, group in planning.splits(root, files, options).items():
        for file in group:
            # GLUE's test files have no labels, and one of them alone is read as `train`.
            labelled = split == "train" and split_named(file.name) != "test"
            with suppress(NoRowsError):
                found[split, file] = _columns(file, relative(file, root), options, labelled)
    stored = [name for name in _SPELLINGS if any(name in columns for columns in found.values())]
    return [
        planning.Run(
            split_of(split, file, root), partial(_table, columns, stored, options), [[file]]
        )
        for (split, file), columns in found.items()
    ]


def _table(
    columns: dict[str, str],
    stored: list[str],
    options: Options,
    parts: Sequence[Part],
    facts: Facts,
) -> Iterator[pa.RecordBatch]:
    (part,), wanted = parts, [*columns.values()]
    for cells in read_cells(part.path, part.name, options, wanted, facts.counts, only=True):
        made = {name: pa.repeat("-" if name == LABEL else "", len(cells)) for name in stored}
        for name, spelling in columns.items():
            values = as_text(cells[spelling])
            if values.null_count and name in SENTENCES:
                place = cells.place(values.is_null().index(True).as_py())
                raise ShardmillError(f"{place} has no {spelling!r}. Fill it in.")
            made[name] = values.fill_null("")
        yield record_batch(made | cells.sources())


def split_of(split: str, file: Path, root: Path) -> str:
    """MultiNLI has two validation and two test splits. A lone file is `train`."""
    return split if file == root else split + matching(file.name)


def matching(name: str) -> str:
    """What MultiNLI's file of this name adds to the name of its split."""
    return next((end for end in ("_matched", "_mismatched") if end in name.replace("-", "_")), "")


def _columns(file: Path, name: str, dialect: Dialect, labelled: bool) -> dict[str, str]:
    """The file's own name for each of our columns that it has."""
    header = next(read_cells(file, name, dialect, [], Counter())).columns
    names = {folded(column).replace(" ", "_"): column for column in header}
    columns = {
        column: names[found[0]]
        for column, spellings in _SPELLINGS.items()
        if (found := [spelling for spelling in spellings if spelling in names])
    }
    for column in (*SENTENCES[:2], LABEL) if labelled else SENTENCES[:2]:
        if column not in columns:
            raise ShardmillError(
                f"{file}, line 1 has no column {' or '.join(_SPELLINGS[column][:2])}; it has "
                f"{', '.join([*names.values()][:15])}. Correct the header, or use `reader: table`."
            )
    return columns


@dataclass
class _Found:
    """The labels of a unit, by split."""

    labels: dict[str, set[Any]] = field(default_factory=dict)
    blanks: dict[str, str] = field(default_factory=dict)
    """The place of the first blank one."""


def _labelled(read: Callable[[FileUnit, Facts], Batches], unit: FileUnit, facts: Facts) -> Batches:
    """Make `-` and its like null, and spell the usual classes in one way."""
    found = facts.notes[_NOTE] = _Found()
    for split, batch in read(unit, facts):
        if LABEL in batch.schema.names:
            plain = pc.utf8_lower(pc.utf8_trim_whitespace(batch[LABEL].fill_null("")))
            if (row := plain.index("").as_py()) >= 0:
                found.blanks.setdefault(split, place_of(batch, row, split, 0))
            labels = pc.if_else(pc.is_in(plain, pa.array(CLASSES)), plain, batch[LABEL])
            labels = pc.if_else(pc.is_in(plain, pa.array([*_NO_GOLD, ""])), None, labels)
            batch = batch.set_column(batch.schema.get_field_index(LABEL), LABEL, labels)
            distinct = labels.drop_null().unique().to_pylist()
            found.labels.setdefault(split, set()).update(map(canonical, distinct))
        yield split, batch


def _classes(units: list[_Found]) -> Sequence[str] | None:
    """The usual classes in their usual order, if the labels are those.

    A blank does not mark a row as having no gold label: among labels, it is an error.
    """
    labelled = {"train"} | {split for u in units for split, labels in u.labels.items() if labels}
    for split, place in (blank for unit in units for blank in unit.blanks.items()):
        if split in labelled:
            raise ShardmillError(f"{place} has no label. Give it one, or `-` for none.")
    seen = {label for unit in units for labels in unit.labels.values() for label in labels}
    return CLASSES if seen & set(CLASSES[1:]) or seen in ({CLASSES[0]}, {0, 1, 2}) else None
