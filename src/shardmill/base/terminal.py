"""Plain text for the terminal."""

from collections.abc import Sequence


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines of aligned columns, after an empty one."""
    widths = [max(map(len, cells)) for cells in zip(head, *rows, strict=True)]
    return ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in (head, *rows))]


def printable(line: str) -> str:
    """Names come from the user's data, and must not steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
