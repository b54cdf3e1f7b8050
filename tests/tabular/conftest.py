import itertools

import pytest

import shardmill
from support import run_entry


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Store a data frame, text or {name: either} with a reader's options, and open it."""
    base, numbers = tmp_path_factory.mktemp("tabular"), itertools.count()

    def dataset(reader, files, /, **options):
        root = base / str(next(numbers))
        for name, content in (files if isinstance(files, dict) else {"data.csv": files}).items():
            (file := root / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith(".parquet"):
                content.to_parquet(file)
            else:
                text = content if isinstance(content, str) else content.to_csv(index=False)
                file.write_text(text, encoding="utf-8")
        run_entry("materialize", root, root / "out", input="in", reader=reader, **options)
        return shardmill.open_dataset(root / "out")

    return dataset
