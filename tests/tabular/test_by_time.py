"""Splits by time and gaps in the times, against plain pandas."""

import pickle
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

import shardmill
from shardmill import ShardmillError
from shardmill.exports.silo import write_silo
from shardmill.ingest.source import FEATURES
from shardmill.store.columns import Ragged, Traits
from support import write

pytestmark = pytest.mark.filterwarnings("ignore:.*would span a gap")

LONG, TABLE = "long-table", "numeric-table"
SERIES = {"id": "shop", "time": "when"}
SPLITS = "train", "validation", "test"


def dates(start, freq, zone=None):
    return pd.date_range(start, periods=70, freq=freq, tz=zone)


CALENDARS = {
    "numbers": np.arange(70) * 5,
    "fractions": np.arange(70) / 10,
    "hours over a clock change": dates("2024-10-26", "h", "Europe/Berlin"),
    "days over a clock change": dates("2024-03-01", "D", "Europe/London"),
    "business days": dates("2024-01-04", "B"),
    "business days in Tokyo": dates("2024-01-04", "B", "Asia/Tokyo"),
    "no Sundays": dates("2024-01-04", pd.offsets.CDay(weekmask="1111110")),
    "weeks": dates("2024-01-01", "W"),
    "months": dates("2019-01-01", "MS"),
    "ends of months": dates("2019-01-01", "BME"),
    "quarters": dates("2001-01-01", "QE"),
    "months as numbers": dates("2019-01-01", "MS").strftime("%Y%m").astype(int),
    "days as numbers": dates("2023-12-01", "D").strftime("%Y%m%d").astype(int),
}


def sales(calendar, seed):
    """Series that lack some steps, in shuffled rows. `step` counts along the calendar."""
    random, parts = np.random.default_rng(seed), []
    for shop in range(4):
        steps = np.arange(random.integers(10), random.integers(55, 70))
        steps = np.delete(steps, random.integers(len(steps), size=2 * shop))
        parts.append(pd.DataFrame({"shop": f"s{shop}", "step": steps, "when": calendar[steps]}))
    frame = pd.concat(parts, ignore_index=True)
    return frame.assign(sold=frame.index).sample(frac=1, random_state=seed)


def by_shares(series, validation, test):
    rank, size = series.rank(method="max"), series.transform("size")
    held = (rank > size - np.floor(size * share + 0.5) for share in (test, test + validation))
    return np.array(SPLITS)[sum(x.astype(int) for x in held)]


def expected_windows(frame, split, length, horizon, stride=1, most_missing=0):
    """The `sold` of each window's steps, whose last `horizon` lie in `split`."""
    found = []
    for _, series in frame.sort_values("step").groupby("shop"):
        own = np.flatnonzero(series.split == split)
        series = series.iloc[max(own[0] - length * bool(horizon), 0) : own[-1] + 1]
        for _, run in series.groupby((series.step.diff() > most_missing + 1).cumsum()):
            starts = range(0, len(run) - length - horizon + 1, stride)
            found += [run.sold.iloc[at : at + length + horizon].tolist() for at in starts]
    return sorted(found)


def served(windows, **options):
    found = []
    for batch in windows.loader(16, **options):
        parts = [batch[name][..., -1] for name in ("features", "target") if name in batch]
        found += np.hstack(parts).tolist()
    return sorted(found)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(CALENDARS)))
def test_splits_and_windows_are_those_of_pandas(dataset, seed, name):
    frame = sales(calendar := CALENDARS[name], seed)
    if seed % 2:
        split = {"time": True, "validation": 0.1, "test": 0.25}
        where = by_shares(frame.groupby("shop").step, 0.1, 0.25)
    else:
        starts = [x.item() if isinstance(x, np.generic) else str(x) for x in calendar[[36, 42]]]
        split = dict(zip(("validation_from", "test_from"), starts, strict=True))
        where = np.array(SPLITS)[np.digitize(frame.step, [36, 42])]
    storage = {"unit_size": 1500, "format": "zarr", "compression": "zstd"} if seed == 4 else {}
    data = dataset(LONG, frame, **SERIES, split=split, **storage)
    frame["split"] = where

    train = frame[frame.split == "train"][["step", "sold"]]
    assert data.stats["features"].mean == pytest.approx(train.mean().tolist())
    assert data.stats["features"].max == train.max().tolist()
    gaps = frame.sort_values("step").groupby("shop").step.diff() > 1
    assert data.counts["gaps in the times"] == gaps.sum()
    for split in SPLITS:
        own = frame[frame.split == split].sort_values("step").groupby("shop").sold
        stored = zip(data[split].column("shop"), data[split].column("features"), strict=True)
        assert {shop: x[:, 1].tolist() for shop, x in stored} == own.apply(list).to_dict()
        for sizes, across in (((8, 2, 1), 0), ((3, 1, 2), 1), ((3, 0, 1), 0), ((20, 1, 3), True)):
            windows = data[split].windows(*sizes, across_gaps=across)
            most = 99 if across is True else across
            assert served(windows) == expected_windows(frame, split, *sizes, most)


