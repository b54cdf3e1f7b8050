"""The partition stage: row numbers for each client, with a report and a heat map."""

from pathlib import Path

from shardmill.base.atomic import replace_file
from shardmill.params.partition import Entry
from shardmill.partitioning import stored
from shardmill.partitioning.build import make_plan
from shardmill.partitioning.data import Data
from shardmill.partitioning.plots import draw
from shardmill.partitioning.report import measure
from shardmill.store.files import Files
from shardmill.tasks.layout import REPORTS, output


def run(entry: Entry, root: Path, out: Path) -> str:
    """Build one entry of the workspace at `root` into `out`, and say what was built."""
    dataset = Files(output(root, "materialize", entry.subject.dataset))
    if file := getattr(entry.options, "file", None):
        from shardmill.ingest.side_files import SideFiles

        SideFiles(root, dataset.folder, entry.subject.checksums).path(file)
    data = Data.of(dataset, entry.common, root)
    plan = make_plan(data, entry.subject.scheme, entry.options)
    report = measure(data, plan)
    replace_file(root / REPORTS / f"{out.name}.json", report.json().encode())
    draw([out.name], [report], root / REPORTS / f"{out.name}.png")
    stored.write(plan, dataset, report.metrics, out)
    return plan.summary()
