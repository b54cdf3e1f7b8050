"""Parquet files with a column of encoded images, as the Hugging Face hub stores them."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.arrow import describe, record_batch
from shardmill.ingest.source import CLASS, IMAGE, LABEL, Source, reading
from shardmill.ingest.splits import NamedSplits, by_split, files_ending
from shardmill.readers.images.decoding import Decoded, Decoder, Decoding
from shardmill.readers.parquet_classes import class_names, named_labels
from shardmill.store.columns import Traits

Columns = dict[str, pa.Array]


@dataclass(frozen=True, kw_only=True)
class Options(Decoding, NamedSplits):
    """Parquet files with encoded images. Other columns of numbers or text are kept."""

    image: str | None = None
    """The column of images, as bytes or `{bytes, path}`. By default, the only such column."""
    label: str | None = None
    """The column of classes. By default `label` or `labels`, if there is one."""


@dataclass(frozen=True)
class _Job:
    file: Path
    start: int
    pictures: list[bytes | None]

    def named(self) -> Iterator[tuple[str, bytes]]:
        for row, data in enumerate(self.pictures, self.start):
            name = f"in row {row} of {self.file}"
            if data is None:
                raise ShardmillError(f"There is no image {name}. Embed the file's bytes there.")
            yield name, data


def read(path: Path, options: Options) -> Source:
    files = files_ending(path, ".parquet", ".pq")
    source = Source((), traits={"image": IMAGE, LABEL: CLASS})
    splits = by_split(path, files, options.splits_from)

    def jobs(rows: int, waiting: deque[tuple[str, Columns]]) -> Iterator[_Job]:
        for split, group in splits.items():
            for file in group:
                optional = split != "train" and "train" in splits
                for job, others in _jobs(file, rows, options, source, optional):
                    waiting.append((split, others))
                    yield job

    def batches() -> Iterator[tuple[str, pa.RecordBatch]]:
        if first := next(jobs(1, deque()), None):
            decoder = Decoder.like(options, *next(first.named()))
            decoder = replace(decoder, keyed=source.wants_input_key)
            total, waiting = sum(map(_rows, files)), deque[tuple[str, Columns]]()
            work, step = partial(_decode, decoder), decoder.rows_per_job(total)
            for columns in decoder.columns(work, jobs(step, waiting), total, source.counts):
                split, others = waiting.popleft()
                yield split, record_batch(columns | others)

    source.batches = batches()
    return source


def _decode(decoder: Decoder, job: _Job) -> Decoded:
    return decoder.decode(job.named(), len(job.pictures))


def _rows(file: Path) -> int:
    with _opened(file) as parquet:
        return int(parquet.metadata.num_rows)


def _jobs(
    file: Path, rows: int, options: Options, source: Source, label_optional: bool
) -> Iterator[tuple[_Job, Columns]]:
    """Pictures to decode, and the other columns of their rows."""
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        image = _image_column(schema, options, file)
        absent = label_optional and options.label and options.label not in schema.names
        label = None if absent else _label_column(schema, options, file)
        names = class_names(schema, label) if label else None
        kept = {label: LABEL} if label else {}
        for field in schema:
            if field.name not in (image, label):
                if _storable(field) and field.name not in ("image", LABEL):
                    kept[field.name] = field.name
                else:
                    source.counts[f"columns left out: {field.name}"] = 1
        start = 0
        for batch in parquet.iter_batches(rows, columns=[image, *kept]):
            batch.validate(full=True)
            pictures = batch[image]
            if pa.types.is_struct(pictures.type):
                pictures = pictures.flatten()[pictures.type.get_field_index("bytes")]
            others = {new: _plain(batch[old]) for old, new in kept.items()}
            if names:
                others[LABEL] = named_labels(source, names, others[LABEL], file)
            elif label and pa.types.is_integer(others[LABEL].type):  # As other files may give it.
                others[LABEL] = others[LABEL].cast(pa.string())
            yield _Job(file, start, pictures.to_pylist()), others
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
