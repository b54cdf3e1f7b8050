"""Where things lie in a workspace, from its root. `dvc.yaml` says the same to DVC."""

from pathlib import Path

TEMPLATE = Path(__file__).with_name("template")

PARAMS = "params.yaml"
REVISIONS = "shardmill.yaml"
LOCK = "dvc.lock"
STATE = ".dvc/tmp/shardmill"
"""What builds keep for each other. Git ignores it."""

FOLDERS = {
    "download": "data/raw",
    "tokenize": "data/tokens",
    "materialize": "data/shards",
    "partition": "data/partitions",
}
REPORTS = "reports"


def output(root: Path, section: str, name: str) -> Path:
    """The folder that an entry builds."""
    return root / FOLDERS[section] / name


def reports(root: Path, section: str, name: str) -> list[Path]:
    """The files that an entry writes beside its folder."""
    kinds = ("json", "png") if section == "partition" else ()
    return [root / REPORTS / f"{name}.{kind}" for kind in kinds]


def replace_file(path: Path, content: bytes) -> None:
    """Write a file that is never seen in part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.tmp")
    aside.write_bytes(content)
    aside.replace(path)
