import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

from shardmill import ShardmillError, open_dataset

PAIRED = {"features": "x_%d.csv", "labels": "y_%d.csv"}


def text(rows):
    return "".join(",".join(map(str, np.atleast_1d(row))) + "\n" for row in rows)


@pytest.fixture(scope="module")
def paired(build):
    def paired(features, labels, **options):
        files = {f"x_{n}.csv": text(rows) for n, rows in enumerate(features)}
        files |= {f"y_{n}.csv": text(rows) for n, rows in enumerate(labels)}
        return open_dataset(build("sequence-csv", files, **PAIRED, **options).path)

    return paired


@settings(max_examples=40)
@given(
    lengths=st.lists(st.tuples(st.integers(1, 7), st.integers(1, 7)), min_size=1, max_size=9),
    align=st.sampled_from(["start", "end"]),
    regression=st.booleans(),
    size=st.integers(1, 4),
    layout=st.sampled_from([None, "channels_first", "time_major"]),
    order=st.sampled_from([{}, {"shuffle": True}, {"shuffle": True, "batching": "buckets"}]),
)
@example([(2, 5), (4, 1), (1, 1)], "end", False, 3, None, {})
def test_mixed_lengths(paired, lengths, align, regression, size, layout, order):
    random = np.random.default_rng(len(lengths))
    features = [random.integers(2, 99, (n, 3)) for n, _ in lengths]
    labels = [random.integers(1, 4, (n, 2) if regression else n) for _, n in lengths]
    data = paired(features, labels, align=align, regression=regression, shard_size=400)
    options = order | ({layout: True} if layout else {})
    seen = []
    for batch in data["train"].loader(size, columns=["features", "label", "index"], **options):
        seen += (rows := batch["index"].tolist())
        steps = max(max(lengths[row]) for row in rows)
        for name, streams in (("features", features), ("label", labels)):
            values = np.zeros((len(rows), steps, *streams[0].shape[1:]))
            mask = np.zeros((len(rows), steps), bool)
            for at, row in enumerate(rows):
                start = max(lengths[row]) - len(streams[row]) if align == "end" else 0
                values[at, start : start + len(streams[row])] = streams[row]
                mask[at, start : start + len(streams[row])] = True
            if layout == "time_major":
                values, mask = values.swapaxes(0, 1), mask.T
            elif layout == "channels_first":
                values = values.swapaxes(1, -1)
            assert batch[name].tolist() == values.tolist()
            assert batch[f"{name}_mask"].tolist() == mask.tolist()
    assert sorted(seen) == list(range(len(lengths)))


def test_one_label_for_each_sequence_and_lengths(paired):
    features = [np.full((n, 2), n + 0.5, np.float32) for n in (3, 1, 2)]
    data = paired(features, [[2], [0], [1]], label_per="sequence")
    assert (data.num_features, data.num_classes) == (2, 3)
    (batch,) = data["train"].loader(3, lengths=True)
    assert list(batch) == ["features", "features_mask", "label", "features_lengths"]
    padded = pad_sequence(list(map(torch.from_numpy, features)), batch_first=True)
    torch.testing.assert_close(batch["features"], padded)
    assert (batch["label"].tolist(), batch["features_lengths"].tolist()) == ([2, 0, 1], [3, 1, 2])
    (batch,) = data["train"].loader(3, one_hot=True, channels_first=True)
    assert batch["label"].tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


def test_the_loader_can_align_otherwise(paired):
    train = paired([[1, 2, 3]], [[1]], align="end")["train"]
    assert next(iter(train.loader(align="start")))["label_mask"].tolist() == [[True, False, False]]
    with pytest.raises(ShardmillError, match=r"start.*end"):
        list(train.loader(align="equal"))


def test_min_max_is_applied_once_however_often_one_looks(paired):
    data = paired([[100000, 100001]], [[0, 1]])
    loader = data["train"].loader(normalize="minmax")
    assert (data.num_features, data.num_classes, len(loader)) == (1, 2, 1)
    for _ in range(3):
        assert next(iter(loader))["features"].tolist() == [[[0], [1]]]
    assert data["train"][0]["features"].tolist() == [[100000], [100001]]


