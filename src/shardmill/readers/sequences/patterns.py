"""The files of a folder of sequences, picked and paired by patterns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import LABEL
from shardmill.ingest.splits import SPLIT_WORDS, SplitsFrom, by_split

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
    patterns: tuple[Pattern, Pattern | None],
    numbers: Sequence[int] | None,
    split: str | None,
    splits_from: SplitsFrom,
) -> list[Example]:
    """The sequences among the files `names`, in natural order. With no `split`, names tell it."""
    features, labels = patterns
    found = _matches(root, names, features, labels, numbers)
    paired = _matches(root, names, labels, features, numbers) if labels else {}
    keys = sorted(found, key=lambda key: _DIGITS.sub(_padded, found[key].string))
    fields = [{name: found[key][name] for name in features.fields} for key in keys]
    splits = (
        [split] * len(keys)
        if split
        else _splits(root, [found[x] for x in keys], fields, splits_from)
    )
    labelled = {"train", *(split for key, split in zip(keys, splits, strict=True) if key in paired)}
    lone = [(match, features) for key, match in paired.items() if key not in found]
    rows = []
    for key, split, values in zip(keys, splits, fields, strict=True):
        match, partner = found[key], paired.get(key)
        if labels and not partner and split in labelled:
            lone.append((match, labels))
        number = int(match[_NUMBER]) if features.numbered else None
        rows.append(
            Example(split, match.string, partner.string if partner else None, number, values)
        )
    if lone:
        raise ShardmillError(
            f"{lone[0][1].name_like(lone[0][0])} is missing from {root}: it pairs with "
            f"{lone[0][0].string}. Add the one, or remove the other."
        )
    if numbers and len(present := {row.number for row in rows}) <= numbers[1] - numbers[0]:
        absent = next(number for number in count(numbers[0]) if number not in present)
        name = re.sub(r"%\d*d", lambda part: part[0] % absent, features.text)
        raise ShardmillError(f"{name} is missing from {root}. Add it, or change `range`.")
    return rows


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
    root: Path,
    found: Sequence[re.Match[str]],
    fields: list[dict[str, str]],
    splits_from: SplitsFrom,
) -> list[str]:
    """`by_split` is asked once for each kind of name. A label such as `valid` names no split.

    But `test/1.csv` beside `train/walk/1.csv` is a test file, and loses its label in `fields`.
    """
    names = []
    for match, values in zip(found, fields, strict=True):
        name = match.string
        for field in reversed(values):
            if field != "split":
                name = f"{name[: match.start(field)]}_{name[match.end(field) :]}"
        names.append(name)
    kinds = [_DIGITS.sub("0", name) if _SPLIT_WORD.search(name) else "" for name in names]
    if not any(kinds):
        return ["train"] * len(found)
    plain = names[kinds.index("")] if "" in kinds else ""
    for at, values in enumerate(fields):
        if not kinds[at] and values.get(LABEL, "").lower() in SPLIT_WORDS:
            kinds[at], values[LABEL] = found[at].string, ""
    paths = {root / (kind or plain): kind for kind in dict.fromkeys(kinds)}
    groups = by_split(root, paths, splits_from)
    split_of = {paths[path]: split for split, group in groups.items() for path in group}
    return [split_of[kind] for kind in kinds]
