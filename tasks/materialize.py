"""The materialize stage: a reader's rows become HDF5 or Zarr shards with a manifest."""

from functools import partial
from pathlib import Path

from shardmill.base.errors import unknown
from shardmill.ingest.building import Site, building
from shardmill.ingest.holdout import key_by_model_inputs
from shardmill.ingest.labels import note_labels
from shardmill.ingest.own.comparing import key_by_pixels
from shardmill.ingest.passes import Passes
from shardmill.ingest.strata import hold_out
from shardmill.ingest.writing import summary, write_shards
from shardmill.params.materialize import Entry
from shardmill.store.manifest import Manifest
from shardmill.tabular.by_time import hold_out_latest
from shardmill.tabular.categories import key_by_categories, number_categories
from shardmill.tabular.time_gaps import has_steps, note_gaps
from shardmill.tasks.figures import write_figures
from shardmill.tasks.layout import unit_cache
from shardmill.tasks.reading import drop_repeats, opened, require_train


def run(entry: Entry, root: Path, out: Path) -> str:
    """Build one entry of the workspace at `root` into `out`, and say what was built."""
    with building(out, unit_cache(root, "materialize", out.name)) as site:
        if entry.reading.reader == "tokens":
            from shardmill.tasks.tokenize import store_tokens

            manifest = store_tokens(entry, root, site)
        else:
            manifest = store(entry, root, site)
        warning = write_figures(site.folder, root, out.name)
    return f"{summary(manifest)}\n{warning}".rstrip()


def store(entry: Entry, root: Path, site: Site) -> Manifest:
    """Make the site's folder the entry's dataset."""
    manifest = store_rows(opened(entry.reading, entry.options, root, site), entry, site)
    if not entry.reading.steps:  # A step may remove a column.
        for name in getattr(entry.options, "roles", ()):
            if entry.options.stored_name(name) not in manifest.columns:
                raise unknown("column (in `roles`)", name, manifest.columns)
    return manifest


def store_rows(passes: Passes, entry: Entry, site: Site) -> Manifest:
    """The same for rows that are open already."""
    passes.change(note_labels(passes.source))
    if passes.source.wants_input_key:
        if passes.source.categorical and not (has_steps(passes.source) or passes.source.infer):
            passes.change(partial(key_by_categories, passes.source.categorical))
        keyed = key_by_pixels if passes.source.infer else key_by_model_inputs
        passes.change(partial(keyed, passes.source.traits_of()))
    holdout = entry.reading.split
    if holdout and not holdout.by_time:
        hold_out(passes, holdout)
    note_gaps(passes, entry.options)  # Of whole sequences, and no part of a row's key.
    if holdout and holdout.by_time:
        hold_out_latest(passes, holdout, entry.options)
    drop_repeats(entry.reading, passes)
    number_categories(passes)
    written = write_shards(passes, entry.storage)
    require_train(entry.reading, written.manifest)
    return site.finish(passes, written)
