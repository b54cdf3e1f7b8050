"""Tell the files that a stage made from the user's own, before an output is removed.

A file may go if DVC holds its content, or if it is as a stage left it. For the second case each
output has a ledger of its files' sizes and times: `dvc.lock` knows nothing of a stage that was
killed, failed, or was run by `shardmill stage`.
"""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path

import xxhash

from shardmill.base.atomic import replace_file
from shardmill.base.errors import ShardmillError
from shardmill.tasks.layout import FOLDERS, STATE

# DVC's half-made copies, and what macOS leaves in a folder that was looked at.
_LITTER = re.compile(r".*\.[\w-]{22}\.tmp|\.DS_Store")
_ANY = "any"


def files(folder: Path) -> dict[str, str]:
    """The size and time of each file by its path from `folder`, which may be one file: `.`."""
    statuses = {} if folder.is_dir() or not os.path.lexists(folder) else {".": folder.lstat()}
    # A `Path` for each file would take most of the time.
    for parent, folders, names in os.walk(folder):
        lead = f"{parent}/"[len(str(folder)) + 1 :]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in filterfalse(_LITTER.fullmatch, names + links):
            statuses[lead + name] = os.lstat(f"{parent}/{name}")
    return {name: f"{status.st_size} {status.st_mtime_ns}" for name, status in statuses.items()}


def note(root: Path, out: Path, *folders: Path) -> None:
    """Record that what `out` holds now is a stage's work, as is what it may take from `folders`."""
    stamps = [stamp for folder in (out, *folders) for stamp in files(folder).items()]
    replace_file(_ledger(root, out), json.dumps(stamps).encode())


@contextmanager
def written_in_place(root: Path, outs: Sequence[Path]) -> Iterator[None]:
    """Take all that the block leaves in `outs` for a stage's work, even if it is killed."""
    for out in outs:
        replace_file(_ledger(root, out), json.dumps(_ANY).encode())
    try:
        yield
    finally:
        for out in outs:
            note(root, out)


def unnoted(root: Path, out: Path) -> dict[str, bool]:
    """The files of `out` that are not as noted, each with whether its name at least was noted."""
    ledger = _ledger(root, out)
    noted = json.loads(ledger.read_bytes() or "[]") if ledger.exists() else []
    if noted == _ANY:
        return {}
    stamps, names = set(map(tuple, noted)), {name for name, _ in noted}
    return {
        name: name in names for name, stamp in files(out).items() if (name, stamp) not in stamps
    }


def require_noted(root: Path, outs: Iterable[Path]) -> None:
    """Raise if a file has been added to these outputs, or edited, since they were noted."""
    refuse(root, [out / name for out in outs for name in unnoted(root, out)])


def refuse(root: Path, strangers: list[Path]) -> None:
    """Raise if there are any of the user's files in a stage's way."""
    if strangers:
        names = sorted(os.path.relpath(file, root) for file in strangers)
        more = f" and {len(names) - 10:,} more files" if len(names) > 10 else ""
        raise ShardmillError(
            f"Building would delete {', '.join(names[:10])}{more}: added to a stage's output or "
            "edited there, and not recorded in dvc.lock. Move what you want to keep out of the "
            "output, delete the rest, and build again. Your own files need no download entry: "
            "name their folder as an `input`."
        )


def is_sealed(root: Path, out: Path) -> bool:
    """Whether the output has checksums of its own, so that with a changed file it does not open."""
    return out.parent in [root / FOLDERS[section] for section in FOLDERS if section != "download"]


def set_aside(root: Path, file: Path) -> None:
    """Move a damaged file out of the way of its rebuild. It may have been changed on purpose."""
    kept = root / STATE / "damaged" / str(time.time_ns()) / file.name
    kept.parent.mkdir(parents=True)
    shutil.move(file, kept)
    print(f"{file.relative_to(root)} has changed. It was moved to {kept}.", file=sys.stderr)


def _ledger(root: Path, out: Path) -> Path:
    place = os.fsencode(os.path.relpath(out, root))
    return root / STATE / "outputs" / xxhash.xxh3_64_hexdigest(place)
