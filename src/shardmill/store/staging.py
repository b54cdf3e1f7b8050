"""Write a folder aside and move it into place only when it is whole."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shardmill.base.errors import ShardmillError
from shardmill.base.locks import locked

_checks: dict[Path, Callable[[Path], None]] = {}


def staging_folder(target: Path) -> Path:
    target = target.absolute()
    return target.parent / f".{target.name}.partial"


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """An empty folder, by absolute path, that replaces `target` if the block ends well.

    Writers of one target take turns, and each clears what a killed one left behind.
    """
    staging = staging_folder(target)
    try:
        with locked(staging, folder=True):
            try:
                for leftover in staging.iterdir():
                    shutil.rmtree(leftover)
                # A fresh name: a killed build's cluster jobs may still be writing to theirs.
                (new := staging / f"new-{os.urandom(4).hex()}").mkdir()
                yield new
                if check := _checks.get(target):
                    check(new)
                if target.exists():
                    target.rename(staging / "old")
                new.rename(target)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        cause = os.strerror(error.errno) if error.errno else error  # h5py's own text is a dump.
        raise ShardmillError(
            f"Cannot build {target}: {cause}{place}. "
            "Check free disk space and permissions, then run again."
        ) from error


@contextmanager
def before_replacing(target: Path, check: Callable[[Path], None]) -> Iterator[None]:
    """Within the block, `staged(target)` shows its finished folder to `check`, which may raise."""
    _checks[target] = check
    try:
        yield
    finally:
        del _checks[target]
