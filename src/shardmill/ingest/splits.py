"""The files of an input, and which split a file belongs to."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

from shardmill.base.errors import ShardmillError

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}

CLUTTER = re.compile(r"\..*|__MACOSX|Icon\r|(?i:thumbs\.db|desktop\.ini)", re.DOTALL)
"""The names of what file managers and editors leave behind."""

MOST_DEPTH = 64

Folder = tuple[str, ...]
"""A folder's path below the input."""

SplitsFrom = Literal["names", "folders", "none"]


@dataclass(frozen=True, kw_only=True)
class NamedSplits:
    """The option of every reader that finds splits by name."""

    splits_from: SplitsFrom = "names"
    """Where a word such as `train` or `test` names a split: in the `names` of folders and files,
    in those of `folders` alone, or in `none`, which makes all rows `train`."""


def split_named(name: str) -> str | None:
    """The split that a file name, a folder name or a key speaks of. The last such word counts."""
    return next(reversed(_splits_in(name)), None)


def _splits_in(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return [SPLIT_WORDS[word] for word in re.findall(r"t10k|[a-z]+", spaced) if word in SPLIT_WORDS]


def visible_files(path: Path) -> list[Path]:
    """The file `path`, or the files below it in order, without clutter."""
    if path.is_file():
        return [path]
    files = sorted((*folder, name) for folder, names in walk(path) for name in names)
    return [path.joinpath(*parts) for parts in files]


def files_ending(path: Path, *suffixes: str) -> list[Path]:
    """The file `path`, or the files below it with one of these suffixes. There is at least one."""
    files = [f for f in visible_files(path) if f == path or f.suffix.lower() in suffixes]
    if not files:
        raise ShardmillError(f"{path} has no {suffixes[0]} files. Check `input` and `reader`.")
    return files


def walk(
    root: Path, folder: Folder = (), above: tuple[str, ...] = ()
) -> Iterator[tuple[Folder, list[str]]]:
    """Each folder with the names of its files, in sorted order, through links, without clutter."""
    path, names, children = root.joinpath(*folder), [], []
    if (real := os.path.realpath(path)) in above:
        raise ShardmillError(f"{path} links to a folder above it, in a loop. Remove the link.")
    if len(folder) > MOST_DEPTH:
        raise ShardmillError(f"{root} has folders nested over {MOST_DEPTH} deep. Flatten them.")
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                if CLUTTER.fullmatch(entry.name):
                    continue
                if entry.is_file():
                    names.append(entry.name)
                elif entry.is_dir():
                    children.append(entry.name)
                else:
                    kind = "a link to no file" if entry.is_symlink() else "not a file or a folder"
                    raise ShardmillError(f"{entry.path} is {kind}. Repair or remove it.")
    except FileNotFoundError:
        raise ShardmillError(f"The input {path} does not exist. Check `input`.") from None
    except OSError as error:
        raise ShardmillError(
            f"Cannot list {error.filename}: {error.strerror}. Check `input`, and the links and "
            "permissions there."
        ) from error
    yield folder, sorted(names)
    for child in sorted(children):
        yield from walk(root, (*folder, child), (*above, real))


def by_split(
    root: Path, files: Iterable[Path], splits_from: SplitsFrom = "names"
) -> dict[str, list[Path]]:
    """Group files by the split that their folders or, failing that, their names speak of.

    If none names a split, or the input is a lone file, all is `train`.
    """
    if root.is_file() or splits_from == "none":
        return {"train": list(files)}
    paths = {file: file.relative_to(root).parts for file in files}
    levels = zip(*(parts[:-1] for parts in paths.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    groups: dict[str | None, list[Path]] = {}
    for file, (*folders, name) in paths.items():
        split = next(filter(None, (SPLIT_WORDS.get(folder.lower()) for folder in folders)), None)
        if not split and splits_from == "names" and (split := split_named(name)):
            _refuse_dissent(file, split, folders[shared:])
        split = split or next(filter(None, map(split_named, reversed(folders))), None)
        groups.setdefault(split, []).append(file)
    if None in groups and len(groups) > 1:
        split = min(filter(None, groups), key=lambda split: len(groups[split]))
        raise ShardmillError(
            f"{groups[None][0]} belongs to no split, while {groups[split][0]} was taken for "
            f"{split} by its name. If names do not mean splits here, set `splits_from: none`. If "
            "they do, put train, validation or test in each, or move the file out of the input."
        )
    return {split or "train": group for split, group in groups.items()}


def _refuse_dissent(file: Path, split: str, folders: list[str]) -> None:
    """`train_set/Turing_test.txt` is no test file, though `train_set/val.csv` is a split."""
    for folder in folders:
        named = set(_splits_in(folder))
        if named and split not in named and file.name.split(".")[0].lower() not in SPLIT_WORDS:
            raise ShardmillError(
                f"{file} is taken for {split} by its name, and for {split_named(folder)} by its "
                "folder's. Set `splits_from: folders`, or rename one of them."
            )
