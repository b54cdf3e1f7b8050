"""A workspace's own files, by their paths from its root, and the addresses of its stages."""

from pathlib import Path

from shardmill.tasks.layout import FOLDERS

TEMPLATE = Path(__file__).with_name("template")

REVISIONS = "shardmill.yaml"
LOCK = "dvc.lock"
STEPS = "steps"
READING = ("tokenize", "materialize")
"""The sections whose stages read units, and may run the code in `STEPS`."""


def entry_of(address: str) -> tuple[str, str]:
    """The section and name of one of our stages. A stage of the user's own has the section ""."""
    section, _, name = address.partition("@")
    return (section, name) if section in FOLDERS and name else ("", address)
