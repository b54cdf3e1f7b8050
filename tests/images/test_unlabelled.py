"""Splits without labels."""

import numpy as np
import pytest
from images.layouts import noise, saved
from images.stored import build, put

from shardmill import ShardmillError


def arrays(tmp_path, options=None, **labels):
    inputs = {"train_x": noise(4, 3) / 7, "test_x": noise(2, 3) / 9}
    return build(
        put(tmp_path / "a.npz", saved(np.savez, **inputs, **labels)), "npz", **options or {}
    )


def has_labels(data):
    return {split: "label" in shards[0].values for split, shards in data.manifest.splits.items()}


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("hidden", [None, [-1, -1], [-1.0, np.nan], [np.nan, np.nan]])
def test_a_test_set_with_hidden_labels_is_stored_without(tmp_path, hidden, regression, format):
    test = {"test_y": hidden} if hidden else {}
    data = arrays(
        tmp_path, {"regression": regression, "format": format}, train_y=[0, 1, 1, 0], **test
    )
    assert has_labels(data) == {"train": True, "test": False}
    assert data.rows == {"train": 4, "test": 2}
    assert data("label").tolist() == [0, 1, 1, 0]
    assert data.manifest.classes == (None if regression else [0, 1])


def test_minus_one_is_a_class_where_train_or_the_entry_has_it(tmp_path):
    data = arrays(tmp_path, train_y=[-1, 1, 1, -1], test_y=[-1, -1])
    assert (data.manifest.classes, data("label", "test").tolist()) == ([-1, 1], [0, 0])
    data = arrays(tmp_path, {"classes": [1, -1]}, train_y=[1, 1, 1, 1], test_y=[-1, -1])
    assert data("label", "test").tolist() == [1, 1]


@pytest.mark.parametrize(
    ("labels", "place"),
    [
        ({"train_y": ["a", "b", "a", "b"], "test_y": ["a", " "]}, "Row 1 of the test split"),
        ({"train_y": ["", "", "", ""], "test_y": ["a", "b"]}, "Row 0 of the train split"),
        ({"test_y": ["a", "b"]}, "Row 0 of the train split"),
    ],
)
def test_a_missing_label_among_labelled_rows_is_an_error(tmp_path, labels, place):
    with pytest.raises(ShardmillError, match=f"{place} has no label"):
        arrays(tmp_path, **labels)
