"""What the Prefect UI shows of a stage's output."""

import re
from base64 import b64encode
from pathlib import Path

import xxhash
from prefect.artifacts import create_image_artifact, create_table_artifact

from shardmill.store.manifest import read_manifest
from shardmill.tasks.layout import REPORTS, output
from shardmill.workspace.layout import entry_of


def attach(root: Path, address: str) -> None:
    """Give the running task a dataset's row counts, or a partition's plot."""
    section, name = entry_of(address)
    if section == "materialize":
        manifest = read_manifest(output(root, section, name))
        rows = [
            {"split": split, "rows": manifest.rows(split), "shards": len(shards)}
            for split, shards in manifest.splits.items()
        ]
        create_table_artifact(rows, key=_key("rows", name))
    elif section == "partition":
        # The browser cannot reach the workspace's files, so the address holds the picture.
        plot = b64encode((root / REPORTS / f"{name}.png").read_bytes()).decode()
        create_image_artifact(f"data:image/png;base64,{plot}", key=_key("plot", name))


def _key(kind: str, name: str) -> str:
    """Keys have only a-z, 0-9 and `-`. A hash keeps `a_b` apart from `a-b`."""
    plain = re.sub(r"[^a-z0-9-]", "-", name.lower())
    suffix = "" if plain == name else f"-{xxhash.xxh32_hexdigest(name.encode())}"
    return f"{kind}-{plain}{suffix}"
