"""The manual's examples, and the programs in examples/."""

import re
import runpy
import sys
from datetime import date, timedelta
from functools import partial

import pytest
import torch
from ruamel.yaml import YAML

from shardmill import open_dataset, open_partition, params
from shardmill.base.cache import CACHE_VARIABLE
from shardmill.params.parsing import Place
from support import ROOT, doc_blocks, real_data, run_entry

FILES = {
    **{f"sensors/x_{n}.csv": f"{n},0.5\n" * (n % 3 + 2) for n in range(10)},
    **{f"sensors/y_{n}.csv": str(n % 4) for n in range(10)},
    **{f"gait/p{n}/1.csv": f"{n}\n1.5" for n in range(12)},
    "gait/people.csv": "subject,diagnosis,clinic\n"
    + "".join(f"p{n},{n % 2},c{n % 3}\n" for n in range(12)),
    "vitals.csv": "patient,taken,pulse,ward,outcome\n"
    + "".join(f"ann,2024-01-0{n},{60 + n},3,well\n" for n in range(1, 6)),
    "JapaneseVowels/x_TRAIN.ts": "@classLabel true 1 2\n@data\n1,2:3,4:2",
    "flowers.csv": doc_blocks("docs/tables.md", "csv")[0],
    "walks.csv": doc_blocks("docs/sequences.md", "csv")[0],
    "sales.csv": "shop,day,sold\n"
    + "".join(f"a,{date(2024, 1, 1) + timedelta(n)},{n}\n" for n in range(100) if n != 30),
    "adult/train.csv": "39, Private, Male, <=50K\n50, State-gov, Female, >50K\n",
    "adult/test.csv": "25, Private, Male, <=50K.\n38, Local-gov, Male, >50K.\n",
    "orders.csv": "placed,customer,price,returned\n"
    + "".join(f"2024-{n:02}-01,c{n % 2},{n}.5,{n % 2}\n" for n in range(1, 13)),
    "houses.csv": "rooms,area,price\n3,,250000\n5,140,400000\n",
}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Build a page's entries from `FILES`, run its code, and give the variables."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def follow(page):
        for block in doc_blocks(page, "yaml"):
            for section, entries in YAML(typ="safe").load(block).items():
                for name, raw in entries.items():
                    if section == "tokenize":  # Its tokenizer would need a download.
                        params.parse_entry(section, raw, Place(page))
                    else:
                        kind = "shards" if section == "materialize" else "partitions"
                        run_entry(section, tmp_path, tmp_path / "data" / kind / name, **raw)
        exec("\n".join(doc_blocks(page, "python")), variables := {})
        return variables

    return follow


def test_the_page_on_sequences(follow):
    found = follow("docs/sequences.md")
    assert found["both"]["features"].shape == (2, 3, 2)
    assert found["both"]["features_mask"].sum(1).tolist() == [3, 2]
    assert sorted(found["in_real_units"].flatten().tolist()) == [64, 65]
    assert torch.equal(found["again"]["features"], found["batch"]["features"])
    assert len(open_partition("data/partitions/gait-by-clinic")) == 3
    assert found["held_out"][0]["target"].ravel().tolist() == list(range(80, 87))
    assert len(found["with_holidays"]) == 69 - 34


def test_the_page_on_tables(follow):
    found = follow("docs/tables.md")
    assert found["flowers"].classes == ["setosa", "versicolor"]
    assert found["measures"].shape[1] == 2
    assert sorted(found["prices"].tolist()) == [250000, 400000]
    assert found["observed"].sum() == 3
    assert (found["sizes"], found["ids"].tolist()) == ([3, 3], [[1, 2], [2, 1]])
    assert found["inputs"][:, 1:].tolist() == [[0, 1, 0, 0, 0, 1], [1, 0, 0, 0, 0, 1]]
    assert [len(split) for split in open_dataset("data/shards/orders").values()] == [6, 3, 3]


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys, request):
    """What an example prints."""
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # Steps this small only wait for more threads.

    def printed(example, *arguments):
        monkeypatch.setattr(sys, "argv", [example, *arguments])
        runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")
        return capsys.readouterr().out

    return printed


@pytest.mark.parametrize(
    ("example", "data"), [("japanese_vowels", ""), ("synthetic_control", "synthetic_control.data")]
)
def test_an_example_learns(example, data, printed):
    assert float(printed(example, str(real_data("sequences") / data)).split()[-1]) > 0.9


def test_the_forecast_beats_repeating_the_last_week(printed):
    *_, learnt, naive = map(float, re.findall(r"\d+\.\d+", printed("forecast_sales")))
    assert 6 < learnt < 0.9 * naive  # The noise alone has a mean size of 6.4, unless it leaks.