@pytest.fixture(scope="module")
def shops(dataset):
    frame = sales(CALENDARS["business days"], 0)
    split = {"time": "when", "validation": 0.05, "test": 0.2}
    data = dataset(LONG, frame, **SERIES, split=split, shard_size=400)
    return data, frame.assign(split=by_shares(frame.groupby("shop").step, 0.05, 0.2))


def test_windows_look_back_however_they_are_served(shops):
    data, frame = shops
    windows, expected = data["test"].windows(8, 2), expected_windows(frame, "test", 8, 2)
    assert served(pickle.loads(pickle.dumps(windows))) == expected
    assert served(windows, shuffle=True, stream_above=0, window=1) == expected
    assert served(shardmill.mix([windows])) == expected
    both = shardmill.concat([data["validation"].windows(8, 2), windows])
    assert served(both) == sorted(expected + expected_windows(frame, "validation", 8, 2))
    shop = data["test"].column("shop")[2]
    one = data["test"].subset([2]).windows(8, 2)
    assert served(one) == expected_windows(frame[frame.shop == shop], "test", 8, 2)
    assert set(one.column("shop")) == {shop}


def test_a_silo_looks_back_into_its_own_steps(shops, tmp_path):
    data, frame = shops
    write_silo(data.partition("natural", column="shop")[1], tmp_path / "silo")
    silo = shardmill.open_dataset(tmp_path / "silo")
    own = frame[frame.shop == "s1"]
    assert served(silo["test"].windows(8, 2)) == expected_windows(own, "test", 8, 2)


def test_labels_of_earlier_steps_stay_in_their_split(dataset):
    text = "v,y\n" + "".join(f"{n},{n}\n" for n in range(10))
    options = {"label_column": "y", "regression": True, "split": {"time": True, "test": 0.4}}
    data = dataset("sequence-csv", {"a.csv": text, "b.csv": text}, **options)
    labels = data["test"].windows(2, 1)["label"][..., 0]
    assert labels.tolist() == [[6, 7], [7, 8]] * 2
    assert data.stats["label"].max == [5]


@pytest.mark.parametrize(
    ("missing", "test"), [("interpolate", [7, 10, 10]), ("forward", [1, 10, 10])]
)
def test_no_later_value_is_filled_into_train(dataset, missing, test):
    text = "t,v\n1,\n2,1\n3,\n4,\n5,10\n6,\n"
    data = dataset(LONG, text, time="t", missing=missing, split={"test_from": 4})
    assert data["train"]["features"].ravel().tolist() == [1, 1, 1]
    assert data["test"]["features"].ravel().tolist() == test
    assert data.counts == {"missing values filled": 4}
    with pytest.raises(ShardmillError, match="Before its cut by time, channel 0 of the sequence"):
        dataset(LONG, text, time="t", missing=missing, split={"test_from": 2})


def test_categories_come_from_the_steps_in_train(dataset):
    text = "t,v,sky\n1,0,sun\n2,0,fog\n3,0,hail\n4,0,sun\n"
    data = dataset(LONG, text, time="t", categorical=True, split={"test_from": 3})
    assert data.categories == {"sky": [None, "fog", "sun"]}
    assert data["test"].windows(2, 1)["categorical"][..., 0].tolist() == [[2, 1], [1, 0]]


@pytest.mark.parametrize("by", [None, "shop"])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%Y%m%d", "parquet"])
def test_rows_of_a_plain_table_go_by_their_times(dataset, by, spelling):
    frame = sales(CALENDARS["business days"], 1)
    written = {"data.parquet": frame}
    if spelling != "parquet":
        written = frame.assign(when=frame.when.dt.strftime(spelling))
    split = {"time": "when", "by": by, "validation": 0.1, "test": 0.2}
    data = dataset(TABLE, written, split=split, unit_size=3000)
    where = by_shares(frame.groupby(by or (lambda _: 0)).when, 0.1, 0.2)
    assert data.attributes["channels"] == ["step", "sold"]
    for name in SPLITS:
        assert data[name]["features"][:, 1].tolist() == frame.sold[where == name].tolist()


