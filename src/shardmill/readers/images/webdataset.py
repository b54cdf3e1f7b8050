"""WebDataset's tar files, in which neighbours with one name and several suffixes make a row."""

import json
import tarfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import constrained_batches

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.source import BATCH_BYTES, CLASS, LABEL, TARGET, Source, reading
from shardmill.ingest.splits import CLUTTER, NamedSplits, by_split, visible_files
from shardmill.ingest.units import Batches, Facts, FileUnit
from shardmill.readers.images.decoding import Decoder, Decoding, ImageReader, Picture, own_columns
from shardmill.readers.images.examples import texts as file_names
from shardmill.readers.images.listing import MOST_FILE_BYTES, SUFFIXES
from shardmill.readers.images.targets import MASK, read_mask
from shardmill.readers.tables.cells import Cells, texts
from shardmill.readers.tables.labels import row_labels
from shardmill.readers.text_files import COMPRESSED_SUFFIXES, open_bytes
from shardmill.store.columns import INDEX, SOURCE_FILE, Traits

_MOST_ROWS = 1024


@dataclass(frozen=True, kw_only=True)
class Options(Decoding, NamedSplits):
    """Tar files of `NAME.jpg`, `NAME.cls`, `NAME.txt` and so on. An option names a member by what
    follows `NAME.`, and a field of a JSON member as in `json.width`."""

    image: str | None = None
    """The member with the image, such as `left.png`. By default, that with just an image suffix."""
    mask: str | None = None
    """The member with its mask. By default `mask.png`, if there is one."""
    label: str | None = None
    """The member or field with the label. By default `cls` or `json.label`, if there is one."""
    regression: bool = False
    """Whether the label is a number to predict, and not a class."""
    text: str | None = None
    """The member or field to store as `text`, which `tokenize` makes ids of. By default `txt`."""
    keep: list[str] | None = None
    """Other members of text, or fields, to store. By default `json`, as text."""


class _Sample(NamedTuple):
    tar: Path
    key: str
    members: dict[str, bytes]

    def place(self, member: str) -> str:
        return f"{self.key}.{member} in {self.tar}"

    def value(self, name: str) -> Any:
        """A member's text, a field of a JSON member, or None."""
        member, *path = [name] if name in self.members else name.split(".")
        if member not in self.members:
            return None
        try:
            value = (json.loads if path else bytes.decode)(self.members[member])
        except (ValueError, RecursionError) as error:
            raise ShardmillError(f"Cannot read {self.place(member)}: {error}. Fix it.") from error
        for field in path:
            value = value.get(field) if isinstance(value, dict) else None
        return value


@dataclass(frozen=True)
class _Members:
    """What a row is made of, as the options and the input's first row say."""

    image: str | None
    mask: str | None
    label: str | None
    regression: bool
    columns: dict[str, tuple[str, bool]]
    """By its stored name: each other member or field, and whether it holds numbers."""


def is_tar(name: str) -> bool:
    return name.lower().endswith((".tar", *(f".tar{suffix}" for suffix in COMPRESSED_SUFFIXES)))


def read(path: Path, options: Options) -> Source:
    files = visible_files(path)
    if not (tars := [file for file in files if file == path or is_tar(file.name)]):
        raise ShardmillError(f"{path} has no .tar files. Check `input` and `reader`.")
    source = Source(traits={LABEL: TARGET if options.regression else CLASS})
    source.counts["files skipped: not tars"] = len(files) - len(tars)
    splits = by_split(path, tars, options.splits_from)
    ordered = [*splits.get("train", ()), *tars]
    samples = chain.from_iterable(_samples(tar, Counter()) for tar in ordered)
    if not (first := next(samples, None)):
        raise ShardmillError(f"The tar files of {path} are empty. Check `input`.")
    members = _members(first, options)
    if "text" in members.columns:
        source.traits["text"] = Traits(served=True)
    pictures = (_picture(sample, members) for sample in chain([first], samples))
    decoder = Decoder.like(options, pictures, *[MASK] * bool(members.mask))
    root = path.parent if path.is_file() else path

    def units(reader: ImageReader, unit_size: int) -> list[FileUnit]:
        return [
            FileUnit(reader, root, [str(tar.relative_to(root))], tar.stat().st_size, (x, members))
            for x, group in splits.items()
            for tar in group
        ]

    return ImageReader(_read_unit, decoder).plan(source, units)


def _members(first: _Sample, options: Options) -> _Members:
    def chosen(given: str | None, *usual: str) -> str | None:
        if given and given.partition(".")[0] not in first.members and given not in first.members:
            raise ShardmillError(
                f"There is no {first.place(given)}. {suggest(given, first.members)}"
            )
        return given or next((name for name in usual if first.value(name) is not None), None)

    label, text = chosen(options.label, "cls", "json.label"), chosen(options.text, "txt")
    columns = {"text": (text, False)} if text else {}
    for name in [chosen(None, "json")] if options.keep is None else map(chosen, options.keep):
        if name:
            stored = name.removeprefix("json.")
            clashes = stored in {*own_columns(MASK), LABEL, INDEX, SOURCE_FILE, *columns}
            columns[name if clashes else stored] = name, type(first.value(name)) in (int, float)
    mask = chosen(options.mask) or ("mask.png" if "mask.png" in first.members else None)
    return _Members(options.image, mask, label, options.regression, columns)


