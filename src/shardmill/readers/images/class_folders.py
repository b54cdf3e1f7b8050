"""Which folders of an input name splits, and which name classes."""

from collections.abc import Sequence
from pathlib import Path

from shardmill.base.errors import ShardmillError
from shardmill.ingest.classes import canonical
from shardmill.ingest.splits import SPLIT_WORDS, Folder, SplitsFrom, split_named
from shardmill.readers.images.false_classes import names_no_class
from shardmill.readers.images.listing import Folders


def splits_and_classes(
    root: Path, folders: Folders, splits_from: SplitsFrom, labelled: bool, hint: str = ""
) -> dict[str, dict[Folder, str]]:
    """The folders of each split, with their class. That is empty where they have none."""
    places = _undoubled(list(folders))
    depth, split_of = _layout(root, places, splits_from != "none", labelled)
    splits: dict[str, dict[Folder, str]] = {}
    for place, folder in zip(places, folders, strict=True):
        split = split_of[place[depth - 1]] if split_of else "train"
        label = place[depth] if labelled and len(place) > depth else ""
        splits.setdefault(split, {})[folder] = label
    if not labelled:
        return splits
    classes = {split: set(labels.values()) for split, labels in splits.items()}
    for split, labels in classes.items():
        if "" in labels and (split == "train" or len(labels) > 1):
            stray = next(folder for folder, label in splits[split].items() if not label)
            raise ShardmillError(
                f"{root.joinpath(*stray, folders[stray][0])} is in no class's folder. Move it into "
                f"one or out of the input, or set `labelled: false` if there are no classes.{hint}"
            )
        known = classes.get("train", set())
        if len(labels) == 1 < len(known) and not labels <= known | {""}:
            if split != "test" or not names_no_class(min(labels)):
                raise ShardmillError(
                    f"{root}: all {split} images are in the folder {min(labels)!r}, which is no "
                    "class of train. Sort them into class folders or, if they have no labels, "
                    "move them up out of that folder."
                )
            splits[split] = dict.fromkeys(splits[split], "")  # `test/unknown`.
        _refuse_equal_numbers(root, labels)
    return splits


def _refuse_equal_numbers(root: Path, folders: set[str]) -> None:
    """Road signs 1.1 and 1.10 are two classes, and as labels they would be one number."""
    firsts: dict[object, str] = {}
    for name in sorted(folders):
        number = canonical(name)
        if isinstance(number, int | float) and firsts.setdefault(number, name) != name:
            raise ShardmillError(
                f"{root}: the folders {firsts[number]!r} and {name!r} spell one number, and would "
                "be one class. Merge them, or put a letter before the name of each class."
            )


def _undoubled(folders: list[Folder]) -> list[Folder]:
    """Unpacking `train.zip` often gives a folder `train` that holds only a folder `train`."""
    children: dict[Folder, set[str]] = {}
    for folder in folders:
        for depth, name in enumerate(folder):
            children.setdefault(folder[:depth], set()).add(name)
    return [
        tuple(name for end, name in enumerate(folder, 1) if children.get(folder[:end]) != {name})
        for folder in folders
    ]


def _layout(
    root: Path, folders: Sequence[Folder], by_name: bool, labelled: bool
) -> tuple[int, dict[str, str]]:
    """How many folders lie above a class's, and the split of each folder just above, if any."""
    depth = 0
    while True:
        names = {folder[depth] for folder in folders if len(folder) > depth}
        # `train` and `test` can be classes too: then they hold images, not folders.
        holders = {folder[depth] for folder in folders if len(folder) > depth + labelled}
        split_of = {name: split for name in names if by_name and (split := split_named(name))}
        if split_of and len(split_of) == len(names):
            if holders or (len(names) > 1 and all(name.lower() in SPLIT_WORDS for name in names)):
                return depth + 1, split_of
        elif len({split_of[name] for name in holders & split_of.keys()}) > 1 or (
            any(name.lower() in SPLIT_WORDS for name in holders & split_of.keys())
        ):
            raise ShardmillError(
                f"The folder {min(names - split_of.keys())!r} in {root} belongs to no split, while "
                f"{min(holders & split_of.keys())!r} beside it does. Rename it or move it "
                "away, or set `splits_from: none` if names do not mean splits here."
            )
        # An archive usually wraps everything in one folder.
        if len(names) != 1 or any(len(folder) <= depth + 1 for folder in folders):
            return depth, {}
        depth += 1
