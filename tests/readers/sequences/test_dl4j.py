"""The inputs and asserted values of DL4J's tests, through params.yaml, shards and the loader."""

import json

import numpy as np
import pytest

import shardmill
from shardmill import params
from shardmill.tasks import materialize
from support import real_data

ALIGN = {"EQUAL_LENGTH": "equal", "ALIGN_START": "start", "ALIGN_END": "end"}
KEYS = {"labels": "label", "labels_mask": "label_mask"}


@pytest.fixture(scope="module")
def dl4j():
    return json.loads(real_data("sequences/dl4j_cases.json").read_text())


def entry_for(options):
    entry = {key: options[key] for key in ("features", "labels", "skip_lines", "delimiter")}
    entry |= {"range": options["index_range_inclusive"], "regression": options["regression"]}
    column, outputs = options["label_index"], options["num_possible_labels"]
    if not options["alignment_is_default"] or options["alignment"] == "EQUAL_LENGTH":
        entry["align"] = ALIGN[options["alignment"]]
    if column is not None and (column, outputs) != (-1, -1):
        entry["targets_from" if options["regression"] and outputs > 1 else "label_column"] = column
    if outputs > 0 and not options["regression"]:
        entry["classes"] = outputs
    return entry


def built(root, case, format):
    (root / "in").mkdir()
    for name, text in case["files"].items():
        (root / "in" / name).write_text(text)
    entry = {"input": "in", "reader": "sequence-csv", "format": format} | entry_for(case["options"])
    document = {section: {} for section in params.SECTIONS} | {"materialize": {"case": entry}}
    (root / "params.yaml").write_text(json.dumps(document))
    materialize.run(params.load(root / "params.yaml")["materialize"]["case"], root, root / "out")
    return shardmill.open_dataset(root / "out")


@pytest.mark.parametrize("number", range(15))
def test_case(dl4j, number, tmp_path, format):
    assert len(dl4j["cases"]) == 15
    case = dl4j["cases"][number]
    expected = case["expected"]
    if "error" in expected:
        with pytest.raises(shardmill.ShardmillError, match=r"^empty\.txt (is empty|has no rows)"):
            built(tmp_path, case, format)
        return
    data = built(tmp_path, case, format)
    size = case["options"]["batch_size"]
    batches = list(data["train"].loader(size, channels_first=True, one_hot=True))
    assert len(batches) == expected.get("num_batches", len(expected.get("batches", ())))
    if "input_columns" in expected:
        assert data.num_features == expected["input_columns"]
    if "total_outcomes" in expected:
        assert (data.num_classes or data.columns["label"].shape[0]) == expected["total_outcomes"]
    for batch, asserted in zip(batches, expected.get("batches", ()), strict=False):
        assert "features" in batch
        for name, values in asserted.items():
            key = KEYS.get(name, name)
            if values is None:  # DL4J leaves out a mask that is all ones.
                assert batch[key].all() if key.endswith("mask") else key not in batch
            elif values != "not_asserted":
                assert batch[key].shape == np.shape(values)
                np.testing.assert_array_equal(batch[key], values)


def test_numbered_patterns(dl4j, build, refusal):
    patterns = dl4j["numbered_file_patterns"]
    for pattern in (path.rpartition("/")[2] for path in patterns["accepted"]):
        data = build("sequence-csv", {pattern % n: str(n) for n in (2, 10)}, features=pattern)
        assert data["features"] == [[[2]], [[10]]]
    for pattern in patterns["rejected"]:
        assert "write one number" in refusal("sequence-csv", {"1.csv": "1"}, features=pattern)
