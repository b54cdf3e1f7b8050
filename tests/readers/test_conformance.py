"""What every reader must do."""

import gzip
import re
from dataclasses import fields

import pytest

from readers.samples import LABELS, SAMPLES
from shardmill import ShardmillError, open_dataset
from shardmill.readers import READERS, reader
from stored import put
from support import run_entry

FIXED_NAMES = {"cifar", "cifar-mnist"}
# `tokens` reads what the readers of text have given, so each of those tests it too.
NAMES = [name for name in READERS if name != "tokens"]


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


def build(root, name, files, format="hdf5", **options):
    for file, content in files.items():
        put(root / "in" / file, content.encode() if isinstance(content, str) else content)
    options |= {"input": "in", "reader": name, **SAMPLES[name].options}
    if "tokenizer" in options:
        run_entry("tokenize", root, root / "ids", **options)
        options = {"input": "ids", "reader": "tokens"}
    run_entry("materialize", root, root / "out", format=format, **options)
    return open_dataset(root / "out")


def rows(data):
    return {split: len(data[split]) for split in data}


def expected_rows(name):
    return {split: len(labels) * SAMPLES[name].copies for split, labels in LABELS.items()}


def served(split):
    (batch,) = split.loader(100)
    return {
        key: value if isinstance(value, list) else value.tolist() for key, value in batch.items()
    }


def test_every_reader_has_a_sample():
    assert SAMPLES.keys() == set(NAMES)


def test_all_rows_arrive_alike_in_both_formats_and_any_place(tmp_path, name, monkeypatch):
    files = SAMPLES[name].files(True)
    first, zarr = (build(tmp_path / f, name, files, f) for f in ("hdf5", "zarr"))
    monkeypatch.setattr("shardmill.tasks.reading.BRIEF_BYTES", 0)  # Now on several workers.
    again = build(tmp_path / "elsewhere", name, dict(reversed(files.items())))
    assert again.manifest.checksum == first.manifest.checksum
    assert rows(first) == rows(zarr) == expected_rows(name)
    for split in first:
        assert served(first[split]) == served(zarr[split])
        assert SAMPLES[name].label in served(first[split])


def test_a_split_without_labels(tmp_path, name):
    sample = SAMPLES[name]
    labelled, bare = (build(tmp_path / str(x), name, sample.files(x)) for x in (True, False))
    assert rows(bare) == expected_rows(name)
    assert bare.classes == labelled.classes
    assert served(bare["train"]) == served(labelled["train"])
    inputs, whole = served(bare["test"]), served(labelled["test"])
    assert sample.label not in inputs
    assert inputs and inputs.keys() < whole.keys()


@pytest.mark.parametrize("fault", ["missing", "no files", "empty files"])
def test_an_input_with_no_rows_is_an_error(tmp_path, name, fault):
    files = dict.fromkeys(SAMPLES[name].files(True), b"") if fault == "empty files" else {}
    if fault == "no files":
        (tmp_path / "in").mkdir()
    names = [str(tmp_path), "in ", *(file.rpartition("/")[2] for file in files)]
    with pytest.raises(ShardmillError, match="|".join(map(re.escape, names))):
        build(tmp_path, name, files)
    assert not (tmp_path / "out").exists()


def test_a_file_that_is_cut_off_is_named(tmp_path, name):
    """Text that is cut at a line's end is whole for all that one can see, so it is compressed."""
    files = SAMPLES[name].files(True)
    file = max(
        (file for file in files if "train" in file.lower()), key=lambda file: len(files[file])
    )
    content = files.pop(file)
    if isinstance(content, str):
        file, content = f"{file}.gz", gzip.compress(content.encode())
    with pytest.raises(ShardmillError, match=re.escape(file)):
        build(tmp_path, name, files | {file: content[: len(content) // 2]})
    assert not (tmp_path / "out").exists()


def test_a_reader_that_finds_splits_by_name_can_be_told_not_to(tmp_path, name):
    if name in FIXED_NAMES:
        assert "splits_from" not in [field.name for field in fields(reader(name).Options)]
        return
    files = SAMPLES[name].files(True)
    files = {
        f"Turing_test/{f.replace('train/', '')}": files[f] for f in files if "train" in f.lower()
    }
    assert rows(build(tmp_path, name, files, splits_from="none")) == {"train": 4}
