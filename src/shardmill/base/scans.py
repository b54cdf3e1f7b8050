"""One walk over an input serves all who ask about it: checks, checksums, readers and the watch."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

Stamp = tuple[int, int, int] | None
"""A file's inode, size and time, by which DVC too knows it unchanged. None for a broken link."""


@dataclass
class Listing:
    """What one folder holds."""

    files: dict[str, Stamp] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    linked: list[str] = field(default_factory=list)
    """Links to folders."""


Scan = dict[str, Listing]
"""By their full paths, a folder and all below it. Hidden folders are named, but not entered."""

_remembered: list[dict[Path, Scan]] = []


@contextmanager
def remembering() -> Iterator[None]:
    """Within the block, `scan` walks each folder once."""
    _remembered.append(_remembered[-1] if _remembered else {})
    try:
        yield
    finally:
        _remembered.pop()


def scan(path: Path) -> Scan:
    """Empty unless `path` is a folder."""
    known = _remembered[-1] if _remembered else {}
    if path not in known:
        known[path] = scan_again(path)
    return known[path]


def scan_again(path: Path) -> Scan:
    found: Scan = {}
    waiting = [os.path.normpath(path)] if path.is_dir() else []
    while waiting:
        parent = waiting.pop()
        listing = found[parent] = _list(parent)
        waiting += [f"{parent}/{name}" for name in listing.folders if is_visible(name)]
    return found


def sizes(root: Path, files: Iterable[str]) -> Iterator[int]:
    """The bytes of files below `root`. The system is asked only about those not yet scanned."""
    top = os.path.normpath(root)
    scanned = _remembered[-1].get(root, {}) if _remembered else {}
    folders = {parent[len(top) + 1 :]: listing.files for parent, listing in scanned.items()}
    for file in files:
        parent, _, name = file.rpartition("/")
        known = folders[parent].get(name) if parent in folders else None
        yield known[1] if known else os.stat(f"{top}/{file}").st_size  # noqa: PTH116


def visible_files(found: Scan) -> dict[str, dict[str, Stamp]]:
    """By folder, the files that readers and steps can depend on."""
    kept = {
        parent: {name: stamp for name, stamp in listing.files.items() if name[0] != "."}
        for parent, listing in found.items()
    }
    return {parent: files for parent, files in kept.items() if files}


def is_visible(name: str) -> bool:
    return not name.startswith(".")


def stamp(file: str | Path, folder: int | None = None) -> Stamp:
    try:
        status = os.stat(file, dir_fd=folder)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _list(parent: str) -> Listing:
    listing, descriptor = Listing(), os.open(parent, os.O_RDONLY)
    try:
        for entry in os.scandir(descriptor):
            if not entry.is_dir():
                listing.files[entry.name] = stamp(entry.name, descriptor)
            else:
                (listing.linked if entry.is_symlink() else listing.folders).append(entry.name)
    finally:
        os.close(descriptor)
    return listing
