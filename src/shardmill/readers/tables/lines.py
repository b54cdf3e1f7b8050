"""Lines of text, read in blocks and with a bound on their length."""

from collections.abc import Iterator
from typing import TextIO

from shardmill.base.errors import ShardmillError

BLOCK = 2 << 20
"""How many characters are parsed at once."""

MOST_ROW_CHARACTERS = 64 << 20


def block_size(columns: int) -> int:
    """Each column of each block has its price, so wide tables get larger blocks."""
    return BLOCK * min(1 + columns // 500, 16)


def read_line(stream: TextIO, file: str) -> str:
    line = stream.readline(MOST_ROW_CHARACTERS)
    if len(line) == MOST_ROW_CHARACTERS:
        raise ShardmillError(
            f"{file} has a line of over {MOST_ROW_CHARACTERS:,} characters. Check that it is the "
            "right file, or cut its rows smaller."
        )
    return line


def blocks(stream: TextIO, file: str) -> Iterator[str]:
    """The rest of a file, in pieces that end with a line."""
    while text := stream.read(BLOCK) + read_line(stream, file):
        yield text


def with_line_feeds(text: str) -> str:
    """Text in which every line ends with a line feed. CR CR LF is one line end."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def line_count(text: str) -> int:
    """The number of line ends."""
    ends = text.count("\n")
    return ends + text.count("\r") - text.count("\r\n") if "\r" in text else ends
