"""Wrote `data` and `states.json`, under release 0.1 and with `tests` on the path."""

import json
from itertools import islice
from pathlib import Path

import numpy as np

import support
from shardmill.store import writer
from shardmill.store.columns import Ragged

HERE = Path(__file__).parent
STREAMED = {"shuffle": True, "stream_above": 0, "window": 600}
CASES = {
    "stored": ("all", {}),
    "shuffled": ("all", {"shuffle": True}),
    "streamed: changed": ("all", STREAMED),
    "streamed at once": ("all", STREAMED | {"window": 10**6, "rank": 1, "world_size": 3}),
    "streamed in order": ("all", STREAMED | {"shuffle": False}),
    "ranks": ("all", {"shuffle": True, "rank": 1, "world_size": 3}),
    "subsample": ("part", {"shuffle": True}),
    "random_split": ("fit", {"shuffle": True}),
    "concat": ("both", {"shuffle": True}),
    "windows": ("windows", {"shuffle": True}),
    "streamed windows: changed": ("windows", STREAMED),
    "weights": ("all", {"weights": "balanced"}),
    "buckets": ("all", {"shuffle": True, "batching": "buckets"}),
    "exact": ("all", {"shuffle": True, "batching": "exact"}),
    "tokens": ("all", {"shuffle": True, "max_tokens": 30}),
    "weights, buckets": ("all", {"weights": "balanced", "batching": "buckets"}),
    "weights, exact: changed": ("all", {"weights": "balanced", "batching": "exact"}),
    "weights, tokens: changed": ("all", {"weights": "balanced", "max_tokens": 30}),
}

if __name__ == "__main__":
    (HERE / "states.json").write_text("{}")
    from loading.test_resuming import recorded_loader, rows

    writer.BLOCK_BYTES = 128
    lengths = np.arange(50) * 7 % 9 + 1
    steps = Ragged.from_lengths(np.ones((lengths.sum(), 2), np.float32), lengths)
    support.write(HERE / "data", {"train": {"features": steps, "label": np.arange(50) % 7 // 4}})
    lines = []
    for name, (view, options) in CASES.items():
        case = {"view": view, "options": {"batch_size": 5, "seed": 7, "epoch": 1} | options}
        first, second = recorded_loader(case), recorded_loader(case)
        list(islice(first, 2))
        second.load_state_dict(first.state_dict())
        case |= {"state": first.state_dict(), "batches": [rows(second), rows(second)]}
        lines.append(f"{json.dumps(name)}: {json.dumps(case)}")
    (HERE / "states.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
