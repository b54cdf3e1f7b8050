"""One of two ranks does something to its loader that the other does not."""

import json
from datetime import timedelta
from itertools import islice

import pytest
import torch
import torch.distributed as dist

from shardmill import ShardmillError

ROWS = 64
OPTIONS = {"batch_size": 4, "shuffle": True, "columns": ["index"]}


def look(loader):
    next(iter(loader))


def hold(loader):
    loader.held = iter(loader)
    next(loader.held)


HARMLESS = {"nothing": len, "a look": look, "a held look": hold}
HARMFUL = {
    "three batches": lambda loader: list(islice(loader, 3)),
    "many looks": lambda loader: [look(loader) for _ in range(9)],
    "a whole pass": list,
    "another epoch": lambda loader: loader.set_epoch(7),
    "a state": lambda loader: loader.load_state_dict(loader.state_dict() | {"position": 16}),
}


def epochs(loader, before=len, within=len, steps=None, set_epoch=False, collectives=True):
    seen = []
    try:
        before(loader)
        for epoch in range(3):
            if set_epoch:
                loader.set_epoch(epoch)
            seen.append([])
            for batch in islice(loader, steps):
                seen[-1] += batch["index"].tolist()
                within(loader)
                if collectives:
                    dist.all_reduce(torch.ones(1))
    except ShardmillError as error:
        return str(error)
    return seen


def run_rank(rank, split, folder):
    def make():
        return split.loader(distributed=True, **OPTIONS)

    torch.manual_seed(rank)
    early, early_seeded = make(), split.loader(distributed=True, seed=0, **OPTIONS)
    store, timeout = dist.FileStore(str(folder / "store"), 2), timedelta(seconds=60)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
    found = {}
    for name, act in (HARMLESS | HARMFUL).items():
        act = len if rank else act
        found[name] = epochs(make(), act)
        found[f"{name}, then set_epoch"] = epochs(make(), act, set_epoch=True)
    found["looks within"] = epochs(make(), within=len if rank else look)
    found["all break"] = epochs(make(), steps=3)
    found["all break once"] = epochs(make(), HARMFUL["three batches"])
    act = len if rank else HARMFUL["three batches"]
    found["no collectives"] = epochs(make(), act, collectives=False)
    (folder / f"{rank}.json").write_text(json.dumps(found))
    for name, loader in (("made early", early), ("made early, seeded", early_seeded)):
        if rank == (loader is early_seeded):
            look(loader)
        dist.barrier()
        found[name] = epochs(loader)
    (folder / f"{rank}.json").write_text(json.dumps(found))


@pytest.fixture(scope="module")
def ranks(train, tmp_path_factory):
    folder, context = tmp_path_factory.mktemp("drift"), torch.multiprocessing.get_context("fork")
    look(train.loader(**OPTIONS))  # The children then share the compiled kernels.
    pair = [context.Process(target=run_rank, args=(n, train[:ROWS], folder)) for n in range(2)]
    for process in pair:
        process.start()
    for process in pair:
        process.join(120)
        process.kill()
    both = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    return {name: (both[0][name], both[1][name]) for name in both[0]}


pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
MENDED = [f"{name}, then set_epoch" for name in HARMLESS | HARMFUL if name != "a state"]


@pytest.mark.parametrize(
    "case",
    [*HARMLESS, *MENDED, "looks within", "all break once", "made early", "made early, seeded"],
)
def test_each_row_still_comes_once_in_each_epoch(ranks, case):
    together = [first + second for first, second in zip(*ranks[case], strict=True)]
    assert [sorted(rows) for rows in together] == [list(range(ROWS))] * 3
    assert len(set(map(tuple, together))) == 3


@pytest.mark.parametrize("case", [*HARMFUL, "a state, then set_epoch"])
def test_ranks_that_have_drifted_apart_all_stop(ranks, case):
    assert all("drifted apart" in outcome for outcome in ranks[case])


def test_drift_in_a_loop_with_no_collective_stops_a_rank(ranks):
    assert any("drifted apart" in outcome for outcome in ranks["no collectives"])


def test_passes_that_all_ranks_break_off_are_new_epochs(ranks):
    together = [first + second for first, second in zip(*ranks["all break"], strict=True)]
    assert [len(set(rows)) for rows in together] == [24] * 3
    assert len(set(map(frozenset, together))) == 3


def test_ranks_that_talk_to_no_one_may_look_too(train):
    pair = [train[:ROWS].loader(rank=rank, world_size=2, seed=0, **OPTIONS) for rank in range(2)]
    for _ in range(3):
        look(pair[0])
        seen = [row for loader in pair for batch in loader for row in batch["index"].tolist()]
        assert sorted(seen) == list(range(ROWS))


def test_a_loop_of_looks_comes_to_new_rows_and_twin_passes_are_refused(train):
    loader = train.loader(rank=0, world_size=2, seed=0, **OPTIONS)
    assert len({str(next(iter(loader))) for _ in range(20)}) == 17
    loader.set_epoch(0)
    with pytest.raises(ShardmillError, match="its own loader"):
        list(zip(loader, loader, strict=True))