@pytest.mark.parametrize("mode", ["standard", "minmax"])
def test_normalising_uses_the_real_steps_of_train_and_reverts(build, mode):
    random = np.random.default_rng(0)
    series = [random.normal(50, 9, (n, 4)).round(2) for n in (5, 2, 9, 4, 7)]
    for rows in series:
        rows[:, 1], rows[:, 2] = 7, 1_700_000_000 + np.arange(len(rows))
    files = {f"{'train' if n < 3 else 'test'}/{n}.csv": text(x) for n, x in enumerate(series)}
    data = open_dataset(build("sequence-csv", files, targets_from=3).path)
    train, test = np.concatenate(series[:3]), np.concatenate(series[3:])
    centre, spread = train.mean(0), train.std(0)
    if mode == "minmax":
        centre, spread = train.min(0), np.ptp(train, 0)
    expected = (test - centre) / np.maximum(spread, 1e-5)
    (batch,) = data["test"].loader(2, normalize={"features": mode, "label": mode})
    mask = batch["features_mask"]
    for name, part in (("features", np.s_[:, :3]), ("label", np.s_[:, 3:])):
        assert batch[name].dtype == torch.float32 and not batch[name][~mask].any()
        np.testing.assert_allclose(batch[name][mask], expected[part], atol=1e-5)
        normalizer = data.normalizer(name, mode)
        np.testing.assert_allclose(normalizer.revert(batch[name])[mask], test[part], 0, 1e-4)
        turned = normalizer.revert(batch[name].transpose(1, 2), axis=1).transpose(1, 2)
        np.testing.assert_allclose(turned[mask], test[part], 0, 1e-4)
    with pytest.raises(ShardmillError, match="`axis`"):
        data.normalizer().revert(batch["features"].transpose(1, 2))


def test_a_masked_value_is_marked_and_is_no_part_of_the_statistics(build):
    files = {"a.csv": "1,10\n3,\n", "b.csv": "2,30\n"}
    data = open_dataset(build("sequence-csv", files, missing="mask").path)
    (batch,) = data["train"].loader(2, normalize="minmax")
    assert batch["features"].tolist() == [[[0, 0], [1, 0]], [[0.5, 1], [0, 0]]]
    assert batch["features_observed"].int().tolist() == [[[1, 1], [1, 0]], [[1, 1], [0, 0]]]


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=5),
    length=st.integers(1, 4),
    horizon=st.integers(0, 3),
    stride=st.integers(1, 3),
)
def test_windows_never_cross_a_sequence(paired, lengths, length, horizon, stride):
    lengths = [*lengths, length + horizon]
    series = [100 * row + np.arange(n) for row, n in enumerate(lengths)]
    data = paired(series, [[row] for row in range(len(series))], label_per="sequence")
    windows = data["train"].windows(length, horizon, stride)
    expected = [
        (row, steps[start : start + length + horizon].tolist())
        for row, steps in enumerate(series)
        for start in range(0, len(steps) - length - horizon + 1, stride)
    ]
    (batch,) = windows.loader(len(windows))
    joined = torch.cat([batch["features"], batch["target"]], 1) if horizon else batch["features"]
    assert list(zip(batch["label"].tolist(), joined[..., 0].tolist(), strict=True)) == expected
    assert [x["file"] for x in windows.sources()] == [f"x_{row}.csv" for row, _ in expected]


def test_a_forecast_target_is_on_the_scale_of_its_features(build):
    data = open_dataset(build("sequence-csv", "10,0\n20,1\n30,1\n50,0", label_column=1).path)
    (batch,) = data["train"].windows(2, horizon=1).loader(2, normalize="minmax")
    assert batch["features"][..., 0].tolist() == [[0, 0.25], [0.25, 0.5]]
    assert batch["target"][..., 0].tolist() == [[0.5], [1]]
    assert batch["label"].tolist() == [[0, 1], [1, 1]]
    assert data.normalizer(mode="minmax").revert(batch["target"]).flatten().tolist() == [30, 50]


def test_a_batch_names_its_files_and_is_rebuilt_from_them(paired):
    train = paired([[n] * (n + 1) for n in range(9)], [[n % 2] for n in range(9)], align="end")
    train = train["train"]
    loader = train.loader(4, shuffle=True, seed=0, columns=["features", "label", "index"])
    batch = next(iter(loader))
    sources = train.sources(batch["index"])
    assert sources == [
        {"file": f"x_{n}.csv", "line": 1, "label_file": f"y_{n}.csv"} for n in batch["index"]
    ]
    (again,) = train.by_source(sources).loader(4, columns=["features", "label", "index"])
    torch.testing.assert_close(again, batch)


def test_sequences_partition_by_their_last_label_or_their_subject(build):
    files = {f"s{n % 3}/{n}.csv": f"1,{1 - n % 2}\n2,{n % 2}" for n in range(12)}
    data = build("sequence-csv", files, features="{subject}/%d.csv", label_column=1)
    data = open_dataset(data.path)
    by_class = data.partition("disjoint-classes", clients=2, seed=0)
    lasts = [client["train"]["label"][:, -1].tolist() for client in by_class]
    assert sorted(lasts) == [[0] * 6, [1] * 6]
    by_subject = data.partition("natural", column="subject")
    subjects = [client["train"].column("subject") for client in by_subject]
    assert subjects == [[f"s{n}"] * 4 for n in range(3)]
