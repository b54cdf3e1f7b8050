"""The user's one cache: streamed blocks, fetched versions and the results of `prepare`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from shardmill.base.atomic import replace_file
from shardmill.base.errors import ShardmillError
from shardmill.base.locks import locked

CACHE_VARIABLE = "SHARDMILL_CACHE"


def cache_folder() -> Path:
    chosen = os.environ.get(CACHE_VARIABLE)
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("shardmill")


@contextmanager
def turn(target: Path) -> Iterator[None]:
    """Wait until no other process or thread is making `target`. A killed one holds no one up."""
    try:
        with locked(target.with_name(f"{target.name}.lock")):
            yield
    except OSError as error:
        raise ShardmillError(
            f"Cannot write to the cache at {target}: {error.strerror or error}. "
            f"Free some space, or set {CACHE_VARIABLE} to a folder that you can write to."
        ) from error


def recall(note: Path) -> str | None:
    """What `remember` last wrote there, if anything."""
    try:
        return note.read_text() or None
    except OSError:
        return None


def remember(note: Path, text: str) -> None:
    """Replace a small file in one step."""
    with turn(note):
        replace_file(note, text.encode())
