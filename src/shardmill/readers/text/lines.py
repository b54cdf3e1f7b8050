"""Plain text with a row on each line, and parallel files of which each is a column."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.source import CLASS, LABEL, Source
from shardmill.ingest.splits import SPLIT_WORDS, NamedSplits, by_split
from shardmill.ingest.units import Facts
from shardmill.readers.stretches import Part
from shardmill.readers.tables.cells import names_among
from shardmill.readers.tables.lines import MOST_ROW_CHARACTERS
from shardmill.readers.text import line_files, planning
from shardmill.readers.text.line_files import TEXT
from shardmill.readers.text_files import Encoded, open_text
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE, Traits

Files = Annotated[str, Field(min_length=1)]

_NUMBERED = re.compile(r"(?i)sent(ence)?[123]")


@dataclass(frozen=True, kw_only=True)
class Options(Encoded, NamedSplits):
    """Line files. Name a column by a pattern such as `*.de`, or by the last dotted part of its
    files' names: `dev.raw.sent1.txt` is `sent1`."""

    text: Files | Annotated[list[Files] | dict[str, Files], Field(min_length=1)] | None = None
    """The files of text: one column, a list, or a mapping from column names. By default all that
    are not labels, if they have one name or are `sent1`, `sent2` and `sent3`."""
    label: Files | None = None
    """The files of labels. By default those named `label` or `labels`."""
    keep: list[Files] | dict[str, Files] | None = None
    """More files to store, such as one with each row's author."""
    whole: bool = False
    """Make one row of each file, as for a book that is cut into windows."""


def column_name(file: Path) -> str:
    for part in reversed(line_files.bare(file).name.split(".")):
        if words := [word for word in re.split("[_-]", part) if word.lower() not in SPLIT_WORDS]:
            return "_".join(words).encode(errors="replace").decode()
    return "text"


def read(path: Path, options: Options) -> Source:
    source = Source(())
    files = line_files.data_files(path, source.counts)
    labels = _matching(options.label, files, path) if options.label else []
    if not options.label and path.is_dir():
        labels = [file for file in files if column_name(file).lower() in ("label", "labels")]
    others = _columns(options.keep, files, path)
    taken = {*labels, *(file for group in others.values() for file in group)}
    free = [file for file in files if file not in taken]
    texts = _columns(options.text, free, path) or _usual_columns(free, path, options.whole)
    if len(texts) == 1 and not isinstance(options.text, dict):
        texts = {"text": next(iter(texts.values()))}
    columns = texts | ({LABEL: labels} if labels else {}) | others
    clash = {*texts} & {*others} or {*texts, *others} & {LABEL, SOURCE_FILE, SOURCE_LINE}
    if clash:
        raise ShardmillError(
            f"Two columns are named {min(clash)!r}. Name them, as in {{a: '*.de'}}."
        )
    if options.whole and len(columns) > 1:
        raise ShardmillError("`whole` takes one column of text and no labels. Drop it, or them.")
    source.traits = dict.fromkeys(texts, Traits(served=True))
    source.traits |= {LABEL: CLASS} if labels else {}
    used = [file for group in columns.values() for file in group]
    source.counts["files skipped: in no column"] += len({*files} - {*used})
    runs = []
    for split, group in by_split(path, used, options.splits_from).items():
        groups = {name: {*group} & {*found} for name, found in columns.items()}
        if split != "train" and line_files.blank(groups.get(LABEL, ()), options.encoding):
            groups.pop(LABEL, None)
        reading = partial(_batches, list(columns), list(groups), options)
        runs.append(planning.Run(split, reading, _paired(groups, split, path)))
    planning.plan(source, path, used, runs, cut=None if options.whole else options.encoding)
    return source


def _batches(
    columns: list[str], given: list[str], options: Options, parts: Sequence[Part], facts: Facts
) -> Iterator[pa.RecordBatch]:
    """Each of `parts` is one of the columns `given`. The other columns are null."""
    if options.whole:
        runs = _as_one_row(parts[0].path, options.encoding)
    else:
        runs = line_files.side_by_side(parts, options.encoding, facts.counts)
    for numbers, texts in runs:
        found = dict(zip(given, texts, strict=True))
        named = {name: found.get(name) or pa.nulls(len(numbers), TEXT) for name in columns}
        yield line_files.sourced(named, numbers, parts[0])


def _paired(groups: dict[str, set[Path]], split: str, root: Path) -> list[tuple[Path, ...]]:
    """The files that are read side by side, one from each column."""
    if len({len(group) for group in groups.values()}) > 1:
        found = ", ".join(f"{len(group)} for {name!r}" for name, group in groups.items())
        raise ShardmillError(
            f"The files of the {split} split in {root} do not pair up: {found}. Add the "
            "missing one."
        )
    paired = []
    for match in zip(*map(_keyed, groups.values()), strict=True):
        keys, together = zip(*match, strict=True)
        if any(key != keys[0] for key in keys):
            raise ShardmillError(
                f"The names of {' and '.join(map(str, together))} do not pair up. Name the "
                "files of each column alike, as in news.en, news.de, talks.en and talks.de."
            )
        paired.append(together)
    return sorted(paired, key=lambda together: together[0].parts)


def _keyed(files: set[Path]) -> list[tuple[list[str], Path]]:
    """A column's files, in order of the words and numbers that tell each from the others."""
    words = {
        file: Counter(re.findall(r"[^\W\d_]+|\d+", str(line_files.bare(file)))) for file in files
    }
    shared = reduce(and_, words.values()) if files else Counter()
    return sorted((sorted((words[file] - shared).elements()), file) for file in files)


def _as_one_row(file: Path, encoding: str) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
    with open_text(file, encoding=encoding) as stream:
        text = stream.read(MOST_ROW_CHARACTERS + 1)
    if len(text) > MOST_ROW_CHARACTERS:
        raise ShardmillError(
            f"{file} has over {MOST_ROW_CHARACTERS:,} characters, too many for one row. Cut it "
            "into several files."
        )
    if text.strip():
        yield np.ones(1), [pa.array([text], TEXT)]


def _matching(wanted: str, files: list[Path], root: Path) -> list[Path]:
    found = [file for file in files if column_name(file) == wanted]
    if not (found := found or [file for file in files if wanted != "." and file.match(wanted)]):
        names = suggest(wanted, map(column_name, files))
        raise ShardmillError(f"No file in {root} matches {wanted!r}. {names}")
    return found


def _columns(
    option: str | list[str] | dict[str, str] | None, files: list[Path], root: Path
) -> dict[str, list[Path]]:
    if isinstance(option, dict):
        return {name: _matching(wanted, files, root) for name, wanted in option.items()}
    columns: dict[str, list[Path]] = {}
    for wanted in names_among(option):
        found = _matching(wanted, files, root)
        name, *others = {column_name(file) for file in found}
        name = "text" if others else name
        columns[f"{name}{len(columns) + 1}" if name in columns else name] = found
    return columns


def _usual_columns(files: list[Path], root: Path, file_a_row: bool) -> dict[str, list[Path]]:
    names = sorted({column_name(file) for file in files})
    if files and file_a_row:
        return {"text": files}
    # Other numbered files, such as part1 and part2, may as well follow one another.
    if len(names) != 1 and not (names and all(map(_NUMBERED.fullmatch, names))):
        raise ShardmillError(
            f"It is not plain which files in {root} are the text. Set `text` to a list of "
            f"parallel columns ({', '.join(names[:10])}), or to '*.txt' for files that follow "
            "one another."
        )
    return {name: [file for file in files if column_name(file) == name] for name in names}
