"""What a build finds in the dataset that it has made."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shardmill.base.atomic import replace_file
from shardmill.base.terminal import printable
from shardmill.ingest.keys import code_digest, digest
from shardmill.ingest.unit_cache import UnitCache
from shardmill.looking.findings import examine
from shardmill.store.files import Files
from shardmill.tasks.layout import HASHES, reports, unit_cache

_MOST_METRICS = 100
_ADVICE = "`shardmill inspect` lists them, and `dedupe: true` takes them out of train."


def write_figures(dataset: Path, root: Path, name: str) -> str:
    """Write an entry's metrics, and give a warning if rows have leaked.

    Only the shards that the last build lacked are read.
    """
    cache, used = UnitCache(unit_cache(root, HASHES, name).absolute()), set[str]()

    def remember(signature: str, work: Callable[[], Any]) -> Any:
        used.add(key := digest(code_digest(), signature))
        return cache.make(key, lambda folder: work())

    found = examine(Files(dataset), remember=remember)
    cache.keep_only(used)
    figures = found.figures()
    if len(found.meaning.classes) > _MOST_METRICS:  # `dvc metrics` passes over lists.
        counts = figures["class_counts"]
        figures["class_counts"] = {split: list(own.items()) for split, own in counts.items()}
    (file,) = reports(root, "materialize", name)
    replace_file(file, (json.dumps(figures, indent=1) + "\n").encode())
    return f"{found.warning()} {_ADVICE}" if found.warning() else ""


def warn_of_leaks(dataset: Path, name: object) -> None:
    """For a build outside a workspace."""
    files = Files(dataset)
    splits = files.manifest.splits
    if "train" in splits and len(splits) > 1 and (warning := examine(files).warning()):
        print(printable(f"shardmill: {name}: {warning} {_ADVICE}"), file=sys.stderr)