def test_texts_whole_sequences_and_own_rows_go_by_a_column(dataset, tmp_path):
    text = "id,text,v,day\na,new words,1,2024-02-01\nb,old,2,2024-01-31\n"
    split = {"time": "day", "test_from": date(2024, 2, 1)}
    assert dataset(LONG, text, id="id", keep=["day"], split=split)["test"].column("id") == ["a"]
    (tmp_path / "in.csv").write_text(text)
    options = {"reader": "table", "text": "text", "tokenizer": "words", "split": split}
    data = shardmill.prepare(tmp_path / "in.csv", **options)
    assert data["test"].column("id") == ["a"]
    assert "words" not in data.asset("tokenizer").joinpath("tokenizer.json").read_text()
    frame = pd.read_csv(tmp_path / "in.csv", parse_dates=["day"])
    assert shardmill.write_dataset(tmp_path / "out", frame, split=split)["test"].column("id") == [
        "a"
    ]


def test_short_series_take_the_step_of_the_others(dataset):
    days = {"a": range(1, 15), "b": [1, 3], "c": [5, 8], "d": [1, 8, 15, 22]}
    text = "".join(f"{x},2024-01-{day:02},0\n" for x in days for day in days[x])
    data = dataset(LONG, "shop,when,v\n" + text, **SERIES)
    assert data["train"].windows(2).column("shop") == ["a"] * 13 + ["d"] * 3
    data = dataset(LONG, "shop,when,v\n" + text, **SERIES, time_step=2 * 86400)
    assert data["train"].windows(2).column("shop") == ["a"] * 13 + ["b", "c"]


@pytest.mark.parametrize(
    ("times", "gaps"),
    [
        ([0, 1.1, 1.9, 3.05, 4, 6.1, 7], [[5, 1]]),  # A clock that jitters.
        ([0, 1, *range(10, 200, 10), 230], [[21, 3]]),  # A stray reading.
        ([0, 1, 4, 6, 7, 10, 12], [[2, 2], [3, 1], [5, 2], [6, 1]]),  # More gaps than steps.
        ([9, 8, 7, 5, 4], [[3, 1]]),
        ([1, 1, 2, 3, 3], []),
        ([1, 2, 3, 2, 3, 4], [[3, 2**62]]),
        ([1704067200 * 10**9 + n for n in (0, 1, 2, 4)], [[3, 1]]),
    ],
)
def test_gaps_in_uneven_times(dataset, times, gaps):
    text = "t,v\n" + "".join(f"{time},0\n" for time in times)
    data = dataset("sequence-csv", text, time="t")
    assert data["train"].column("time_gaps")[0].tolist() == gaps


def test_sequences_stored_with_no_note_of_their_gaps_keep_all_windows(tmp_path):
    times = Ragged.from_rows([np.array([1, 2, 3, 9, 10])])
    steps = {"features": Ragged(np.ones((5, 1)), times.offsets), "time": times}
    traits = {"features": replace(FEATURES, group="steps"), "time": Traits(group="steps")}
    data = shardmill.open_dataset(write(tmp_path / "out", {"train": steps}, traits))
    assert data["train"].windows(3)["time"].tolist() == [[1, 2, 3], [2, 3, 9], [3, 9, 10]]


def test_losing_most_windows_is_not_silent(dataset):
    train = dataset(LONG, "t,v\n1,0\n2,0\n4,0\n6,0\n8,0\n", time="t")["train"]
    with pytest.warns(UserWarning, match="3 of 4 windows would span a gap"):
        assert len(train.windows(2)) == 1
    with pytest.raises(ShardmillError, match=r"3 of 3 windows .* pass across_gaps=True"):
        train.windows(3)


@pytest.mark.parametrize(
    ("reader", "options", "split", "message"),
    [
        (LONG, {"label": "y"}, {"time": True, "test": 0.5}, "its label in two splits"),
        (LONG, {}, {"test_from": 2}, "have no times"),
        (LONG, {"time": "t"}, {"test_from": "2030-01-01"}, "leaves nothing in test"),
        (LONG, {"time": "t"}, {"test_from": 0}, "leaves nothing in train"),
        (LONG, {}, {"test_from": 2, "validation": 0.1}, "Not both"),
        (LONG, {}, {"test_from": 2, "validation_from": 3}, "must come before"),
        (LONG, {}, {"test_from": "soon"}, "split.test_from: 'soon' is not valid"),
        (LONG, {}, {"time": True, "test": 0.5, "stratify": True}, "takes no `stratify`"),
        ("sequence-csv", {"time": "t"}, {"test_from": 2}, "line 2 goes back in time at step 2"),
        (TABLE, {}, {"time": True, "test": 0.5}, "name the column of their times"),
        (TABLE, {}, {"time": "dya", "test": 0.5}, "no column 'dya'. Did you mean 'day'"),
        (TABLE, {}, {"time": "day", "test": 0.5}, "line 2 has the date .* `split.dates: day-first"),
    ],
)
def test_refusals_give_the_remedy(dataset, reader, options, split, message):
    text = "t,v,y,day\n3,1,0,01/02/2024\n1,2,0,02/02/2024\n2,3,0,03/02/2024\n"
    with pytest.raises(ShardmillError, match=message):
        dataset(reader, text, **options, split=split)
