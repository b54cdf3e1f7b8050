"""The records of a file as UTF-8 bytes, a block at a time."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from shardmill.readers.stretches import Bytes, Part
from shardmill.readers.tables import lines
from shardmill.readers.text_files import COMPRESSED_SUFFIXES, UTF8, not_decodable, open_bytes

_AHEAD = 1 << 16
_LINE_END = re.compile(rb"\r\n?|\n")


class Blocks:
    """The bytes `data`, and then those that `more` gives. Nobody has checked that they are text."""

    def __init__(
        self, file: str, data: Bytes | memoryview = b"", more: Callable[[int], bytes] | None = None
    ) -> None:
        self._file, self._data, self._more = file, data, more
        self.position = 0
        """It may be moved back until `ahead` is called."""

    def skip_byte_order_mark(self) -> None:
        self._fill(_AHEAD)
        if 0 in self._data[:4]:
            raise UnicodeError("UTF-16 with no byte-order mark passes for other encodings")
        self.position = len(BOM_UTF8) * (self._data[:3] == BOM_UTF8)

    def readline(self, limit: int, /) -> str:
        """The next line with its end as it is written."""
        start, reach = self.position, 1 << 10
        while True:
            self._fill(reach + 1)
            if (found := _LINE_END.search(self._data, start, start + reach + 1)) is None:
                stop = min(len(self._data), start + reach + 1)
            else:
                stop = found.end()
            if min(stop - start, reach) >= limit:
                raise lines.too_long(self._file)
            if stop <= start + reach:
                self.position = stop
                return str(self._data[start:stop], "utf-8")
            reach *= 4

    def ahead(self, size: int) -> tuple[memoryview, bool]:
        """The next `size` bytes, and whether they are the last. The position stays."""
        if self._more:
            self._data, self.position = memoryview(self._data)[self.position :], 0
        last = self._fill(size + 1) <= size
        return memoryview(self._data)[self.position : self.position + size], last

    def _fill(self, size: int) -> int:
        """Have `size` bytes ahead if there are that many, and say how many there are."""
        while self._more and (lacking := self.position + size - len(self._data)) > 0:
            if added := self._more(max(lacking, _AHEAD)):
                self._data = b"".join([self._data, added])
            else:
                self._more = None
        return len(self._data) - self.position


@contextmanager
def open_blocks(part: Part, encoding: str) -> Iterator[Blocks]:
    """A part's blocks. Where the caller cannot decode one, the error names the line."""
    with ExitStack() as stack:
        if encoding != UTF8:
            text = stack.enter_context(part.text(encoding, newline=""))
            blocks = Blocks(part.name, more=lambda size: text.read(size).encode())
        elif part.data is None or part.path.suffix.lower() in COMPRESSED_SUFFIXES:
            stream = stack.enter_context(open_bytes(part.path, part.data))
            blocks = Blocks(part.name, more=stream.read)
        else:
            blocks = Blocks(part.name, part.data)
        try:
            if not part.stretch:
                blocks.skip_byte_order_mark()
            yield blocks
        except UnicodeError as error:
            raise not_decodable(part.path, encoding) from error
