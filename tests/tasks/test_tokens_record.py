"""DVC stores ids again only if `tokens.json` has changed, so it changes wherever they do."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stored import put
from support import run_entry

TABLE = {"reader": "table", "text": "text", "unit_size": 64}


def swapped_header(folder, edited):
    put(folder / "train.csv", (b"note,text\n" if edited else b"text,note\n") + b"a b,b a\n" * 30)
    return TABLE


def other_resource(folder, edited):
    put(folder / "train.csv", b"text\na b\nb a\n")
    put(folder / "train.hint.txt", b"up\ndown\n" if edited else b"left\nright\n")
    return TABLE | {"resources": ["train.hint.txt"]}


def renamed_classes(folder, edited):
    names = '["bad", "good"]' if edited else '["sad", "wry"]'
    label = f'{{"label": {{"_type": "ClassLabel", "names": {names}}}}}'
    table = pa.table({"text": ["a b", "b a"] * 20, "label": [0, 1] * 20})
    table = table.replace_schema_metadata({"huggingface": f'{{"info": {{"features": {label}}}}}'})
    folder.mkdir(exist_ok=True)
    pq.write_table(table, folder / "train.parquet", row_group_size=10)
    return TABLE | {"label": "label"}


def record(root, options):
    run_entry("tokenize", root, root / "ids", input="in", tokenizer="words", **options)
    return (root / "ids/tokens.json").read_text()


@pytest.mark.parametrize("write", [swapped_header, other_resource, renamed_classes])
def test_an_edit_outside_the_bytes_of_the_rows_changes_the_record(tmp_path, write):
    before = record(tmp_path, write(tmp_path / "in", False))
    assert record(tmp_path, write(tmp_path / "in", True)) != before
    assert record(tmp_path, write(tmp_path / "in", False)) == before


def test_the_record_does_not_depend_on_how_the_ids_are_stored(tmp_path):
    before = record(tmp_path, options := swapped_header(tmp_path / "in", False))
    entry = "{input: ids, reader: tokens, format: zarr, shard_size: 100}"
    others = "download: {}\ntokenize: {}\npartition: {}\n"
    (tmp_path / "params.yaml").write_text(f"{others}materialize:\n  rows: {entry}\n")
    assert record(tmp_path, options) == before
    assert list(tmp_path.rglob("*.zarr"))
