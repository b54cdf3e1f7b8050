"""A stage whose output changes must raise its number in `shardmill.yaml`, or DVC keeps old data.

`revisions.json` has a digest of each small build's content, and its stage's revision. The digests
cover values and not stored bytes, which vary with the libraries' releases. To record them again:

    SHARDMILL_RECORD=1 pytest tests/workspace/test_revisions.py
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from shardmill import open_dataset, open_partition, params
from support import ROOT, run_entry

RECORD = Path(__file__).with_name("revisions.json")
HELD_OUT = {"split": {"test": 0.25}}
REVIEWS = {"input": str(ROOT / "samples/reviews.csv"), "reader": "table", "text": "review"}
SENSORS = {"input": str(ROOT / "samples/sensors"), "features": "{subject}/{label}-%d.csv"}
CLIENTS = {"dataset": "arrays", "clients": 4}
ENTRIES = {
    "download": {"points": {"catalog": "synthetic", "train_points": 10, "test_points": 2}},
    "tokenize": {
        "words": REVIEWS | HELD_OUT | {"label": "verdict", "tokenizer": "words"},
        "windows": REVIEWS | {"tokenizer": "characters", "window": 8, "stride": 4},
    },
    "materialize": {
        "arrays": {"input": "arrays.npz", "reader": "npz", "shard_size": "2kB"} | HELD_OUT,
        "images": {"input": "images", "reader": "image-folder", "size": 4} | HELD_OUT,
        "numbers": {"input": "numbers.csv", "reader": "numeric-table", "label": "kind"} | HELD_OUT,
        "sensors": SENSORS | HELD_OUT | {"reader": "sequence-csv", "format": "zarr"},
    },
    "partition": {
        "iid": CLIENTS | {"scheme": "iid"},
        "dirichlet": CLIENTS | {"scheme": "dirichlet", "alpha": 1},
        "natural": {"dataset": "sensors", "scheme": "natural", "column": "subject"},
    },
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("revisions"), np.random.RandomState(0)
    features = random.randint(100, size=(200, 3)).astype("f4")
    np.savez(root / "arrays.npz", train_features=features, train_labels=np.arange(200) % 4)
    rows = [f"{a},{b},{'xyz'[int(c) % 3]}\n" for a, b, c in features[:40]]
    (root / "numbers.csv").write_text("a,b,kind\n" + "".join(rows))
    for number in range(12):
        (folder := root / "images" / ("cat", "dog")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.randint(256, size=(4, 4, 3), dtype="u1")).save(
            folder / f"{number}.png"
        )
    for name, options in ENTRIES["materialize"].items():
        run_entry("materialize", root, root / "data/shards" / name, **options)
    return root


def plain(value):
    array = np.asarray(value)
    return [array.dtype.kind, (array.round(4) if array.dtype.kind == "f" else array).tolist()]


def dataset_content(path):
    manifest, data = json.loads((path / "manifest.json").read_text()), open_dataset(path)
    content = [manifest[key] for key in ("format_version", "columns", "classes", "counts")]
    for split, shards in manifest["splits"].items():
        rows = [data[split][number] for number in range(len(data[split]))]
        content.append([split, [shard["rows"] for shard in shards]])
        content.append([{name: plain(value) for name, value in row.items()} for row in rows])
    return [content, {name: plain(stats["mean"]) for name, stats in manifest["stats"].items()}]


def content(root, section, name):
    if section == "materialize":
        return dataset_content(root / "data/shards" / name)
    run_entry(section, root, out := root / "data" / section / name, **ENTRIES[section][name])
    names = sorted(file.relative_to(out).as_posix() for file in out.rglob("*"))
    if section == "download":
        with np.load(out / names[0]) as arrays:
            return [names, {key: plain(array) for key, array in arrays.items()}]
    if section == "partition":
        clients = open_partition(out)
        return [names, [plain(client["train"].indices) for client in clients]]
    run_entry(
        "materialize", root, shards := root / "data/shards" / name, input=str(out), reader="tokens"
    )
    return [names, dataset_content(shards)[0][1:]]


@pytest.mark.parametrize("section", ENTRIES)
def test_an_output_changes_only_with_its_stages_revision(root, section):
    now = {"revision": params.read(ROOT / "shardmill.yaml")[section]}
    for name in ENTRIES[section]:
        text = json.dumps(content(root, section, name), sort_keys=True)
        now[name] = hashlib.sha256(text.encode()).hexdigest()[:16]
    recorded = json.loads(RECORD.read_text())
    if os.environ.get("SHARDMILL_RECORD"):
        recorded[section] = now
        RECORD.write_text(json.dumps(recorded, indent=2) + "\n")
    assert now == recorded[section], (
        f"If the output of `{section}` changed since the last release, raise its number in "
        "shardmill.yaml. Then: SHARDMILL_RECORD=1 pytest tests/workspace/test_revisions.py"
    )
