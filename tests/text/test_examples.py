"""The training examples learn, and the manual's examples run."""

import re
import runpy
import shutil

import pytest
import torch
from ruamel.yaml import YAML
from typer.testing import CliRunner

import shardmill
from shardmill.catalog import CATALOG
from shardmill.cli import app
from shardmill.tasks.layout import output
from support import ROOT, doc_blocks, real_data, run_entry


@pytest.fixture
def losses(monkeypatch, capsys):
    """The losses that an example prints."""

    def losses(name, data, *arguments):
        monkeypatch.setattr("sys.argv", [name, str(data.path), *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return [float(loss) for loss in re.findall(r"loss ([\d.]+)", capsys.readouterr().out)]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Several are far slower on cores that other tests share.
    yield losses
    torch.set_num_threads(threads)


def test_text_cnn(losses, build, unzipped):
    data = build(unzipped("sst/trainDevTestTrees_PTB.zip"), **CATALOG["sst5"].tokenize)
    first, *_, last = losses("text_cnn.py", data, "--rounds", "5")
    assert last < min(first, 1.55)  # Knowing only how common each class is gives 1.57.


def test_char_lstm(losses, build):
    data = build(real_data("shakespeare/leaf"), "leaf", "characters")
    first, last = losses("char_lstm.py", data, "--steps", "100")
    assert last < 2.9 < first  # Knowing only how common each character is gives 3.1.


def test_nli_transformer(losses, build, hub):
    hub(CATALOG["snli"].tokenize["tokenizer"])
    data = build(real_data("snli/snli_1.0_train.jsonl.gz"), **CATALOG["snli"].tokenize)
    first, *_, last = losses("nli_transformer.py", data, "--steps", "200")
    assert last < 1.05 < first  # Guessing gives 1.10.


def test_the_manual(tmp_path, monkeypatch, capsys):
    (corpus := tmp_path / "corpus").mkdir()
    shutil.copy(ROOT / "samples/reviews.csv", corpus)
    speeches = "".join(f"{role},{'words ' * 50}\n" for role in ["Lear"] * 2 + ["Fool"] * 2)
    (corpus / "speeches.csv").write_text(f"role,speech\n{speeches}")
    (corpus / "snli").mkdir()
    shutil.copy(real_data("nli-hdf5/pairs.train.hdf5"), corpus / "snli/snli-train.hdf5")
    (corpus / "snli/train.sent1.txt").write_text("text\n" * 200)
    monkeypatch.chdir(tmp_path)
    for block in doc_blocks("docs/text.md", "yaml"):
        for section, entries in YAML().load(block).items():
            for name, options in entries.items():
                run_entry(section, tmp_path, output(tmp_path, section, name), **options)
    assert len(shardmill.open_partition("data/partitions/roles")) == 2

    exec(doc_blocks("docs/text.md", "python")[0], {})
    assert "['bad', 'good']" in capsys.readouterr().out

    (tmp_path / "data/shards/old").rename(tmp_path / "data/shards/snli")
    result = CliRunner().invoke(app, doc_blocks("docs/text.md", "sh")[0].split()[1:])
    assert result.exit_code == 0, result.output
    assert (tmp_path / "snli-hdf5/train.sent1.txt").read_text() == "text\n" * 200
