"""The images of a folder, and the mask that belongs to each."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shardmill.base import scans
from shardmill.base.errors import ShardmillError
from shardmill.images.pictures import FORMATS
from shardmill.ingest.splits import Folder, walk
from shardmill.ingest.units import readable

MOST_FILE_BYTES = 1 << 30
SUFFIXES = {suffix for suffixes in FORMATS.values() for suffix in suffixes}

_OTHER_PICTURES = {".heic", ".heif", ".jp2", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".exr"}

Folders = dict[Folder, list[str]]
"""Each folder that has images, with their names, in sorted order."""


@dataclass
class Listing:
    """The files of an input. All but those in `folders` are paths below it."""

    folders: Folders = field(default_factory=dict)
    masks: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """Those that are no pictures."""


def listing(root: Path, images: str | None, masks: str | None, counts: Counter[str]) -> Listing:
    """Sort the files by their suffixes, and by the patterns that are given."""
    found = Listing()
    is_image, is_mask = (pattern and _compiled(pattern).fullmatch for pattern in (images, masks))
    for folder, names in walk(root):
        prefix, kept = prefix_of(folder), []
        for name in names:
            suffix = name[name.rfind(".") :].lower()
            if suffix not in SUFFIXES and suffix not in _OTHER_PICTURES:
                found.others.append(prefix + name)
            elif is_mask and is_mask(prefix + name):
                found.masks.append(prefix + name)
            elif is_image and not is_image(prefix + name):
                counts["images skipped: outside the pattern"] += 1
            elif suffix in SUFFIXES:
                kept.append(name)
            else:
                raise ShardmillError(
                    f"{root / prefix / name} cannot be decoded. Convert it to PNG or JPEG."
                )
        if kept:
            found.folders[folder] = kept
    for option, pattern, files in ("images", images, found.folders), ("masks", masks, found.masks):
        if pattern and not files:
            raise ShardmillError(f"No image in {root} matches {pattern!r}. Check `{option}`.")
    return found


def prefix_of(folder: Folder) -> str:
    return "".join(f"{part}/" for part in folder)


def stem_of(file: str) -> str:
    """A path without its suffix, if that is a picture's."""
    dot = file.rfind(".")
    return file[:dot] if file[dot:].lower() in SUFFIXES else file


def _compiled(pattern: str) -> re.Pattern[str]:
    """A pattern matches from any folder on, `*` crosses folders, and a bare name is a folder."""
    pattern = re.sub(r"\*\*/\*|\*+", "*", pattern.removeprefix("./"))
    parts = (pattern if "*" in pattern else f"{pattern.rstrip('/')}/*").split("*")
    return re.compile(
        "((?:.*?/)??)" + "(.*)".join(map(re.escape, parts)), re.DOTALL | re.IGNORECASE
    )


def paired_masks(
    root: Path,
    splits: dict[str, list[str]],
    masks: Sequence[str],
    patterns: tuple[str, str],
    counts: Counter[str],
) -> dict[str, list[str]]:
    """Each image's mask: the one in whose name `*` stands for the same, suffixes aside.

    A split other than train may have none at all.
    """
    of_image, of_mask = map(_compiled, patterns)
    by_key: dict[str, str] = {}
    for mask in masks:
        if (first := by_key.setdefault(_key(of_mask, mask), mask)) != mask:
            raise ShardmillError(f"{root / first} and {mask} are masks of one image. Keep one.")
    paired = {}
    for split, files in splits.items():
        found = [by_key.get(_key(of_image, file), "") for file in files]
        if all(found):
            paired[split] = found
        elif any(found) or split == "train" or "train" not in splits:
            raise ShardmillError(
                f"The image {root / files[found.index('')]} has no mask. Add one, or remove the "
                f"image. If masks are named otherwise, as {masks[0]} may be, let `*` in `images` "
                'and `masks` stand for what the names share, as in "masks/*_mask.png".'
            )
    used = {mask for found in paired.values() for mask in found}
    counts["masks skipped: no image"] += len(masks) - len(used)
    return paired


def _key(pattern: re.Pattern[str], file: str) -> str:
    match = pattern.fullmatch(file)
    return stem_of("".join(match.groups()) if match else file)


def file_sizes(root: Path, files: Sequence[str]) -> np.ndarray:
    with readable():
        sizes = np.fromiter(scans.sizes(root, files), np.int64)
    if sizes.max() > MOST_FILE_BYTES:
        file = root / files[int(sizes.argmax())]
        raise ShardmillError(f"{file} has over {MOST_FILE_BYTES:,} bytes. Scale it down.")
    return sizes
