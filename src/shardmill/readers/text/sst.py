"""The Stanford Sentiment Treebank: a bracketed tree on each line, labelled 0 to 4 at each node."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import xxhash

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import CLASS, LABEL, Source
from shardmill.ingest.splits import NamedSplits
from shardmill.ingest.units import Facts
from shardmill.readers.stretches import Part
from shardmill.readers.text import line_files, planning
from shardmill.readers.text.line_files import TEXT
from shardmill.readers.text_files import Encoded
from shardmill.store.columns import Traits

CLASSES = ("very negative", "negative", "neutral", "positive", "very positive")
BINARY_CLASSES = ("negative", "positive")
MOST_DEPTH = 500
HIDDEN = -1
"""The label of each node in a split without labels."""

# Some of the treebank's words hold a no-break space.
_PART = re.compile(r"\([ \t]*[^() \t]*|\)|[^() \t]+")
_ESCAPE = re.compile(r"-[LR][RSC]B-|\\[/*]")
_PLAIN = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


@dataclass(frozen=True, kw_only=True)
class Options(Encoded, NamedSplits):
    """Sentiment trees, such as `trees/train.txt`. A row's text is the tree's words."""

    binary: bool = False
    """Two classes, negative and positive, without the neutral rows."""
    phrases: bool = False
    """Make a train row of every node of a tree, and not of its root alone. `split`
    keeps the phrases of a tree together."""
    unescape: bool = False
    """Turn the treebank's `-LRB-`, `\\/` and the like back into `(` and `/`."""


def read(path: Path, options: Options) -> Source:
    source = Source((), {"text": Traits(served=True), LABEL: CLASS})
    source.classes = BINARY_CLASSES if options.binary else CLASSES
    if options.phrases:
        source.attributes["split_by"] = "tree"
    files = line_files.data_files(path, source.counts)
    runs = planning.runs_by_split(
        path, files, options, lambda split: partial(_batches, options, split == "train")
    )
    planning.plan(source, path, files, runs, cut=options.encoding)
    return source


def _batches(
    options: Options, train: bool, parts: Sequence[Part], facts: Facts
) -> Iterator[pa.RecordBatch]:
    columns = {"text": TEXT, LABEL: pa.int8()} | ({"tree": pa.int64()} if options.phrases else {})
    rows = _rows(options, options.phrases and train, parts[0], facts.counts)
    return line_files.batches(rows, columns, parts[0])


def _rows(
    options: Options, phrases: bool, part: Part, counts: Counter[str]
) -> Iterator[line_files.Row]:
    for number, (line,) in line_files.parallel([part], options.encoding, counts):
        try:
            words, nodes = parse_tree(line)
        except ValueError as error:
            raise ShardmillError(
                f"{part.path}, line {number}: {error}. A tree looks like (3 (2 Good) (3 fun))."
            ) from None
        tree = xxhash.xxh3_64_intdigest(" ".join(words).encode()) >> 1
        for label, start, stop in nodes if phrases else nodes[:1]:
            if options.binary and label == 2:
                counts["rows dropped: neutral"] += 1
                continue
            text = " ".join(words[start:stop])
            if options.unescape:
                text = _ESCAPE.sub(lambda found: _PLAIN.get(found[0], found[0][1]), text)
            if options.binary and label != HIDDEN:
                label = int(label > 2)
            yield number, len(text), (text, label, tree) if options.phrases else (text, label)


def parse_tree(line: str) -> tuple[list[str], list[list[int]]]:
    """The words, and each node as [label, first word, end of its words], the root first."""
    words: list[str] = []
    nodes: list[list[int]] = []
    within: list[list[int]] = []
    for part in _PART.findall(line):
        if not within and (nodes or part[0] != "("):
            raise ValueError(f"{part[:30]!r} stands outside the tree")
        if part[0] == "(":
            if (label := part[1:].strip()) not in ("-1", "0", "1", "2", "3", "4"):
                raise ValueError(f"a node has the label {label[:30]!r}, and not one from 0 to 4")
            if len(within) == MOST_DEPTH:
                raise ValueError(f"the tree is over {MOST_DEPTH} levels deep")
            nodes.append([int(label), len(words), 0])
            within.append(nodes[-1])
        elif part != ")":
            words.append(part)
        elif within[-1][1] == len(words):
            raise ValueError("a node has no word")
        else:
            within.pop()[2] = len(words)
    if within or not nodes:
        raise ValueError("a bracket is not closed")
    return words, nodes
