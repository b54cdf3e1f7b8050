"""The partition stage, its files and its reports."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

import shardmill
from partition_cases import columns, loaded, rows_of, small, stage
from shardmill import ShardmillError
from shardmill.partitioning import report, stored
from shardmill.store.manifest import read_manifest, write_manifest
from support import write

NATURAL = {"scheme": "natural", "column": "writer", "validation": 0.2}
RECORDED = Path(__file__).parent / "recorded"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_two_folders_get_the_same_bytes(tmp_path, format):
    for name, settings in [("a", {}), ("b/c", {"font.size": 30, "savefig.dpi": 50})]:
        small(tmp_path / name / "data/shards/small", format=format)
        with matplotlib.rc_context(settings):
            stage(tmp_path / name, "p", **NATURAL)
    assert contents(tmp_path / "a") == contents(tmp_path / "b/c")


def test_version_1_still_opens():
    """Never make these files again: they stand for those that users have."""
    folder = RECORDED / "version1/partitions/tiny"
    stored.verify(folder)
    clients = shardmill.open_partition(folder)
    assert clients.names == ["ann", "bo"]
    assert rows_of(clients) == {
        "train": [[1], [2, 4]],
        "validation": [[3], [0]],
        "test": [[0], [1]],
    }
    assert loaded(clients[1]["test"], "features").tolist() == [[12.0, 13.0]]
    assert "2 clients" in stored.describe(folder)


def test_other_shards_are_refused(root):
    folder = stage(root, "p", **NATURAL)
    write(root / "data/shards/small", {"train": columns(240, 1), "test": columns(90, 240)})
    for use in (shardmill.open_partition, stored.verify):
        with pytest.raises(ShardmillError, match=r"made from other shards.*shardmill build"):
            use(folder)


def test_a_partition_finds_its_dataset_after_a_move_or_is_told(root):
    rows = rows_of(shardmill.open_partition(stage(root, "p", **NATURAL)))
    (root / "data").rename(root / "moved")
    (root / "link").symlink_to(root / "moved/partitions/p")
    assert rows_of(shardmill.open_partition(root / "link")) == rows
    (root / "moved/shards/small").rename(root / "shards")
    with pytest.raises(ShardmillError, match="dataset=…"):
        shardmill.open_partition(root / "moved/partitions/p")
    assert rows_of(shardmill.open_partition(root / "link", dataset=root / "shards")) == rows


@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_every_file_is_checked(root, harm):
    intact = stage(root, "p", **NATURAL)
    pieces = [shards[0].values["rows"] for shards in read_manifest(intact).splits.values()]
    places = {piece.file: piece.offsets[0] for piece in pieces}
    assert len(contents(intact)) == 5
    for number, (name, content) in enumerate(contents(intact).items()):
        folder = shutil.copytree(intact, intact.with_name(f"copy{number}"))
        changed = bytearray(content)
        changed[places.get(str(name), content.find(b"w"))] ^= 1
        (folder / name).write_bytes(changed if harm == "flip" else content[:-9])
        if harm == "delete":
            (folder / name).unlink()
        with pytest.raises(ShardmillError, match=name.name):
            stored.verify(folder)
        with pytest.raises(ShardmillError, match=name.name):
            shardmill.open_partition(folder).report()


def test_a_later_version_and_the_wrong_kind_of_folder_are_named(root):
    folder = stage(root, "p", **NATURAL)
    with pytest.raises(ShardmillError, match="open_partition"):
        shardmill.open_dataset(folder)
    with pytest.raises(ShardmillError, match="is a dataset, not a partition"):
        shardmill.open_partition(root / "data/shards/small")
    with pytest.raises(ShardmillError, match="is not a partition"):
        shardmill.open_partition(root / "nothing")
    manifest = read_manifest(folder)
    for change, message in [({"version": 2}, "Upgrade shardmill"), ({"clients": 9}, "damaged")]:
        facts = {"partition": manifest.attributes["partition"] | change}
        write_manifest(replace(manifest, attributes=facts), folder)
        with pytest.raises(ShardmillError, match=message):
            shardmill.open_partition(folder)


def test_opening_one_client_does_not_load_the_others(tmp_path):
    write(tmp_path / "data/shards/large", {"train": {"label": np.arange(1_000_000) % 10}})
    folder = stage(tmp_path, "p", dataset="large", scheme="iid", clients=3000)
    expected = loaded(shardmill.open_partition(folder)[0]["train"], "index")
    content = bytearray((folder / "train.h5").read_bytes())
    start = read_manifest(folder).splits["train"][0].values["rows"].offsets[0]
    content[start + 1_500_000 : start + 8_000_000] = bytes(6_500_000)
    (folder / "train.h5").write_bytes(content)

    tracemalloc.start()
    clients = shardmill.open_partition(folder)
    rows, size = clients[0]["train"].rows, clients[0].size
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (rows.tolist(), size) == (expected.tolist(), len(expected))
    assert peak < 500_000
    with pytest.raises(ShardmillError, match="damaged"):
        clients[1500]["train"]


def test_training_on_a_partition_imports_no_pipeline_library(root):
    script = """
import sys, shardmill
clients = shardmill.open_partition(sys.argv[1])
next(iter(clients.dataset.partition("dirichlet", clients=2, alpha=1)[0]["train"].loader(4)))
next(iter(clients.sample(2, round=0)[0]["train"].loader(4))), clients.report()
print(*{"prefect", "dvc", "transformers", "pyarrow", "pydantic", "matplotlib"} & set(sys.modules))
"""
    command = [sys.executable, "-c", script, stage(root, "p", **NATURAL)]
    assert subprocess.check_output(command, text=True).strip() == ""


def test_a_misspelt_option_gets_its_place(root):
    with pytest.raises(ShardmillError, match=r"params.yaml, alhpa: .*Did you mean 'alpha'"):
        stage(root, "p", scheme="dirichlet", clients=3, alhpa=1)


def test_a_large_table_is_reported_by_its_cells(data, monkeypatch):
    clients = data.partition("shards", clients=9)
    monkeypatch.setattr(report, "MOST_LISTED_CELLS", 50)
    classes, owners, amounts = clients.report()["cells"]["train"]
    table = np.zeros((9, 6), int)
    table[owners, classes] = amounts
    assert np.array_equal(table, clients.class_counts())


def test_odd_names_stay_text_in_reports(tmp_path):
    names = ["$\\oops{$", "<b>猫</b>", "\x1b[2J", "x" * 5000]
    write(tmp_path / "data/shards/small", {"train": {"label": names}})
    folder = stage(tmp_path, "p", scheme="natural", column="label")
    assert json.loads((tmp_path / "reports/p.json").read_text())["names"] == sorted(names)
    assert "\x1b" not in stored.describe(folder)
    shardmill.open_partition(folder).plot(tmp_path / "p.svg")
    assert "<b>" not in (tmp_path / "p.svg").read_text().replace("<!-- <b>", "")


def test_the_heat_map_shows_skew_at_3000_clients(tmp_path):
    """Merging neighbours must not make one class per client look like an even split."""
    folder = write(tmp_path / "d", {"train": {"label": np.arange(30_000) % 10}})
    clients = shardmill.open_dataset(folder).partition(
        "classes-per-client", clients=3000, classes=1
    )
    clients.plot(tmp_path / "p.png")
    pixels = np.asarray(Image.open(tmp_path / "p.png").convert("RGB"))
    darkest = (pixels == (8, 48, 107)).all(-1)
    assert 0.04 < darkest.mean() < 0.1
    assert (darkest.sum(0) > 20).mean() > 0.7
