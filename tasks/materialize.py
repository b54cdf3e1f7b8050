"""The materialize stage: a reader's rows become HDF5 or Zarr shards with a manifest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest import arrow
from shardmill.ingest.classes import LabelCensus, Numbering, place_of
from shardmill.ingest.executor import ordered_map
from shardmill.ingest.holdout import model_inputs, with_input_key
from shardmill.ingest.source import INPUT_KEY, Source
from shardmill.ingest.spool import mismatch, read_spooled, spool
from shardmill.ingest.unlabelled import settle_labels
from shardmill.params.materialize import Entry, Storage
from shardmill.readers import reader
from shardmill.store import statistics
from shardmill.store.columns import INDEX, Column, Ragged, Traits
from shardmill.store.manifest import ASSETS, File, Manifest, Shard, read_manifest, write_manifest
from shardmill.store.staging import staged
from shardmill.store.writer import describe_files, write_shard

_USUAL_SPLITS = {"train": 0, "validation": 1, "test": 2}


def run(entry: Entry, root: Path, out: Path) -> str:
    """Build one entry of the workspace at `root` into `out`, and say what was built."""
    reading = entry.reading
    source = reader(reading.reader).read((root / reading.input).absolute(), entry.options)
    settle_labels(source, reading.classes, out.parent)
    if reading.split and not reading.split.by:
        source.wants_input_key = True
        source.batches = (
            (split, with_input_key(batch, model_inputs(batch.schema, source.traits)))
            for split, batch in source.batches
        )
    if reading.split:
        source.batches = reading.split.apply(source.batches)
    manifest = write_dataset(source, out, entry.storage, reading.classes)
    return summary(manifest)


def summary(manifest: Manifest) -> str:
    """The rows of each split, and all that was dropped, cut or filled."""
    parts = []
    for split in manifest.splits:
        bare = len(manifest.columns_of(split)) < len(manifest.columns)
        parts.append(f"{split}: {manifest.rows(split):,} rows" + " with no labels" * bare)
    return "; ".join(parts + [f"{what}: {count:,}" for what, count in manifest.counts.items()])


def write_dataset(
    source: Source, out: Path, storage: Storage, classes: Sequence[Any] | int | None = None
) -> Manifest:
    """Store `source` as the dataset `out`, which appears whole or not at all.

    Rows are first spooled to disk, because class ids are known only after the last row.
    """
    with staged(out) as folder:
        (spool_folder := folder.with_name("spool")).mkdir()
        census = LabelCensus()
        schema, spooled = spool(_inspected(source, census), spool_folder, storage.shard_size)
        if schema is None or not any(spooled.values()):
            raise ShardmillError(f"The input for {out} has no rows. Check `input` and `reader`.")
        label, declared = _label(source, schema), source.classes if classes is None else classes
        numbering = census.number(declared) if label else None
        if source.encoded and classes is not None:
            raise ShardmillError("These labels are numbered already: set `classes` where they are.")
        columns = _columns(schema, source, label)

        order = sorted(spooled, key=lambda split: (_USUAL_SPLITS.get(split, 3), split))
        jobs = [(split, file) for split in order for file in spooled[split]]
        splits: dict[str, list[Shard]] = {split: [] for split in order}
        files: dict[str, File] = {}
        moments: dict[str, list[np.ndarray]] = {}
        writer = _ShardWriter(folder, storage, columns, label, numbering)
        for (split, file), (shard, written, measured) in zip(
            jobs, ordered_map(writer, jobs), strict=True
        ):
            file.unlink()
            splits[split].append(shard)
            files |= written
            for name, part in measured.items():
                moments.setdefault(name, []).append(part)

        source.write_assets(folder / ASSETS)
        if isinstance(declared, int):
            declared = range(declared)
        manifest = Manifest(
            format=storage.format,
            compression=storage.compression,
            columns=columns,
            classes=numbering.classes if numbering else list(declared) if declared else None,
            stats={name: statistics.summarise(columns[name], m) for name, m in moments.items()},
            attributes=source.attributes,
            counts={what: int(count) for what, count in sorted(source.counts.items()) if count},
            splits=splits,
            files=files | describe_files(folder, folder / ASSETS),
        )
        write_manifest(manifest, folder)
        return read_manifest(folder)


@dataclass(frozen=True)
class _ShardWriter:
    folder: Path
    storage: Storage
    columns: dict[str, Column]
    label: str | None
    numbering: Numbering | None

    def __call__(self, job: tuple[str, Path]) -> tuple[Shard, dict[str, File], dict[str, Any]]:
        split, file = job
        table = read_spooled(file)
        values, moments = {}, {}
        for name in table.column_names:
            column = self.columns[name]
            array = arrow.to_arrow(table[name])
            if name == self.label and self.numbering:
                array = self.numbering.encode(array)
            values[name] = stored = arrow.from_arrow(array)
            if split == "train" and column.role in statistics.MEASURED_ROLES:
                items = stored.values if isinstance(stored, Ragged) else stored
                moments[name] = statistics.measure(column, items)
        compress = self.storage.compression != "none"
        return *write_shard(self.folder, file.stem, values, self.storage.format, compress), moments


def _label(source: Source, schema: pa.Schema) -> str | None:
    """The column of labels that need numbering."""
    roles = {name: source.traits.get(name, Traits()).role for name in schema.names}
    labels = [name for name, role in roles.items() if role == "class" and not source.encoded]
    return labels[0] if labels else None


def _inspected(source: Source, census: LabelCensus) -> Iterator[tuple[str, pa.RecordBatch]]:
    seen: Counter[str] = Counter()
    schemas: dict[str, pa.Schema] = {}
    for split, batch in source.batches:
        if INPUT_KEY in batch.schema.names:
            batch = batch.drop_columns([INPUT_KEY])
        if split not in schemas:
            schemas[split] = batch.schema
            _check_lacking(schemas, source)
        label = _label(source, batch.schema)
        if not seen:  # Refuse a column that cannot be stored now, not after the last row.
            _columns(batch.schema, source, label)
        if label:
            census.add(batch, label, split, seen[split])
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if array.null_count and not (
                pa.types.is_floating(array.type) or arrow.is_text(array.type)
            ):
                row = array.is_null().index(True).as_py()
                place = place_of(batch, row, split, seen[split])
                raise ShardmillError(f"{place} has no value for {name!r}. Fill it in.")
        seen[split] += len(batch)
        yield split, batch


def _check_lacking(schemas: dict[str, pa.Schema], source: Source) -> None:
    """Only a split without labels may lack columns, and then none of the model's input."""
    widest = max(schemas.values(), key=len)
    inputs = set(model_inputs(widest, source.traits))
    for split, schema in schemas.items():
        lacking = set(widest.names) - set(schema.names)
        labels = {name for name in lacking - inputs if source.traits.get(name, Traits()).served}
        if lacking and not source.encoded and (split == "train" or lacking & inputs or not labels):
            raise mismatch(split, widest, schema)


def _columns(schema: pa.Schema, source: Source, label: str | None) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for field in schema:
        taken = {INDEX, "", *(name.casefold() for name in columns)}
        if field.name == INDEX or field.name.casefold() in taken - {INDEX}:
            raise ShardmillError(
                f"A column cannot be named {field.name!r}: names must differ by more than case, "
                f"and {INDEX!r} is the row's number. Rename it."
            )
        kind = field.type
        if field.name == label:
            kind = pa.large_list(pa.int64()) if arrow.is_ragged(kind) else pa.int64()
        traits = source.traits.get(field.name, Traits())
        columns[field.name] = arrow.describe(field.name, kind, traits)
    return columns
