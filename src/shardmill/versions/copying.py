"""The process in which `versions.fetch` runs DVC. It reads a job as JSON, and prints any fault."""

import hashlib
import json
import os
import posixpath
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dvc.api import DVCFileSystem
from dvc.config_schema import RelPath

from shardmill.base.cache import cache_folder
from shardmill.base.cache.entries import Hold, on_disk
from shardmill.base.cache.space import trim
from shardmill.base.errors import ShardmillError, suggest
from shardmill.base.locks import locked
from shardmill.versions.commits import NOT_PUSHED, relative_remote

_TRANSFERS = 8


def copy(repo: str, commit: str, path: str, home: str, limit: int | None) -> None:
    """Make `home/commit/path`, downloading only files that no other version has brought."""
    # This process outlives a killed caller, whose locks then no longer keep others out.
    version, lock = Hold(Path(home, commit)), Path(home, "copying.lock")
    objects = Path(home, "objects")
    with tempfile.TemporaryDirectory() as scratch:
        # DVC would leave a clone and its index behind for every call.
        tempfile.tempdir = os.environ["DVC_SITE_CACHE_DIR"] = scratch
        remote = DVCFileSystem(repo, rev=commit, subrepos=True)
        top = Path("/")
        if Path(repo, ".dvc").is_dir():  # It may lie below git's root, where DVC's paths start.
            top /= Path(repo).relative_to(Path(remote.repo.scm.root_dir).resolve())
        else:
            _refuse_relative_remote(remote.repo.config)
        files = _listing(remote, str(top / path))

        def place(info: dict[str, Any]) -> None:
            link = version.path / Path(info["name"]).relative_to(top)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            try:
                os.link(objects / info["md5"], link)
            except OSError:  # Not every file system has hard links.
                shutil.copy(objects / info["md5"], link)

        # What an older version has brought is linked before that version can give way to the rest.
        absent: list[dict[str, Any]] = []
        with locked(lock), ThreadPoolExecutor(_TRANSFERS) as threads:
            sound = threads.map(_sound, [objects / info["md5"] for info in files])
            for info, present in zip(files, sound, strict=True):
                if present:
                    place(info)
                else:
                    absent.append(info)
        trim(cache_folder(), limit, sum(on_disk(info.get("size") or 0) for info in absent))
        with locked(lock):
            _download(remote, absent, objects, Path(home, "partial"))
            for info in absent:
                place(info)
        trim(cache_folder(), limit)


def _download(
    remote: DVCFileSystem, files: list[dict[str, Any]], objects: Path, aside: Path
) -> None:
    def bring(info: dict[str, Any]) -> None:
        if _sound(objects / info["md5"]):
            return
        remote.get_file(info["name"], str(file := aside / info["md5"]), info=info)
        if file.is_symlink():  # Into a workspace's cache, which `dvc gc` may empty.
            shutil.copyfile(file, file.with_suffix(".copy")).replace(file)
        if not _sound(file):
            raise ShardmillError(f"the DVC remote's copy of {info['name'][1:]} is damaged.")
        file.chmod(0o444)
        file.replace(objects / file.name)

    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir(parents=True)
    objects.mkdir(exist_ok=True)
    with ThreadPoolExecutor(_TRANSFERS) as threads:
        list(threads.map(bring, {info["md5"]: info for info in files}.values()))


def _refuse_relative_remote(config: Any) -> None:
    name = config["core"].get("remote")
    if isinstance(config["remote"].get(name, {}).get("url"), RelPath):
        raise relative_remote(name)


def _listing(remote: DVCFileSystem, path: str) -> list[dict[str, Any]]:
    """DVC's record of each file at or below `path`, with its `name` and `md5`."""
    if not remote.exists(path):
        folder = posixpath.dirname(path)
        others = remote.ls(folder, detail=False) if remote.exists(folder) else []
        hint = suggest(posixpath.basename(path), map(posixpath.basename, others))
        raise ShardmillError(f"that version has no such output. {hint}")
    found = remote.find(path, detail=True) if remote.isdir(path) else {path: remote.info(path)}
    if not found:
        raise ShardmillError(f"its list of files cannot be read. {NOT_PUSHED}")
    files = []
    for name, info in found.items():
        md5 = info.get("md5") or hashlib.md5(remote.cat_file(name)).hexdigest()  # Or else in git.
        if not md5.isalnum() or ".." in name.split("/") or name.startswith("//"):
            raise ShardmillError(f"it lists the file {name!r}, which would lie outside it.")
        files.append(info | {"name": name, "md5": md5})
    return files


def _sound(file: Path) -> bool:
    """Whether there is such a file and its name is its MD5."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "md5").hexdigest() == file.name


if __name__ == "__main__":
    try:
        copy(*json.load(sys.stdin))
    except ShardmillError as error:
        print(error)
        sys.exit(1)
    except Exception as error:  # Each kind of remote has exceptions of its own.
        while error.__cause__ and isinstance(error.__cause__, Exception):
            error = error.__cause__
        print(f"{type(error).__name__}: {str(error).rstrip('.')}. {NOT_PUSHED}")
        sys.exit(1)
