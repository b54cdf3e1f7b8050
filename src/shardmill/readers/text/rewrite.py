"""Dialogue rewrite tags, in the format of Hierarchical Context Tagging and of RaST."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
from pydantic import Field

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.source import Source
from shardmill.ingest.splits import NamedSplits
from shardmill.ingest.units import Facts
from shardmill.readers.stretches import Part
from shardmill.readers.tables.cells import names_among
from shardmill.readers.text import line_files, planning
from shardmill.readers.text.line_files import NUMBERS, TEXT, WORDS
from shardmill.readers.text_files import Encoded
from shardmill.store.columns import Traits

ACTIONS = ("KEEP", "DELETE")

TAG_COLUMNS = {
    "action": pa.list_(pa.int8()),
    **dict.fromkeys(["rule", "span_count", "span_start", "span_end"], NUMBERS),
}
_SENTENCES = re.compile(r"sentences(.*)\.txt(\.\w+)?", re.DOTALL | re.IGNORECASE)
_NUMBER = r"(?:-1|[0-9]{1,9})"
_TAG = re.compile(
    rf"([^|]*)\|({_NUMBER}(?:,{_NUMBER})*)#({_NUMBER}(?:,{_NUMBER})*)(?:\|({_NUMBER}))?"
)


@dataclass(frozen=True, kw_only=True)
class Options(Encoded, NamedSplits):
    """Folders `train/`, `dev/` and `test/` with `sentences{SUFFIX}.txt` and `tags{SUFFIX}.txt`."""

    suffix: str | Annotated[list[str], Field(min_length=1)] = ""
    """The domain to read, such as `_calling`, or several. It is stored as the column `domain`."""
    rules: str | None = None
    """The name of the file of rule templates in the input. By default `rules.txt`, if any."""


def read(path: Path, options: Options) -> Source:
    if path.is_file():
        raise ShardmillError(f"{path} is one file. Give the folder, so that its tags are tracked.")
    source = Source((), {"reference": Traits(served=True)}, encoded=True)
    files, wanted = line_files.data_files(path, source.counts), names_among(options.suffix)
    suffixes = {file: found[1] for file in files if (found := _SENTENCES.fullmatch(file.name))}
    for suffix in wanted:
        if suffix not in suffixes.values():
            raise ShardmillError(
                f"{path} has no sentences{suffix}.txt. Check `input` and `suffix`. "
                + suggest(suffix, suffixes.values())
            )
    chosen = [file for file, suffix in suffixes.items() if suffix in wanted]
    source.counts["files skipped: other domains"] += len(suffixes) - len(chosen)
    if rules := _rules(files, options, path):
        source.attributes["rules"] = rules
    runs = []
    for split, group in planning.splits(path, chosen, options).items():
        for file in group:
            tags = _tags(file, files, options.encoding, required=split == "train")
            reading = partial(_batches, suffixes[file], len(rules), options.encoding)
            runs.append(planning.Run(split, reading, [[file, tags] if tags else [file]]))
    planning.plan(source, path, chosen, runs)
    return source


def _batches(
    suffix: str, rules: int, encoding: str, parts: Sequence[Part], facts: Facts
) -> Iterator[pa.RecordBatch]:
    """From a file of sentences, and their tags if they have any."""
    columns = {"words": WORDS, **(TAG_COLUMNS if parts[1:] else {})}
    rows = _rows(parts, suffix, rules, encoding, facts.counts)
    return line_files.batches(rows, columns | {"reference": TEXT, "domain": TEXT}, parts[0])


def _rules(files: list[Path], options: Options, root: Path) -> list[str]:
    name = options.rules
    found = [file for file in files if file.as_posix().endswith(f"/{name or 'rules.txt'}")]
    versions = {"\n".join(line_files.lines(file, options.encoding)).rstrip() for file in found}
    if len(versions) > 1 or (name and not versions):
        raise ShardmillError(
            f"{root} has {len(versions)} different files {name or 'rules.txt'}. Name one in "
            "`rules`, as in train/rules.txt."
        )
    return [rule.strip() for version in versions for rule in version.split("\n")]


def _tags(sentences: Path, files: list[Path], encoding: str, required: bool) -> Path | None:
    """The file of tags beside `sentences`. Where it is not `required`, a blank one is none."""
    name = "tags" + line_files.bare(sentences).name[len("sentences") :]
    for file in files:
        if file.parent == sentences.parent and line_files.bare(file).name.lower() == name.lower():
            return file if required or not line_files.blank([file], encoding) else None
    if required:
        raise ShardmillError(f"{sentences} has no {name}.txt beside it. Add its tags.")
    return None


def _rows(
    parts: Sequence[Part], suffix: str, rules: int, encoding: str, counts: Counter[str]
) -> Iterator[line_files.Row]:
    file, tag_file = parts[0].path, parts[-1].path
    for number, (sentence, *tags) in line_files.parallel(parts, encoding, counts):
        text, _, reference = sentence.partition("\t")
        words = re.findall("[^ ]+", text)
        if "|" not in words or words[-1] != "*":
            raise ShardmillError(
                f"{file}, line {number} has no utterance. Put `|` before it and `*` after it, "
                "between spaces, and the reference after a tab."
            )
        if "\t" in (reference := reference.strip()):
            raise ShardmillError(f"{file}, line {number} has a third column. Remove it.")
        try:
            labels = _labels(words, tags[0].split(), rules) if tags else []
        except ValueError as error:
            raise ShardmillError(f"{tag_file}, line {number}: {error}.") from None
        yield number, len(sentence), (words, *labels, reference, suffix.strip("_-."))


def _labels(words: list[str], spelled: list[str], rules: int) -> list[Any]:
    """The columns from `action` to `span_end`, for the words of the utterance."""
    if len(spelled) != len(words):
        raise ValueError(f"there are {len(spelled)} tags for {len(words)} words. Give each one")
    mark = len(words) - 1 - words[::-1].index("|")
    tags = list(map(_parse, spelled))[mark + 1 :]
    for (_, rule, spans), spelling in zip(tags, spelled[mark + 1 :], strict=True):
        if any(end >= mark for _, end in spans):
            raise ValueError(
                f"{spelling[:60]!r} has a span outside the context, which is words 0 to "
                f"{mark - 1}. Correct the span"
            )
        if rules and rule >= rules:
            raise ValueError(f"there is no rule {rule}: the last is {rules - 1}. Check `rules`")
    actions, rule_numbers, of_words = zip(*tags, strict=True)
    spans = [span for of_word in of_words for span in of_word]
    starts, ends = [start for start, _ in spans], [end for _, end in spans]
    return [actions, rule_numbers, list(map(len, of_words)), starts, ends]


@lru_cache(maxsize=4096)
def _parse(tag: str) -> tuple[int, int, list[tuple[int, int]]]:
    """A tag's action, rule and spans."""
    if not (found := _TAG.fullmatch(tag)):
        raise ValueError(f"{tag[:60]!r} is not a tag. Write ACTION|STARTS#ENDS|RULE")
    if found[1] not in ACTIONS:
        raise ValueError(f"there is no action {found[1][:60]!r}. Write KEEP or DELETE")
    starts, ends = (list(map(int, numbers.split(","))) for numbers in found.group(2, 3))
    spans = [span for span in zip(starts, ends, strict=False) if span != (-1, -1)]
    if len(starts) != len(ends) or not all(0 <= start <= end for start, end in spans):
        raise ValueError(f"{tag[:60]!r} does not pair each start with an end at or after it")
    return ACTIONS.index(found[1]), int(found[4] or -1), spans
