"""The last pass: every unit's shards become one dataset."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest import arrow
from shardmill.ingest.classes import place_of
from shardmill.ingest.drafts import Draft, Drafting, Mend, Storage, revision, write_again
from shardmill.ingest.executor import distribute, thread_map
from shardmill.ingest.keys import digest
from shardmill.ingest.labels import Labels, settled_labels
from shardmill.ingest.own.loosening import loose_columns, loosening
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import INPUT_KEY, LABEL, LABEL_COLUMNS
from shardmill.ingest.unit_cache import UnitCache, link
from shardmill.ingest.units import Batches, Facts, numbered
from shardmill.store import statistics
from shardmill.store.checksums import describe_file
from shardmill.store.columns import LABEL_ROLES, Column
from shardmill.store.manifest import (
    ASSETS,
    File,
    Manifest,
    Piece,
    Shard,
    read_manifest,
    write_manifest,
)
from shardmill.store.writer import SUFFIXES, describe_files, stored_name

_USUAL_SPLITS = {"train": 0, "validation": 1, "test": 2}


@dataclass(frozen=True)
class Written:
    """A dataset whose shards are still in the unit cache."""

    manifest: Manifest
    origins: dict[str, str]
    """For each of its files, the path below the cache."""

    def is_sound(self, cache: UnitCache) -> bool:
        """Whether all its files are still there, as they were written."""
        paths = [cache.folder / self.origins[name] for name in self.manifest.files]
        try:
            return list(thread_map(describe_file, paths)) == list(self.manifest.files.values())
        except OSError:
            return False

    def place(self, cache: UnitCache, folder: Path) -> Manifest:
        """Make `folder`, which has the side files already, the dataset. No shard is copied."""
        for name, origin in self.origins.items():
            link(cache.folder / origin, folder / name)
        files = self.manifest.files | describe_files(folder, folder / ASSETS)
        write_manifest(replace(self.manifest, files=files), folder)
        return read_manifest(folder)


def write_shards(passes: Passes, storage: Storage, what: str = "Writing") -> Written:
    """Store the rows as they are after all changes."""
    source = passes.source
    passes.change(_storable)
    declared = source.declared_classes
    expected = declared if isinstance(declared, Sequence) else source.likely_classes
    drafting = Drafting(storage, source.traits_of(), source.has_raw_classes, expected)
    outcomes = passes.run(drafting, what)
    labels = settled_labels(source, passes.noted)
    counts = sum((found.counts for found in passes.noted), Counter(source.counts))

    splits: dict[str, list[tuple[str, Draft]]] = {}
    for outcome in outcomes:
        for split, drafts in outcome.value.items():
            kept = splits.setdefault(split, [])
            for draft in drafts:
                if split in labels.dropping and LABEL not in draft.columns:
                    counts[str(source.dropped_as)] += draft.shard.rows
                else:
                    kept.append((outcome.key, draft))
    splits = dict(sorted(splits.items(), key=lambda item: (_USUAL_SPLITS.get(item[0], 3), item[0])))
    if not any(splits.values()):
        lost = f" Left out: {dict(+counts)}." if +counts else ""
        raise ShardmillError(f"The input has no rows. Check `input` and `reader`.{lost}")

    if source.infer:
        loose = loose_columns(draft for drafts in splits.values() for _, draft in drafts)
        _mend(passes, splits, partial(loosening, loose), storage)
    columns = _columns(splits, labels, source.encoded)
    _mend(passes, splits, partial(_revision, columns, labels), storage)
    shards, files, origins = _named(splits, storage)
    train = [draft for _, draft in splits.get("train", ())]
    late = {} if source.infer else source.traits
    columns = {
        name: replace(column, **vars(late[name])) if name in late else column
        for name, column in columns.items()
    }
    manifest = Manifest(
        format=storage.format,
        compression=storage.compression,
        columns=columns,
        classes=labels.classes,
        stats={
            name: statistics.summarise(columns[name], [draft.moments[name] for draft in train])
            for name in (train[0].moments if train else ())
        },
        attributes=source.attributes | _endings(splits, source.attributes.get("eos_id")),
        counts={what: int(count) for what, count in sorted(counts.items()) if count},
        splits=shards,
        files=files,
    )
    return Written(manifest, origins)


def summary(manifest: Manifest) -> str:
    """The rows of each split, and all that was dropped, cut or filled."""
    parts = []
    for split in manifest.splits:
        bare = len(manifest.columns_of(split)) < len(manifest.columns)
        parts.append(f"{split}: {manifest.rows(split):,} rows" + " with no labels" * bare)
    return "; ".join(parts + [f"{what}: {count:,}" for what, count in manifest.counts.items()])


def _storable(batches: Batches, facts: Facts) -> Batches:
    """Only floats and text have a way to store that a value is missing."""
    for split, batch, before in numbered(batches, facts):
        if INPUT_KEY in batch.schema.names:
            batch = batch.drop_columns([INPUT_KEY])
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if array.null_count and not (
                pa.types.is_floating(array.type) or arrow.is_text(array.type)
            ):
                place = place_of(batch, array.is_null().index(True).as_py(), split, before)
                raise ShardmillError(f"{place} has no value for {name!r}. Fill it in.")
        yield split, batch


Splits = dict[str, list[tuple[str, Draft]]]
"""Each split's shards, with their entries in the unit cache."""


