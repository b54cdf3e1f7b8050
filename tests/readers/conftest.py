import itertools

import pytest

from shardmill import ShardmillError
from shardmill.store.columns import Ragged
from shardmill.store.files import Files
from shardmill.store.tables.stored import StoredTable
from support import run_entry


class Built:
    """A stored dataset whose columns come as plain lists."""

    def __init__(self, path):
        self.path, self.files = path, Files(path)
        self.manifest = self.files.manifest
        self.counts, self.classes = self.manifest.counts, self.manifest.classes

    def __getitem__(self, key):
        split, name = key if isinstance(key, tuple) else ("train", key)
        values = StoredTable([(self.files, split)]).read(name)
        if self.manifest.columns[name].kind == "string":
            return values.strings()
        return [row.tolist() for row in values] if isinstance(values, Ragged) else values.tolist()

    def names(self, split="train"):
        return [self.classes[label] for label in self[split, "label"]]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Store {name: text or bytes}, or one file's content, or a path, with a reader's options."""
    base, numbers = tmp_path_factory.mktemp("sequences"), itertools.count()

    def build(reader, files, /, **options):
        root, input = base / str(next(numbers)), "in"
        if isinstance(files, str | bytes):
            name = "data.ts" if reader == "ts" else "data.csv"
            files, input = {name: files}, f"in/{name}"
        if isinstance(files, dict):
            for name, content in files.items():
                (file := root / "in" / name).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            input = str(files)
        run_entry("materialize", root, root / "out", input=input, reader=reader, **options)
        return Built(root / "out")

    return build


@pytest.fixture(scope="session")
def refusal(build):
    """The message with which `build` refuses its arguments."""

    def refusal(*arguments, **options):
        with pytest.raises(ShardmillError) as caught:
            build(*arguments, **options)
        return str(caught.value)

    return refusal
