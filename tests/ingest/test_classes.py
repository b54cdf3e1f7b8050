"""How labels become class ids."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layouts import saved
from shardmill import ShardmillError
from shardmill.ingest.classes import LabelCensus
from stored import build, put


def numbered(labels, classes=None):
    batch, census = pa.record_batch({"label": labels}), LabelCensus()
    census.add(batch, "label", "train", 0)
    numbering = census.number(classes)
    return numbering.encode(batch["label"]).to_pylist(), numbering.classes


@pytest.mark.parametrize(
    ("labels", "declared", "ids", "classes"),
    [
        ([3, 1], None, [3, 1], [0, 1, 2, 3]),
        (["1.0", " 2", "01", "+0"], None, [1, 2, 1, 0], [0, 1, 2]),
        (["1.000000000000000000e+01", "2E+00"], None, [10, 2], list(range(11))),
        (["4e00", "4e01"], None, [0, 1], ["4e00", "4e01"]),
        (["0", "1", "other"] * 4, None, [0, 1, 2] * 4, [0, 1, "other"]),
        (["0"] * 8 + ["rare"], [0, "rare"], [0] * 8 + [1], [0, "rare"]),
        ([1, 9], None, [1, 9], list(range(10))),
        ([2020, 2019], [2019, 2020], [1, 0], [2019, 2020]),
        ([0.5, 1, 1.5] * 2, None, [0, 1, 2] * 2, [0.5, 1, 1.5]),
        (["crane, bird", "bird"], None, [1, 0], ["bird", "crane, bird"]),
        ([True, False], None, [1, 0], [0, 1]),
        ([1, -1], None, [1, 0], [-1, 1]),
        (["10", "2.5"], None, [1, 0], [2.5, 10]),
        (["dog ", "cat", "dog", "7"], None, [2, 1, 2, 0], [7, "cat", "dog"]),
        (["café", "cafe\u0301"], None, [0, 0], ["café"]),
        (["a", "A", ".", ".."], None, [3, 2, 0, 1], [".", "..", "A", "a"]),
        ([["O", "B"], [], ["O"]], None, [[1, 0], [], [1]], ["B", "O"]),
        ([1], 3, [1], [0, 1, 2]),
        (["no", "yes"], 2, [0, 1], ["no", "yes"]),
        ([5, 1], [1, 3, 5], [2, 0], [1, 3, 5]),
        ([1, 0], ["cat", "dog"], [1, 0], ["cat", "dog"]),
        (["us", "US"], ["us", "US"], [0, 1], ["us", "US"]),
        (["café"], ["tea", "cafe\u0301"], [1], ["tea", "cafe\u0301"]),
    ],
)
def test_numbering(labels, declared, ids, classes):
    assert numbered(labels, declared) == (ids, classes)


@pytest.mark.parametrize(
    ("labels", "declared", "message"),
    [
        (
            ["Cat", "dog", "cat"],
            None,
            r"Row 2 .* 'cat', which looks like 'Cat' \(Row 0 .*`classes`",
        ),
        (["label", *["2", "10"] * 4], None, "Row 0 .* 'label' among numbers"),
        (["2", "n/a"], None, "Row 1 .* 'n/a' among numbers"),
        (["normal", "normal."], 2, "looks like 'normal'"),
        (["ｙｅｓ", "yes"], None, "looks like"),
        (["a", " "], None, "Row 1 of the train split has no label"),
        ([["a"], ["a", None]], None, "Row 1 of the train split has no label"),
        ([0, 20240101], None, "Row 1 .* too large for a class id"),
        ([0, 3], 3, "Row 1 .* label 3, which is not one of the 3 classes"),
        ([-1], 3, "label -1"),
        ([0, 1.5], 2, "not a class id below 2"),
        (["dgo"], ["cat", "dog"], "Did you mean 'dog'"),
        ([1], [1, "1.0"], "twice"),
        ([2020, 2019], None, r"Row 0 .* `classes: \[2019, 2020\]`, or `classes: 2021`"),
        (["10115", "80331", "999999"], None, r"`classes: \[10115, 80331, 999999\]`"),
        (list(range(1000, 2500)), None, r"1199, …\]`"),
        ([3.8, 0.25, 4.6], None, r"`classes: \[0.25, 3.8, 4.6\]`.*`regression: true`"),
        ([n / 10 for n in range(50)] * 9, None, "50 different numbers.*`regression: true`"),
        (list(range(-70, 200, 7)), None, "`regression: true`"),
        *(([x, "3"], None, "`multilabel") for x in ["0,1,11", "0 1", "[0, 1]", "4;5"]),
        (["cat", "dog|cat", "dog"], None, r'Row 1 .*`classes: \["cat", "dog", "dog\|cat"\]`'),
    ],
)
def test_refusals(labels, declared, message):
    with pytest.raises(ShardmillError, match=message):
        numbered(labels, declared)


@given(st.lists(st.text("abcé", min_size=1, max_size=3), min_size=1))
def test_words_are_numbered_as_numpy_does(labels):
    classes, ids = np.unique(labels, return_inverse=True)
    assert numbered(labels) == (ids.tolist(), classes.tolist())


def test_the_stage_numbers_over_all_splits_or_as_declared(tmp_path, format):
    file = put(tmp_path / "a.npz", saved(np.savez, train_y=["pig", "cow"], test_y=["ant", "pig"]))
    for declared, train, test in [(None, [2, 1], [0, 2]), (["pig", "ant", "cow"], [0, 2], [1, 0])]:
        data = build(file, "npz", classes=declared, format=format)
        assert (data("label").tolist(), data("label", "test").tolist()) == (train, test)
        assert data.manifest.classes == (declared or ["ant", "cow", "pig"])
    with pytest.raises(ShardmillError, match="Row 0 of the test split has label 'ant'"):
        build(file, "npz", classes=["pig", "cow"])
