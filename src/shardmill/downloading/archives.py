"""Unpack zip and tar archives into plain files, inside one folder and within limits."""

import bz2
import errno
import gzip
import lzma
import os
import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

from shardmill.base.errors import ShardmillError

MOST_MEMBERS = 5_000_000
MOST_DEPTH = 64

_CHUNK = 1 << 20
_TAR_OPENERS: dict[tuple[str, ...], Callable[..., Any]] = {
    (".tar",): open,
    (".tar.gz", ".tgz"): gzip.open,
    (".tar.bz2", ".tbz2"): bz2.open,
    (".tar.xz", ".txz"): lzma.open,
}
# Git and DVC would obey these, or stop at them.
CONTROL_NAMES = {".git", ".hg", ".dvc", ".dvcignore"}
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error),
    *(EOFError, OverflowError, RuntimeError, ValueError),
)


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", *chain.from_iterable(_TAR_OPENERS)))


def unpack(archive: Path, folder: Path, most_bytes: int) -> None:
    """Write the members below `folder`. A link to another member becomes a copy of it."""
    target = _Target(archive.name, folder, most_bytes)
    try:
        if archive.suffix.lower() == ".zip":
            _unzip(archive, target)
        else:
            _untar(archive, target)
        target.copy_links()
    except (OSError, *_DAMAGE) as error:
        # Decompressors raise an `OSError` with no number; one with a number is the disk's.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise target.refusal(f"is not a sound archive: {str(error)[:200]}") from error


@dataclass
class _Target:
    archive: str
    folder: Path
    most_bytes: int
    size: int = 0
    members: int = 0
    links: list[tuple[str, str]] = field(default_factory=list)
    made: set[str] = field(default_factory=set)

    def refusal(self, fault: str) -> ShardmillError:
        return ShardmillError(
            f"{self.archive} {fault}. Get a sound copy, or keep it as it is with `unpack: false`."
        )

    def expect(self, size: int, members: int = 0) -> None:
        self.size, self.members = self.size + size, self.members + members
        if self.size > self.most_bytes:
            raise ShardmillError(
                f"{self.archive} unpacks to over {self.most_bytes:,} bytes. "
                "If that is right, raise `max_size`."
            )
        if self.members > MOST_MEMBERS:
            raise self.refusal(f"has over {MOST_MEMBERS:,} members")

    def path(self, name: str) -> str | None:
        """Where a member goes, or None if it is left out."""
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
        if re.match(r"[/\\]|[A-Za-z]:[/\\]", name) or ".." in parts:
            raise self.refusal(f"has the member {name[:200]!r}, which leads outside its folder")
        if len(parts) > MOST_DEPTH:
            raise self.refusal(f"has folders nested over {MOST_DEPTH} deep")
        if CONTROL_NAMES.intersection(part.lower() for part in parts):
            return None
        return "/".join([str(self.folder), *parts])

    def write(self, name: str, stream: IO[bytes]) -> None:
        """Its size must have been expected. Folders come with their files, as in git and DVC."""
        if not (path := self.path(name)):
            return
        try:
            if (parent := posixpath.dirname(path)) not in self.made:
                Path(parent).mkdir(parents=True, exist_ok=True)
                self.made.add(parent)
            with open(path, "xb") as file:  # noqa: PTH123
                while chunk := stream.read(_CHUNK):
                    file.write(chunk)
        except (FileExistsError, NotADirectoryError):
            raise self.refusal(f"has two members that claim the name {name[:200]!r}") from None

    def copy_links(self) -> None:
        for name, original in self.links:
            inside = posixpath.normpath(original)
            path = None if re.match(r"/|\.\.(/|$)", inside) else self.path(inside)
            if path and Path(path).is_file():
                self.expect(Path(path).stat().st_size)
                with Path(path).open("rb") as stream:
                    self.write(name, stream)
            elif self.path(name):
                raise self.refusal(f"has the link {name[:200]!r}, which leads to none of its files")


def _unzip(archive: Path, target: _Target) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = [
            member for member in zipped.infolist() if member.filename[-1:] not in ("/", "\\")
        ]
        # `zipfile` gives no more of a member than its declared size.
        target.expect(sum(member.file_size for member in members), len(members))
        for member in members:
            name = member.filename
            with zipped.open(member) as stream:
                if stat.S_ISLNK(member.external_attr >> 16):
                    target.links.append((name, _beside(name, os.fsdecode(stream.read(4096)))))
                else:
                    target.write(name, stream)


def _untar(archive: Path, target: _Target) -> None:
    opener = next(o for ends, o in _TAR_OPENERS.items() if archive.name.lower().endswith(ends))
    with (
        opener(archive, "rb") as stream,
        tarfile.TarFile(fileobj=cast(IO[bytes], _SmallReads(stream))) as tar,
    ):
        for member in tar:
            if member.size < 0:
                raise tarfile.ReadError("a member has a negative size")
            target.expect(member.size, 1)
            if member.issym() or member.islnk():
                link = _beside(member.name, member.linkname) if member.issym() else member.linkname
                target.links.append((member.name, link))
            elif member.isfile() and (content := tar.extractfile(member)):
                target.write(member.name, content)
            elif not member.isdir():
                raise target.refusal(f"has the member {member.name[:200]!r}, which is not a file")
        # `tarfile` takes a damaged header for the end, and stops short of the stream's checksum.
        padding = 0
        while rest := stream.read(_CHUNK):
            padding += len(rest)
            if rest.strip(b"\0") or padding > 64 * _CHUNK:
                raise tarfile.ReadError("it goes on after a damaged header")
        if not padding:
            raise tarfile.ReadError("it is cut off")


def _beside(name: str, link: str) -> str:
    return posixpath.join(posixpath.dirname(name), link)


class _SmallReads:
    """A stream for `tarfile`, which reads an extended header whole, whatever size it declares."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK:
            raise tarfile.ReadError(f"a header has over {_CHUNK:,} bytes")
        return self._stream.read(size)
