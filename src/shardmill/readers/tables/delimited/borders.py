"""Where a record ends in the middle of a delimited file, found without reading it all."""

import re

import numpy as np

from shardmill.readers.stretches import MOST_RECORD_BYTES, Bytes, line_end
from shardmill.readers.tables.layout import SPACES, Layout

_REST_OF_FIELD = re.compile(rb'(?:[^"]++|"")*+"')


def record_end(layout: Layout, data: Bytes, start: int, at: int) -> int | None:
    """The `RecordEnd` of a delimited file: a line end outside all quoted fields."""
    limit = at + MOST_RECORD_BYTES
    while (end := line_end(data, start, at)) and layout.quotes:
        if not _in_field(layout, data, start, end):
            break
        if not (rest := _REST_OF_FIELD.match(data, end, limit)):
            return None
        start = at = rest.end()
    return end


def _in_field(layout: Layout, data: Bytes, start: int, stop: int) -> bool:
    """Whether a quoted field is open at `stop`, given that none is at `start`.

    The quotes just before `stop` usually tell. An even run of them changes nothing. An odd
    run where a field can begin opens or closes one. After any other odd run, none is open.
    """
    codes, mark = np.frombuffer(data, np.uint8), ord(layout.separator)
    openers = np.zeros(256, bool)
    openers[[*b"\r\n", mark, *b"\t" * (layout.separator == SPACES)]] = True
    inside, reach = False, 1 << 12
    while (stop := data.rfind(b'"', start, stop) + 1) > 0:
        near = max(start, data.rfind(b"\n", start, max(start, stop - reach)))
        quotes = np.flatnonzero(codes[near:stop] == ord('"')) + near
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        odd = quotes[firsts[np.diff(firsts, append=len(quotes)) % 2 == 1]]
        while layout.padded and (spaces := (codes[odd - 1] == ord(" ")) & (odd > start)).any():
            odd -= spaces
        toggles = openers[codes[odd - 1]] | (odd == start)
        if not toggles.all():
            return inside ^ bool(toggles[::-1].argmin() % 2)
        inside, stop, reach = inside ^ bool(len(odd) % 2), near, min(4 * reach, 1 << 19)
    return inside
