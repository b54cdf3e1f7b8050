"""Federated rounds and partition schemes, against Flower Datasets, and partitions at scale.

A round is one shuffled pass over each of 100 Dirichlet clients of Fashion-MNIST, normalised, in
batches of 32, with making the loaders included and checksums on. `TensorDataset` holds tensors
that were normalised beforehand. Flower Datasets has its partitions loaded beforehand, in memory,
and gets the faster of an image and an array column. "By hand", it gets a column of raw
bytes and a decoder written for this one shape. No peer uses worker processes: starting them for
each client costs more than the client's pass.

A split divides 60,000 rows and gets every client's train rows as a dataset. Flower's table is in
memory and has no images; shardmill reads the columns that it needs from shards, every time.

At scale, each size runs in a process of its own. Memory is the peak that `tracemalloc` sees, which
includes all of NumPy's arrays. Time grows somewhat faster than the rows: a million row numbers fit
in the CPU's cache, and ten million do not.
"""

import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2

import shardmill
from benchmarks import harness, own_rows
from shardmill.params import parse_entry
from shardmill.params.parsing import Place
from shardmill.tasks import materialize, partition

ROWS, CLIENTS = 60_000, 100

_BY_LABEL = {"num_partitions": CLIENTS, "partition_by": "label"}
_COUNTS = [300, 900] * (CLIENTS // 2)
_PAIRS = (np.arange(CLIENTS) - np.arange(10)[:, None]) % 10 < 2

# Our scheme and options, then Flower's partitioner and options.
SCHEMES: list[tuple[str, dict[str, Any], str, dict[str, Any]]] = [
    ("iid", {"clients": CLIENTS}, "Iid", {"num_partitions": CLIENTS}),
    ("dirichlet", {"clients": CLIENTS, "alpha": 0.5}, "Dirichlet", _BY_LABEL | {"alpha": 0.5}),
    (
        "client-dirichlet",
        {"counts": _COUNTS, "alpha": 0.5},
        "InnerDirichlet",
        {"partition_sizes": _COUNTS, "partition_by": "label", "alpha": 0.5},
    ),
    (
        "classes-per-client",
        {"clients": CLIENTS, "classes": 2},
        "Pathological",
        _BY_LABEL | {"num_classes_per_partition": 2},
    ),
    ("shards", {"clients": CLIENTS}, "Shard", _BY_LABEL | {"num_shards_per_partition": 2}),
    ("sizes", {"counts": _COUNTS}, "Size", {"partition_sizes": _COUNTS}),
    ("sizes", {"clients": CLIENTS, "law": "linear"}, "Linear", {"num_partitions": CLIENTS}),
    ("sizes", {"clients": 50, "law": "square"}, "Square", {"num_partitions": 50}),
    ("sizes", {"clients": 10, "law": "exponential"}, "Exponential", {"num_partitions": 10}),
    (
        "matrix",
        {"matrix": _PAIRS.astype(float).tolist()},
        "Distribution",
        _BY_LABEL
        | {
            "distribution_array": np.ones((10, CLIENTS // 5)).tolist(),
            "num_unique_labels_per_partition": 2,
            "preassigned_num_samples_per_label": 1,
        },
    ),
    ("natural", {"column": "writer"}, "NaturalId", {"partition_by": "writer"}),
    (
        "natural",
        {"column": "writer", "clients": 20},
        "GroupedNaturalId",
        {"partition_by": "writer", "group_size": 5},
    ),
    (
        "continuous",
        {"clients": CLIENTS, "column": "age", "strictness": 0.7},
        "Continuous",
        {"num_partitions": CLIENTS, "partition_by": "age", "strictness": 0.7},
    ),
    ("vertical", {"clients": 10}, "VerticalEven", {"num_partitions": 10}),
    ("vertical", {"shares": [1, 1, 2]}, "VerticalSize", {"partition_sizes": [0.25, 0.25, 0.5]}),
]


def run(scratch: Path) -> None:
    rounds(scratch)
    splits(scratch)
    at_scale(scratch)


def rounds(scratch: Path) -> None:
    images, labels = own_rows.fashion()
    np.savez(scratch / "fashion.npz", train_images=images, train_labels=labels)
    stats = _build(scratch, "fashion", "fashion.npz").stats["image"]
    clients = shardmill.open_partition(_stage(scratch, "fashion", CLIENTS))
    steps = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(stats.mean, stats.std)]
    taken = harness.seconds(lambda: _round(clients, v2.Compose(steps)), 9)
    clients.export(scratch / "rows.npz")
    peers = harness.call(
        "benchmarks.peers.flower:rounds",
        peers="images",
        arrays=scratch / "fashion.npz",
        indices=scratch / "rows.npz",
        mean=stats.mean[0],
        std=stats.std[0],
    )
    for (peer, settings), target in zip(peers.items(), (4, 80, 2), strict=True):
        best, work = min(settings, key=settings.get), f"a round of {CLIENTS} clients"
        harness.ratio(work, ROWS / taken, f"{peer}, {best}", ROWS / settings[best], target)


def splits(scratch: Path) -> None:
    random = np.random.default_rng(0)
    columns = {
        "label": random.permutation(ROWS) % 10,
        "writer": random.integers(0, CLIENTS, ROWS),
        "age": random.normal(50, 10, ROWS),
        "features": random.random((ROWS, 40), np.float32),
    }
    np.savez(scratch / "flower.npz", **columns)
    np.savez(scratch / "table.npz", **{f"train_{name}": got for name, got in columns.items()})
    data = _build(scratch, "table", "table.npz")
    theirs = _BY_LABEL | {"num_partitions": 1000, "alpha": 0.5, "min_partition_size": 1}
    large = ("dirichlet", {"clients": 1000, "alpha": 0.5}, "Dirichlet", theirs)
    cases = [large, *SCHEMES]
    peers = harness.call(
        "benchmarks.peers.flower:splits",
        peers="images",
        table=scratch / "flower.npz",
        cases=[(f"{kind}Partitioner", options) for _, _, kind, options in cases],
    )
    for case, peer in zip(cases, peers, strict=True):
        scheme, options, kind, _ = case

        def split(scheme: str = scheme, options: Any = options) -> int:
            return len([len(client["train"]) for client in data.partition(scheme, **options)])

        work = f"{scheme} split for {split():,} clients"
        rate, target = 1 / harness.seconds(split, 15), 100 if case is large else 20
        harness.ratio(work, rate, f"Flower's {kind}", 1 / peer, target, "splits/s")


def at_scale(scratch: Path) -> None:
    sizes, found = (1_000_000, 10_000_000), []
    for rows in sizes:
        random = np.random.default_rng(0)
        np.savez(
            scratch / "large.npz",
            train_labels=random.integers(0, 10, rows),
            train_writer=random.integers(0, rows // 100, rows),
            train_age=random.random(rows, np.float32),
        )
        _build(scratch, "large", "large.npz")
        found.append(harness.call(f"{__name__}:measure", scratch=scratch, clients=rows // 100))
    for work, (small_time, small_peak) in found[0].items():
        large_time, large_peak = found[1][work]
        harness.figure(
            f"{work}: 1M rows and 10k clients, then 10M and 100k",
            f"{small_time:.3g} → {large_time:.3g} s ({large_time / small_time:.1f}×); "
            f"{small_peak / 1e6:.1f} → {large_peak / 1e6:.1f} MB ({large_peak / small_peak:.1f}×)",
        )


def measure(scratch: str, clients: int) -> dict[str, tuple[float, int]]:
    """The seconds and peak bytes of each scheme, and of opening one stored client."""
    data = shardmill.open_dataset(Path(scratch) / "data/shards/large")
    schemes: dict[str, dict[str, Any]] = {
        "iid": {},
        "stratified": {},
        "dirichlet": {"alpha": 0.5},
        "client-dirichlet": {"alpha": 0.5},
        "classes-per-client": {"classes": 2},
        "shards": {},
        "sizes": {"law": "lognormal"},
        "natural": {"column": "writer"},
        "continuous": {"column": "age"},
    }
    works = {
        scheme: lambda scheme=scheme, own=own: data.partition(scheme, clients=clients, **own)
        for scheme, own in schemes.items()
    }
    stored = _stage(Path(scratch), "large", clients)
    works["opening one stored client"] = lambda: shardmill.open_partition(stored)[7]["train"].rows
    found = {}
    for name, work in works.items():
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        found[name] = harness.seconds(work, 3, warm=False), peak
    return found


def _round(clients: shardmill.Partition, transform: v2.Compose) -> None:
    for client in clients:
        for _ in client["train"].loader(batch_size=32, shuffle=True, transform=transform):
            pass


def _build(scratch: Path, name: str, file: str) -> shardmill.Dataset:
    options = {"input": file, "reader": "npz"}
    out = scratch / "data/shards" / name
    materialize.run(parse_entry("materialize", options, Place("benchmark")), scratch, out)
    return shardmill.open_dataset(out)


def _stage(scratch: Path, name: str, clients: int) -> Path:
    options = {"dataset": name, "scheme": "dirichlet", "clients": clients, "alpha": 0.5}
    out = scratch / "data/partitions" / name
    partition.run(parse_entry("partition", options, Place("benchmark")), scratch, out)
    return out
