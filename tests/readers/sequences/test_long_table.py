from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from shardmill.readers.tables import lines

LONG = "long-table"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_shuffled_rows_group_and_sort_as_in_pandas(build, monkeypatch, suffix):
    monkeypatch.setattr(lines, "BLOCK", 900)
    random = np.random.default_rng(0)
    site, stay = random.integers(0, 3, 400), random.integers(0, 9, 400)
    frame = pd.DataFrame({"site": [f"s{x}" for x in site], "stay": stay, "ill": (site + stay) % 2})
    frame["hour"] = random.permutation(400)
    frame[["pulse", "temp"]] = random.integers(0, 800, (400, 2)) / 4
    written = {
        "csv": frame.to_csv(index=False),
        "jsonl": frame.to_json(orient="records", lines=True),
        "parquet": frame.to_parquet(),
    }
    files = {f"vitals.{suffix}": written[suffix]}
    data = build(LONG, files, id=["site", "stay"], time="hour", label="ill", unit_size=500)
    groups = [x.sort_values("hour") for _, x in frame.groupby(["site", "stay"], sort=False)]
    assert data["features"] == [x[["pulse", "temp"]].to_numpy().tolist() for x in groups]
    assert data["time"] == [x.hour.tolist() for x in groups]
    for name, column in (("label", "ill"), ("site", "site"), ("stay", "stay")):
        assert data[name] == [x[column].iloc[0] for x in groups]
    assert data["source_line"] == [x.index[0] + 1 + (suffix == "csv") for x in groups]


def test_a_sequence_joins_files_but_not_splits(build):
    files = {"train/1.csv": "id,v\na,1\nb,2", "train/2.csv": "V,ID\n3,a", "test.csv": "id,v\na,4"}
    data = build(LONG, files, id="id")
    assert (data["features"], data["test", "features"]) == ([[[1], [3]], [[2]]], [[[4]]])


def test_without_an_id_each_file_is_a_sequence(build):
    data = build(LONG, {"a.csv": "2,20\n1,10", "b.csv": "1,30"}, time=0)
    assert data["features"] == [[[10], [20]], [[30]]]


def test_labels_for_steps_or_for_the_sequence(build, refusal):
    text = "id,t,v,y\na,2,1,1\na,1,2,0\nb,1,3,0"
    options = {"id": "id", "time": "t", "label": "y"}
    assert build(LONG, text, **options, label_per="step")["label"] == [[0, 1], [0]]
    assert build(LONG, text, **options, label_per="last")["label"] == [1, 0]
    assert refusal(LONG, text, **options).startswith("data.csv, line 3 has another label")
    assert build(LONG, text.replace("2,0", "2,"), **options)["label"] == [1, 0]
    too_large = refusal(LONG, text, **options, label_per="step", classes=1)
    assert too_large.startswith("data.csv, line 2 has label 1")


def test_filling_follows_time_and_stays_within_a_sequence(build):
    text = "id,t,v\na,2,\nb,1,\na,1,5\nb,2,7"
    data = build(LONG, text, id="id", time="t", missing="forward")
    assert data["features"] == [[[5], [5]], [[7], [7]]]


def test_repeated_times_and_missing_ids_are_refused(build, refusal):
    text = "id,t,v\na,1,5\nb,1,6\na,1,7"
    assert "line 4 has the same id and time as data.csv, line 2" in refusal(
        LONG, text, id="id", time="t"
    )
    assert build(LONG, text, id="id", time="t", same_time="keep")["features"][0] == [[5], [7]]
    assert refusal(LONG, "id,v\na,1\n,2", id="id").startswith("data.csv, line 3 has no id")


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%dT%H:%M:%S.000+00:00",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M",
        "%d/%m/%y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d %b %Y %H:%M",
    ],
)
def test_dates_order_by_time_and_not_by_spelling(build, spelling):
    dates = [datetime(2024, *x, tzinfo=UTC) for x in ((2, 1, 15, 30), (1, 31, 9), (1, 2, 8))]
    text = "t,v\n" + "".join(f"{date:{spelling}},{n}\n" for n, date in enumerate(dates))
    data = build(LONG, text, time="t")
    assert data["features"] == [[[2], [1], [0]]]
    assert data["time"] == [[date.timestamp() for date in reversed(dates)]]


def test_unclear_dates_are_refused(build, refusal):
    text = "t,v\n01/02/2024,1\n02/01/2024,2"
    assert "`dates: day-first`" in refusal(LONG, text, time="t")
    assert build(LONG, text, time="t", dates="day-first")["features"] == [[[2], [1]]]
    assert build(LONG, text, time="t", dates="month-first")["features"] == [[[1], [2]]]
    assert "line 3" in refusal(LONG, "t,v\n2024-01-01,1\nsoon,2", time="t")
