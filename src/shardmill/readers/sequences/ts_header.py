"""The header of a `.ts` file."""

from dataclasses import dataclass
from typing import Literal

from shardmill.base.errors import ShardmillError
from shardmill.readers.tables.lines import HasLines, read_line

MOST_LINES = 100_000


@dataclass(frozen=True)
class Header:
    file: str
    lines: int
    stamped: bool
    """Whether values are written as (time,value)."""
    label: Literal["class", "target"] | None
    classes: list[str]
    channels: int | None
    length: int | None
    """The length of every series, if the file promises one."""

    def check_like(self, first: "Header") -> None:
        if self.stamped != first.stamped or self.label not in (first.label, None):
            raise ShardmillError(
                f"{self.file} and {first.file} differ in @timeStamps, @classLabel or @targetLabel. "
                "Give each data set its own input."
            )


def read_header(stream: HasLines, file: str) -> Header:
    """Read up to the line `@data`. Tags that say nothing about how to read the rest are ignored."""
    tags: dict[str, tuple[int, list[str]]] = {}
    for number in range(1, MOST_LINES):
        line = read_line(stream, file)
        tag, *words = line.split() or ["#"]
        if tag.lower() == "@data" and not words:
            break
        if not line or tag[0] not in "@#%" or tag.lower() == "@data":
            raise _no_data(f"{file}, line {number}")
        if tag[0] == "@":
            tags[tag.lower()] = number, words
    else:
        raise _no_data(f"{file}, line {MOST_LINES}")

    def flag(tag: str) -> bool:
        line, words = tags.get(tag.lower(), (0, ["false"]))
        if not words or words[0].lower() not in ("true", "false"):
            raise ShardmillError(f"{file}, line {line}: follow {tag} with true or false.")
        return words[0].lower() == "true"

    def count(tag: str) -> int | None:
        line, words = tags.get(tag.lower(), (0, ["0"]))
        if len(words) != 1 or not words[0].isdecimal() or len(words[0]) > 9:
            raise ShardmillError(f"{file}, line {line}: follow {tag} with one whole number.")
        return int(words[0]) or None

    classes, target = flag("@classLabel"), flag("@targetLabel")
    if classes == target and (classes or not tags.keys() & {"@classlabel", "@targetlabel"}):
        raise ShardmillError(
            f"{file} must say what ends its lines. Give it one of `@classLabel true CLASS…`, "
            "`@targetLabel true` and `@classLabel false`."
        )
    return Header(
        file=file,
        lines=number,
        stamped=flag("@timeStamps"),
        label="class" if classes else "target" if target else None,
        classes=tags["@classlabel"][1][1:] if classes else [],
        channels=count("@dimensions") or count("@dimension") or flag("@univariate") * 1 or None,
        length=count("@seriesLength") if flag("@equalLength") else None,
    )


def _no_data(place: str) -> ShardmillError:
    return ShardmillError(
        f"{place}: the header must end with a line that is just @data. Add it, or check `reader`."
    )
