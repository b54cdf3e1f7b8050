"""Build an input with one reader, and look at what was stored."""

import os
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from shardmill.store.columns import Ragged
from shardmill.store.files import Files
from shardmill.store.tables.stored import StoredTable
from support import run_entry


@dataclass
class Stored:
    path: Path

    @property
    def manifest(self):
        return Files(self.path).manifest

    @property
    def rows(self):
        return {split: self.manifest.rows(split) for split in self.manifest.splits}

    def __call__(self, column, split="train"):
        """A column as an array, or as a list of strings."""
        values = StoredTable([(Files(self.path), split)]).read(column)
        return values.strings() if isinstance(values, Ragged) else values


def build(path, reader, **options):
    out = Path(mkdtemp(prefix=".shards", dir=path.parent)) / "set"
    run_entry("materialize", path.parent, out, input=path.name, reader=reader, **options)
    return Stored(out)


def same(actual, expected):
    """Values, shape and type."""
    np.testing.assert_array_equal(actual, expected, strict=True)


def put(file, data):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    return file


def fuzzing_seeds(least):
    """So many seeds, and more until `SHARDMILL_FUZZ_SECONDS` have passed."""
    end = time.monotonic() + float(os.environ.get("SHARDMILL_FUZZ_SECONDS", 0))
    for seed in count():
        if seed >= least and time.monotonic() > end:
            return
        yield seed


def mutants(data, random, copies):
    """Damaged copies: cut off, or with a few bytes changed, mostly near either end."""
    for _ in range(copies):
        copy = bytearray(data)
        for _ in range(random.randint(1, 3)):
            near = min(len(data) - 1, int(random.expovariate(1 / 60)))
            at = random.choice([near, -1 - near, random.randrange(len(data))])
            copy[at] = random.choice([0, 0xFF, copy[at] ^ 1, random.randrange(256)])
        yield bytes(copy[: random.randrange(len(data))] if random.random() < 0.15 else copy)
