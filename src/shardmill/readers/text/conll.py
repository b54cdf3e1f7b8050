"""CoNLL files: a word and its tags on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import CLASS, LABEL, Source
from shardmill.ingest.splits import NamedSplits
from shardmill.ingest.units import Facts
from shardmill.readers.stretches import Part
from shardmill.readers.tables.files import format_suffix
from shardmill.readers.text import line_files, planning
from shardmill.readers.text.line_files import WORDS
from shardmill.readers.text_files import Encoded

MOST_WORDS = 1_000_000

Splitter = Callable[[str], list[str]]

_COMMENT = re.compile(r"# ?(?:[\w.:-]+ =(?: .*)?|(?:newdoc|newpar)(?: .*)?|id \S+\s+domain=.*)")
_HEADER = re.compile(r"(?i) *(word|token|form)s? +(\w+_)?(tag|label|ner|u?pos)s? *")


@dataclass(frozen=True, kw_only=True)
class Options(Encoded, NamedSplits):
    """Columns parted by tabs or by spaces, numbered from 0; -1 is the last."""

    word_column: int | None = None
    """By default the first, or in a `.conllu` file the second."""
    label_column: int | None = None
    """By default the last, or in a `.conllu` file the universal part of speech."""


@dataclass(frozen=True)
class _Layout:
    """A file's columns, as its first rows show them."""

    line: int
    """The line that sets the separator and the number of columns."""
    split: Splitter
    width: int
    rows: list[list[str]]

    def column(self, number: int) -> list[str]:
        return [row[number] for row in self.rows if -len(row) <= number < len(row)]


def read(path: Path, options: Options) -> Source:
    source = Source((), {LABEL: CLASS})
    files = line_files.data_files(path, source.counts)
    train_files = planning.splits(path, files, options).get("train", [])
    train = next(filter(None, (_layout(file, options.encoding) for file in train_files)), None)

    def reading(split: str) -> planning.Read:
        return partial(_batches, options, split, None if split == "train" else train)

    runs = planning.runs_by_split(path, files, options, reading)
    planning.plan(source, path, files, runs)
    return source


def _batches(
    options: Options, split: str, train: _Layout | None, parts: Sequence[Part], facts: Facts
) -> Iterator[pa.RecordBatch]:
    file = parts[0].path
    if layout := _layout(file, options.encoding):
        model = None if split == "train" else train or layout
        rows = _sentences(file, layout, model, options, facts.counts)
        yield from line_files.batches(rows, {"words": WORDS, LABEL: WORDS}, parts[0])


def _sentences(
    file: Path, layout: _Layout, train: _Layout | None, options: Options, counts: Counter[str]
) -> Iterator[line_files.Row]:
    """A file of another split than train is compared with `train`, and may lack its labels."""
    universal, width = format_suffix(file.name) == ".conllu", layout.width
    word = int(universal) if options.word_column is None else options.word_column
    tag = (3 if universal else -1) if options.label_column is None else options.label_column
    tagged = not (train and _lacks_tags(layout, train, tag))
    if train and not tagged and word < 0:
        word += train.width
    tag_fits = -width <= tag < width and (word - tag) % width != 0
    if not -width <= word < width or (tagged and not tag_fits):
        raise ShardmillError(
            f"{file}, line {layout.line} has {width} column(s), so column {word} cannot be the "
            f"word and column {tag} its label. Part the columns by tabs or spaces, and check "
            "`word_column` and `label_column`."
        )
    # With no tags, a header is known by train's. CoNLL-U hides a tag as `_`.
    sample = (train if train and not tagged else layout).column(tag) or [""]
    hidden = not tagged or (train is not None and set(sample[1:] or sample) == {"_"})
    words: list[str] = []
    tags: list[str] = []
    first = size = 0
    for number, line in enumerate(chain(line_files.lines(file, options.encoding), [""]), 1):
        if not line.strip() or line.startswith("-DOCSTART-"):
            counts["lines skipped: -DOCSTART-"] += line.startswith("-")
            if words:
                yield first, size, (words, None if hidden and {*tags} == {"_"} else tags)
                words, tags, size = [], [], 0
            continue
        fields = layout.split(line)
        # Tweets have words that start with `#`, so a comment is known by more than that.
        if line[0] == "#" and (universal or (not words and _is_comment(line, len(fields), width))):
            counts["lines skipped: comments"] += 1
            continue
        if len(fields) != width or not fields[word] or (tagged and not fields[tag].strip()):
            raise ShardmillError(
                f"{file}, line {number} does not have a word{' and a label' if tagged else ''} "
                f"in {width} columns, as line {layout.line} has: {line[:60]!r}. Correct the line."
            )
        if number == layout.line and _HEADER.fullmatch(f"{fields[word]} {sample[0]}"):
            counts["lines skipped: header"] += 1
            continue
        if universal and not fields[0].isdigit():
            counts["lines skipped: word ranges and empty nodes"] += 1
            continue
        if len(words) == MOST_WORDS:
            raise ShardmillError(
                f"{file}, line {first} starts a sentence of over {MOST_WORDS:,} words. Put a "
                "blank line after each sentence."
            )
        first, size = first if words else number, size + len(line)
        words.append(fields[word].strip(" "))
        tags.append(fields[tag] if tagged else "_")


def _lacks_tags(layout: _Layout, train: _Layout, tag: int) -> bool:
    """Whether a file ends before the column of labels.

    A last column may be train's labels or its column of that number. Its values tell which.
    """
    if layout.width == 1 or tag >= layout.width:
        return True
    if tag >= 0 or layout.width >= train.width or layout.width < -tag:
        return False
    labels, others = set(train.column(tag)), set(train.column(layout.width + tag))
    values = layout.column(tag)
    return sum(value in others for value in values) > sum(value in labels for value in values)


def _layout(file: Path, encoding: str) -> _Layout | None:
    lines = enumerate(line_files.lines(file, encoding), 1)
    rows = (row for row in lines if row[1].strip() and not row[1].startswith("-DOCSTART-"))
    top = list(islice(rows, 1000))
    if not (top := [row for row in top if row[1][0] != "#"] or top[-1:]):
        return None
    # A title has no tab, and must not pass for a word and its label.
    number, line = max(top[:5], key=lambda row: "\t" in row[1].strip())
    split: Splitter = _at_tabs if "\t" in line.strip() else _at_spaces
    if all(len(field) > 2 and field[0] == field[-1] == '"' for field in split(line)):
        split = partial(_unquoted, split)
    return _Layout(number, split, len(split(line)), [split(text) for n, text in top if n >= number])


def _is_comment(line: str, fields: int, width: int) -> bool:
    if _COMMENT.fullmatch(line):
        return True
    # A word like #this, whose label is missing or follows the wrong separator, is an error.
    return fields != width and (line[:2] in ("#", "# ") or len(line.split()) > width)


def _at_tabs(line: str) -> list[str]:
    return line.rstrip(" \t").split("\t")


def _at_spaces(line: str) -> list[str]:
    return [field for field in line.replace("\t", " ").split(" ") if field]


def _unquoted(split: Splitter, line: str) -> list[str]:
    """For a file that has every field in quotes."""
    return [field.removeprefix('"').removesuffix('"').replace('""', '"') for field in split(line)]
