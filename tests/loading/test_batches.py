import inspect
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import shardmill
import support
from shardmill import ShardmillError
from shardmill.store import buffers
from shardmill.store.columns import Ragged

STORAGE = [("hdf5", "none"), ("hdf5", "gzip"), ("zarr", "none"), ("zarr", "zstd")]


def padded(source, rows):
    ids = [torch.tensor(source["input_ids"][row].tolist()) for row in rows]
    return pad_sequence(ids, batch_first=True, padding_value=7)


@pytest.mark.parametrize(("format", "compression"), STORAGE)
@pytest.mark.parametrize("window", [{}, {"stream_above": 0, "window": 30_000}])
def test_batches_hold_the_stored_values(store, source, tmp_path, format, compression, window):
    path = store(tmp_path / "d", format=format, compression=compression)
    columns = ["index", "image", "input_ids", "label", "author"]
    loader = shardmill.open_dataset(path)["train"].loader(7, True, columns=columns, **window)
    seen = []
    for batch in loader:
        seen += (rows := batch["index"].tolist())
        assert np.array_equal(batch["image"], source["image"][rows])
        assert torch.equal(batch["input_ids"], padded(source, rows))
        assert torch.equal(batch["attention_mask"], (padded(source, rows) != 7).long())
        assert batch["label"].tolist() == source["label"][rows].tolist()
        assert batch["author"] == [source["author"][row] for row in rows]
    assert sorted(seen) == list(range(600))


def test_a_default_batch_holds_inputs_and_labels_in_stored_order(train, source):
    loader = train.loader(4)
    batch = next(iter(loader))
    assert isinstance(loader, DataLoader) and loader.dataset is train and loader.batch_size == 4
    assert {key: value.dtype for key, value in batch.items()} == {
        "image": torch.uint8,
        "input_ids": torch.int64,
        "attention_mask": torch.int64,
        "label": torch.int64,
    }
    assert np.array_equal(batch["image"], source["image"][:4])


@given(st.integers(1, 40), st.integers(0, 100), st.integers(1, 17), st.booleans())
def test_padding_reaches_the_least_length_and_the_multiple(
    train, source, size, least, multiple, time_major
):
    options = {"min_length": least, "pad_multiple": multiple, "time_major": time_major}
    for batch in train[:90].loader(size, columns=["index", "input_ids"], lengths=True, **options):
        expected = padded(source, batch["index"].tolist())
        width = -(-max(expected.shape[1], least) // multiple) * multiple
        expected = torch.nn.functional.pad(expected, (0, width - expected.shape[1]), value=7)
        assert torch.equal(batch["input_ids"], expected.T if time_major else expected)
        assert torch.equal(batch["attention_mask"].bool(), batch["input_ids"] != 7)
        assert torch.equal(batch["input_ids_lengths"], (expected != 7).sum(1))
        assert batch["input_ids"].is_contiguous()


def test_rename_map_and_tuples(train, source):
    x, y = next(iter(train.loader(3, columns=["input_ids", "label"], as_tuple=True)))
    assert torch.equal(x, padded(source, range(3))) and y.tolist() == [0, 0, 0]
    options = {"rename": {"label": "labels"}, "map": lambda batch: {"y": batch["labels"] + 5}}
    assert next(iter(train.loader(2, **options)))["y"].tolist() == [5, 5]
    assert next(iter(train.loader(2, as_tuple=True, **options)))[0].tolist() == [5, 5]
    assert next(iter(train[-1:].loader(one_hot=True)))["label"].tolist() == [[0, 0, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"shufle": True}, "Did you mean 'shuffle'"),
        ({"prefetch_factor": 4}, "threads"),
        ({"num_workers": -1}, "num_workers must be a whole number"),
        ({"columns": ["imag"]}, "Did you mean 'image'"),
        ({"columns": []}, "needs a column"),
        ({"rename": {"labl": "y"}}, "Did you mean 'label'"),
        ({"rename": {"label": "image"}}, "twice"),
        ({"batching": "bucket"}, "Did you mean 'buckets'"),
        ({"batching": "buckets", "columns": ["image"]}, "ragged"),
        ({"rank": 2, "world_size": 2}, "rank counts from 0"),
        ({"world_size": 2}, "needs rank"),
        ({"device": "gpu"}, "cannot be used"),
        ({"device": "hpu"}, "cannot be used"),
        ({"rename": ["x"]}, "a mapping"),
        ({"columns": 5}, "a list of names"),
        ({"transform": [v2.ToImage()]}, "Compose"),
        ({"transform": v2.ToImage(), "columns": ["label"]}, "for images"),
        ({"normalize": "standard"}, "with `transform`"),
        ({"align": "equal", "batch_size": 9}, "'start' or 'end'"),
        ({"drop_last": True, "uneven": True}, "contradict"),
    ],
)
def test_bad_options_name_the_remedy(train, options, message):
    with pytest.raises(ShardmillError, match=message):
        next(iter(train.loader(**options)))


def test_delivered_batches_belong_to_the_consumer(train, monkeypatch):
    monkeypatch.setattr("shardmill.loading.feed.CHUNK_BYTES", 100_000)
    transform = v2.Compose([v2.Resize(32), v2.ToDtype(torch.float32, scale=True)])

    def make():
        return train.loader(8, True, seed=0, transform=transform)

    cloned = [{key: value.clone() for key, value in batch.items()} for batch in make()]
    loader = make()
    held = list(loader)
    torch.testing.assert_close(held, cloned, rtol=0, atol=0)
    for batch in held:
        for value in batch.values():
            value.zero_()
    loader.set_epoch(0)
    torch.testing.assert_close(list(loader), cloned, rtol=0, atol=0)


