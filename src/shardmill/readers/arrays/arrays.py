"""Users' own arrays in `.npy` files, HDF5 files and Zarr folders, read by stretches of rows."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from more_itertools import map_reduce

from shardmill.base.errors import ShardmillError, unknown
from shardmill.ingest.own.conversion import Conversion
from shardmill.ingest.own.roles import Roles
from shardmill.ingest.source import LABEL, Source, rows_per_batch
from shardmill.ingest.splits import NamedSplits, by_split
from shardmill.ingest.units import Batches, Facts, FileUnit
from shardmill.readers.arrays import array_files
from shardmill.readers.arrays.keys import Named, by_split_and_column, split_and_name, usual_column

_PART = re.compile(r"(?P<key>.+?)[_ .-](?P<part>\d+)")
_ALIASES = {"data": "x", "masks": "mask", "imgs": "image", "img": "image"}


@dataclass(frozen=True, kw_only=True)
class Options(NamedSplits, Roles):
    """`.npy` files, HDF5 files or Zarr folders, whose arrays have a row for each example."""

    keep: list[str] | None = None
    """The arrays to store, named without their split. By default, all of them."""


@dataclass(frozen=True)
class _Array(Named):
    file: str
    """Its path below the input."""
    inner: str
    """Its key in that file."""
    chunk_rows: int


@dataclass(frozen=True)
class _Settings:
    split: str
    columns: dict[str, _Array]
    """With 0 for their rows, so that appended rows change only the last unit."""
    options: Options


@dataclass(frozen=True)
class _FolderUnit(FileUnit):
    def stamp(self) -> None:
        """A folder's time stamp does not follow the files below it."""


def read(path: Path, options: Options) -> Source:
    if not (files := list(array_files.found_in(path))):
        raise ShardmillError(f"{path} has no .npy, .h5 or Zarr arrays. Check `input` and `reader`.")
    root, counts = path.parent if files == [path] else path, Counter[str]()
    sets = list(_sets(root, files, options, counts))

    def units(unit_size: int) -> list[FileUnit]:
        return [unit for found in sets for unit in _units(root, *found, options, unit_size)]

    traits = {LABEL: options.label_traits}
    return Source(traits=traits, units=units, infer=options.traits, counts=counts)


def _sets(
    root: Path, files: list[Path], options: Options, counts: Counter[str]
) -> Iterator[tuple[str, dict[str, _Array]]]:
    """The split and the columns of each set of arrays that have the same rows."""
    by_name, unnamed = options.splits_from == "names", dict[Path, dict[str, _Array]]()
    groups = [group for _, group in sorted(map_reduce(files, _set_of).items())]
    found_in = [[array for file in group for array in _described(root, file)] for group in groups]
    names = {split_and_name(array.key, by_name)[1] for arrays in found_in for array in arrays}
    for name in options.keep or ():  # One set may lack an array, as a test set lacks labels.
        if name not in names:
            raise unknown(f"array (in `keep`) in {root} named", name, sorted(names))
    for group, arrays in zip(groups, found_in, strict=True):
        named = [(*split_and_name(array.key, by_name), array) for array in arrays]
        kept = [n for n in named if n[1] in (options.keep or [n[1]]) and n[2].shape]
        if options.keep and not kept:
            raise ShardmillError(f"{group[0]} has none of the arrays in `keep`. Move it away.")
        counts["arrays left out: a single value"] += sum(not array.shape for array in arrays)
        columns = ((split, _column(name, array, options), array) for split, name, array in kept)
        try:
            splits = by_split_and_column(group[0], columns)
        except ShardmillError as error:
            raise ShardmillError(f"{error} `keep` can name the arrays to store.") from None
        for split, found in splits.items():
            if split:
                yield split, found
            else:
                unnamed[group[0]] = found
    lone = len(files) == 1
    for split, group in by_split(root, unnamed, "none" if lone else options.splits_from).items():
        yield from ((split, unnamed[file]) for file in group)


def _set_of(file: Path) -> tuple[Path, int, str]:
    """Lone arrays belong with the others in their folder that end in the same number."""
    with array_files.arrays_in(file) as arrays:
        if "" not in arrays:
            return file.parent, -1, file.name
    match = _PART.fullmatch(file.stem)
    return file.parent, int(match["part"]) if match else -1, ""


def _described(root: Path, file: Path) -> Iterator[_Array]:
    name, match = file.relative_to(root).as_posix(), _PART.fullmatch(file.stem)
    with array_files.arrays_in(file) as arrays:
        for inner, array in arrays.items():
            key = inner or (match["key"] if match else file.stem)
            chunks = getattr(array, "chunks", None) or (1,)
            yield _Array(key, array.shape or (), np.dtype(array.dtype), name, inner, chunks[0])


def _column(name: str, array: _Array, options: Options) -> str:
    if name in options.roles:
        return name
    return usual_column(_ALIASES.get(name.lower(), name), array)


def _units(
    root: Path, split: str, columns: dict[str, _Array], options: Options, unit_size: int
) -> Iterator[FileUnit]:
    for array in columns.values():
        rows_per_batch(array.row_bytes, f"{root / array.file}: {array.key!r}")
    largest = max(columns.values(), key=lambda array: array.row_bytes)
    row_bytes, rows = sum(array.row_bytes for array in columns.values()), largest.shape[0]
    step = max(1, unit_size // row_bytes // largest.chunk_rows) * largest.chunk_rows
    rowless = {name: replace(a, shape=(0, *a.shape[1:])) for name, a in sorted(columns.items())}
    settings, files = _Settings(split, rowless, options), sorted({a.file for a in rowless.values()})
    kind = _FolderUnit if any((root / file).is_dir() for file in files) else FileUnit
    for start in range(0, rows, step):
        stop = min(rows, start + step)
        size = (stop - start) * row_bytes
        yield kind(_read, root, files, size, settings, (start, stop), _load, {split: start})


def _load(unit: FileUnit) -> Iterator[np.ndarray]:
    assert unit.span
    for array in unit.settings.columns.values():
        with array_files.arrays_in(unit.root / array.file) as arrays:
            rows = array_files.rows_of(arrays[array.inner], *unit.span)
        if rows.dtype.kind not in "biufU":
            held = "objects or rows of unequal lengths" if rows.dtype == object else rows.dtype
            raise ShardmillError(
                f"{unit.root / array.file}: {array.key!r} holds {held}. Save it as numbers or "
                "text, or leave it out with `keep`."
            )
        yield rows


def _read(unit: FileUnit, facts: Facts) -> Batches:
    settings: _Settings = unit.settings
    split, options = settings.split, settings.options
    conversion = Conversion(options, {LABEL: options.label_traits}, facts.counts)

    def place(number: int) -> str:
        return f"{unit.paths[0]}, row {unit.before[split] + number}"

    yield split, conversion.batch(dict(zip(settings.columns, unit.contents, strict=True)), place)
