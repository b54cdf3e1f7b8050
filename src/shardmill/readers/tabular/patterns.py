"""The files of a folder of sequences, picked and paired by patterns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shardmill.errors import ShardmillError
from shardmill.readers.splits import SPLIT_WORDS, SplitsFrom, by_split, split_named

_PART = re.compile(r"(%(?:0[1-9])?d|\{[^\W\d]\w*\}|\*\*/|\*|\?)")
_WILDCARDS = {"**/": "((?:[^/]*/)*)", "*": "([^/]*)", "?": "([^/])"}
_SPLIT_WORD = re.compile("|".join(SPLIT_WORDS), re.IGNORECASE)
_DIGITS = re.compile(r"[0-9]+")
_NUMBER = "__number"
MOST_WILDCARDS = 6


@dataclass(frozen=True)
class Pattern:
    """A glob that may hold `%d` and `{name}`. It matches the end of a path, in any letter case."""

    text: str
    regex: re.Pattern[str]
    fields: list[str]

    @classmethod
    def of(cls, text: str) -> "Pattern":
        parts = _PART.split(text.replace("\\", "/").removeprefix("./"))
        wild = parts[1::2]
        fields = [part[1:-1] for part in wild if part[0] == "{"]
        if any("%" in part for part in parts[::2]) or sum(part[0] == "%" for part in wild) > 1:
            raise ShardmillError(f"In {text!r}, write one number, as `%d` or as `%01d` to `%09d`.")
        if len(set(fields)) < len(fields) or len(wild) - wild.count("?") > MOST_WILDCARDS:
            raise ShardmillError(
                f"{text!r} may have each {{name}} once, and {MOST_WILDCARDS} wildcards in all."
            )
        regex = "".join(_regex(x) if at % 2 else re.escape(x) for at, x in enumerate(parts))
        return cls(text, re.compile(f"(|.*?/){regex}", re.IGNORECASE | re.DOTALL), fields)

    @property
    def numbered(self) -> bool:
        return _NUMBER in self.regex.groupindex

    @property
    def exactness(self) -> int:
        return len(_PART.sub("", self.text))

    def name_like(self, other: re.Match[str]) -> str:
        """The name of the file that pairs with one that another pattern matched."""
        values = iter(other.groups()[1:])

        def written(part: re.Match[str]) -> str:
            value = next(values, part[0])
            return part[0] % int(value) if part[0][0] == "%" and value.isdecimal() else value

        return other[1] + _PART.sub(written, self.text)


class Example(NamedTuple):
    split: str
    file: str
    label_file: str | None
    number: int | None
    fields: dict[str, str]


def examples(
    root: Path,
    names: Sequence[str],
    features: Pattern,
    labels: Pattern | None,
    numbers: Sequence[int] | None,
    split: str | None,
    splits_from: SplitsFrom,
) -> list[Example]:
    """The sequences among the files `names`, by split and then in natural order.

    Without a `split`, the names tell it.
    """
    found = _matches(root, names, features, labels, numbers)
    paired = _matches(root, names, labels, features, numbers) if labels else {}
    keys = sorted(found, key=lambda key: _DIGITS.sub(_padded, found[key].string))
    splits = (
        [split] * len(keys)
        if split
        else _splits(root, [found[x] for x in keys], features, splits_from)
    )
    if labels:
        split_of = dict(zip(keys, splits, strict=True))
        labelled = {"train", *map(split_of.get, paired)}
        unpaired = {x: found[x] for x in found.keys() - paired.keys() if split_of[x] in labelled}
        for these, those, pattern in ((unpaired, paired, labels), (paired, found, features)):
            for key in sorted(these.keys() - those.keys(), key=lambda key: these[key].string)[:1]:
                raise ShardmillError(
                    f"{pattern.name_like(these[key])} is missing from {root}: it pairs with "
                    f"{these[key].string}. Add the one, or remove the other."
                )
    if numbers:
        present = {int(match[_NUMBER]) for match in found.values()}
        for absent in (n for n in range(numbers[0], numbers[1] + 1) if n not in present):
            name = re.sub(r"%\d*d", lambda part: part[0] % absent, features.text)  # noqa: B023
            raise ShardmillError(f"{name} is missing from {root}. Add it, or change `range`.")
    numbered = features.numbered
    rows = [
        Example(
            split,
            found[key].string,
            paired[key].string if key in paired else None,
            int(found[key][_NUMBER]) if numbered else None,
            {name: _field(found[key], name, split) for name in features.fields},
        )
        for key, split in zip(keys, splits, strict=True)
    ]
    return sorted(rows, key=lambda row: row.split)


def _field(match: re.Match[str], name: str, split: str) -> str:
    """`test/1.csv` beside `train/walk/1.csv` has no label."""
    unlabelled = name == "label" and split != "train" and _split_as_label(match) == split
    return "" if unlabelled else match[name]


def _split_as_label(match: re.Match[str]) -> str | None:
    """The split whose folder `{label}` took, if the rest of the path names none."""
    rest = f"{match.string[: match.start('label')]}_{match.string[match.end('label') :]}"
    return None if split_named(rest) else SPLIT_WORDS.get(match["label"].lower())


def _regex(part: str) -> str:
    if part[0] == "%":
        return f"(?P<{_NUMBER}>[0-9]{{{part[2:-1] or 1},18}})"
    return _WILDCARDS.get(part) or f"(?P<{part[1:-1]}>[^/]+?)"


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(20)


def _matches(
    root: Path,
    names: Sequence[str],
    pattern: Pattern,
    rival: Pattern | None,
    numbers: Sequence[int] | None,
) -> dict[tuple[object, ...], re.Match[str]]:
    """By what the wildcards took. A file that both patterns match goes to the more exact one."""
    found: dict[tuple[object, ...], re.Match[str]] = {}
    yields = rival.regex.fullmatch if rival and rival.exactness > pattern.exactness else None
    at = pattern.regex.groupindex.get(_NUMBER, 0)
    for match in filter(None, map(pattern.regex.fullmatch, names)):
        if yields and yields(match.string):
            continue
        key: tuple[object, ...] = match.groups()
        if at:
            number = int(match[at])
            if numbers and not numbers[0] <= number <= numbers[1]:
                continue
            key = (*key[: at - 1], number, *key[at:])
        if found.setdefault(key, match) is not match:
            raise ShardmillError(
                f"{found[key].string} and {match.string} are the same file to the pattern "
                f"{pattern.text!r}. Rename or remove one."
            )
    if not found:
        raise ShardmillError(
            f"No file in {root} matches {pattern.text!r}; it holds {list(names[:3])}. Correct "
            "the pattern."
        )
    return found


def _splits(
    root: Path, found: Sequence[re.Match[str]], pattern: Pattern, splits_from: SplitsFrom
) -> list[str]:
    """`by_split` is asked once for each kind of name. A label such as `valid` names no split."""
    kinds = []
    for match in found:
        name = match.string
        for field in reversed(pattern.fields):
            if field != "split":
                name = f"{name[: match.start(field)]}_{name[match.end(field) :]}"
        kinds.append(_DIGITS.sub("0", name) if _SPLIT_WORD.search(name) else "")
    if "label" in pattern.fields and any(kinds):
        kinds = [kind or _split_as_label(x) or "" for kind, x in zip(kinds, found, strict=True)]
    firsts = dict(zip(reversed(kinds), (match.string for match in reversed(found)), strict=True))
    if len(firsts) == 1 and "" in firsts:
        return ["train"] * len(found)
    paths = {root / (kind or first): kind for kind, first in firsts.items()}
    if "" in firsts and _SPLIT_WORD.search(firsts[""]):
        paths = {(path if kind else root / "_"): kind for path, kind in paths.items()}
    split_of = {
        paths[x]: split
        for split, group in by_split(root, paths, splits_from).items()
        for x in group
    }
    return [split_of[kind] for kind in kinds]
