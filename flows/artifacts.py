"""What the Prefect UI shows of a stage's output."""

import json
import re
from base64 import b64encode
from itertools import islice
from pathlib import Path
from typing import Any

import xxhash
from prefect.artifacts import create_image_artifact, create_table_artifact

from shardmill.store.manifest import read_manifest
from shardmill.tasks.layout import REPORTS, output, reports
from shardmill.workspace.layout import entry_of

_MOST_CLASSES = 1000


def attach(root: Path, address: str) -> None:
    """Give the running task a dataset's row counts and figures, or a partition's plot."""
    section, name = entry_of(address)
    if section == "materialize":
        manifest = read_manifest(output(root, section, name))
        rows = [
            {"split": split, "rows": manifest.rows(split), "shards": len(shards)}
            for split, shards in manifest.splits.items()
        ]
        create_table_artifact(rows, key=_key("rows", name))
        (file,) = reports(root, section, name)
        if file.exists():  # A `dvc.yaml` that does not list it cannot restore it.
            _attach_figures(json.loads(file.read_bytes()), name)
    elif section == "partition":
        # The browser cannot reach the workspace's files, so the address holds the picture.
        plot = b64encode((root / REPORTS / f"{name}.png").read_bytes()).decode()
        create_image_artifact(f"data:image/png;base64,{plot}", key=_key("plot", name))


def _attach_figures(figures: dict[str, Any], name: str) -> None:
    repeats = {kind: figures[kind] for kind in ("duplicates", "conflicts")}
    repeats |= {f"leaked into {split}": count for split, count in figures["leaked"].items()}
    findings = [{"what": what, "count": n} for what, n in (repeats | figures["counts"]).items()]
    create_table_artifact(findings, key=_key("findings", name))
    classes: dict[str, dict[str, Any]] = {}
    for split, counts in figures["class_counts"].items():
        for label, count in islice(dict(counts).items(), _MOST_CLASSES):
            classes.setdefault(label, {"class": label})[f"in {split}"] = count
    if classes:
        create_table_artifact(list(classes.values()), key=_key("classes", name))


def _key(kind: str, name: str) -> str:
    """Keys have only a-z, 0-9 and `-`. A hash keeps `a_b` apart from `a-b`."""
    plain = re.sub(r"[^a-z0-9-]", "-", name.lower())
    suffix = "" if plain == name else f"-{xxhash.xxh32_hexdigest(name.encode())}"
    return f"{kind}-{plain}{suffix}"