def _read_unit(unit: FileUnit, decoder: Decoder, facts: Facts) -> Batches:
    split, members = unit.settings

    def size(sample: _Sample) -> int:
        return max(sum(map(len, sample.members.values())), decoder.row_bytes)

    samples = _samples(Path(unit.paths[0]), facts.counts)
    for run in constrained_batches(samples, BATCH_BYTES, _MOST_ROWS, size, strict=False):
        columns = decoder.columns([_picture(sample, members) for sample in run], facts.counts)
        names = [f"{unit.files[0]}/{sample.key}" for sample in run]
        if members.label:
            values = {LABEL: texts([sample.value(members.label) for sample in run])}
            cells = Cells(values, names, np.arange(len(run)), np.ones(len(run), np.int64))
            if (labels := row_labels(split, cells, LABEL, members.regression)) is not None:
                columns[LABEL] = labels.astype(np.float32) if members.regression else labels
        for stored, (name, numeric) in members.columns.items():
            if numeric:
                columns[stored] = _numbers(run, name)
            else:
                found = [sample.value(name) for sample in run]
                facts.counts[f"texts left empty: no {name}"] += found.count(None)
                columns[stored] = texts(found)
        _count_unused(run, members, facts.counts)
        yield split, record_batch(columns | {SOURCE_FILE: file_names(names)})


def _numbers(samples: tuple[_Sample, ...], name: str) -> np.ndarray:
    values = [sample.value(name) for sample in samples]
    for sample, value in zip(samples, values, strict=True):
        if value is not None and type(value) not in (int, float):
            raise ShardmillError(
                f"{sample.place(name)} is no number, as the first row's is. Fix it."
            )
    return np.array([np.nan if value is None else value for value in values])


def _count_unused(samples: tuple[_Sample, ...], members: _Members, counts: Counter[str]) -> None:
    names = [members.label or "", members.mask, *(name for name, _ in members.columns.values())]
    used = {*names, *(name.partition(".")[0] for name in names if name)}
    for sample in samples:
        for member in sample.members.keys() - used - {_image(sample, members)}:
            counts[f"members left out: {member}"] += 1


def _image(sample: _Sample, members: _Members) -> str:
    wanted = {f".{members.image}"} if members.image else SUFFIXES
    found = [name for name in sample.members if f".{name}" in wanted and name != members.mask]
    if len(found) != 1:
        raise ShardmillError(
            f"{sample.key} in {sample.tar} has {'several images' if found else 'no image'} among "
            f"its members, {', '.join(sample.members)}. Set `image`, or correct the tar."
        )
    return found[0]


def _picture(sample: _Sample, members: _Members) -> Picture:
    image, targets = _image(sample, members), None
    if mask := members.mask:
        if mask not in sample.members:
            raise ShardmillError(f"There is no {sample.place(mask)}. Give each image a mask.")
        targets = partial(read_mask, sample.place(mask), sample.members[mask])
    return Picture(sample.place(image), sample.members[image], targets)


def _samples(tar: Path, counts: Counter[str]) -> Iterator[_Sample]:
    for key, group in groupby(_files(tar, counts), lambda file: file[0]):
        sample = _Sample(tar, key, {})
        for _, member, data in group:
            if sample.members.setdefault(member, data) is not data:
                raise ShardmillError(f"There are two of {sample.place(member)}. Remove one.")
        yield sample


def _files(tar: Path, counts: Counter[str]) -> Iterator[tuple[str, str, bytes]]:
    """Each file's path up to the first dot of its name, the rest in lower case, and its bytes."""
    with (
        reading(tar, tarfile.TarError),
        open_bytes(tar) as stream,
        tarfile.open(
            fileobj=stream, mode="r|", bufsize=1 << 16, tarinfo=_Header, errors="backslashreplace"
        ) as archive,
    ):
        for entry in archive:
            folder, slash, name = entry.name.removeprefix("./").rpartition("/")
            if entry.isdir() or CLUTTER.fullmatch(name):
                continue
            if not entry.isfile() or entry.size > MOST_FILE_BYTES:
                raise tarfile.ReadError(f"{entry.name} is a link, or has over 1 GiB")
            stem, _, member = name.partition(".")
            if member and (file := archive.extractfile(entry)):
                yield folder + slash + stem, member.lower(), file.read()
            else:
                counts["members left out: no suffix"] += 1


class _Header(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # The zeros that do end it.
                raise
            raise tarfile.ReadError("it is damaged or cut off") from error
