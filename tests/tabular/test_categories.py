import re

import numpy as np
import pandas as pd
import pytest
import torch

import shardmill
from shardmill import ShardmillError
from shardmill.exports.silo import write_silo
from shardmill.tabular import categories
from support import real_data, run_entry

TABLE = "numeric-table"


def people(rows=300, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": np.arange(rows) / 2,
            "town": [f"town {n}" for n in random.zipf(1.3, rows)],
            "floor": random.integers(8, 13, rows),
            "site": random.choice(["north", "south"], rows),
            "y": random.integers(0, 2, rows),
        }
    )


def decoded(data, ids):
    values = list(data.categories.values())
    return [[values[at][n] for at, n in enumerate(row)] for row in ids.tolist()]


@pytest.mark.parametrize("unit_size", [700, "1MiB"])
@pytest.mark.parametrize("split", [{"test": 0.3}, {"test": 0.3, "stratify": True}])
def test_ids_are_fitted_on_the_rows_left_in_train(dataset, split, unit_size):
    frame, names = people(), ["town", "floor"]
    data = dataset(TABLE, frame, label="y", categorical=names, split=split, unit_size=unit_size)
    rows = {name: frame.iloc[data[name].column("source_line") - 2] for name in data}
    assert data.attributes["channels"] == ["age"]
    assert data.categories == {
        name: [None, *map(str, sorted(set(rows["train"][name])))] for name in names
    }
    for name, own in rows.items():
        expected = [
            [str(x) if x in set(rows["train"][column]) else None for x in own[column]]
            for column in names
        ]
        (batch,) = data[name].loader(len(own))
        assert batch["categorical"].dtype == torch.int64
        assert decoded(data, batch["categorical"]) == list(map(list, zip(*expected, strict=True)))
    unseen = (~rows["test"].town.isin(rows["train"].town)).sum()
    assert data.counts["values of town that train lacks"] == unseen > 0


def test_one_hot_is_that_of_pandas_with_a_place_for_unseen_values(dataset):
    train, test = people(), people(seed=1)
    names = ["town", "site"]
    data = dataset(TABLE, {"train.csv": train, "test.csv": test}, label="y", categorical=names)
    blocks = [pd.get_dummies(test[x]).reindex(columns=sorted(set(train[x]))) for x in names]
    blocks = [block.eq(True).to_numpy() for block in blocks]
    expected = np.hstack([part for block in blocks for part in (~block.any(1)[:, None], block)])
    (batch,) = data["test"].loader(300, one_hot="categorical")
    assert batch["categorical"].dtype == torch.float32
    assert batch["categorical"].tolist() == expected.tolist()
    assert batch["label"].shape == (300,)
    assert next(iter(data["test"].loader(9, one_hot=True)))["label"].shape == (9, 2)
    with pytest.raises(ShardmillError, match="Did you mean 'categorical'"):
        data["test"].loader(one_hot=["categoricl"])


def test_spellings_and_formats_agree(dataset):
    train = "x,town,code,y\n1, café,7,0\n2,?,007,1\n3,,1.10,0\n4,NA,1.1,1\n"
    test = pd.DataFrame({"Y": 0, "CODE": [7.0, None], "town": ["cafe\u0301", None], "x": 1})
    files = {"train.csv": train, "test.parquet": test}
    data = dataset(TABLE, files, label="y", categorical=["town", "code"])
    assert data.categories["town"] == [None, "", "?", "NA", "café"]
    assert data.categories["code"] == [None, "1.1", "1.10", "007", "7"]
    assert decoded(data, data["test"]["categorical"]) == [["café", "7"], ["", None]]


def test_values_that_look_alike_are_reported(dataset):
    data = dataset(TABLE, "x,town\n1,Ulm\n2,ULM\n3,Ulm.\n4,Bonn\n", categorical=True)
    assert data.counts == {"values of town that look alike, such as 'Ulm' and 'ULM'": 2}


def test_equal_inputs_share_a_split(dataset):
    frame = people().assign(age=1)
    data = dataset(TABLE, frame, label="y", categorical=True, split={"test": 0.5}, unit_size=2000)
    rows = (frame.iloc[data[name].column("source_line") - 2] for name in ("train", "test"))
    train, test = (set(x[["town", "floor", "site"]].itertuples(index=False)) for x in rows)
    assert len(train) > 50 < len(test) and not train & test


def test_true_takes_the_columns_of_words_that_have_no_other_use(dataset):
    frame = people().assign(index="a")
    data = dataset(TABLE, frame, label="y", categorical=True, keep=["site"])
    assert list(data.categories) == ["town", "index"]
    assert data["train"].column("town") == frame.town.tolist()
    data = dataset(TABLE, frame, label="y", categorical=True, columns=["site", "floor"])
    assert (list(data.categories), data.attributes["channels"]) == (["site"], ["floor"])


def test_a_table_may_have_words_alone(dataset):
    text = "kind,cap,smell\n" + "".join(f"{'pe'[n % 2]},c{n}x,none\n" for n in range(240))
    text += "p,flat,foul\n"
    data = dataset(TABLE, text, label="kind", categorical=True, split={"test": 0.5})
    assert list(data["train"][0]) == ["label", "categorical"]
    assert 90 < len(data["test"]) < 150  # The categories are the key of the hold-out.
    with pytest.raises(ShardmillError, match=r"line 1 has only words.*`header: true`"):
        dataset(TABLE, text, label=0, categorical=True)


