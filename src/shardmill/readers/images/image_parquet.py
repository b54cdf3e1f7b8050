"""Parquet files with a column of encoded images, as the Hugging Face hub stores them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.arrow import describe, record_batch, to_arrow
from shardmill.ingest.source import CLASS, LABEL, Source, reading
from shardmill.ingest.splits import NamedSplits, by_split, files_ending
from shardmill.ingest.units import UNIT_BYTES, Batches, Facts, FileUnit
from shardmill.readers.images.decoding import Decoder, Decoding, ImageReader, Picture, own_columns
from shardmill.readers.parquet_classes import class_names, declare_classes, labels_named
from shardmill.readers.tables.cells import file_names
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE, Traits


@dataclass(frozen=True, kw_only=True)
class Options(Decoding, NamedSplits):
    """Parquet files with encoded images. Other columns of numbers or text are kept."""

    image: str | None = None
    """The column of images, as bytes or `{bytes, path}`. By default, the only such column."""
    label: str | None = None
    """The column of classes. By default `label` or `labels`, if there is one."""


@dataclass(frozen=True)
class _Part:
    """Some row groups of a file."""

    split: str
    groups: range
    first_row: int
    image: str
    kept: dict[str, str]
    """The stored name of each other column."""
    class_names: list[str] | None
    schema: bytes
    """The footer lies outside a unit's bytes, and says what they mean."""


def read(path: Path, options: Options) -> Source:
    splits = by_split(path, files_ending(path, ".parquet", ".pq"), options.splits_from)
    source = Source(traits={LABEL: CLASS})
    files = {
        file: _whole(file, split, options, source, split != "train" and "train" in splits)
        for split, group in splits.items()
        for file in group
    }
    firsts = (rows for file, (part, _) in files.items() for rows, _ in _rows(file, part, 32))
    decoder = Decoder.like(options, chain.from_iterable(firsts))
    return ImageReader(_read_unit, decoder).plan(source, partial(_units, path, files))


def _whole(
    file: Path, split: str, options: Options, source: Source, label_optional: bool
) -> tuple[_Part, pq.FileMetaData]:
    with _opened(file) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    image = _image_column(schema, options, file)
    absent = label_optional and options.label and options.label not in schema.names
    label = None if absent else _label_column(schema, options, file)
    if names := class_names(schema, label) if label else None:
        declare_classes(source, names, file)
    kept = {label: LABEL} if label else {}
    for field in schema:
        if field.name not in (image, label):
            if _storable(field) and field.name not in {*own_columns(), LABEL}:
                kept[field.name] = field.name
            else:
                source.counts[f"columns left out: {field.name}"] = 1
    groups = range(metadata.num_row_groups)
    return _Part(split, groups, 0, image, kept, names, schema.serialize().to_pybytes()), metadata


def _units(
    path: Path,
    files: dict[Path, tuple[_Part, pq.FileMetaData]],
    reader: ImageReader,
    unit_size: int,
) -> list[FileUnit]:
    """A unit ends with the row group that fills it, as input or as pixels."""
    units, root = [], path.parent if path in files else path
    for file, (whole, metadata) in files.items():
        first = first_row = rows = 0
        name = file.relative_to(root).as_posix()
        for number in whole.groups:
            rows += metadata.row_group(number).num_rows
            span = _span(metadata.row_group(first))[0], _span(metadata.row_group(number))[1]
            size = span[1] - span[0]
            if (
                max(size, rows * reader.decoder.row_bytes) >= unit_size
                or number == whole.groups[-1]
            ):
                part = replace(whole, groups=range(first, number + 1), first_row=first_row)
                units.append(FileUnit(reader, root, [name], size, part, span))
                first, first_row, rows = number + 1, first_row + rows, 0
    return units


def _span(group: pq.RowGroupMetaData) -> tuple[int, int]:
    chunks = [group.column(number) for number in range(group.num_columns)]
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    ends = (at + chunk.total_compressed_size for at, chunk in zip(starts, chunks, strict=True))
    return min(starts), max(ends)


def _read_unit(unit: FileUnit, decoder: Decoder, facts: Facts) -> Batches:
    part, file = unit.settings, Path(unit.paths[0])
    rows = max(1, min(256, UNIT_BYTES // max(decoder.row_bytes, 1)))
    line, name = part.first_row + 1, file_names(unit.files)
    for pictures, batch in _rows(file, part, rows):
        others = {new: _plain(batch[old]) for old, new in part.kept.items()}
        others.setdefault(SOURCE_FILE, pa.repeat(name[0], len(batch)))
        others.setdefault(SOURCE_LINE, to_arrow(np.arange(line, line + len(batch))))
        line += len(batch)
        if part.class_names:
            others[LABEL] = labels_named(part.class_names, others[LABEL], file)
        elif LABEL in others and pa.types.is_integer(others[LABEL].type):
            others[LABEL] = others[LABEL].cast(pa.string())  # As other files may give it.
        yield part.split, record_batch(decoder.columns(pictures, facts.counts) | others)


def _rows(file: Path, part: _Part, rows: int) -> Iterator[tuple[list[Picture], pa.RecordBatch]]:
    start = part.first_row
    with _opened(file) as parquet:
        for batch in parquet.iter_batches(rows, part.groups, [part.image, *part.kept], False):
            batch.validate(full=True)
            column = batch[part.image]
            if pa.types.is_struct(column.type):
                column = column.flatten()[column.type.get_field_index("bytes")]
            pictures = [
                Picture(f"in row {row} of {file}", data)
                for row, data in enumerate(column.to_pylist(), start)
            ]
            if column.null_count:
                name = next(picture.name for picture in pictures if picture.data is None)
                raise ShardmillError(f"There is no image {name}. Embed the file's bytes there.")
            yield pictures, batch
            start += len(batch)


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    settings = {"buffer_size": 1 << 20, "page_checksum_verification": True}
    with reading(file, KeyError, pa.ArrowException), pq.ParquetFile(file, **settings) as parquet:
        yield parquet


def _image_column(schema: pa.Schema, options: Options, file: Path) -> str:
    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind["bytes"].type
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    found: list[str] = [field.name for field in schema if holds_bytes(field.type)]
    wanted = options.image or (found[0] if len(found) == 1 else "image")
    if wanted not in found:
        raise ShardmillError(
            f"{file} has no column {wanted!r} of encoded images. Set `image`. "
            + suggest(wanted, found)
        )
    return wanted


def _label_column(schema: pa.Schema, options: Options, file: Path) -> str | None:
    usual = (name for name in schema.names if name.lower() in (LABEL, "labels"))
    label = options.label or next(usual, None)
    if label and label not in schema.names:
        raise ShardmillError(f"{file} has no column {label!r}. {suggest(label, schema.names)}")
    field = schema.field(label) if label else None
    if field and (
        pa.types.is_nested(field.type) or not (_storable(field) or field.type == pa.null())
    ):
        raise ShardmillError(f"{file}: {label!r} must hold one class for each row. Set `label`.")
    return label


def _storable(field: pa.Field) -> bool:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    with suppress(ShardmillError):
        return bool(describe(field.name, kind, Traits()))
    return False


def _plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
