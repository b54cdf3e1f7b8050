"""Where the stages' outputs lie, from a workspace's root. `dvc.yaml` says the same to DVC."""

from pathlib import Path

FOLDERS = {
    "download": "data/raw",
    "tokenize": "data/tokens",
    "materialize": "data/shards",
    "partition": "data/partitions",
}
REPORTS = "reports"
FIGURES = f"{REPORTS}/datasets"
HASHES = "hashes"
"""Beside the sections' unit caches, that for the hashes of each dataset's rows."""
PARAMS = "params.yaml"
STATE = ".dvc/tmp/shardmill"
"""What builds keep for each other. Git ignores it."""


def output(root: Path, section: str, name: str) -> Path:
    """The folder that an entry builds."""
    return root / FOLDERS[section] / name


def unit_cache(root: Path, section: str, name: str) -> Path:
    """Where an entry keeps the work on its units for its next build."""
    return root / STATE / "units" / section / name


def reports(root: Path, section: str, name: str) -> list[Path]:
    """The files that an entry writes beside its folder."""
    if section == "materialize":
        return [root / FIGURES / f"{name}.json"]
    kinds = ("json", "png") if section == "partition" else ()
    return [root / REPORTS / f"{name}.{kind}" for kind in kinds]
