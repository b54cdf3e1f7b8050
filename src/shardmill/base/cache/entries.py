"""What lies in the cache, who is using it, and how it is removed.

An entry is a block, `blocks/KEY.block`, or a folder: `versions/REPOSITORY/COMMIT` or
`prepared/STAGE/NAME-KEY`. Beside a folder lies `FOLDER.used`, which its users lock and touch.
A repository's files that belong to no version are one entry, `versions/REPOSITORY/objects`.
Nothing else is ever removed, so the cache may share a folder with other things.
"""

import fcntl
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR
from typing import Literal, NamedTuple

from shardmill.base.cache import cache_folder
from shardmill.base.errors import ShardmillError
from shardmill.base.locks import locked

BLOCK_SUFFIX = ".block"
PAGE = 4096

# A folder's name, and those of its locks and of what a killed build leaves.
_FOLDERS = {
    "versions": re.compile(r"([0-9a-f]{40}|[0-9a-f]{64})(\.used|\.partial)?"),
    "prepared": re.compile(r"(.*-[0-9a-f]{32})(\.used|\.lock|\.new|(\.new)?\.partial)?", re.DOTALL),
}
_LISTING = 256
"""More than a file's name adds to its folder."""


class Entry(NamedTuple):
    used: float
    """When it was last used, in seconds since 1970."""
    kind: Literal["blocks", "versions", "prepared"]
    path: str
    size: int
    """On disk. A file that several versions share counts for the first."""


class Hold:
    """Keeps a folder of the cache, made or yet to be made, for as long as this object lives.

    Any path at or below the folder will do, and one outside the cache holds nothing.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        root, path = cache_folder().resolve(), Path(os.path.realpath(path))
        parts = path.relative_to(root).parts[:3] if path.is_relative_to(root) else ()
        if len(parts) == 3 and parts[0] in _FOLDERS and _FOLDERS[parts[0]].fullmatch(parts[2]):
            with suppress(OSError):  # Who may not write to the cache can still read it.
                self._lock(_marker(root.joinpath(*parts)))

    def _lock(self, marker: Path) -> None:
        marker.parent.mkdir(parents=True, exist_ok=True)
        while True:
            descriptor = os.open(marker, os.O_RDONLY | os.O_CREAT, 0o666)
            close = weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            with suppress(FileNotFoundError):  # It was evicted while we waited.
                if os.path.samestat(os.fstat(descriptor), marker.stat()):
                    os.utime(descriptor)
                    return
            close()


def on_disk(size: int) -> int:
    """The most that a file of `size` bytes adds to the cache."""
    return -(-size // PAGE) * PAGE + _LISTING


def survey(root: Path) -> tuple[list[Entry], int]:
    """The entries, least recently used first, and the size of the whole cache."""
    entries, seen = [], set[int]()
    total = 8 * PAGE  # The top folders, and the files that keep count.
    with suppress(FileNotFoundError), os.scandir(root / "blocks") as files:
        total += (root / "blocks").stat().st_size  # A folder may not shrink as its files go.
        for file in files:
            with suppress(FileNotFoundError):
                if file.name.endswith(BLOCK_SUFFIX):
                    status = file.stat()
                    size = on_disk(status.st_size)
                    entries.append(Entry(status.st_mtime, "blocks", file.path, size))
    for kind in ("versions", "prepared"):
        for folder in _folders(root, kind):
            with suppress(FileNotFoundError, ValueError):  # It is going, or has nothing.
                paths = [path for path in _paths(folder) if path.exists()]
                used = max(path.stat().st_mtime for path in paths)
                size = sum(_size(path, seen) for path in paths)
                entries.append(Entry(used, kind, str(folder), size))
        total += _size(root / kind, seen)
    return sorted(entries), total + sum(entry.size for entry in entries)


def in_use(entry: Entry) -> bool:
    """Whether a process holds this folder. A block is copied when it is read, so none is held."""
    try:
        with _marker(Path(entry.path)).open("rb+") as marker:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def evict(entry: Entry) -> int:
    """Remove an entry unless it is in use or not ours to remove, and give the bytes freed."""
    path = Path(entry.path)
    with suppress(OSError, ShardmillError):
        if entry.kind == "blocks":
            path.unlink()
            return entry.size
        if path.name == "objects":
            with locked(path.parent / "copying.lock", wait=False):
                return sum(map(_remove, _paths(path)))
        with locked(_marker(path), wait=False):
            if entry.kind == "prepared":
                return _remove_folder(path)
            with locked(path.parent / "copying.lock", wait=False):
                freed = sum(map(_remove, path.parent.glob(f"fetched/{path.name}-*")))
                freed += _remove_folder(path)
                return freed + sum(map(_remove, _paths(path.with_name("objects"))))
    return 0


def _remove_folder(folder: Path) -> int:
    """It goes in one step, so a kill leaves only what the next build or eviction clears."""
    _, aside, *others = _paths(folder)
    freed = _remove(aside)
    with suppress(FileNotFoundError):
        folder.rename(aside)
    return freed + sum(map(_remove, [aside, *others]))


def _folders(root: Path, kind: str) -> set[Path]:
    folders = set(root.glob("versions/*/objects") if kind == "versions" else ())
    for path in root.glob(f"{kind}/*/*"):
        name = path.name[1:] if path.name.endswith(".partial") else path.name
        if match := _FOLDERS[kind].fullmatch(name):
            folders.add(path.with_name(match[1]))
    return folders


def _paths(folder: Path) -> list[Path]:
    """A folder and all that belongs to it. Release 0.1 built in `NAME.new`."""
    if folder.name == "objects":
        lone = [file for file in folder.glob("*") if file.stat().st_nlink == 1]
        return [*lone, *folder.parent.glob("partial/*")]
    forms = ("{}", ".{}.partial", "{}.new", ".{}.new.partial", "{}.lock", "{}.used")
    return [folder.with_name(form.format(folder.name)) for form in forms]


def _marker(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.used")


def _walk(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """All that is at or below `path`, each folder after its content. No link is followed."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if S_ISDIR((status := path.lstat()).st_mode):
            for child in list(path.iterdir()):
                yield from _walk(child)
        yield path, status


def _size(path: Path, seen: set[int]) -> int:
    sizes = {status.st_ino: status.st_size for _, status in _walk(path)}
    total = sum(on_disk(size) for inode, size in sizes.items() if inode not in seen)
    seen.update(sizes)
    return total


def _remove(path: Path) -> int:
    freed = 0
    for each, status in _walk(path):
        folder = S_ISDIR(status.st_mode)
        (each.rmdir if folder else each.unlink)()
        if folder or status.st_nlink == 1:
            freed += on_disk(status.st_size)
    return freed
