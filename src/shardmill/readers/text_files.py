"""Text files, plain or compressed, and the `encoding` option of the readers of text."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TextIO

import pyarrow as pa
from pydantic import AfterValidator

from shardmill.base.errors import ShardmillError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED_SUFFIXES = tuple(_CODECS)

UTF8 = "utf-8"

_BYTE_ORDER_MARK = "\ufeff"
_UNDECODED = "\udc80"  # Half a surrogate pair, which no sound text has.
codecs.register_error("shardmill.mark", lambda error: (_UNDECODED, getattr(error, "end", 0)))


def _known(name: str) -> str:
    """Python's own spelling of an encoding of text."""
    try:
        _BYTE_ORDER_MARK.encode(name, "ignore")
    except (LookupError, ValueError):
        raise ShardmillError(
            f"There is no `encoding` named {name!r}. Give one of Python's, such as utf-8, cp1252, "
            "latin-1 or utf-16."
        ) from None
    return codecs.lookup(name).name


Encoding = Annotated[str, AfterValidator(_known)]


@dataclass(frozen=True, kw_only=True)
class Encoded:
    """The base of the options of every reader of text."""

    encoding: Encoding = UTF8
    """The encoding of the input's text files, by Python's name, such as `cp1252` or `utf-16`."""


@contextmanager
def open_bytes(path: Path, data: bytes | memoryview | None = None) -> Iterator[pa.NativeFile]:
    """A file's bytes, unpacked if its suffix says so. Faults in reading it name the file.

    `data` is what the file holds, where that has been read already.
    """
    try:
        codec = _CODECS.get(path.suffix.lower())
        raw = pa.OSFile(os.fsencode(path)) if data is None else pa.BufferReader(data)
        with pa.input_stream(raw, codec) as stream:
            yield stream
    except OSError as error:
        raise ShardmillError(
            f"Cannot read {path}: {error}. Check that the file is there and whole."
        ) from error


@contextmanager
def open_text(
    path: Path,
    newline: str | None = None,
    *,
    encoding: str = UTF8,
    option: str = "encoding",
    data: bytes | memoryview | None = None,
) -> Iterator[TextIO]:
    """A file's text without its byte-order mark.

    `newline` is as for `open`. A decoding error tells the user to set `option`.
    """
    try:
        with _decoded(path, encoding, "strict", newline, data) as stream:
            if "\0" in stream.buffer.peek(4)[:4].decode(encoding, "ignore"):
                raise UnicodeError("UTF-16 with no byte-order mark passes for other encodings")
            yield stream
    except UnicodeError as error:
        raise not_decodable(path, encoding, option) from error


def not_decodable(path: Path, encoding: str, option: str = "encoding") -> ShardmillError:
    """The error for a file that is not in `encoding`. It reads the file again to find the line."""
    line = 1
    with suppress(UnicodeError), _decoded(path, encoding, "shardmill.mark", None) as stream:
        while block := stream.read(1 << 20):
            sound, fault, _ = block.partition(_UNDECODED)
            line += sound.count("\n")
            if fault:
                break
        else:  # It decodes, so it was refused for how it starts.
            line = 1
    return ShardmillError(
        f"{path}, line {line} is not {encoding.upper()} text. Set `{option}` to the file's own, "
        f"such as `{option}: cp1252` or `{option}: utf-16`."
    )


@contextmanager
def _decoded(
    path: Path,
    encoding: str,
    errors: str,
    newline: str | None,
    data: bytes | memoryview | None = None,
) -> Iterator[Any]:
    with open_bytes(path, data) as raw:
        stream, mark = io.BufferedReader(raw), _BYTE_ORDER_MARK.encode(encoding, "ignore")
        if stream.peek(len(mark)).startswith(mark):
            stream.read(len(mark))
        yield io.TextIOWrapper(stream, encoding, errors, newline)
