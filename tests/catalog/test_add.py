from pathlib import Path

import pytest
import typer
from ruamel.yaml import YAML
from typer.testing import CliRunner

from shardmill import ShardmillError, params
from shardmill.catalog import CATALOG
from shardmill.cli.add import add as command

EMPTY = "download: {}\ntokenize: {}\nmaterialize: {}\npartition: {}\n"
TYPED = """\
# Our data.
lr: 0.10   # the user's own

download:  # -> data/raw/NAME
    points: {catalog: synthetic}   # keep
    # old: {catalog: mnist}

# Text comes later.
tokenize: {}

materialize:
    points:
        input: 'data/raw/points'
        reader: npz

partition: {}
"""


@pytest.fixture
def add(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (app := typer.Typer()).command()(command)
    return lambda *names: CliRunner().invoke(app, names, catch_exceptions=False).output


def test_alone_it_lists_the_catalog(add):
    lines = add().splitlines()
    assert [line.split()[0] for line in lines[::2]] == list(CATALOG)
    assert all("licence: " in line for line in lines[1::2])


def test_every_data_set_gives_valid_entries(add):
    (file := Path("params.yaml")).write_text(EMPTY)
    said = add(*CATALOG)
    loaded = params.load(file)
    for name, entry in CATALOG.items():
        assert name in loaded["download"]
        assert name in loaded["materialize"]
        assert f"Licence: {entry.licence}\n  Cite: {entry.citation}" in said
    assert loaded["materialize"]["femnist"].reading.classes == list(CATALOG["femnist"].classes)


@pytest.mark.parametrize(
    "text",
    [
        TYPED,
        TYPED.replace("\n", "\r\n"),
        TYPED.replace("\n", "\r"),
        "\ufeff" + TYPED,
        f"---\n{TYPED}...\n",
        "partition: {}\ntokenize: {}\ndownload: {}  # none\nmaterialize:\n  a: {input: a}",
        EMPTY.replace("download: {}", "download: {points: {catalog: synthetic}}"),
    ],
    ids=["typed", "crlf", "cr", "bom", "markers", "no last line end", "flow"],
)
def test_the_rest_of_the_file_stays_as_typed(add, text):
    (file := Path("params.yaml")).write_bytes(text.encode())
    add("svhn")
    after, yaml = file.read_bytes().decode(), YAML(typ="safe", pure=True)
    expected = yaml.load(text)
    expected["download"]["svhn"] = {"catalog": "svhn"}
    entry = {"input": "data/raw/svhn", "reader": "svhn", "classes": list(range(10))}
    expected["materialize"]["svhn"] = entry
    assert yaml.load(after) == expected
    remaining = iter(after)
    assert all(character in remaining for character in text.replace(" {}", ""))
    assert after.count("\r\n") in (0, after.count("\n"))


def test_an_entry_is_never_replaced(add):
    (file := Path("params.yaml")).write_text(EMPTY)
    add("mnist")
    file.write_text(edited := file.read_text().replace("reader: idx", "reader: idx, format: zarr"))
    assert "has mnist already" in add("mnist")
    assert file.read_text() == edited
    file.write_text(edited := edited.replace("data/raw/mnist", "mine"))
    with pytest.raises(ShardmillError, match=r"materialize\.mnist with another `input`"):
        add("mnist")
    with pytest.raises(ShardmillError, match="Did you mean 'cifar10'"):
        add("svhn", "cifar-10")
    assert file.read_text() == edited


def test_outside_a_workspace(add):
    with pytest.raises(ShardmillError, match="shardmill init"):
        add("mnist")
