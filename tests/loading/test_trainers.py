import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import support
from shardmill.store.columns import Ragged, Traits

ROWS, STEPS = 33, 5  # The last step has one row of its own, and borrows another.


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    support.write(folder / "data", {"train": {"features": np.ones((ROWS, 2), np.float32)}})
    ids = Ragged.from_rows(np.ones(row + 1, np.int32) for row in range(ROWS))
    texts = {"input_ids": ids, "label": np.arange(ROWS, dtype=np.float32)}
    traits = {
        "input_ids": Traits(role="ids", served=True, mask="attention_mask"),
        "label": Traits(role="target", served=True),
    }
    support.write(folder / "texts", {"train": texts}, traits)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"PYTHONPATH": str(support.ROOT / "tests"), "HF_HUB_OFFLINE": "1"}
    script = Path(__file__).with_name("two_ranks.py")
    subprocess.run([*launch, script, folder], env=environment, cwd=folder, check=True, timeout=600)
    both = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    return {name: (both[0][name], both[1][name]) for name in both[0]}


@pytest.mark.parametrize(
    "trainer",
    ["ddp", "ddp after a look", "accelerate", "lightning", "lightning, made early", "trainer"],
)
def test_the_model_sees_each_row_once_in_each_epoch(ranks, trainer):
    assert [len(batches) for batches in ranks[trainer]] == [2 * STEPS] * 2
    epochs = [
        [row for batches in ranks[trainer] for batch in batches[at : at + STEPS] for row in batch]
        for at in (0, STEPS)
    ]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(ROWS)) and epochs[0] != epochs[1]


@pytest.mark.parametrize("case", ["predict", "predict, given"])
def test_lightning_predicts_each_row_once(ranks, case):
    seen = [row for batches in ranks[case] for batch in batches for row in batch]
    assert sorted(seen) == list(range(ROWS))


def test_the_trainer_evaluates_and_predicts_each_text_once(ranks):
    for loss, lengths in ranks["trainer, evaluating"]:
        assert lengths == list(range(1, ROWS + 1))
        assert loss == pytest.approx((ROWS - 1) / 2, abs=1)  # Its last batch is filled up.


@pytest.mark.parametrize("trainer", ["lightning", "trainer"])
@pytest.mark.parametrize("done", [2, 5, 7])
def test_a_resumed_trainer_goes_on_as_the_unbroken_one(ranks, trainer, done):
    assert list(ranks[f"{trainer} from {done}"]) == [batches[done:] for batches in ranks[trainer]]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("unaware", "distributed=True"),
        ("lightning, unaware", "distributed=True"),
        ("accelerate, unaware", "distributed=True"),
        ("lightning, larger", "before its last rows"),
        ("trainer, skipping", "skip=steps"),
        ("own seeds", "the same seed"),
        ("own rows", "the same loader"),
    ],
)
def test_what_would_lose_or_repeat_rows_stops_on_all_ranks(ranks, case, message):
    assert all(message in outcome for outcome in ranks[case])


def test_ranks_share_a_seed_or_opt_out(ranks):
    assert ranks["states"][0] == ranks["states"][1]
    assert ranks["alone"] == ([9], [4])
