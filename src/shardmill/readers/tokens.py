"""The output of the tokenize stage: Arrow files, side files and a JSON index."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.source import Source
from shardmill.ingest.spool import read_spooled, spool
from shardmill.store.columns import Traits
from shardmill.store.manifest import ASSETS, REMEDY
from shardmill.store.writer import describe_files

INDEX_FILE = "tokens.json"
FILE_BYTES = 64 << 20


@dataclass(frozen=True, kw_only=True)
class Options:
    """The output of a `tokenize` entry, below `data/tokens/`."""


def write_tokens(source: Source, folder: Path) -> Counter[str]:
    """Write all of `source` for `read`, and give the number of rows in each split."""
    rows: Counter[str] = Counter()

    def counted() -> Iterator[tuple[str, pa.RecordBatch]]:
        for split, batch in source.batches:
            rows[split] += len(batch)
            # A slice would be written with some bytes of the rows that follow it.
            yield split, pa.concat_batches([batch])

    schema, files = spool(counted(), folder, FILE_BYTES)
    if schema is None or not rows.total():
        raise ShardmillError(f"Every row was dropped: {dict(+source.counts)}. Check the options.")
    source.write_assets(folder / ASSETS)
    index = {
        "splits": {split: [file.name for file in group] for split, group in files.items()},
        "traits": {n: asdict(t) for n, t in source.traits.items() if n in schema.names},
        "classes": source.classes,
        "encoded": source.encoded,
        "attributes": source.attributes,
        "counts": dict(sorted((+source.counts).items())),
        "files": {name: file.checksum for name, file in describe_files(folder, folder).items()},
    }
    (folder / INDEX_FILE).write_text(json.dumps(index, indent=1) + "\n")
    return rows


def read(path: Path, options: Options) -> Source:
    try:
        index = json.loads((path / INDEX_FILE).read_bytes())
        found = {name: file.checksum for name, file in describe_files(path, path).items()}
        for name, checksum in index["files"].items():
            if found.get(name) != checksum:
                raise ShardmillError(f"{path / name} is missing or damaged. {REMEDY}")
        listed = {name: path / name for name in index["files"]}
        files = [
            (split, listed[name]) for split, names in index["splits"].items() for name in names
        ]
        assets = {Path(name).parts[1] for name in listed if name.startswith(f"{ASSETS}/")}
        return Source(
            ((split, batch) for split, file in files for batch in read_spooled(file).to_batches()),
            traits={name: Traits(**traits) for name, traits in index["traits"].items()},
            classes=index["classes"],
            encoded=index["encoded"],
            attributes=dict(index["attributes"]),
            assets={name: path / ASSETS / name for name in sorted(assets)},
            counts=Counter(index["counts"]),
        )
    except (FileNotFoundError, NotADirectoryError):
        raise ShardmillError(
            f"{path} has no {INDEX_FILE}. Give the built output of a `tokenize` entry."
        ) from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ShardmillError(f"{path / INDEX_FILE} is damaged: {error!r}. {REMEDY}") from error
