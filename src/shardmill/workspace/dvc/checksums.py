"""The checksums that DVC would compute, for less work.

DVC walks a dependency nine times for one run, at some 50 µs a file, and knows an output's file
only by its name, which for a shard shifts when one is put before it.
"""

import hashlib
import json
import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash
from dvc.ignore import DvcIgnoreFilter
from dvc_data.hashfile.hash import file_md5
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.meta import Meta
from dvc_data.hashfile.obj import HashFile

from shardmill.base import scans
from shardmill.base.atomic import replace_file
from shardmill.tasks.layout import STATE

MANY_FILES = 1000
"""With fewer, DVC's own way is quick enough, and shares its checksums with the `dvc` command."""

_SMALL_BYTES = 1 << 20


class Ignore(DvcIgnoreFilter):
    """`.dvcignore`, which asks DVC only about the files that some pattern matches."""

    def __call__(
        self, root: str, dirs: list[str], files: list[str], ignore_subrepos: bool = True
    ) -> tuple[list[str], list[str]]:
        parent = self.fs.abspath(root)
        rules = self._get_trie_pattern(parent, dnames=dirs, ignore_subrepos=ignore_subrepos)
        if not rules:
            return dirs, files
        # One file that is kept shows that the folder itself is not ignored.
        if len(files) < 2 or rules.matches(parent, files[0]):
            return rules(parent, dirs, files)
        prefix = rules._get_normalize_path(parent, "") or ""
        paths, doubtful = [prefix + name for name in files], set[str]()
        for pattern, ignores, only_folders, _ in rules.ignore_spec:
            if ignores and not only_folders:
                doubtful.update(path[len(prefix) :] for path in filter(pattern.match, paths))
        dirs, kept = rules(parent, dirs, list(doubtful))
        dropped = doubtful.difference(kept)
        return dirs, [name for name in files if name not in dropped] if dropped else files


def first_ignored(repo: Any, folder: Path) -> str | None:
    """A visible file or folder below `folder` that `.dvcignore` hides."""
    for parent, listing in scans.scan(folder).items():
        folders, files = repo.dvcignore(parent, list(listing.folders), list(listing.files))
        if len(folders) + len(files) < len(listing.folders) + len(listing.files):
            hidden = {*listing.folders, *listing.files} - {*folders, *files}
            if name := min(filter(scans.is_visible, hidden), default=None):
                return os.path.relpath(Path(parent, name))
    return None


def pin_inputs(stage: Any) -> None:
    """Have DVC compute the checksum of each of the stage's inputs once, and keep to that."""
    for need in stage.deps:
        if need.protocol == "local" and need not in stage.params and "_build" not in vars(need):
            need._build = _once(need, need._build)


def _once(need: Any, build: Any) -> Any:
    built: dict[str, Any] = {}

    def pinned(*arguments: Any, **options: Any) -> Any:
        if need.hash_name not in built:
            built[need.hash_name] = _of_many_files(need) or build(*arguments, **options)
        return built[need.hash_name]

    return pinned


def _of_many_files(need: Any) -> tuple[None, Meta, HashFile] | None:
    """What DVC's `build` gives for a large folder; None if that is better left to DVC."""
    top, found = os.path.normpath(need.fs_path), scans.scan(Path(need.fs_path))
    if need.hash_name != "md5" or sum(len(each.files) for each in found.values()) < MANY_FILES:
        return None
    stamps: dict[str, Any] = {}
    for parent, listing in found.items():
        folders, files = need.repo.dvcignore(parent, list(listing.folders), list(listing.files))
        if folders != list(filter(scans.is_visible, listing.folders)) or ".dvcignore" in files:
            return None
        prefix = f"{parent}/"[len(top) + 1 :]
        stamps.update({prefix + name: listing.files[name] for name in files})
    if not all(stamps.values()):
        return None
    notes = Path(need.repo.root_dir, STATE, "inputs", xxhash.xxh3_64_hexdigest(os.fsencode(top)))
    meta = Meta(size=sum(stamp[1] for stamp in stamps.values()), nfiles=len(stamps), isdir=True)
    return None, meta, HashFile(top, need.fs, HashInfo("md5", _folder_md5(top, stamps, notes)))


def _folder_md5(top: str, stamps: dict[str, Any], notes: Path) -> str:
    """Only files whose stamps are not in `notes` are read."""
    known: dict[str, Any] = {}
    md5s: dict[str, str] = {}
    with suppress(OSError):
        noted = notes.read_bytes()
        if noted[:16] == xxhash.xxh3_128_digest(noted[16:]):
            known, md5s, whole = pickle.loads(noted[16:])
            if known == stamps:
                return str(whole)
    md5s = {
        name: md5s[name] if known.get(name) == stamp else _md5(f"{top}/{name}", stamp[1])
        for name, stamp in stamps.items()
    }
    listed = json.dumps([{"md5": md5s[name], "relpath": name} for name in sorted(md5s)])
    whole = hashlib.md5(listed.encode(), usedforsecurity=False).hexdigest() + ".dir"
    body = pickle.dumps((stamps, md5s, whole), protocol=5)
    replace_file(notes, xxhash.xxh3_128_digest(body) + body)
    return whole


def _md5(file: str, size: int) -> str:
    if size > _SMALL_BYTES:
        return str(file_md5(file))
    descriptor = os.open(file, os.O_RDONLY)
    try:
        return hashlib.md5(os.read(descriptor, size), usedforsecurity=False).hexdigest()
    finally:
        os.close(descriptor)


def carry_over(out: Any) -> None:
    """Tell DVC which files of a new output are links to those that it cached for the last one."""
    listing = out.get_obj() if out.hash_name == "md5" and out.is_dir_checksum else None
    cached = {scans.stamp(out.cache.oid_to_path(md5.value)): md5 for _, _, md5 in listing or ()}
    known = [
        (f"{parent}/{name}", cached[stamp], None)
        for parent, found in scans.scan_again(Path(out.fs_path)).items()
        for name, stamp in found.files.items()
        if stamp and stamp in cached
    ]
    out.repo.state.save_many(known, out.fs)
