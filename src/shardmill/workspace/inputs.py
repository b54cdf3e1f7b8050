"""What a stage reads, and whether DVC can tell when it changes."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from shardmill import params
from shardmill.base.errors import ShardmillError, suggest, unknown
from shardmill.params.parsing import Place
from shardmill.tasks.layout import FOLDERS, PARAMS


def entries(root: Path) -> dict[str, dict[str, Any]]:
    """The entries of `params.yaml` by section and name, as they are written."""
    return params.sections(root / PARAMS, params.read(root / PARAMS))


def load_entry(root: Path, section: str, name: str) -> Any:
    """One checked entry of `params.yaml`."""
    document = params.read(root / PARAMS)
    sections = params.sections(root / PARAMS, document)
    if section not in sections:
        raise unknown("section", section, sections)
    if name not in sections[section]:
        raise unknown(f"{section} entry", name, sections[section])
    place = Place(root / PARAMS, document, (section, name))
    return params.parse_entry(section, sections[section][name], place)


def input_of(section: str, raw: Any) -> str | None:
    """The path that an entry depends on, as `dvc.yaml` derives it."""
    if section == "download" or not isinstance(raw, dict):
        return None
    if section == "partition":
        return f"{FOLDERS['materialize']}/{raw.get('dataset')}"
    return str(raw.get("input"))


def unfit(root: Path, path: str) -> str | None:
    """Why a path can never be an input."""
    if "://" in path:
        return "An `input` is a local path. For an address, add a download entry."
    if (root / FOLDERS["materialize"]).resolve().is_relative_to((root / path).resolve()):
        return "This input would hold its own output. Move the files into a folder of their own."
    if not (root / path).exists() and (path.startswith("~") or "*" in path):
        return "An `input` is one file or folder. Write its path out, with no `~` or `*`."
    return None


def problem(root: Path, path: str) -> str | None:
    """Why an input cannot be read now, or DVC could not see all of it."""
    target = root / path
    if reason := unfit(root, path):
        return reason
    if not target.exists():
        beside = [other.name for other in target.parent.glob("[!.]*")]
        hint = f" {suggest(target.name, beside)}" if beside else ""
        return f"The input {path} does not exist in {root}.{hint}"
    for entry in _below(target):
        if entry.is_symlink() and entry.is_dir():
            return (
                f"{entry.path} is a link to a folder, and DVC would miss changes below it. Give "
                "the real folder as `input`, move it here, or link its files one by one (cp -rs)."
            )
    return None


def watch(root: Path, section: str, name: str) -> Callable[[], None]:
    """A check that raises once the entry, or a file of its input, has been edited.

    DVC would record the edit as what the stage had read.
    """

    def snapshot() -> object:
        raw = entries(root).get(section, {}).get(name)
        if (path := input_of(section, raw)) is None:
            return raw
        below = (Path(entry.path) for entry in _below(root / path) if not entry.is_dir())
        files = below if (root / path).is_dir() else [root / path]
        return raw, {file: _stamp(file) for file in files}

    def check() -> None:
        if snapshot() != before:
            raise ShardmillError(
                f"The entry {section}.{name} or its input was edited while the stage ran, so the "
                "result was discarded. Build again."
            )

    before = snapshot()
    return check


def _stamp(file: Path) -> tuple[int, int, int] | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _below(path: Path) -> Iterator[os.DirEntry[str]]:
    """Everything below a folder, but for the hidden names that readers pass over."""
    folders = [str(path)] if path.is_dir() else []
    while folders:
        with os.scandir(folders.pop()) as found:
            for entry in found:
                if not entry.name.startswith("."):
                    yield entry
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
