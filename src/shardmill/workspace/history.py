"""A workspace's outputs as they were at a commit, and what has changed since."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from shardmill.base.errors import ShardmillError, suggest
from shardmill.looking.difference import difference
from shardmill.looking.sides import Side
from shardmill.partitioning import stored
from shardmill.store.files import Files
from shardmill.store.manifest import MANIFEST
from shardmill.tasks.layout import FOLDERS
from shardmill.workspace.dvc.remote import Commit
from shardmill.workspace.inputs import entries

_MOST_LINES = 30


@contextmanager
def output_at(commit: Commit, place: str) -> Iterator[Side]:
    """A dataset or partition whose shards are fetched as they are needed, and gone afterwards."""
    parent, name = posixpath.split(place)
    if name not in (names := commit.names(parent)):
        raise ShardmillError(f"{commit.rev} has no output {place}. {suggest(name, names)}")
    # Beside DVC's cache, so that its files are linked and not copied.
    (beside := commit.root / ".dvc/tmp").mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="shardmill-compared-", dir=beside) as scratch:

        def opened(place: str) -> Side:
            fetch = partial(commit.copy, place, Path(scratch, place))
            fetch([MANIFEST])
            return Side(Files(Path(scratch, place)), None, fetch)

        side = opened(place)
        if stored.is_partition(Path(scratch, place)):
            side.fetch(list(side.files.manifest.files))
            found = stored.read(Path(scratch, place))
            if (source := posixpath.normpath(f"{place}/{found.dataset_path}")).startswith(".."):
                raise ShardmillError(f"The dataset of {place} lies outside the workspace.")
            found.require((side := opened(source)).files)
            side = Side(side.files, found.plan, side.fetch)
        yield side


def changes_since(root: Path, tag: str | None) -> str:
    """What each dataset and partition holds that it did not in `tag`, for a new tag's message."""
    try:
        lines = _all_changes(root, Commit(root, f"refs/tags/{tag}") if tag else None)
    except (ShardmillError, OSError):  # No reason not to publish.
        return f"The rows were not compared with those of {tag}, which could not be read."
    heading = f"Since {tag}:" if lines else f"No row has changed since {tag}."
    return "\n".join([heading, *lines] if tag else lines)


def _all_changes(root: Path, commit: Commit | None) -> list[str]:
    sections, lines = entries(root), []
    for section in ("materialize", "partition"):
        folder = FOLDERS[section]
        before = commit.names(folder) if commit else []
        lines += [f"{folder}/{name}: removed" for name in before if name not in sections[section]]
        for name in sections[section]:
            place = f"{folder}/{name}"
            try:
                told = _changes(root, place, commit if name in before else None)
            except ShardmillError:
                told = ["not compared, since its files could not be read"]
            if told:
                more = ["…"] * (len(told) > _MOST_LINES)
                lines += [f"{place}:", *(f"  {line}" for line in told[:_MOST_LINES] + more)]
    return lines


def _changes(root: Path, place: str, commit: Commit | None) -> list[str]:
    new = Side.of(Files(root / place))
    if commit:
        with output_at(commit, place) as old:
            return difference(old, new).summary()
    if new.plan:
        return [f"new, with {new.plan.clients:,} clients"]
    manifest = new.files.manifest
    return [f"{split}: {manifest.rows(split):,} added" for split in manifest.splits]
