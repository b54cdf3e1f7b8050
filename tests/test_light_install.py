"""A process that can import only what requirements-training.txt installs."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from partition_cases import small, stage
from photos import picture, saved, write_photos
from support import ROOT, write

LINES = (ROOT / "requirements-training.txt").read_text().splitlines()
LIGHT = [line for line in LINES if not line.startswith("#")]

SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))

import shardmill
import shardmill.remote.bucket, shardmill.versions.streaming, obstore, botocore
from shardmill.cli import main
from torchvision.transforms import v2

clients = shardmill.open_partition("data/partitions/p")
assert sum(len(batch["label"]) for batch in clients.pooled["train"].loader(64, True)) == 240
assert clients.dataset.partition("iid", clients=2, label_noise=0.5).report()["clients"] == 2
photos = shardmill.open_dataset("photos")["train"].loader(2, transform=v2.CenterCrop(8))
assert next(iter(photos))["image"].shape == (2, 3, 8, 8)
assert clients._repr_html_()

for command, status in ("show", 0), ("verify", 0), ("build", 1):
    try:
        main([command, "data/shards/small", "data/partitions/p"])
    except SystemExit as end:
        assert end.code == status, command
for use in (
    lambda: shardmill.write_dataset,
    lambda: clients.plot("p.png"),
    lambda: shardmill.open_dataset("texts").tokenizer,
    lambda: shardmill.open_dataset("data/shards/small", repo=".", rev="HEAD"),
):
    try:
        use()
    except shardmill.ShardmillError as error:
        print(error, file=sys.stderr)
"""


def installed_by(lines):
    found, waiting = set(), [(Requirement(line), "") for line in lines]
    while waiting:
        wanted, extra = waiting.pop()
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            continue
        for own in {"", *wanted.extras}:
            if (entry := (canonicalize_name(wanted.name), own)) not in found:
                found.add(entry)
                waiting += [(Requirement(line), own) for line in requires(wanted.name) or ()]
    return {name for name, _ in found}


def test_its_lines_are_those_of_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(LIGHT) < set(project["dependencies"])


def test_it_trains_and_names_the_command_that_adds_the_rest(tmp_path, monkeypatch):
    kept = installed_by(LIGHT) | {"shardmill"}
    absent = [
        module
        for module, owners in packages_distributions().items()
        if kept.isdisjoint(map(canonicalize_name, owners)) and module not in sys.stdlib_module_names
    ]
    assert {"prefect", "dvc", "transformers", "pyarrow", "h5py", "zarr"} <= set(absent)

    small(tmp_path / "data/shards/small", format="zarr", compression="zstd")
    stage(tmp_path, "p", scheme="iid", clients=3)
    write_photos(tmp_path / "photos", [saved(picture(20, 30, seed)) for seed in range(2)])
    write(tmp_path / "texts", {"train": {"label": [0, 1]}}, attributes={"tokenizer": "words"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    author = ["-c", "user.name=Tester", "-c", "user.email=tester@localhost"]
    for arguments in ["init"], [*author, "commit", "--allow-empty", "-m", "Start"]:
        subprocess.run(["git", *arguments], check=True, capture_output=True)

    done = subprocess.run([sys.executable, "-c", SCRIPT, *absent], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("`pip install shardmill`") == 5, done.stderr
