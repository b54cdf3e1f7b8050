"""Where the quoted fields of a delimited file start and end."""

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
        toggles = openers[codes[odd - 1]] | (odd == start)
        if layout.padded:
            toggles |= (codes[odd - 1] == ord(" ")) & (codes[odd - 2] == mark)
        if not toggles.all():
            return inside ^ bool(toggles[::-1].argmin() % 2)
        inside, stop, reach = inside ^ bool(len(odd) % 2), near, min(4 * reach, 1 << 19)
    return inside


def enclosing_quotes(codes: np.ndarray, separator: str) -> np.ndarray | None:
    """Where the quotes lie, if all of them enclose fields or are doubled inside one."""
    edges = np.zeros(256, bool)
    edges[list(f'"\r\n{separator}'.encode())] = True
    quotes = np.flatnonzero(codes == ord('"'))
    outside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    # The codes end with a line feed, so the index -1 is an edge too.
    return quotes if len(quotes) % 2 == 0 and edges[codes[outside]].all() else None


def sound_to(text: str, layout: Layout) -> int:
    """Where the first badly quoted field starts. Parsers would merge rows there without a word."""
    mark = re.escape(layout.separator)
    inner, field = rf"[^{mark}\r\n]", r'"(?:[^"]++|"")*+"'
    start = rf"(?:(?<!{inner})|(?<={mark} ))" if layout.padded else rf"(?<!{inner})"
    sound = re.match(rf'(?:[^"]++|{start}{field} *?(?!{inner})|(?!{start})")*+', text)
    return sound.end() if sound else 0
