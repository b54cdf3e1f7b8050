"""The download stage: an address or a catalog name becomes a folder of checked files."""

import json
import os
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from shardmill.downloading import RECEIPT
from shardmill.params.download import Entry, FromStore
from shardmill.store.staging import staged
from shardmill.tasks.layout import STATE


def run(entry: Entry, root: Path, out: Path) -> str:
    """Fetch or generate one entry's files into `out`, and say what arrived."""
    fetched = ""
    with staged(out) as folder:
        if entry.generator:
            import_module(entry.generator).generate(folder, entry.options)
        elif store := _store(entry):
            from shardmill.downloading.objects import mirror

            fetched = mirror(store, entry.limits, out, folder, root / STATE / "arriving" / out.name)
        else:
            _fetch(entry, folder)
        sizes = [
            os.stat(f"{parent}/{name}").st_size  # noqa: PTH116
            for parent, _, names in os.walk(folder)
            for name in names
            if name != RECEIPT
        ]
    return f"files: {len(sizes):,}; bytes: {sum(sizes):,}{fetched}"


def changed(entry: Entry, out: Path) -> bool:
    """Whether the server has other files than a `refresh` entry's output was made from.

    An unchanged file is not fetched, unless the server's headers cannot tell. If no address
    answers, this raises.
    """
    if not entry.refresh:
        return False
    from shardmill.downloading import objects
    from shardmill.downloading.transfer import Receipt, differs

    if store := _store(entry):
        return objects.differs(store, entry.limits, out)
    try:
        receipt = Receipt(**json.loads((out / RECEIPT).read_bytes()))
    except (OSError, TypeError, ValueError):
        return True
    return differs(entry.sources[0], receipt, entry.limits)


def _store(entry: Entry) -> FromStore | None:
    from shardmill.downloading.transfer import is_index

    is_file = entry.store and entry.sources and not is_index(entry.sources[0], entry.limits)
    return None if is_file else entry.store


def _fetch(entry: Entry, folder: Path) -> None:
    from shardmill.downloading.archives import is_archive, unpack
    from shardmill.downloading.transfer import download

    (aside := folder.with_name("downloads")).mkdir()
    for source in entry.sources:
        file = aside / source.filename
        receipt = download(source, file, entry.limits)
        if entry.unpack and is_archive(file.name):
            unpack(file, folder, entry.limits.max_size)
            file.unlink()
        else:
            file.rename(folder / file.name)
        if entry.refresh:
            (folder / RECEIPT).write_text(json.dumps(asdict(receipt)))