def test_sequences_have_ids_for_each_step(dataset):
    text = "shop,t,sold,sky\nb,2,1,sun\nb,1,2,rain\na,1,3,fog\nb,3,4,sun\n"
    data = dataset("long-table", text, id="shop", time="t", categorical=["sky", "shop"])
    (batch,) = data["train"].loader(2)
    assert data.categories == {"sky": [None, "fog", "rain", "sun"], "shop": [None, "a", "b"]}
    assert batch["categorical"].tolist() == [[[2, 2], [3, 2], [3, 2]], [[1, 1], [0, 0], [0, 0]]]
    assert data["train"].column("shop") == ["b", "a"]
    assert data["train"].windows(2)["categorical"][..., 0].tolist() == [[2, 3], [3, 3]]
    (batch,) = data["train"].loader(2, one_hot=True, channels_first=True)
    assert batch["categorical"][1].T.tolist() == [[0, 1, 0, 0, 0, 1, 0], [0] * 7, [0] * 7]
    files = {"train/1.csv": "v,sky\n1,sun\n2,fog", "test/1.csv": "v,sky\n1,hail\n2,sun"}
    data = dataset("sequence-csv", files, categorical=True)
    assert data["test"]["categorical"].tolist() == [[[0], [2]]]


def test_steps_see_and_change_the_words(tmp_path):
    (tmp_path / "steps").mkdir()
    (tmp_path / "steps/tidy.py").write_text(
        "def lower(row):\n    return row | {'town': row['town'].lower()}\n"
    )
    (tmp_path / "in.csv").write_text("x,town\n1,Bonn\n2,BONN\n3,Ulm\n")
    options = {"reader": TABLE, "categorical": True, "steps": ["tidy.lower"]}
    run_entry("materialize", tmp_path, tmp_path / "out", input="in.csv", **options)
    data = shardmill.open_dataset(tmp_path / "out")
    assert data.categories == {"town": [None, "bonn", "ulm"]}
    assert data["train"][[0, 1, 2]]["categorical"].tolist() == [[1], [1], [2]]


def test_a_silo_names_only_its_own_values(dataset, tmp_path):
    frame = people()
    data = dataset(TABLE, frame, label="y", categorical=True)
    client = data.partition("natural", column="site")[0]
    write_silo(client, tmp_path / "silo")
    silo = shardmill.open_dataset(tmp_path / "silo")
    assert torch.equal(silo["train"]["categorical"], client["train"]["categorical"])
    own = frame[frame.site == "north"]
    assert decoded(silo, silo["train"]["categorical"]) == own[["town", "site"]].values.tolist()
    manifest = (tmp_path / "silo/manifest.json").read_text()
    assert set(re.findall(r"town \d+", manifest)) == set(own.town) != set(frame.town)
    assert not any(b"south" in file.read_bytes() for file in (tmp_path / "silo").iterdir())


def test_datasets_with_other_ids_do_not_share_a_batch(dataset):
    splits = [dataset(TABLE, people(seed=n), categorical=True)["train"] for n in (0, 1)]
    for join in (shardmill.concat, shardmill.mix):
        with pytest.raises(ShardmillError, match="differ in their categories"):
            join(splits)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["age", "town"]}, "line 2, column 'town'.*list the column in `categorical`"),
        ({"ignore": ["age", "floor", "y"]}, "set `categorical: true`"),
        ({"categorical": ["twon"]}, "no column 'twon'. Did you mean 'town'"),
        ({"categorical": ["y"], "label": "y"}, "'y' is the label"),
        ({"categorical": ["age"]}, "'age' has over 200 values"),
    ],
)
def test_refusals_name_the_option(dataset, monkeypatch, options, message):
    monkeypatch.setattr(categories, "MOST_VALUES", 200)
    with pytest.raises(ShardmillError, match=message):
        dataset(TABLE, people(), **options)


def test_adult_trains_to_its_usual_accuracy(tmp_path):
    entry = {"input": str(real_data("adult")), "reader": TABLE, "label": -1, "categorical": True}
    mends = {"<=50K.": "<=50K", ">50K.": ">50K"}
    with pytest.raises(ShardmillError, match=re.escape('label_map: {"<=50K.": "<=50K", ">50K."')):
        run_entry("materialize", tmp_path, tmp_path / "out", **entry)
    run_entry("materialize", tmp_path, tmp_path / "out", **entry, label_map=mends)
    data = shardmill.open_dataset(tmp_path / "out")
    assert (data.classes, data.num_features, len(data.categories)) == (["<=50K", ">50K"], 6, 8)

    def rows(split):
        (batch,) = data[split].loader(3000, normalize="standard", one_hot="categorical")
        return torch.cat([batch["features"], batch["categorical"]], 1), batch["label"]

    (x, y), (held, truth) = rows("train"), rows("test")
    weights, ridge = torch.zeros(x.shape[1]), torch.eye(x.shape[1])
    for _ in range(8):  # Logistic regression, by Newton's method.
        p = (x @ weights).sigmoid()
        weights -= torch.linalg.solve(x.T * (p - p * p) @ x + ridge, x.T @ (p - y) + weights)
    # On these 3,000 rows, scikit-learn's pipeline for the same model reaches 82.6%.
    assert 0.82 < ((held @ weights > 0) == truth).float().mean() < 0.87