def _endings(splits: Splits, end: int | None) -> dict[str, list[list[int]]]:
    """What tells packing which rows need the end-of-text token, with no look at them."""
    found = [d.last_ids for own in splits.values() for _, d in own if d.last_ids is not None]
    return {statistics.LAST_IDS: statistics.id_ranges(found, end)} if found else {}


def _own_columns(draft: Draft, labels: Labels) -> dict[str, Column]:
    unwanted = LABEL_COLUMNS if draft.split in labels.absent else ()
    return {name: column for name, column in draft.columns.items() if name not in unwanted}


def _columns(splits: Splits, labels: Labels, encoded: bool) -> dict[str, Column]:
    """The dataset's columns. Numbers take the type that holds those of all shards."""
    found = [(s, _own_columns(draft, labels)) for s in splits for _, draft in splits[s]]
    columns = max((own for _, own in found), key=len).copy()
    of_split: dict[str, dict[str, Column]] = {}
    for split, own in found:
        lacking = [column for name, column in columns.items() if name not in own]
        served = [column.role for column in lacking if column.served]
        # Only a split without labels may lack columns, and then none of the model's input.
        no_labels = split != "train" and served and set(served) <= {*LABEL_ROLES, "mask"}
        same = own.keys() == of_split.setdefault(split, own).keys()
        if not same or (lacking and not encoded and not no_labels):
            raise _mismatch(split, columns if same else of_split[split], own)
        for name, column in own.items():
            first = columns.get(name)
            if first is None or (first.kind, first.shape) != (column.kind, column.shape):
                raise _mismatch(split, columns, own)
            if first.dtype != column.dtype:
                if column.role == "image":  # Bytes and floats have different scales.
                    raise _mismatch(split, columns, own)
                dtype = np.promote_types(first.dtype, column.dtype).name
                columns[name] = replace(first, dtype=dtype)
    return columns


def _mismatch(
    split: str, first: Mapping[str, Column], later: Mapping[str, Column]
) -> ShardmillError:
    def spelt(name: str, column: Column) -> str:
        shape = ["any length"] * (column.kind == "ragged") + [*map(str, column.shape)]
        kind = "text" if column.kind == "string" else column.dtype
        return f"{name} ({', '.join([kind, ' × '.join(shape)] if shape else [kind])})"

    def odd(these: Mapping[str, Column], those: Mapping[str, Column]) -> str:
        differing = [spelt(name, c) for name, c in these.items() if those.get(name) != c]
        return ", ".join(differing) or f"the columns {list(these)}"

    return ShardmillError(
        f"Rows of the {split} split have {odd(later, first)}, where other rows have "
        f"{odd(first, later)}. Give all files the same columns, types and shapes."
    )


def _revision(columns: dict[str, Column], labels: Labels, draft: Draft) -> Mend | None:
    own = _own_columns(draft, labels)
    wanted = {name: column for name, column in columns.items() if name in own}
    return revision(draft, wanted, labels.numbering if LABEL in own else None)


def _mend(
    passes: Passes, splits: Splits, needed: Callable[[Draft], Mend | None], storage: Storage
) -> None:
    """Replace the drafts in `splits` that need mending."""
    jobs = {
        (split, number): (key, draft, mend)
        for split, drafts in splits.items()
        for number, (key, draft) in enumerate(drafts)
        if (mend := needed(draft))
    }
    if not jobs:  # No cluster is called.
        return
    made = distribute(partial(_mended, passes.cache, storage), jobs.values(), processes=False)
    for (split, number), (key, draft) in zip(jobs, made, strict=True):
        splits[split][number] = key, draft
        passes.used.add(key)


def _mended(cache: UnitCache, storage: Storage, job: tuple[str, Draft, Mend]) -> tuple[str, Draft]:
    old, draft, mend = job
    key = digest(old, draft.shard.path, mend)
    return key, cache.make(key, partial(write_again, cache.folder / old, draft, mend, storage))


def _named(
    splits: Splits, storage: Storage
) -> tuple[dict[str, list[Shard]], dict[str, File], dict[str, str]]:
    """The shards, their files and the files' origins, under the names that the dataset has."""
    shards: dict[str, list[Shard]] = {split: [] for split in splits}
    files, origins = {}, {}
    for split, drafts in splits.items():
        for number, (key, draft) in enumerate(drafts):
            old, new = draft.shard, f"{stored_name(split)}-{number:05}{SUFFIXES[storage.format]}"
            for name, file in draft.files.items():
                files[moved := new + name.removeprefix(old.path)] = file
                origins[moved] = f"{key}/{name}"
            values, offsets = (_moved(part, old.path, new) for part in (old.values, old.offsets))
            shards[split].append(replace(old, path=new, values=values, offsets=offsets))
    return shards, files, origins


def _moved(pieces: dict[str, Piece], old: str, new: str) -> dict[str, Piece]:
    return {n: replace(p, file=new + p.file.removeprefix(old)) for n, p in pieces.items()}
