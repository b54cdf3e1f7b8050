"""Many small delimited files, joined so that one parse reads them all."""

import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal

import numpy as np

from shardmill.errors import ShardmillError
from shardmill.readers.source import MOST_ROW_BYTES
from shardmill.readers.tabular import delimited
from shardmill.readers.tabular.cells import Cells
from shardmill.readers.tabular.layout import NO_SEPARATOR, Dialect, Layout, Needs, Top
from shardmill.readers.tabular.lines import with_line_feeds
from shardmill.readers.text_files import COMPRESSED_SUFFIXES, open_text

_SEPARATOR = re.compile(r"[,;|\t]")

File = tuple[str, str]
"""A file's name and its `whole_text`."""


@dataclass(frozen=True)
class JoinedReader:
    dialect: Dialect
    needs: Needs
    empty_steps: Literal["error", "keep", "skip"]
    """What to do with empty rows that may be time steps. Other empty rows are skipped."""

    def read(self, files: Sequence[File], counts: Counter[str]) -> Iterator[Cells]:
        """The files' rows in order, a piece for each run of files that are laid out alike.

        A file that starts like the one before it is taken to share its layout. If it does not,
        reading fails, and the caller can try each file by itself.
        """
        for layout, run in groupby(self._bodies(files, counts), key=itemgetter(0)):
            _, names, firsts, bodies = zip(*run, strict=True)
            starts = np.cumsum([0, *(body.count("\n") for body in bodies[:-1])])
            text = delimited.tidy("".join(bodies), layout)
            cells, _ = delimited.parse(text, layout, names, starts, np.array(firsts))
            if (empty := delimited.empty_rows(cells)).any():
                if self.empty_steps != "skip":
                    lines = cells.lines + (starts - firsts)[cells.owners]
                    steps = _may_be_steps(cells, empty, text.split("\n"), lines, layout)
                    if steps.any() and self.empty_steps == "error":
                        raise ShardmillError(
                            f"{cells.place(int(steps.argmax()))} is an empty row, which may be a "
                            "time step with no values or just a gap in the file. Set `missing` "
                            "for the first, or `skip_empty_rows: true` for the second."
                        )
                    empty &= ~steps
                counts[delimited.EMPTY_ROWS] += int(empty.sum())
                cells = cells.take(np.flatnonzero(~empty))
            if (bare := np.bincount(cells.owners, minlength=len(names)) == 0).any():
                raise ShardmillError(
                    f"{names[bare.argmax()]} has no rows. Remove it, or give it its time steps."
                )
            yield cells

    def _bodies(
        self, files: Sequence[File], counts: Counter[str]
    ) -> Iterator[tuple[Layout, str, int, str]]:
        """The layout, name, first line number and rows of each file."""
        top: Top | None = None
        above: list[str] = []
        traits: tuple[bool, bool] | None = None
        skipped = self.dialect.skip_lines
        for file, text in files:
            if top:
                *lines, body = text.split("\n", skipped + top.lines)
                # Titles may differ from file to file, but the header may not.
                same = skipped + top.header
                same_top = len(lines) == len(above) and lines[same:] == above[same:]
                if not same_top or _traits(body, top.layout) != traits:
                    top = None
            if not top:
                stream = io.StringIO(text)
                top, _ = delimited.read_top(stream, file, self.dialect, self.needs)
                *above, body = text.split("\n", skipped + top.lines)
                traits = _traits(body, top.layout)
            if top.titles:
                counts[delimited.TITLE_ROWS] += top.titles
            if "l" in body or "L" in body:
                body = delimited.without_total(body, top.layout, True, counts)
            yield top.layout, file, skipped + top.lines + 1, body


def _traits(body: str, layout: Layout) -> tuple[bool, bool]:
    """Signs of another layout that would not make the parse fail.

    A title would pass for a label, two columns for one with decimal commas, and 1.250 for 1.25.
    """
    if layout.separator == NO_SEPARATOR:
        return body[:1] in "0123456789+-.", bool(_SEPARATOR.search(body))
    return True, layout.separator != "," and "," in body


def offsets_of(cells: Cells) -> np.ndarray:
    """Where each file's rows start, and where the last one's end."""
    return cells.owners.searchsorted(np.arange(len(cells.files) + 1, dtype=np.int32))


def whole_text(path: str, encoding: str) -> str:
    """A whole file, in which every line ends with a line feed."""
    text = None if path.endswith(COMPRESSED_SUFFIXES) else _small_text(path, encoding)
    if text is None:
        with open_text(Path(path), newline="", encoding=encoding) as stream:
            text = stream.read(MOST_ROW_BYTES + 1)
        if len(text) > MOST_ROW_BYTES:
            raise ShardmillError(
                f"{path} is over {MOST_ROW_BYTES >> 20} MiB, the limit for one sequence. Cut it up."
            )
    return with_line_feeds(text)


def _small_text(path: str, encoding: str) -> str | None:
    """Opening a text stream costs more than parsing a small file. None leaves it to a stream."""
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            data = os.read(descriptor, 1 << 16)
            whole = not os.read(descriptor, 1)
        finally:
            os.close(descriptor)
        return data.decode(encoding).removeprefix("\ufeff") if whole else None
    except (OSError, UnicodeError):
        return None


def _may_be_steps(
    cells: Cells, empty: np.ndarray, text: list[str], lines: np.ndarray, layout: Layout
) -> np.ndarray:
    """The empty rows that could be steps with every value missing. Dropping one would shift time.

    These are rows of bare separators, and blank lines in a single column, above a file's last row.
    """
    real = np.flatnonzero(~empty)
    holes = np.flatnonzero(empty)
    owners = np.concatenate([[-1], cells.owners[real], [-1]])
    following = real.searchsorted(holes)
    inside = owners[following + 1] == cells.owners[holes]
    written = np.array([text[line].strip(" ") != "" for line in lines[holes]])
    if len(layout.names) == 1:
        written |= owners[following] == cells.owners[holes]
    steps = np.zeros(len(cells), bool)
    steps[holes] = inside & written
    return steps
