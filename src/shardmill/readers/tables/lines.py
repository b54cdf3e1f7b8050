"""Lines of text, read in blocks and with a bound on their length."""

from collections.abc import Iterator
from typing import Protocol, TextIO

from shardmill.base.errors import ShardmillError

BLOCK = 2 << 20
"""How many characters are parsed at once."""

MOST_ROW_CHARACTERS = 64 << 20


def block_size(columns: int) -> int:
    """Each column of each block has its price, so wide tables get larger blocks."""
    return BLOCK * min(1 + columns // 500, 16)


class HasLines(Protocol):
    def readline(self, limit: int, /) -> str: ...


def read_line(stream: HasLines, file: str) -> str:
    line = stream.readline(MOST_ROW_CHARACTERS)
    if len(line) == MOST_ROW_CHARACTERS:
        raise too_long(file)
    return line


def too_long(file: str) -> ShardmillError:
    return ShardmillError(
        f"{file} has a line of over {MOST_ROW_CHARACTERS:,} characters. Check that it is the "
        "right file, or cut its rows smaller."
    )


def blocks(stream: TextIO, file: str) -> Iterator[str]:
    """The rest of a file, in pieces that end with a line."""
    while text := stream.read(BLOCK) + read_line(stream, file):
        yield text


def with_line_feeds(text: str) -> str:
    """Text in which every line ends with a line feed. CR CR LF is one line end."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"
