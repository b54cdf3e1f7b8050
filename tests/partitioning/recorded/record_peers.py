"""Write peers.json: measures of the skew that Flower Datasets and FedLab give, for many seeds.

Run it where flwr-datasets and fedlab are installed; the tests' own environment cannot hold them.
"""

import json
import runpy
from importlib.metadata import version
from pathlib import Path

import numpy as np
from datasets import Dataset
from fedlab.utils.dataset import partition as fedlab
from flwr_datasets import partitioner as flower

MEASURING = runpy.run_path(str(Path(__file__).with_name("measuring.py")))
COLUMNS, SEEDS, measures = (MEASURING[name] for name in ("COLUMNS", "SEEDS", "measures"))
LABELS, DATA = COLUMNS["label"], Dataset.from_dict(COLUMNS)
CLIENTS = 10


def of_flower(name, *arguments, **options):
    def classes(seed):
        kind = getattr(flower, name)
        seeded = {"seed": seed} if "seed" in kind.__init__.__code__.co_varnames else {}
        partitioner = kind(*arguments, **options, **seeded)
        # `FederatedDataset` shuffles first, and the partitioners without a seed rely on that.
        shuffled = DATA.shuffle(seed, keep_in_memory=True)
        partitioner.dataset = shuffled.flatten_indices(keep_in_memory=True)
        parts = map(partitioner.load_partition, range(partitioner.num_partitions))
        return [part.with_format("numpy")[:]["label"] for part in parts]

    return f"Flower {name}", classes


def of_fedlab(name, **options):
    def classes(seed):
        made = getattr(fedlab, name)(LABELS, CLIENTS, **options, verbose=False, seed=seed)
        return [LABELS[made[client]] for client in range(CLIENTS)]

    return f"FedLab {options['partition']}", classes


def case(peer, scheme, agrees=True, **options):
    name, classes = peer
    tables = [[np.bincount(part, minlength=10) for part in classes(seed)] for seed in range(SEEDS)]
    counted = {} if {"counts", "column"} & {*options} else {"clients": CLIENTS}
    options = {"scheme": scheme, **counted, **options}
    return {"peer": name, "agrees": agrees, "options": options, **measures(np.array(tables))}


def dirichlet(alpha, balance):
    peer = of_flower("DirichletPartitioner", CLIENTS, "label", alpha, 1, balance)
    return case(peer, "dirichlet", alpha=alpha, balance=balance)


def pathological(mode):
    return of_flower("PathologicalPartitioner", CLIENTS, "label", 2, mode)


EVEN, UNEVEN = [len(LABELS) // CLIENTS] * CLIENTS, [100, 400, 2000]
BALANCED = {"alpha": 0.5, "balance": True, "min_size": 10}
LABELDIR = of_fedlab("FMNISTPartitioner", partition="noniid-labeldir", dir_alpha=0.5)
TWO_LABELS = of_fedlab("FMNISTPartitioner", partition="noniid-#label", major_classes_num=2)
UNBALANCE = of_fedlab("FMNISTPartitioner", partition="unbalance", dir_alpha=0.5)
LOGNORMAL = of_fedlab("CIFAR10Partitioner", partition="iid", balance=False, unbalance_sgm=0.3)
HETERO = of_fedlab("CIFAR10Partitioner", partition="dirichlet", balance=None, dir_alpha=0.5)
# With a small alpha it never ends once a class has run out.
INNER = of_fedlab("CIFAR10Partitioner", partition="dirichlet", balance=True, dir_alpha=3)
SHARDS = of_fedlab("CIFAR10Partitioner", partition="shards", balance=None, num_shards=20)
cases = [
    case(of_flower("IidPartitioner", CLIENTS), "iid"),
    *(dirichlet(*given) for given in [(0.1, False), (0.5, False), (10, False), (0.5, True)]),
    case(
        of_flower("InnerDirichletPartitioner", EVEN, "label", 0.5),
        "client-dirichlet",
        counts=EVEN,
        alpha=0.5,
    ),
    case(pathological("first-deterministic"), "niid-bench", partition="noniid-#label2"),
    case(pathological("random"), "classes-per-client", False, classes=2),
    case(of_flower("ShardPartitioner", CLIENTS, "label", 2), "shards", shards=2),
    case(of_flower("SizePartitioner", UNEVEN), "sizes", counts=UNEVEN),
    case(of_flower("LinearPartitioner", CLIENTS), "sizes", law="linear"),
    case(of_flower("SquarePartitioner", CLIENTS), "sizes", law="square"),
    case(of_flower("ExponentialPartitioner", 5), "sizes", law="exponential", clients=5),
    case(of_flower("NaturalIdPartitioner", "writer"), "natural", column="writer"),
    case(
        of_flower("GroupedNaturalIdPartitioner", "writer", 3),
        "natural",
        False,
        column="writer",
        clients=CLIENTS,
    ),
    case(
        of_flower("ContinuousPartitioner", CLIENTS, "score", 0.6),
        "continuous",
        column="score",
        strictness=0.6,
        clients=CLIENTS,
    ),
    case(of_fedlab("FMNISTPartitioner", partition="iid"), "iid"),
    case(LABELDIR, "niid-bench", partition="noniid-labeldir"),
    case(HETERO, "dirichlet", **BALANCED),
    case(TWO_LABELS, "niid-bench", partition="noniid-#label2"),
    case(TWO_LABELS, "classes-per-client", False, classes=2),
    case(UNBALANCE, "niid-bench", partition="iid-diff-quantity"),
    case(UNBALANCE, "sizes", False, law="dirichlet", alpha=0.5, min_size=10),
    case(LOGNORMAL, "sizes", law="lognormal", sigma=0.3),
    case(SHARDS, "shards", shards=2),
    case(INNER, "client-dirichlet", False, alpha=3),
    case(INNER, "iid"),
]
lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
versions = json.dumps({name: version(name) for name in ("flwr-datasets", "fedlab")})
Path(__file__).with_name("peers.json").write_text(f'{{"of": {versions}, "cases": [\n{lines}]}}\n')
