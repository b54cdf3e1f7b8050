"""A folder of image files for each class, as torchvision's `ImageFolder` takes them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.images.pictures import FORMATS
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.classes import canonical
from shardmill.ingest.source import CLASS, LABEL, Source
from shardmill.ingest.splits import NamedSplits, walk
from shardmill.ingest.units import Batches, Facts, FileUnit, groups
from shardmill.readers.images.class_folders import Folders, splits_and_classes
from shardmill.readers.images.decoding import Decoder, Decoding, ImageReader, Picture
from shardmill.readers.images.false_classes import TABLES, refuse_false_classes, refuse_masks
from shardmill.store.columns import SOURCE_FILE

MOST_FILE_BYTES = 1 << 30

_SUFFIXES = {suffix for suffixes in FORMATS.values() for suffix in suffixes}
_OTHER_PICTURES = {".heic", ".heif", ".jp2", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".exr"}


@dataclass(frozen=True, kw_only=True)
class Options(Decoding, NamedSplits):
    """Image files as `CLASS/…` or `SPLIT/CLASS/…`, at any depth below the class."""

    labelled: bool = True
    """Whether folders name classes. If not, the rows have no `label`."""


def read(path: Path, options: Options) -> Source:
    source = Source(traits={LABEL: CLASS})
    folders, tables = _images(path, source.counts)
    if not folders:
        raise ShardmillError(
            f"{path} has no images. Those read end in {' '.join(sorted(_SUFFIXES))}."
        )
    if options.labelled:
        refuse_masks(path, folders)
    hint = f" Labels in a table, such as {tables[0]}, are not read." if tables else ""
    splits: dict[str, tuple[list[str], list[str]]] = {}
    found = splits_and_classes(path, folders, options.splits_from, options.labelled, hint)
    for split, classes in found.items():
        files, labels = splits.setdefault(split, ([], []))
        for folder, label in classes.items():
            prefix = "".join(f"{part}/" for part in folder)
            files += [prefix + name for name in folders[folder]]
            labels += [label] * len(folders[folder])
    rows = [row for columns in splits.values() for row in zip(*columns, strict=True) if row[1]]
    refuse_false_classes(path, rows, tables)
    names = {canonical(label) for of in found.values() for label in of.values() if label}
    if {float} <= set(map(type, names)) <= {int, float}:  # Road signs, and no target.
        source.classes = sorted(names)
    elif str in map(type, names):
        source.likely_classes = sorted(names, key=str)
    decoder = Decoder.like(options, _pictures(path, next(iter(splits.values()))[0]))
    return ImageReader(_read_unit, decoder).plan(source, partial(_units, path, splits))


def _images(root: Path, counts: Counter[str]) -> tuple[Folders, list[Path]]:
    """The images, and any tables."""
    tables = []
    folders: Folders = {}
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


def _pictures(root: Path, files: Sequence[str]) -> Iterator[Picture]:
    for name in files:
        _sizes(root, [name])
        try:
            yield Picture(f"{root}/{name}", (root / name).read_bytes())
        except OSError as error:
            raise ShardmillError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _units(
    root: Path, splits: dict[str, tuple[list[str], list[str]]], reader: ImageReader, unit_size: int
) -> list[FileUnit]:
    units = []
    for split, (files, labels) in splits.items():
        sizes = _sizes(root, files)
        for run in groups(files, np.maximum(sizes, reader.decoder.row_bytes) / unit_size):
            settings = split, labels[run]
            units.append(FileUnit(reader, root, files[run], int(sizes[run].sum()), settings))
    return units


def _sizes(root: Path, files: Sequence[str]) -> np.ndarray:
    folder = os.open(root, os.O_RDONLY)
    try:
        sizes = np.array([os.stat(name, dir_fd=folder).st_size for name in files])
    except OSError as error:
        raise ShardmillError(f"Cannot read {root / error.filename}: {error.strerror}.") from error
    finally:
        os.close(folder)
    if sizes.max() > MOST_FILE_BYTES:
        file = root / files[sizes.argmax()]
        raise ShardmillError(f"{file} has over {MOST_FILE_BYTES:,} bytes. Scale it down.")
    return sizes


def _read_unit(unit: FileUnit, decoder: Decoder, facts: Facts) -> Batches:
    split, labels = unit.settings
    columns = decoder.columns(list(map(Picture, unit.paths, unit.contents)), facts.counts)
    label = {LABEL: _texts(labels)} if labels[0] else {}
    yield split, record_batch(columns | label | {SOURCE_FILE: _texts(unit.files)})


def _texts(names: Sequence[str]) -> list[str]:
    """File names need not be UTF-8, and Arrow's strings must be."""
    if "".join(names).isascii():
        return list(names)
    return [os.fsencode(name).decode(errors="backslashreplace") for name in names]
