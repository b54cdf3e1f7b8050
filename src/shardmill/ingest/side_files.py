"""Files that an entry reads besides its input, which must not change unnoticed."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.errors import ShardmillError
from shardmill.ingest.splits import visible_files


@dataclass(frozen=True)
class SideFiles:
    root: Path
    input: Path
    checksums: Mapping[str, str]

    def path(self, name: str) -> Path:
        """A file or folder, named from the workspace's root or from the input folder.

        DVC watches what lies under the input; anything else must match its checksum.
        """
        path = self._find(name)
        if path is None:
            raise ShardmillError(
                f"There is no {name} in {self.root}. Give the path from the workspace's root."
            )
        expected = self.checksums.get(name)
        if expected is None and path.is_relative_to(os.path.normpath(self.input)):
            return path
        found = fingerprint(path)
        if expected is None or expected.strip().lower().removeprefix("sha256:") != found:
            fault = "does not match its checksum" if expected else "lies outside `input`"
            raise ShardmillError(
                f"{name} {fault}, so it could change unnoticed. If it is the right file, give "
                f'the entry this line:\n  checksums: {{{json.dumps(name)}: "sha256:{found}"}}'
            )
        return path

    def model(self, name: str) -> str | Path:
        """A checked folder if there is one of that name, or else the name for the hub."""
        local = self._find(name) or name.startswith((".", "/", "~"))
        return self.path(name) if local else name

    def _find(self, name: str) -> Path | None:
        paths = (Path(os.path.normpath(folder / name)) for folder in (self.root, self.input))
        return next(filter(os.path.exists, paths), None)


def fingerprint(path: Path) -> str:
    """A file's SHA-256. A folder's is that of the list of its files' SHA-256 and names."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    lines = [f"{fingerprint(f)}  {f.relative_to(path).as_posix()}\n" for f in visible_files(path)]
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()
