"""The output of the tokenize stage: a record of what it tokenized, and its side files."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.store.manifest import ASSETS, REMEDY, Manifest
from shardmill.store.writer import describe_files

RECORD = "tokens.json"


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
    models: dict[str, Any]
    """The name and commit of the tokenizer, and of any encoder."""
    rows: dict[str, int]
    counts: dict[str, int]
    files: dict[str, str]
    """The checksum of each side file."""

    @classmethod
    def write(cls, folder: Path, entry: Any, content: str, manifest: Manifest) -> "Record":
        """Record a build in `folder`, which has its side files already."""
        rows = {split: manifest.rows(split) for split in manifest.splits}
        record = cls(entry, content, _models(manifest), rows, manifest.counts, _checksums(folder))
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

    def copy_assets(self, folder: Path, target: Path) -> None:
        for name in self.files:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, target / name)


def _models(manifest: Manifest) -> dict[str, Any]:
    return {key: manifest.attributes.get(key) for key in ("tokenizer", "encoder")}


def _checksums(folder: Path) -> dict[str, str]:
    return {name: file.checksum for name, file in describe_files(folder, folder / ASSETS).items()}
