"""Write niid_bench.json: a digest of the rows that NIID-Bench gives its clients on Fashion-MNIST.

    python record_niid_bench.py FOLDER

FOLDER holds `partition.py` of github.com/Xtra-Computing/NIID-Bench, as of commit b56de2a.
"""

import gzip
import hashlib
import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

sys.path.insert(0, sys.argv[1])
partition_data = import_module("partition").partition_data
LABELS = Path("/usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz")
labels = np.frombuffer(gzip.decompress(LABELS.read_bytes())[8:], "u1")[:, None]

NAMES = ["homo", "noniid-labeldir", "iid-diff-quantity", *(f"noniid-#label{n}" for n in (1, 2, 3))]
settings = [(name, 10, 0.5, seed) for name in NAMES for seed in (0, 1)]
settings += [(name, 53, 0.5, 2) for name in NAMES]
settings += [("noniid-labeldir", 100, 0.1, 0), ("iid-diff-quantity", 5, 0.1, 0)]
lines = []
for name, clients, beta, seed in settings:
    found = partition_data(labels, 0, 10, name, clients, beta, seed)
    rows = [sorted(map(int, found[client])) for client in range(clients)]
    options = {"partition": name, "clients": clients, "beta": beta, "seed": seed}
    lines.append(json.dumps([options, hashlib.sha256(str(rows).encode()).hexdigest()[:16]]))
Path(__file__).with_name("niid_bench.json").write_text("[" + ",\n ".join(lines) + "]\n")
