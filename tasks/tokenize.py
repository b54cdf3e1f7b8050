"""The tokenize stage, and the storing of its ids by a `materialize` entry.

Ids are stored once. The stage writes them into its unit cache, as the shards that its first
`materialize` entry asks for, and its own output only records what was tokenized. That entry then
links to the shards. If they are gone, or it wants others, it tokenizes the input itself.
"""

import shutil
from dataclasses import replace
from os.path import normpath
from pathlib import Path

from shardmill import params
from shardmill.base.errors import ShardmillError
from shardmill.ingest.building import Site, building
from shardmill.ingest.drafts import Storage
from shardmill.ingest.keys import code_digest, digest
from shardmill.ingest.passes import Passes
from shardmill.ingest.unit_cache import UnitCache
from shardmill.ingest.writing import Written, summary, write_shards
from shardmill.params import materialize
from shardmill.params.parsing import Place
from shardmill.params.tokenize import Entry
from shardmill.readers.tokens import RECORD, Record, note_hash
from shardmill.store.manifest import ASSETS, Manifest
from shardmill.tasks.layout import PARAMS, unit_cache
from shardmill.tasks.reading import content, require_train
from shardmill.tasks.text_rows import tokenized
from shardmill.text.windows import TOO_SHORT


def run(entry: Entry, root: Path, out: Path) -> str:
    """Build one entry of the workspace at `root` into `out`, and say what was built."""
    storage = _storage_wanted(root, out)
    with building(out, unit_cache(root, "tokenize", out.name)) as site:
        passes = tokenized(entry, root, site)
        passes.change(note_hash)
        written = _written(passes, entry, storage)
        passes.source.write_assets(site.folder / ASSETS)
        read = content(entry.reading, root, passes)
        record = Record.write(site.folder, entry.raw, read, passes.noted, written.manifest)
        key = _key(record, storage)
        site.cache.put(key, written)
        site.cache.keep_only({*passes.used, key})
    return summary(written.manifest)


def store(entry: Entry, storage: Storage, root: Path, site: Site) -> Manifest:
    """Make the site's folder the dataset of the entry's ids."""
    passes = tokenized(entry, root, site)
    return site.finish(passes, _written(passes, entry, storage))


def store_tokens(wanted: materialize.Entry, root: Path, site: Site) -> Manifest:
    """The same for a `materialize` entry whose input is the output of `run`."""
    folder, reading = root / wanted.reading.input, wanted.reading
    record = Record.read(folder)
    if reading == materialize.Reading(input=reading.input, reader=reading.reader):
        cache = UnitCache(unit_cache(root, "tokenize", folder.name))
        written: Written | None = cache.get(_key(record, wanted.storage))
        if written and written.is_sound(cache):
            shutil.copytree(folder / ASSETS, site.folder / ASSETS, copy_function=shutil.copyfile)
            site.cache.keep_only(())
            return written.place(cache, site.folder)

    entry: Entry = params.parse_entry("tokenize", record.entry, Place(folder / RECORD))
    if reading.classes is not None:
        entry = replace(entry, reading=replace(entry.reading, classes=reading.classes))
    if reading.label_map:
        raise ShardmillError(f"`label_map` sees labels as read. Move it to tokenize.{folder.name}.")
    passes = tokenized(entry, root, site, reading.split)
    written = _written(passes, entry, wanted.storage)
    if not record.describes(content(entry.reading, root, passes), written.manifest):
        raise ShardmillError(
            f"{entry.reading.input}, its steps or its tokenizer changed since {folder} was built. "
            f"Build that again: shardmill build --force tokenize@{folder.name}"
        )
    require_train(reading, written.manifest)
    return site.finish(passes, written)


def _written(passes: Passes, entry: Entry, storage: Storage) -> Written:
    written = write_shards(passes, storage, "Tokenizing")
    manifest = written.manifest
    require_train(entry.reading, manifest)
    if manifest.counts.get(TOO_SHORT) == sum(map(manifest.rows, manifest.splits)):
        raise ShardmillError(
            f"No text of {entry.reading.input} is longer than the window. Lower `window`, or "
            "make longer texts with `join` or `whole`."
        )
    return written


def _key(record: Record, storage: Storage) -> str:
    return digest(code_digest(), record, storage)


def _storage_wanted(root: Path, out: Path) -> Storage:
    """That of the first entry that reads `out`. It only saves work: no output depends on it."""
    path = root / PARAMS
    entries = params.sections(path, params.read(path))["materialize"] if path.exists() else {}
    for raw in entries.values():
        if isinstance(raw, dict) and normpath(root / str(raw.get("input"))) == normpath(out):
            try:
                wanted: materialize.Entry = params.parse_entry("materialize", raw, Place(path))
            except ShardmillError:  # Its own stage will say so.
                continue
            return wanted.storage
    return Storage()