def test_a_batch_stands_alone_for_autograd_and_for_saving(train):
    loader = train.loader(4, transform=v2.ToDtype(torch.float32))
    first, second, *_ = (batch["image"] for batch in loader)
    loss = (first * (weight := torch.ones((), requires_grad=True))).sum()
    second.zero_()
    loss.backward()
    assert weight.grad == first.sum()
    torch.save(first, saved := io.BytesIO())
    assert saved.tell() < first.nbytes + 3000


def test_deterministic_mode_gives_the_same_batches(train):
    def run():
        return list(train.loader(64, True, seed=0, transform=v2.RandomCrop(8, padding=2)))

    expected = run()
    torch.use_deterministic_algorithms(True)
    try:
        torch.testing.assert_close(run(), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def test_the_device_path_cuts_a_chunk_into_the_same_shapes(train):
    steps = [v2.RandomCrop(6), v2.ToDtype(torch.float32), v2.Normalize([1] * 3, [2] * 3)]
    for transform in (v2.Compose(steps), v2.Compose([*steps, v2.Lambda(torch.neg)])):
        here, there = (train.loader(64, transform=transform, device=d) for d in ("cpu", "meta"))
        for ours, theirs in zip(here, there, strict=True):
            for key, value in theirs.items():
                assert value.is_meta
                assert (value.shape, value.dtype) == (ours[key].shape, ours[key].dtype)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_runs_on_the_cpu(train):
    with pytest.warns(UserWarning, match="No GPU"):
        assert next(iter(train.loader(2, device="cuda")))["image"].is_cpu


def test_a_loader_reports_its_slow_steps_and_pickles(train):
    transform = v2.Compose([v2.RandomCrop(6), v2.RandomChannelPermutation()])
    loader = train.loader(300, True, transform=transform)
    assert len(loader.slow_steps) == 1 and "RandomChannelPermutation" in loader.slow_steps[0]
    copy = pickle.loads(pickle.dumps(loader))
    for each in (loader, copy):
        each.sampler.set_epoch(4)
    torch.testing.assert_close(list(copy), list(loader))


def test_sequences_of_one_shape_take_each_layout(tmp_path):
    steps = np.random.default_rng(0).random((5, 7, 3))
    data = shardmill.open_dataset(support.write(tmp_path / "d", {"train": {"features": steps}}))
    for option, axes in ("channels_first", (0, 2, 1)), ("time_major", (1, 0, 2)):
        (batch,) = data["train"].loader(5, **{option: True})
        assert np.array_equal(batch["features"], steps.transpose(axes))


def test_joined_datasets_are_normalised_only_by_chosen_statistics(tmp_path):
    low, high = (
        shardmill.open_dataset(support.write(tmp_path / str(at), {"train": {"features": values}}))
        for at, values in enumerate(np.array([[[0.0], [2]], [[4], [6]]]))
    )
    both = low["train"] + high["train"]
    with pytest.raises(ShardmillError, match="different statistics"):
        both.loader(normalize="standard")
    (batch,) = both.loader(4, normalize=low.normalizer())
    assert batch["features"].ravel().tolist() == [-1, 1, 3, 5]


def test_a_window_holds_no_more_blocks_than_it_has_room_for(train):
    blocks = train.table.block_edges
    room = int(4.5 * train.table.row_bytes * len(train) / (len(blocks) - 1))
    loader = train.loader(16, True, seed=0, columns=["index"], stream_above=0, window=room)
    used = np.unique(blocks.searchsorted(next(iter(loader))["index"].numpy(), "right"))
    assert 4 <= len(used) <= 8


def test_memory_beyond_the_reserve_goes_back_to_the_system(monkeypatch):
    monkeypatch.setattr(buffers, "_idle", {})
    monkeypatch.setattr(buffers, "_KEPT_BYTES", 4 << 20)
    held = [buffers.allocate((1 << 20,), np.uint8) for _ in range(20)]
    held.clear()
    assert buffers._idle_bytes() == 4 << 20


@pytest.mark.parametrize("dtype", ["float64", "int64", "uint64", "float32", "float16", "int8"])
@pytest.mark.parametrize("layout", [{}, {"channels_first": True}, {"time_major": True}])
def test_padding_keeps_every_bit(tmp_path, dtype, layout):
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        steps = random.normal(size=(9, 2)).astype(dtype)
    else:
        steps = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (9, 2), dtype)
    columns = {"features": Ragged.from_lengths(steps, np.array([4, 5]))}
    train = shardmill.open_dataset(support.write(tmp_path / "d", {"train": columns}))["train"]
    expected = np.insert(steps, 4, 0, axis=0).reshape(2, 5, 2)
    if layout:
        expected = expected.swapaxes(1, 2 if "channels_first" in layout else 0)
    served = next(iter(train.loader(2, **layout)))["features"].numpy()
    assert served.dtype == dtype and np.array_equal(served, expected)


def test_the_options_show_in_the_signature(train):
    options = inspect.signature(train.loader).parameters
    assert list(options)[:3] == ["batch_size", "shuffle", "seed"] and "window" in options
    assert options["seed"].kind is inspect.Parameter.KEYWORD_ONLY and options["epoch"].default == 0
