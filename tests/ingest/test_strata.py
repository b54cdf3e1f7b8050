"""Hold-outs that give each class its share."""

import random

import numpy as np
import pytest

from shardmill import ShardmillError
from stored import build, put

SPLIT = {"validation": 0.2, "test": 0.1, "by": "patient", "stratify": True}
SHARES = {"train": 0.7, "validation": 0.2, "test": 0.1}


def visits(patients, draw):
    """One patient in ten has one row of a rare class, among rows of two common ones."""
    rows = [(p, draw.choice("ab")) for p in range(patients) for _ in range(draw.randint(1, 5))]
    return rows + [(p, "rare") for p in range(0, patients, 10)]


def built(root, rows, split=SPLIT, **options):
    lines = [f"{n},{patient},{label}\n" for n, (patient, label) in enumerate(rows)]
    file = put(root / "a.csv", ("x,patient,kind\n" + "".join(lines)).encode())
    options = {"label": "kind", "columns": ["x"], **options}
    return build(file, "numeric-table", split=split, **options)


def splits_of_patients(data):
    return {(p, split) for split in data.rows for p in data("patient", split).tolist()}


@pytest.mark.parametrize("seed", range(4))
def test_each_class_has_its_share_and_each_patient_one_split(tmp_path, seed):
    rows = visits(100, random.Random(seed))
    data = built(tmp_path, rows, SPLIT | {"seed": seed}, unit_size=500)
    assert len(splits_of_patients(data)) == 100
    counts = {split: np.bincount(data("label", split), minlength=3) for split in SHARES}
    totals = sum(counts.values())
    assert totals.sum() == len(rows)
    for split, share in SHARES.items():
        assert counts[split][2] == round(10 * share)
        assert np.abs(counts[split] / totals - share).max() < 0.07
    whole = built(tmp_path, rows[::-1], SPLIT | {"seed": seed})
    assert splits_of_patients(whole) == splits_of_patients(data)


def test_classes_of_one_row_still_fill_every_split(tmp_path):
    data = built(tmp_path, [(n, f"kind{n}") for n in range(100)])
    assert data.rows == {"train": 70, "validation": 20, "test": 10}


def test_few_patients_move_as_the_input_grows(tmp_path):
    rows = visits(505, random.Random(0))
    before, after = (built(tmp_path, [row for row in rows if row[0] < n]) for n in (500, 505))
    assert len(splits_of_patients(before) - splits_of_patients(after)) <= 10


def test_a_target_is_no_stratum(tmp_path):
    with pytest.raises(ShardmillError, match="needs classes"):
        built(tmp_path, [(1, 0.5), (2, 1.5)], regression=True)
