"""The frame of every build: its folders, its first changes and its end."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardmill.ingest.drafts import Storage
from shardmill.ingest.labels import note_labels
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import Source
from shardmill.ingest.unit_cache import UnitCache
from shardmill.ingest.units import UNIT_BYTES
from shardmill.ingest.writing import Written, write_shards
from shardmill.store.manifest import ASSETS, Manifest
from shardmill.store.staging import staged


@dataclass(frozen=True)
class Site:
    """Where one build works."""

    folder: Path
    """It becomes the output if the build ends well."""
    scratch: Path
    cache: UnitCache

    def finish(self, passes: Passes, written: Written) -> Manifest:
        """Make `folder` the dataset, and leave in the cache only what this build used."""
        passes.source.write_assets(self.folder / ASSETS)
        manifest = written.place(self.cache, self.folder)
        self.cache.keep_only(passes.used)
        return manifest


@contextmanager
def building(out: Path, cache: Path | None = None) -> Iterator[Site]:
    """A site for `out`, which appears whole or not at all. With no `cache`, no unit is kept."""
    with staged(out) as folder:
        (scratch := folder.with_name(f"{folder.name}-scratch")).mkdir()
        yield Site(folder, scratch, UnitCache(cache.absolute() if cache else scratch / "units"))


def write_source(source: Source, out: Path, storage: Storage) -> Manifest:
    """Store the rows of `source` as they are."""
    with building(out) as site:
        passes = Passes(source, site.cache, UNIT_BYTES)
        passes.change(note_labels(source))
        return site.finish(passes, write_shards(passes, storage))
