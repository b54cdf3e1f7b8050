"""Users' rows give one dataset, whatever types the rows of each unit happen to have."""

import json

import numpy as np
import pytest

from shardmill import ShardmillError, open_dataset
from stored import put
from support import run_entry

READER = b"import json\ndef read(path):\n    return map(json.loads, path.open())\n"


def built(root, *files, **options):
    put(root / "steps/rows.py", READER)
    for number, rows in enumerate(files):
        put(root / f"in/{number}.jsonl", "\n".join(map(json.dumps, rows)).encode())
    options |= {"input": "in", "reader": "rows.read", "unit_size": 64}
    run_entry("materialize", root, root / "out", **options)
    return open_dataset(root / "out")


def test_equal_inputs_share_a_split_though_one_unit_has_only_whole_numbers(tmp_path):
    files = ([{"features": [kind(n), 2]} for n in range(40)] for kind in (int, float))
    data = built(tmp_path, *files, split={"test": 0.5})
    train, test = ({*data[x].column("features")[:, 0].tolist()} for x in ("train", "test"))
    assert train and test and train.isdisjoint(test)


def ages(*values):
    return [[{"features": [1], "age": age}] * 2 for age in values]


def test_a_float_that_is_missing_throughout_a_unit_is_nan(tmp_path):
    found = built(tmp_path, *ages(None, 0.5, None))["train"].column("age")
    np.testing.assert_array_equal(found, np.repeat([np.nan, 0.5, np.nan], 2))


def test_text_is_not_taken_for_a_missing_float(tmp_path):
    with pytest.raises(ShardmillError, match="'age' has text in some rows and numbers in others"):
        built(tmp_path, *ages("old", 0.5))
