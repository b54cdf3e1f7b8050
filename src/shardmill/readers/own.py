"""A reader of the user's own: a function in `steps/` that takes a file's path and yields rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.ingest.own import draws
from shardmill.ingest.own.chunks import as_row, chunks
from shardmill.ingest.own.code import fault
from shardmill.ingest.own.conversion import Conversion, Row
from shardmill.ingest.own.roles import Roles
from shardmill.ingest.own.steps import Steps, converted
from shardmill.ingest.source import LABEL, Source
from shardmill.ingest.splits import NamedSplits, by_split, split_named, visible_files
from shardmill.ingest.unit_cache import UnitCache
from shardmill.ingest.units import Batches, Facts, FileUnit, groups
from shardmill.store.columns import SOURCE_FILE

SIDE_FILES = "side-files"
"""The entry of the unit cache that names the files which gave no rows in the last build."""

_NO_ROWS = "files with no rows"


@dataclass(frozen=True, kw_only=True)
class Options(NamedSplits, Roles):
    """A function in `steps/`, such as `scans.read`, that is called with the path of each file."""


@dataclass(frozen=True)
class _Settings:
    function: str
    steps: Steps
    options: Options
    split: str
    beside: str = ""
    """A hash of the files with no rows, which the function may open with the others."""


def read(path: Path, options: Options, function: str, steps: Steps, cache: UnitCache) -> Source:
    root, files = path if path.is_dir() else path.parent, visible_files(path)
    splits = _splits(path, files, options)
    if not all((root / name).exists() for name in cache.get(SIDE_FILES) or ()):
        cache.keep_only(())  # Any unit may have been read with the file that is gone.

    def units(unit_size: int) -> list[FileUnit]:
        planned = []
        for split, group in splits.items():
            names = [file.relative_to(root).as_posix() for file in group]
            sizes = [file.stat().st_size for file in group]
            settings = _Settings(function, steps, options, split)
            for run in groups(names, [4 * size / unit_size for size in sizes]):
                planned.append(FileUnit(_read, root, names[run], sum(sizes[run]), settings))
        return planned

    traits = {LABEL: options.label_traits}
    return Source(traits=traits, units=units, settle=partial(_settle, cache), infer=options.traits)


def _splits(path: Path, files: list[Path], options: Options) -> dict[str, list[Path]]:
    """Beside the folders of splits, files at the top, such as a table of labels, have no split."""
    top = [file for file in files if file.parent == path]
    below = by_split(path, [file for file in files if file.parent != path], options.splits_from)
    if len(below) > 1 and not any(map(split_named, (file.name for file in top))):
        return below | ({"": top} if top else {})
    return by_split(path, files, options.splits_from)


def _settle(cache: UnitCache, units: list[FileUnit], facts: list[Facts]) -> Sequence[FileUnit]:
    names = [name for found in facts for name in found.notes.get(_NO_ROWS, ())]
    cache.put(SIDE_FILES, names)
    if not names:
        return units
    beside = FileUnit(_read, units[0].root, names, 1 << 40).content()
    return [replace(unit, settings=replace(unit.settings, beside=beside)) for unit in units]


def _read(unit: FileUnit, facts: Facts) -> Batches:
    settings: _Settings = unit.settings
    steps, options, own_draws = settings.steps, settings.options, draws.Draws()
    conversion = Conversion(options, {LABEL: options.label_traits}, facts.counts)
    places: list[tuple[str, int]] = []

    def place(number: int) -> str:
        return "{}, row {}".format(*places[number])

    waiting = chunks(_rows(unit, facts, places), place)
    while True:
        with steps.running(), own_draws.drawing():
            rows = next(waiting, None)
        if not rows:
            return
        for batch in converted(rows, place, steps, conversion, facts.counts):
            yield settings.split, batch
        places.clear()


def _rows(unit: FileUnit, facts: Facts, places: list[tuple[str, int]]) -> Iterator[Row]:
    settings: _Settings = unit.settings
    code = settings.steps.code
    assert code
    function = code.function(settings.function)
    for name in unit.files:
        number, path = 0, unit.root / name
        draws.seed(draws.seed_of({"file": name}))
        try:
            found: Any = function(path)
            for item in [found] if isinstance(found, Mapping) else () if found is None else found:
                places.append((name, number := number + 1))
                row = as_row(item, lambda row, name=name: f"{name}, row {row}", number)  # type: ignore[misc]
                yield {**row, SOURCE_FILE: row.get(SOURCE_FILE, name)}
        except (Exception, SystemExit) as error:
            after = f", after {number:,} rows" * bool(number)
            cause = error if isinstance(error, ShardmillError) else fault(error, code.folder)
            raise ShardmillError(
                f"The reader {settings.function} failed on {path}{after}. {cause}"
            ) from error
        if not number:
            facts.counts[_NO_ROWS] += 1
            facts.notes.setdefault(_NO_ROWS, []).append(name)
        elif not settings.split:
            raise ShardmillError(
                f"{path} has rows and belongs to no split. Move it into a split's folder, or set "
                "`splits_from: none`."
            )
