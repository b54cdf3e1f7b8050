"""Build a dataset with no workspace: the same stages, into the user's cache.

A stage's output is named by a hash of all that decides it, so a stale one is never looked up.
"""

import json
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from shardmill.base.cache import cache_folder, recall, remember, turn
from shardmill.base.cache.entries import Hold
from shardmill.base.cache.space import Limit, chosen_limit, keep_within, trim
from shardmill.base.errors import ShardmillError
from shardmill.base.terminal import printable
from shardmill.catalog import CATALOG, lookup
from shardmill.ingest.building import building
from shardmill.ingest.drafts import Storage
from shardmill.ingest.own.code import Code
from shardmill.ingest.units import SETTLED_NS, readable
from shardmill.ingest.writing import summary
from shardmill.params import parse_entry
from shardmill.params.download import FromCatalog, Limits
from shardmill.params.parsing import Place, parse
from shardmill.store.checksums import describe_file
from shardmill.tasks.figures import warn_of_leaks

if TYPE_CHECKING:
    from shardmill.api.dataset import Dataset

_PLACE = Place("prepare()")


def prepare(
    input: str | os.PathLike[str], *, cache_limit: Limit = None, **options: Any
) -> "Dataset":
    """Open a catalog data set by name, or a local input with `reader=`, building it if need be.

    The options are those of the `download`, `tokenize` and `materialize` entries of `params.yaml`;
    text is tokenized where there is a `tokenizer`, and own code comes from `./steps`. A change of
    an option, of that code, of the input's bytes or of shardmill's release builds it anew.
    Processes that ask together share one build. Other things in the cache give way to it, as far
    as `cache_limit` asks.
    If anything was dropped, cut or filled, it prints the build's summary to standard error.
    """
    from shardmill.api.opening import open_dataset

    held = build(input, options, chosen_limit(cache_limit))
    data = open_dataset(held.path)
    if data.manifest.counts:
        print(printable(f"shardmill: {input}: {summary(data.manifest)}"), file=sys.stderr)
    return data


def build(input: str | os.PathLike[str], options: dict[str, Any], limit: int | None = None) -> Hold:
    """The folder of the dataset that `prepare` opens."""
    options, path = dict(options), Path(input).expanduser()
    named = isinstance(input, str) and input in CATALOG
    if "reader" not in options and not named and (path.exists() or not isinstance(input, str)):
        raise ShardmillError(f"Say how to read {path}, as in prepare(…, reader='image-folder').")
    if "reader" in options:
        name, storage, download = path.absolute().stem[:40], {}, None
    else:
        name, listed = str(input), lookup(str(input))
        kinds = [import_module(listed.generator).Options] if listed.generator else []
        download = {"catalog": name} | _take(options, FromCatalog, Limits, *kinds)
        entries = listed.params(name)
        options = entries.get("tokenize", entries["materialize"]) | options
        storage = dict(listed.materialize) if listed.tokenize else {}

    section = "tokenize" if "tokenizer" in options else "materialize"
    storage |= _take(options, Storage) if section == "tokenize" else {}
    stored = parse(storage, _PLACE, Storage) if section == "tokenize" else []
    steps = options.get("steps")
    if any(
        map(callable, [options.get("reader"), *(steps if isinstance(steps, list) else [steps])])
    ):
        raise ShardmillError(
            "prepare() keeps its result until the code changes, so it takes functions by name: "
            "'clean.keep_long' for one in ./steps/clean.py. write_dataset() takes any function."
        )
    checked = parse_entry(section, options | {"input": str(path)}, _PLACE)  # Before any work.
    functions = checked.reading.own_functions
    code = [Code.of(Path.cwd(), functions).checksum] if functions else []

    unchanged = None
    if download:
        entry = parse_entry("download", download, _PLACE)
        wanted = [(source.filename, source.checksum or source.url) for source in entry.sources]
        key = _key(name, wanted, entry.options)
        fetch = partial(import_module("shardmill.tasks.download").run, entry, Path.cwd())
    else:
        key, unchanged = _fingerprint(path)

    def make(out: Path) -> None:
        held = _made("download", f"{name}-{key}", fetch, limit) if download else Hold(path)
        source = held.path / listed.within if download else path
        entry = parse_entry(section, options | {"input": str(source)}, _PLACE)
        with building(out) as site:
            import_module(f"shardmill.tasks.{section}").store(entry, *stored, Path.cwd(), site)
            if unchanged and not unchanged():
                raise ShardmillError(f"{path} changed while it was being read. Call this again.")
        warn_of_leaks(out, input)

    options.pop("input", None)
    return _made("materialize", f"{name}-{_key(key, options, storage, *code)}", make, limit)


def _take(options: dict[str, Any], *kinds: type) -> dict[str, Any]:
    names = [field.name for kind in kinds for field in fields(kind)]
    return {name: options.pop(name) for name in names if name in options}


def _key(*parts: Any) -> str:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    text = json.dumps([version("shardmill"), *parts], sort_keys=True, default=plain)
    return xxhash.xxh3_128_hexdigest(text.encode())


def _made(kind: str, name: str, make: Callable[[Path], object], limit: int | None) -> Hold:
    """A folder of the cache, which `make` writes whole if it is not there."""
    out = cache_folder() / "prepared" / kind / name
    held = Hold(out)
    keep_within(cache_folder(), limit)
    if not out.exists():
        with turn(out):
            if not out.exists():
                make(out)
                trim(cache_folder(), limit)
    return held


def _fingerprint(path: Path) -> tuple[str, Callable[[], bool]]:
    """A hash of the input's names and bytes, and a check that they are still the same."""
    path = path.absolute()

    def current() -> str:
        now = time.time_ns()
        with readable():
            files = dict(_files(str(path), frozenset(_identity(cache_folder()))))
            marks = [
                (f, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in files.items()
            ]
            note, stamp = cache_folder() / "prepared" / "inputs" / _key(str(path)), _key(marks)
            last, _, known = (recall(note) or "").partition(" ")
            if last == stamp:
                return known
            start = len(str(path.parent))
            found = _key([(file[start:], describe_file(Path(file)).checksum) for file in files])
        if all(now - status.st_ctime_ns > SETTLED_NS for status in files.values()):
            remember(note, f"{stamp} {found}")
        return found

    before = current()
    return before, lambda: current() == before


def _identity(path: Path) -> list[tuple[int, int]]:
    return [(path.stat().st_dev, path.stat().st_ino)] if path.exists() else []


def _files(path: str, skip: frozenset[tuple[int, int]]) -> Iterator[tuple[str, os.stat_result]]:
    """The files at or below `path`, through links, but not in the cache or round a loop."""
    status = os.stat(path)  # noqa: PTH116
    if stat.S_ISREG(status.st_mode):
        yield path, status
    elif stat.S_ISDIR(status.st_mode) and (folder := (status.st_dev, status.st_ino)) not in skip:
        for name in sorted(os.listdir(path)):  # noqa: PTH208
            if name != ".git":
                yield from _files(f"{path}/{name}", skip | {folder})
