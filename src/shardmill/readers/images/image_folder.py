"""A folder of image files for each class, as torchvision's `ImageFolder` takes them."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.images.pictures import FORMATS
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.classes import canonical
from shardmill.ingest.source import CLASS, IMAGE, LABEL, Source
from shardmill.ingest.splits import SPLIT_WORDS, Folder, NamedSplits, split_named, walk
from shardmill.readers.images.decoding import Decoded, Decoder, Decoding
from shardmill.readers.images.false_classes import (
    TABLES,
    names_no_class,
    refuse_false_classes,
    refuse_masks,
)
from shardmill.store.columns import SOURCE_FILE

MOST_FILE_BYTES = 1 << 30

_SUFFIXES = {suffix for suffixes in FORMATS.values() for suffix in suffixes}
_OTHER_PICTURES = {".heic", ".heif", ".jp2", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".exr"}

Row = tuple[str, str]
"""An image's path below the input, and its label, which is empty if it has none."""


@dataclass(frozen=True, kw_only=True)
class Options(Decoding, NamedSplits):
    """Image files as `CLASS/…` or `SPLIT/CLASS/…`, at any depth below the class."""

    labelled: bool = True
    """Whether folders name classes. If not, the rows have no `label`."""


def read(path: Path, options: Options) -> Source:
    source = Source((), traits={"image": IMAGE, LABEL: CLASS})
    folders, tables = _images(path, source.counts)
    if not folders:
        raise ShardmillError(
            f"{path} has no images. Those read end in {' '.join(sorted(_SUFFIXES))}."
        )
    if options.labelled:
        refuse_masks(path, folders)
    splits = _rows_by_split(path, folders, options, tables)
    labelled = [row for rows in splits.values() for row in rows if row[1]]
    refuse_false_classes(path, labelled, tables)
    classes = {canonical(label) for label in {label for _, label in labelled}}
    if {float} <= set(map(type, classes)) <= {int, float}:  # Road signs, and no target.
        source.classes = sorted(classes)
    first = f"{path}/{next(iter(splits.values()))[0][0]}"
    decoder = Decoder.like(options, first, _contents(first))
    total = sum(map(len, splits.values()))
    step = decoder.rows_per_job(total)
    jobs = [
        (split, rows[start : start + step])
        for split, rows in splits.items()
        for start in range(0, len(rows), step)
    ]

    def batches() -> Iterator[tuple[str, pa.RecordBatch]]:
        work = partial(
            _decode, str(path.absolute()), replace(decoder, keyed=source.wants_input_key)
        )
        decoded = decoder.columns(work, (rows for _, rows in jobs), total, source.counts)
        for (split, rows), columns in zip(jobs, decoded, strict=True):
            names, labels = (_texts(column) for column in zip(*rows, strict=True))
            label = {LABEL: labels} if labels[0] else {}
            yield split, record_batch({**columns, **label, SOURCE_FILE: names})

    source.batches = batches()
    return source


def _images(root: Path, counts: Counter[str]) -> tuple[dict[Folder, list[str]], list[Path]]:
    """Each folder that has images, with their names, in sorted order; and any tables."""
    tables = []
    folders: dict[Folder, list[str]] = {}
    for folder, names in walk(root):
        for name in names:
            suffix = name[name.rfind(".") :].lower()
            if suffix in _SUFFIXES:
                folders.setdefault(folder, []).append(name)
            elif suffix in _OTHER_PICTURES:
                raise ShardmillError(
                    f"{root.joinpath(*folder, name)} cannot be decoded. Convert it to PNG or JPEG."
                )
            else:
                counts["files skipped: no image suffix"] += 1
                if suffix in TABLES:
                    tables.append(root.joinpath(*folder, name))
    return folders, tables


def _rows_by_split(
    root: Path, folders: dict[Folder, list[str]], options: Options, tables: list[Path]
) -> dict[str, list[Row]]:
    places = _undoubled(list(folders))
    depth, split_of = _layout(root, places, options)
    splits: dict[str, list[Row]] = {}
    for place, (folder, names) in zip(places, folders.items(), strict=True):
        label = place[depth] if options.labelled and len(place) > depth else ""
        prefix = "".join(f"{part}/" for part in folder)
        rows = splits.setdefault(split_of[place[depth - 1]] if split_of else "train", [])
        rows += [(prefix + name, label) for name in names]
    if not options.labelled:
        return splits
    classes = {split: {label for _, label in rows} for split, rows in splits.items()}
    for split, labels in classes.items():
        if "" in labels and (split == "train" or len(labels) > 1):
            stray = next(name for name, label in splits[split] if not label)
            raise ShardmillError(
                f"{root / stray} is in no class's folder. Move it into one or out of the input, "
                "or set `labelled: false` if there are no classes."
                + (f" Labels in a table, such as {tables[0]}, are not read." if tables else "")
            )
        known = classes.get("train", set())
        if len(labels) == 1 < len(known) and not labels <= known | {""}:
            if split != "test" or not names_no_class(min(labels)):
                raise ShardmillError(
                    f"{root}: all {split} images are in the folder {min(labels)!r}, which is no "
                    "class of train. Sort them into class folders or, if they have no labels, "
                    "move them up out of that folder."
                )
            splits[split] = [(name, "") for name, _ in splits[split]]  # `test/unknown`.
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


def _layout(root: Path, folders: list[Folder], options: Options) -> tuple[int, dict[str, str]]:
    """How many folders lie above a class's, and the split of each folder just above, if any."""
    depth, by_name = 0, options.splits_from != "none"
    while True:
        names = {folder[depth] for folder in folders if len(folder) > depth}
        # `train` and `test` can be classes too: then they hold images, not folders.
        holders = {folder[depth] for folder in folders if len(folder) > depth + options.labelled}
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


def _decode(root: str, decoder: Decoder, rows: list[Row]) -> Decoded:
    files = (f"{root}/{name}" for name, _ in rows)
    return decoder.decode(((file, _contents(file)) for file in files), len(rows))


def _texts(names: tuple[str, ...]) -> list[str]:
    """File names need not be UTF-8, and Arrow's strings must be."""
    if "".join(names).isascii():
        return list(names)
    return [os.fsencode(name).decode(errors="backslashreplace") for name in names]


def _contents(file: str) -> bytes:
    try:
        descriptor = os.open(file, os.O_RDONLY)  # Half the system calls of `open`.
        try:
            if (size := os.fstat(descriptor).st_size) > MOST_FILE_BYTES:
                raise ShardmillError(f"{file} has over {MOST_FILE_BYTES:,} bytes. Scale it down.")
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ShardmillError(f"Cannot read {file}: {error.strerror}.") from error
