"""Write a file so that it is never seen in part."""

import shutil
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Write `path` in one step, keeping its permissions. Writers of one path must take turns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.tmp")
    aside.unlink(missing_ok=True)  # A killed writer's may be read-only.
    try:
        aside.write_bytes(content)
        if path.exists():
            shutil.copymode(path, aside)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
