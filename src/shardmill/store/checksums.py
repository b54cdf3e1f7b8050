"""Checksums of blocks and files."""

from hashlib import file_digest
from pathlib import Path
from typing import Any

import xxhash

from shardmill.store.manifest import File


def checksum(data: Any) -> str:
    """The xxh3-64 of a buffer."""
    digest = xxhash.xxh3_64()
    digest.update(data)  # Unlike the one-call form, this lets other threads run.
    return digest.hexdigest()


def describe_file(path: Path) -> File:
    with path.open("rb") as file:
        digest = file_digest(file, xxhash.xxh3_64)
        return File(file.tell(), digest.hexdigest())
