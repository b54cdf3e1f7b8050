"""Windows overlap, which must not leak a held-out target or shift one twice."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
import support
from shardmill import ShardmillError
from shardmill.store.columns import Ragged

pytestmark = pytest.mark.filterwarnings("ignore:.*windows are in no part")


def series(folder, lengths):
    """Sequences in which each step has a value of its own."""
    steps = np.arange(sum(lengths), dtype=np.float32)[:, None]
    columns = {"features": Ragged.from_lengths(steps, np.array(lengths))}
    columns |= {"label": np.arange(len(lengths)) % 2, "who": np.arange(len(lengths)) % 3}
    return shardmill.open_dataset(support.write(folder / "d", {"train": columns}))["train"]


def steps(split, *columns):
    return {step for name in columns for step in split.column(name).ravel().tolist()}


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    return series(tmp_path_factory.mktemp("several"), [300, 3, 410, 200, 350, 260, 330])


@settings(max_examples=30)
@given(
    shape=st.tuples(st.integers(1, 8), st.integers(1, 3), st.integers(1, 9)),
    parts=st.sampled_from([[0.9, 0.1], [0.2, 0.8], [0.6, 0.2, 0.2], [1, 0]]),
    way=st.sampled_from([{}, {"stratify": True}, {"by": "who"}]),
    seed=st.integers(0, 9),
    order=st.sampled_from([1, -1, 2]),
)
def test_random_parts_of_windows_share_no_step(several, shape, parts, way, seed, order):
    windows = several.windows(*shape)[::order]
    found = windows.random_split(parts, seed, **way)
    held = [steps(part, "features", "target") for part in found]
    assert sum(map(len, held)) == len(set().union(*held))
    reach = (shape[0] + shape[1] - 1) // shape[2]
    assert 0 <= len(windows) - sum(map(len, found)) <= 2 * (len(parts) - 1) * reach


def test_one_series_is_cut_in_time_and_the_lost_windows_are_counted(tmp_path):
    windows = series(tmp_path, [1024]).windows(24, horizon=1)
    with pytest.warns(UserWarning, match="24 of 1,000 windows are in no part"):
        fit, held = windows.random_split([0.9, 0.1])
    assert fit.indices.tolist() == [*range(876)] and held.indices.tolist() == [*range(900, 1000)]
    with pytest.raises(ShardmillError, match="shorter windows"):
        windows[:30].random_split([0.5, 0.5])
    assert len(windows.subsample(0.5)) == 500 and np.ptp(windows.subsample(0.05).indices) > 500


def text(folder, **options):
    (folder / "book.txt").write_text(" ".join(f"w{n}" for n in range(500)))
    options |= {"input": "book.txt", "reader": "lines", "tokenizer": "words", "window": 8}
    support.run_entry("tokenize", folder, folder / "ids", **options)
    support.run_entry("materialize", folder, folder / "shards", input="ids", reader="tokens")
    return shardmill.open_dataset(folder / "shards")["train"]


@pytest.mark.parametrize("options", [{}, {"targets": "shifted", "stride": 8}])
def test_random_parts_of_a_text_share_no_token(tmp_path, options):
    fit, held = (
        steps(part, "input_ids", "label")
        for part in text(tmp_path, **options).random_split([0.9, 0.1])
    )
    assert len(fit) > 400 and len(held) > 40 and not fit & held


def test_shifted_targets_are_not_handed_to_a_model_that_shifts_them_again(tmp_path):
    train = text(tmp_path, targets="shifted")
    with pytest.raises(ShardmillError, match="shifts its `labels` again") as refusal:
        train.loader(4, rename={"label": "labels"})
    advice = str(refusal.value).split(" pass ")[1].split(". For")[0].replace(" and ", ", ")
    batch = next(iter(eval(f"train.loader(4, {advice})")))
    assert list(batch) == ["input_ids", "labels"] and batch["labels"].equal(batch["input_ids"])
    assert "y" in next(iter(train.loader(4, rename={"label": "y"})))
