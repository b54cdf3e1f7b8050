"""Ways to make small datasets and to find real ones."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from shardmill.params import parse_entry
from shardmill.params.parsing import Place

ROOT = Path(__file__).resolve().parent.parent
FASHION = Path("/usr/share/datasets/fashion-mnist")

long = pytest.mark.skipif(
    not os.environ.get("SHARDMILL_LONG_TESTS"),
    reason="long: set SHARDMILL_LONG_TESTS=1, as CI does",
)


def real_data(name):
    """A path in the folder of public test data; skips the test where there is none."""
    if not os.environ.get("SHARDMILL_TEST_DATA"):
        pytest.skip("SHARDMILL_TEST_DATA does not name a folder of public test data")
    return Path(os.environ["SHARDMILL_TEST_DATA"]) / name


def fashion_mnist():
    if not FASHION.is_dir():
        pytest.skip("Debian's package dataset-fashion-mnist is not installed")
    return FASHION


def run_entry(section, root, out, **options):
    """Run one stage in this process from options as `params.yaml` has them."""
    from importlib import import_module

    entry = parse_entry(section, options, Place("params.yaml"))
    return import_module(f"shardmill.tasks.{section}").run(entry, Path(root), Path(out))


def write(out, splits, traits=None, classes=None, attributes=None, **storage):
    """Store {split: {column: values}} as a dataset. `image`, `features` and `label` are served."""
    from shardmill.ingest.arrow import record_batch
    from shardmill.ingest.building import write_source
    from shardmill.ingest.drafts import Storage
    from shardmill.ingest.source import CLASS, FEATURES, IMAGE, Source

    source = Source(
        [(split, record_batch(columns)) for split, columns in splits.items()],
        traits={"image": IMAGE, "features": FEATURES, "label": CLASS} | (traits or {}),
        attributes=attributes or {},
        asked_classes=classes,
    )
    write_source(source, Path(out), Storage(**storage))
    return Path(out)


def doc_blocks(page, language):
    """The fenced code blocks of one language on a page of the manual."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def disk_use(folder):
    """The bytes that `du` counts."""
    return (
        1024 * int(subprocess.check_output(["du", "-sk", folder]).split()[0])
        if folder.exists()
        else 0
    )
