"""Many small delimited files, joined so that one parse reads them all."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import MOST_ROW_BYTES
from shardmill.readers.tables.cells import Cells
from shardmill.readers.tables.delimited.reading import read_bodies
from shardmill.readers.tables.layout import NO_SEPARATOR, Dialect, Layout, Needs, read_layout
from shardmill.readers.tables.lines import with_line_feeds
from shardmill.readers.text_files import COMPRESSED_SUFFIXES, open_text

_SEPARATOR = re.compile(r"[,;|\t]")

File = tuple[str, str]
"""A file's name and its `whole_text`."""


def read_joined(
    files: Sequence[File], dialect: Dialect, needs: Needs, counts: Counter[str]
) -> Cells:
    """The rows of files that are laid out like the first. If one is not, the caller tries fewer."""
    layout = read_layout(io.StringIO(files[0][1]), files[0][0], dialect, needs)[0]
    bodies, model = [], None
    for file, text in files:
        *top, body = text.split("\n", layout.lines)
        # Titles may differ from file to file, but the header may not.
        signs = len(top), top[layout.header or 0 :], _signs(body, layout)
        if signs != (model := model or signs):
            raise ShardmillError(f"{file} is not laid out like {files[0][0]}.")
        bodies.append(body.encode())
    cells = read_bodies([file for file, _ in files], bodies, layout, needs, counts)
    if (bare := np.bincount(cells.owners, minlength=len(files)) == 0).any():
        raise ShardmillError(
            f"{files[bare.argmax()][0]} has no rows. Remove it, or give it its time steps."
        )
    return needs.with_labels(cells)


def _signs(body: str, layout: Layout) -> tuple[bool, bool]:
    """Signs of another layout that would not make the parse fail.

    A title would pass for a label, two columns for one with decimal commas, and 1.250 for 1.25.
    """
    if layout.separator == NO_SEPARATOR:
        return body[:1] in "0123456789+-.", bool(_SEPARATOR.search(body))
    return True, layout.separator != "," and "," in body


def offsets_of(cells: Cells) -> np.ndarray:
    """Where each file's rows start, and where the last one's end."""
    return cells.owners.searchsorted(np.arange(len(cells.files) + 1))


def whole_text(path: str, encoding: str, data: bytes | None = None) -> str:
    """A whole file, in which every line ends with a line feed. `data` is what it holds."""
    # Opening a text stream costs more than parsing a small file. The stream explains any fault.
    if data is not None and len(data) < 1 << 16 and not path.lower().endswith(COMPRESSED_SUFFIXES):
        text = data.decode(encoding, "replace")
        if "\ufffd" not in text:
            return with_line_feeds(text.removeprefix("\ufeff"))
    with open_text(Path(path), newline="", encoding=encoding, data=data) as stream:
        text = stream.read(MOST_ROW_BYTES + 1)
    if len(text) > MOST_ROW_BYTES:
        raise ShardmillError(
            f"{path} is over {MOST_ROW_BYTES >> 20} MiB, the limit for one sequence. Cut it up."
        )
    return with_line_feeds(text)
