"""The output of the tokenize stage: a record of what it tokenized, and its side files."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from shardmill.base.errors import ShardmillError
from shardmill.ingest import arrow
from shardmill.ingest.keys import digest
from shardmill.ingest.units import Batches, Facts
from shardmill.store.columns import Ragged
from shardmill.store.manifest import ASSETS, REMEDY, Manifest
from shardmill.store.writer import describe_files

RECORD = "tokens.json"

_NOTE = "hash of the rows"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The output of a `tokenize` entry, below `data/tokens/`."""


@dataclass(frozen=True)
class Record:
    """It differs wherever the ids may, so DVC builds again what reads it."""

    entry: dict[str, Any]
    """The options, as in `params.yaml`."""
    content: str
    """A hash of the input's names and bytes, and of the user's code that read or changed it."""
    result: str
    """A hash of the rows that came out, however they are stored. It covers what `content` does not,
    such as the header of a file that is read in stretches."""
    models: dict[str, Any]
    """The name and commit of the tokenizer, and of any encoder."""
    rows: dict[str, int]
    counts: dict[str, int]
    files: dict[str, str]
    """The checksum of each side file."""

    @classmethod
    def write(
        cls, folder: Path, entry: Any, content: str, facts: Sequence[Facts], manifest: Manifest
    ) -> "Record":
        """Record a build in `folder`, which has its side files already.

        Its last change was `note_hash`, and `facts` are those of its units.
        """
        hashes = [unit.notes.get(_NOTE) for unit in facts]
        result = digest(hashes, manifest.classes, manifest.attributes)
        rows = {split: manifest.rows(split) for split in manifest.splits}
        record = cls(
            entry, content, result, _models(manifest), rows, manifest.counts, _checksums(folder)
        )
        (folder / RECORD).write_text(json.dumps(asdict(record), indent=1) + "\n")
        return cls.read(folder)

    @classmethod
    def read(cls, folder: Path) -> "Record":
        """The record in `folder`, once its side files are checked."""
        try:
            record, found = cls(**json.loads((folder / RECORD).read_bytes())), _checksums(folder)
            for name in sorted(record.files.keys() | found.keys()):
                if found.get(name) != record.files.get(name):
                    raise ShardmillError(f"{folder / name} is missing or damaged. {REMEDY}")
            return record
        except (FileNotFoundError, NotADirectoryError):
            raise ShardmillError(
                f"{folder} has no {RECORD}. Give the built output of a `tokenize` entry."
            ) from None
        except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ShardmillError(
                f"{folder / RECORD} is damaged, or from another release: {error!r}. {REMEDY}"
            ) from error

    def describes(self, content: str, manifest: Manifest) -> bool:
        """Whether another build had the same input and models."""
        return (content, _models(manifest)) == (self.content, self.models)


def note_hash(batches: Batches, facts: Facts) -> Batches:
    """The change that notes a hash of a unit's rows, however they come batched."""
    hashers = defaultdict[tuple[str, str, int], Any](xxhash.xxh3_128)
    for split, batch in batches:
        for name in batch.schema.names if len(batch) else ():
            for level, buffer in enumerate(_buffers(batch[name])):
                hashers[split, name, level].update(buffer)
        yield split, batch
    facts.notes[_NOTE] = digest(sorted((key, h.digest()) for key, h in hashers.items()))


def _buffers(array: pa.Array) -> Iterator[Any]:
    """The lengths at each level of lists, and then the items."""
    while arrow.is_ragged(array.type) or pa.types.is_fixed_size_list(array.type):
        if arrow.is_ragged(array.type):
            yield arrow.list_lengths(array)
        array = array.flatten()
    stored = arrow.is_text, pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    if not any(is_kind(array.type) for is_kind in stored):  # Such as dates that name classes.
        yield "".join(f"{item!r}\n" for item in array.to_pylist()).encode()
    elif isinstance(values := arrow.from_arrow(array), Ragged):
        yield from (values.lengths, values.values)
    else:
        yield values


def _models(manifest: Manifest) -> dict[str, Any]:
    return {key: manifest.attributes.get(key) for key in ("tokenizer", "encoder")}


def _checksums(folder: Path) -> dict[str, str]:
    return {name: file.checksum for name, file in describe_files(folder, folder / ASSETS).items()}
